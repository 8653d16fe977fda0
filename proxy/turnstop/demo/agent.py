"""An ordinary agent loop: call the model, run its tool, and go on until it answers or the API gives an error."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson
from aiohttp import ClientResponse, ClientSession

from turnstop.demo.provider import RETRY_HEADER
from turnstop.demo.scripts import Script, seconds_allowed

Message = dict[str, Any]
_RETRIES = 2


@dataclass(frozen=True)
class Target:
    url: str
    admin_url: str
    admin_token: str


async def run_agent(http: ClientSession, target: Target, script: Script, prefix: str, pace: float) -> str | None:
    """Run a script under the URL `prefix`. Returns the error that ended the agent, or None after a final answer."""
    names = sorted({step.tool for step in script.steps})
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]
    messages: list[Message] = [{"role": "user", "content": script.name}]
    request = {"model": script.model, "messages": messages, "tools": tools, "stream": True}
    steps = iter(script.steps)
    while True:
        step = next(steps, None)
        if script.clock_in_prompt:
            request["messages"] = [{"role": "system", "content": f"The time is {datetime.now()}."}, *messages]
        reply, run = await _call_model(http, f"{target.url}{prefix}/v1/chat/completions", request)
        if step is None or "tool_calls" not in reply:
            return str(reply["error"]["message"]) if "error" in reply else None
        if script.stalls and step is script.steps[0]:
            await _shorten_time(http, target, run, pace)
        messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": step.result}]


async def _shorten_time(http: ClientSession, target: Target, run: str, pace: float) -> None:
    """Lower `max_duration` for this run alone, so that a busy machine cannot make the other runs time out."""
    limits = {"max_duration": seconds_allowed(pace)}
    token = {"authorization": f"Bearer {target.admin_token}"}
    async with http.put(f"{target.admin_url}/runs/{run}", json=limits, headers=token) as response:
        response.raise_for_status()


async def _call_model(http: ClientSession, url: str, request: Message, retry: int = 0) -> tuple[Message, str]:
    """The assistant's message or the API's error body, and the run's id. Retries what an agent would."""
    async with http.post(url, json=request, headers={RETRY_HEADER: str(retry)}) as response:
        run = response.headers.get("x-turnstop-run", "")
        answer: Message = await (_read_stream(response) if response.ok else response.json(loads=orjson.loads))
    passing = response.status == 429 or response.status >= 500 or answer.get("error", {}).get("code") == "unavailable"
    return await _call_model(http, url, request, retry + 1) if passing and retry < _RETRIES else (answer, run)


async def _read_stream(response: ClientResponse) -> Message:
    message: Message = {}
    async for line in response.content:
        if line.startswith(b"data: {"):
            event: Message = orjson.loads(line.removeprefix(b"data: "))
            if "error" in event:
                return event
            for choice in event["choices"]:
                message |= choice["delta"]
    return message
