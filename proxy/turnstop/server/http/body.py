"""Read a body, and never more of it than its limit allows."""

import asyncio
import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Callable

from aiohttp import ClientError, ClientResponse, web

from turnstop.apis.lenient_json import MAX_VALUES, has_too_many_values
from turnstop.events import TOO_LARGE
from turnstop.server.http.errors import ProxyError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Each gives at most the given number of bytes.
_DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": lambda data, limit: gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit),
    "deflate": lambda data, limit: zlib.decompressobj().decompress(data, limit),
    "zstd": lambda data, limit: zstd.ZstdFile(io.BytesIO(data)).read(limit),
}
WITHOUT_A_LIMIT = 2**31
_SHORT_REPLY_BYTES = 1 << 16


async def send_100_continue(request: web.BaseRequest) -> None:
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def read_body(request: web.BaseRequest, limit: int | None, start: bytes = b"") -> bytes:
    """Not `request.read()`, which would keep the body alive for as long as the reply streams.

    `start` is what has been read already.
    """
    limit = min(WITHOUT_A_LIMIT if limit is None else limit, WITHOUT_A_LIMIT)
    if (request.content_length or len(start)) > limit:
        raise too_large(limit)
    if not start:
        await send_100_continue(request)
    pieces, size = [start] if start else [], len(start)
    try:
        while piece := await request.content.readany():
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                raise too_large(limit)
    except (web.RequestPayloadError, ConnectionError):
        raise ProxyError(400, "unreadable", "the request body broke off, or its chunks are malformed") from None
    return await decompressed(request, b"".join(pieces), limit)


async def decompressed(request: web.BaseRequest, body: bytes, limit: int) -> bytes:
    """On a thread, since a body of many empty members takes seconds, and streams must go on."""
    if (encoding := _encoding_of(request)) in ("identity", ""):
        return body
    if encoding not in _DECOMPRESSORS:
        raise ProxyError(
            400, "unreadable", f"the request's Content-Encoding must be one of: {', '.join(_DECOMPRESSORS)}"
        )
    try:
        body = await asyncio.to_thread(_DECOMPRESSORS[encoding], body, limit + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise ProxyError(400, "unreadable", f"the request body is not valid {encoding}") from None
    if len(body) > limit:
        raise too_large(limit)
    return body


def decompressed_start(request: web.BaseRequest, body: bytes, size: int) -> bytes:
    """As much as can be had of a body that may be cut short or damaged."""
    if (encoding := _encoding_of(request)) in ("identity", ""):
        return body[:size]
    with contextlib.suppress(KeyError, OSError, EOFError, zlib.error, zstd.ZstdError):
        return _DECOMPRESSORS[encoding](body[: 4 * size], size)
    return b""


def _encoding_of(request: web.BaseRequest) -> str:
    return request.headers.get("content-encoding", "identity").strip().lower().removeprefix("x-")


def check_values(body: bytes) -> None:
    if has_too_many_values(body):
        raise ProxyError(413, "request_too_large", f"the request has more than {MAX_VALUES} JSON values")


async def read_start(reply: ClientResponse) -> bytes:
    """All of a short reply, such as an error or a count, and only the start of a long one."""
    read = b""
    with contextlib.suppress(ClientError):  # whoever reads on meets the same error
        while len(read) < _SHORT_REPLY_BYTES and (piece := await reply.content.readany()):
            read += piece
    return read


def too_large(limit: int) -> ProxyError:
    return ProxyError(413, "request_too_large", f"the request is larger than {TOO_LARGE} ({limit} bytes)")
