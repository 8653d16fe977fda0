"""The mock provider: `python -m tests.benchmarks.cost.provider PORT`. It answers as each request orders."""

import asyncio
import json
import random
import sys
import time

from aiohttp import web

from tests.benchmarks.cost import formats
from tests.benchmarks.cost.traffic import CHUNKS, ORDER, compact, tool_call

PACE_SECONDS = 0.02
USAGE = {"prompt_tokens": 60_000, "completion_tokens": CHUNKS, "total_tokens": 60_000 + CHUNKS}


class Provider:
    def __init__(self) -> None:
        self._gate = asyncio.Event()

    async def open_gate(self, request: web.Request) -> web.Response:
        """Paced and held streams wait after their first chunk until this is called."""
        self._gate.set()
        self._gate = asyncio.Event()
        return web.Response()

    async def answer(self, request: web.Request) -> web.StreamResponse:
        body = await request.content.read()
        manner, call_id, path = (word.decode() for word in ORDER.findall(body, body.rindex(b"<order "))[0])
        headers = {"x-notes-seen": str(body.count(b"[turnstop]"))}
        del body
        head = {"id": f"chatcmpl-{call_id}", "created": int(time.time()), "model": "gpt-4o"}
        if manner == "whole":
            message = {"role": "assistant", "content": None, "tool_calls": [tool_call(call_id, path)]}
            choices = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
            reply = head | {"object": "chat.completion", "choices": choices, "usage": USAGE}
            return web.Response(body=compact(reply), headers=headers, content_type="application/json")

        def chunk(delta: object, finish: str | None = None, usage: object = None) -> bytes:
            choices = [] if usage else [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
            return b"data: %b\n\n" % compact(
                head | {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
            )

        gate, response = self._gate, web.StreamResponse(headers=headers | {"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(chunk({"role": "assistant", "content": "Well"}))
        if manner != "burst":
            await gate.wait()
        word, begin = chunk({"content": " word%d"}), time.monotonic() + random.uniform(0, PACE_SECONDS)
        for number in range(0 if manner == "held" else CHUNKS):
            if manner == "paced":
                await asyncio.sleep(begin + number * PACE_SECONDS - time.monotonic())
            await response.write(word % number)
        arguments = json.dumps({"path": path})
        call = {"index": 0, "id": call_id, "type": "function", "function": {"name": "read", "arguments": ""}}
        await response.write(chunk({"tool_calls": [call]}))
        for at in range(0, len(arguments), 8):
            await response.write(
                chunk({"tool_calls": [{"index": 0, "function": {"arguments": arguments[at : at + 8]}}]})
            )
        await response.write(chunk({}, "tool_calls"))
        await response.write(chunk(None, usage=USAGE))
        await response.write_eof(b"data: [DONE]\n\n")
        return response


if __name__ == "__main__":
    provider, application = Provider(), web.Application()
    application.router.add_post("/v1/chat/completions", provider.answer)
    application.router.add_post(formats.CONVERSE_PATH, formats.answer_converse)
    application.router.add_get(formats.SOCKET_PATH, formats.answer_socket)
    application.router.add_post("/gate", provider.open_gate)
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None, print=None)
