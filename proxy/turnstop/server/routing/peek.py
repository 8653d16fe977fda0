"""Look into a body whose URL does not say what it does, and keep the body whole for the provider."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import web

from turnstop.apis import lenient_json
from turnstop.server.http.body import (
    WITHOUT_A_LIMIT,
    check_values,
    decompressed,
    decompressed_start,
    send_100_continue,
    too_large,
)
from turnstop.server.http.errors import ProxyError

MAX_PEEKED_BYTES = 32 << 20  # or `max_request_bytes`, if that is more
_START_BYTES = 1 << 18
_BEFORE_JSON = b"\xef\xbb\xbf \t\r\n"


class Peeked(NamedTuple):
    read: bytes = b""  # as it was sent
    json: bytes = b""  # decompressed; empty unless the whole body was read
    fault: ProxyError | None = None  # why a body that may be a turn could not be looked into


async def peek(request: web.BaseRequest, max_request_bytes: int | None) -> Peeked:
    """Stops reading once the body is seen to be too large, or no JSON object. Clients often mislabel its type."""
    await send_100_continue(request)
    if not request.body_exists:
        return Peeked()
    limit = max(MAX_PEEKED_BYTES, WITHOUT_A_LIMIT if max_request_bytes is None else max_request_bytes)
    most = min(limit, _START_BYTES) if (request.content_length or 0) > limit else limit
    read, first = bytearray(), b"{" if "content-encoding" in request.headers else b""
    try:
        while piece := await request.content.readany():
            read += piece
            first = first or piece.lstrip(_BEFORE_JSON)[:1]
            if first not in (b"", b"{"):
                return Peeked(bytes(read))
            if len(read) > most:
                return _unseen(request, bytes(read), too_large(limit))
    except (web.RequestPayloadError, ConnectionError):
        raise ProxyError(400, "unreadable", "the request body broke off, or its chunks are malformed") from None
    body = bytes(read)
    try:
        json = await decompressed(request, body, limit)
    except ProxyError as fault:
        return _unseen(request, body, fault.with_traceback(None))
    check_values(json)
    return Peeked(body, json)


def _unseen(request: web.BaseRequest, read: bytes, fault: ProxyError) -> Peeked:
    """An upload shows itself at its start: it is no JSON object, or its first line is a whole one with no model."""
    start = decompressed_start(request, read, _START_BYTES).lstrip(_BEFORE_JSON)
    line, _, rest = start.partition(b"\n")
    has_lines = rest.strip() and (record := lenient_json.obj(lenient_json.parse(line))) and "model" not in record
    return Peeked(read) if start[:1] not in (b"", b"{") or has_lines else Peeked(read, fault=fault)


async def whole_body(request: web.BaseRequest, peeked: Peeked | None) -> AsyncIterator[bytes]:
    if peeked and peeked.read:
        yield peeked.read
    async for piece in request.content.iter_any():
        yield piece
