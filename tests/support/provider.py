"""A scripted model provider on loopback, which speaks every API well enough for real SDKs and agents.

async with Provider() as provider:
    provider.script = lambda seen: Say(calls=[("ls", {"path": "."})])
    ...  # point the proxy at provider.url, then look at provider.turns
"""

import base64
import contextlib
import inspect
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from tests.support.wire import ALL_APIS, APIS, STREAM_TYPES, Say, reply_events, reply_json

__all__ = ["ALL_APIS", "APIS", "Provider", "Say", "Seen", "reply_events", "reply_json"]

ROUTES = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "messages",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
    ":streamRawPredict": "messages",
    "/converse": "converse",
    "/converse-stream": "converse",
    "/invoke": "invoke",
    "/invoke-with-response-stream": "invoke",
    "/api/chat": "ollama",
    "/interactions": "interactions",
}
TEXT_DELTA = {
    "chat": b'"delta": {"content"',
    "responses": b"output_text.delta",
    "messages": b"text_delta",
    "gemini": b'"text"',
    "converse": b'"delta":{"text"',
    "invoke": base64.b64encode(b'{"type": "content_block_delta", "index": 0, "delta": {"type": "tex'),
    "ollama": b'"done": false',
    "interactions": b'"delta": {"type": "text"',
}
# Serves as a model list and as any API's token count.
NOT_A_TURN = {"object": "list", "data": [], "models": [], "input_tokens": 100, "totalTokens": 100, "inputTokens": 100}
THREAD_NOT_FOUND = {
    "type": "error",
    "error": {"type": "not_found_error", "message": "No such thread", "details": {"error_code": "thread_not_found"}},
}


@dataclass(frozen=True)
class Seen:
    """A request. `api` is None unless it is a turn, `path` is raw and has the query, `body` is decompressed."""

    api: str | None
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes
    json: Any

    @property
    def streamed(self):
        if self.api in ("converse", "invoke"):
            return self.path.endswith("-stream")
        if self.api == "ollama":
            return self.json.get("stream") is not False
        return ":streamGenerateContent" in self.path if self.api == "gemini" else bool(self.json.get("stream"))

    @property
    def model(self):
        if self.api in ("converse", "invoke"):
            return unquote(re.search(r"/model/(.*)/", self.path)[1])
        if self.api == "gemini" and not self.wrapped:
            return re.search(r"([^/]*):\w+Content", self.path)[1]
        return self.json.get("model")

    @property
    def wrapped(self):
        """Gemini behind a Google login."""
        return "/v1internal:" in self.path


class Provider:
    """`script` takes a Seen and gives a Say, or an aiohttp response for anything that a Say cannot express.

    `Say.before` is awaited before the headers. `Say.midway` is awaited after the first text delta; with no text,
    after half of the events; and when not streamed, after half of the body.
    `threads` has the ids of the Messages replies that may be continued; clear it to let them expire.
    """

    def __init__(self, script=lambda seen: Say("All done.")):
        self.script = script
        self.requests = []
        self.open_streams = 0
        self.threads = set()

    @property
    def turns(self):
        return [seen for seen in self.requests if seen.api]

    async def __aenter__(self):
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        seen = _seen(request, await request.read())
        self.requests.append(seen)
        if not seen.api:
            return web.json_response(NOT_A_TURN)
        previous = seen.api == "messages" and (seen.json.get("thread") or {}).get("previous_message_id")
        if previous and previous not in self.threads:
            return web.json_response(THREAD_NOT_FOUND, status=404)
        self.open_streams += 1
        try:
            say = self.script(seen)
            say = await say if inspect.isawaitable(say) else say
            return await _send(request, seen, say, self.threads) if isinstance(say, Say) else say
        finally:
            self.open_streams -= 1


def _seen(request, body):
    try:
        parsed = json.loads(body)
    except ValueError:
        parsed = None
    api = next((api for ending, api in ROUTES.items() if request.path.endswith(ending)), None)
    is_turn = request.method == "POST" and isinstance(parsed, dict)
    return Seen(api if is_turn else None, request.method, request.raw_path, request.headers, body, parsed)


async def _send(request, seen, say, threads):
    response = web.StreamResponse(status=say.status, headers={"content-type": "application/json"})
    if seen.streamed and say.status == 200:
        include_usage = (seen.json.get("stream_options") or {}).get("include_usage")
        pieces = reply_events(seen.api, say, seen.model, include_usage)
        text_deltas = (index for index, piece in enumerate(pieces) if TEXT_DELTA[seen.api] in piece)
        pause = next(text_deltas, len(pieces) // 2 - 1) + 1
        if seen.wrapped:
            pieces = [b'data: {"response": %b}\r\n\r\n' % piece.removeprefix(b"data: ").strip() for piece in pieces]
        if seen.api == "gemini" and "alt=sse" not in seen.path:
            pieces = _as_json_array(pieces)
        else:
            response.content_type = STREAM_TYPES.get(seen.api, "text/event-stream")
    else:
        body = json.dumps(reply_json(seen.api, say, seen.model)).encode()
        body = b'{"response": %b}' % body if seen.wrapped and say.status == 200 else body
        response.content_length = len(body)
        pieces, pause = [body[: len(body) // 2], body[len(body) // 2 :]], 1
    if seen.api == "messages" and seen.json.get("thread"):
        threads.update(re.findall(r'"id": "(msg_\w+)"', b"".join(pieces).decode())[:1])
    if say.before:
        await say.before.wait()
    with contextlib.suppress(ConnectionResetError):  # the proxy may hang up at any moment
        await response.prepare(request)
        for piece in pieces[:pause]:
            await response.write(piece)
        if say.midway:
            await say.midway.wait()
        for piece in pieces[pause:]:
            await response.write(piece)
    return response


def _as_json_array(events):
    first, *rest = (event.removeprefix(b"data: ").strip() for event in events)
    return [b"[" + first, *(b",\r\n" + item for item in rest), b"]"]
