"""Phase 4: send the request, and send it again without the usage option if the host rejects that."""

import contextlib
import re
import time

from aiohttp import ClientError, ClientResponse

from turnstop.server.http.exchange import Exchange
from turnstop.server.http.headers import turn_headers
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import Turn

_REJECTS_A_FIELD = re.compile(
    rb"(?:extra|unknown|unrecognized|unexpected|additional) (?:\w+ )?(?:field|input|param|argument|propert|key|name)"
    rb"|stream_options|include_usage|not permitted",
    re.IGNORECASE,
)
_ERROR_BYTES_READ = 1 << 16
_DECOMPRESSED = ("gzip", "deflate", "br", "zstd")  # by aiohttp


async def forward(runtime: Runtime, turn: Turn, http: Exchange) -> None:
    turn.forwarded_at = time.monotonic()
    if turn.admitted:
        http.own_headers = turn_headers(turn.run, turn.session, turn.admitted.usages)
    original, turn.original_body = turn.original_body, None
    reply = await _send(runtime, turn, http)
    if original is not None:
        reply = await _resend_if_rejected(runtime, turn, http, reply, original)
    turn.status, turn.upstream.body = reply.status, None
    runtime.client.report_status(turn.upstream, reply.status, turn.run)
    # The provider's length does not hold: an event may be hidden, or an error added.
    decompressed = reply.headers.get("content-encoding", "").lower() in _DECOMPRESSED
    http.take_head(reply, ("content-length", "content-encoding") if decompressed else ("content-length",))


async def _send(runtime: Runtime, turn: Turn, http: Exchange) -> ClientResponse:
    http.reply = await runtime.client.send(turn.upstream, turn.config.settings.upstream_retries, turn.run)
    return http.reply


async def _resend_if_rejected(
    runtime: Runtime, turn: Turn, http: Exchange, reply: ClientResponse, original: bytes
) -> ClientResponse:
    host = turn.upstream.provider.name, turn.model
    error_body = await _read_error(reply) if reply.status in (400, 422) else b""
    certain = bool(_REJECTS_A_FIELD.search(error_body))
    if not (certain or reply.status == 422):
        turn.asked_for_usage, http.already_read = True, error_body
        if reply.ok:
            runtime.usage_option.accepted(host)
        return reply
    reply.close()
    turn.upstream.body, turn.upstream.sent = original, False
    if (reply := await _send(runtime, turn, http)).ok:
        runtime.usage_option.rejected(host, certain=certain)
    return reply


async def _read_error(reply: ClientResponse) -> bytes:
    read = b""
    with contextlib.suppress(ClientError):  # whoever reads on meets the same error
        while len(read) < _ERROR_BYTES_READ and (piece := await reply.content.readany()):
            read += piece
    return read
