"""Look into a body whose URL does not say what it does, and keep the body whole for the provider."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import web

from turnstop.server.http.body import check_values, decompressed, send_100_continue
from turnstop.server.http.errors import ProxyError

MAX_PEEKED_BYTES = 32 << 20
_BEFORE_JSON = b"\xef\xbb\xbf \t\r\n"


class Peeked(NamedTuple):
    read: bytes = b""  # as it was sent
    json: bytes = b""  # decompressed; empty unless the whole body was read


async def peek(request: web.BaseRequest) -> Peeked:
    """Stops reading once the body is seen to be too large, or no JSON object. Clients often mislabel its type."""
    await send_100_continue(request)
    if not request.body_exists or (request.content_length or 0) > MAX_PEEKED_BYTES:
        return Peeked()
    read, first = bytearray(), b"{" if "content-encoding" in request.headers else b""
    try:
        while piece := await request.content.readany():
            read += piece
            first = first or piece.lstrip(_BEFORE_JSON)[:1]
            if first not in (b"", b"{") or len(read) > MAX_PEEKED_BYTES:
                return Peeked(bytes(read))
    except (web.RequestPayloadError, ConnectionError):
        raise ProxyError(400, "unreadable", "the request body broke off, or its chunks are malformed") from None
    body, json = bytes(read), b""
    with contextlib.suppress(ProxyError):
        json = await decompressed(request, body, MAX_PEEKED_BYTES)
    check_values(json)
    return Peeked(body, json)


async def whole_body(request: web.BaseRequest, peeked: Peeked | None) -> AsyncIterator[bytes]:
    if peeked and peeked.read:
        yield peeked.read
    async for piece in request.content.iter_any():
        yield piece
