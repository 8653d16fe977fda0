"""Pass a reply on as it is, for routes that are not turns and for a provider's errors."""

from collections.abc import Mapping

import aiohttp
from aiohttp import web

from turnstop.server.http.headers import ENCODING, forwarded

_UNPACKED = ("gzip", "deflate", "br", "zstd")  # by aiohttp, where it is asked to


def response_for(
    reply: aiohttp.ClientResponse, own_headers: Mapping[str, str], *, unpacked: bool
) -> web.StreamResponse:
    """`unpacked` says that aiohttp undoes the reply's compression, so that its length is no longer known."""
    without = ENCODING if unpacked and reply.headers.get("content-encoding", "").lower() in _UNPACKED else ()
    headers = forwarded(reply.headers, without)
    headers.update(own_headers)
    return web.StreamResponse(status=reply.status, headers=headers)


def abort_connection(request: web.BaseRequest) -> None:
    """Close the connection with the reply unfinished, as the provider did. A proper ending would be a lie."""
    if request.transport:
        request.transport.close()


async def relay_unchanged(
    request: web.BaseRequest, reply: aiohttp.ClientResponse, response: web.StreamResponse, already_read: bytes = b""
) -> web.StreamResponse:
    try:
        await response.prepare(request)
        await response.write(already_read)
        while data := await reply.content.readany():
            await response.write(data)
        await response.write_eof()
    except (aiohttp.ClientError, ConnectionError):
        abort_connection(request)
    finally:
        reply.close()
    return response
