"""An ordinary agent loop: call the model, run its tool, and go on until it answers or the API gives an error."""

import json
from dataclasses import dataclass
from typing import Any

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


async def run_agent(http: ClientSession, target: Target, script: Script, run: str, pace: float) -> str | None:
    """Returns the error that ended it, or None when the model gave its final answer."""
    if script.stalls:
        await _shorten_time(http, target, run, pace)
    names = sorted({step.tool for step in script.steps})
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]
    messages: list[Message] = [{"role": "user", "content": script.name}]
    request = {"model": script.model, "messages": messages, "tools": tools, "stream": True}
    results = (step.result for step in script.steps)
    while True:
        reply = await _call_model(http, f"{target.url}/r/{run}/v1/chat/completions", request)
        if "tool_calls" not in reply:
            return str(reply["error"]["message"]) if "error" in reply else None
        messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": next(results)}]


async def _shorten_time(http: ClientSession, target: Target, run: str, pace: float) -> None:
    """Only this run gets so little time, or a busy machine would stop the others for the wrong reason."""
    limits = {"max_duration": seconds_allowed(pace)}
    token = {"authorization": f"Bearer {target.admin_token}"}
    async with http.put(f"{target.admin_url}/runs/{run}", json=limits, headers=token) as response:
        response.raise_for_status()


async def _call_model(http: ClientSession, url: str, request: Message, retry: int = 0) -> Message:
    """The assistant's message, or the API's error body. Retries what an SDK would."""
    async with http.post(url, json=request, headers={RETRY_HEADER: str(retry)}) as response:
        if response.ok:
            return await _read_stream(response)
        error: Message = await response.json()
    if retry < _RETRIES and (response.status == 429 or response.status >= 500):
        return await _call_model(http, url, request, retry + 1)
    return error


async def _read_stream(response: ClientResponse) -> Message:
    message: Message = {}
    async for line in response.content:
        if line.startswith(b"data: {"):
            event: Message = json.loads(line.removeprefix(b"data: "))
            if "error" in event:
                return event
            for choice in event["choices"]:
                message |= choice["delta"]
    return message
