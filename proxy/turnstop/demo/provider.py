"""A Chat Completions provider that plays the scripts. It keeps no state: the history says which step is next."""

import asyncio
import contextlib
import random
import secrets
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

import orjson
from aiohttp import web

from turnstop.demo.scripts import EVERY_SCRIPT, Script, Step, seconds_allowed
from turnstop.settings.values import ListenAddress

RETRY_HEADER = "x-retry-count"
_BY_NAME = {script.name: script for script in EVERY_SCRIPT}
_FIRST_PROMPT_TOKENS = 4_000
_UNCACHED_TOKENS = 300


@contextlib.asynccontextmanager
async def scripted_provider(listen: ListenAddress, pace: float) -> AsyncIterator[str]:
    """Serve the provider and yield its URL. A reply takes about `pace` seconds."""
    app = web.Application()
    app.router.add_post("/v1/chat/completions", partial(_reply, pace=pace))
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.TCPSite(runner, *listen).start()
        yield f"http://{ListenAddress(listen.host, runner.addresses[0][1])}"
    finally:
        await runner.cleanup()


async def _reply(request: web.Request, pace: float) -> web.StreamResponse:
    messages = (body := await request.json(loads=orjson.loads))["messages"]
    script = _BY_NAME[next(message["content"] for message in messages if message["role"] == "user")]
    turn = sum(message["role"] == "assistant" for message in messages)
    step = script.steps[turn] if turn < len(script.steps) else None
    fault = step.fault if step else None
    output = min(
        script.output_tokens, body.get("max_completion_tokens") or body.get("max_tokens") or script.output_tokens
    )
    if turn < script.head_start:
        pace = 0

    await asyncio.sleep(pace * random.uniform(0.1, 0.7))
    if isinstance(fault, int) and request.headers[RETRY_HEADER] == "0":
        return web.json_response({"error": {"message": "Try again."}}, status=fault)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):  # the proxy hangs up on a run that it stops
        await response.prepare(request)
        await response.write(_event(script, choices=[{"index": 0, "delta": {"role": "assistant"}}]))
        await asyncio.sleep(2 * seconds_allowed(pace) if fault == "silence" else pace * random.uniform(0.2, 1))
        for choice in _choices(step) if output == script.output_tokens else [{"delta": {}, "finish_reason": "length"}]:
            await response.write(_event(script, choices=[{"index": 0, **choice}]))
        if fault != "no_usage":
            await response.write(_event(script, choices=[], usage=_usage(script, turn, output)))
        await response.write(b"data: [DONE]\n\n")
    return response


def _event(script: Script, **fields: object) -> bytes:
    return b"data: %b\n\n" % orjson.dumps({"object": "chat.completion.chunk", "model": script.model, **fields})


def _choices(step: Step | None) -> Iterator[dict[str, Any]]:
    if step is None:
        yield {"delta": {"content": "Done."}}
    else:
        function = {"name": step.tool, "arguments": orjson.dumps(step.arguments).decode()}
        call = {"index": 0, "id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
        yield {"delta": {"tool_calls": [call]}}
    yield {"delta": {}, "finish_reason": "tool_calls" if step else "stop"}


def _usage(script: Script, turn: int, output: int) -> dict[str, object]:
    """As with a real prompt cache, each turn reads what the last one wrote, unless its start has changed."""
    cached = _FIRST_PROMPT_TOKENS + turn * script.prompt_growth
    read = cached - script.prompt_growth if turn and not script.clock_in_prompt else 0
    return {
        "prompt_tokens": cached + _UNCACHED_TOKENS,
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": cached - read},
        "completion_tokens": output,
    }
