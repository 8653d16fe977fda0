"""Phase 4: send the request, and send it again if the host rejects a field that turnstop added."""

import re

from aiohttp import ClientResponse

from turnstop.apis.document import Document
from turnstop.server.http.body import read_start
from turnstop.server.http.exchange import Exchange
from turnstop.server.http.headers import turn_headers
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import Turn

_REJECTS_A_FIELD = re.compile(
    rb"(?:extra|unknown|unrecognized|unexpected|additional) (?:\w+ )?(?:field|input|param|argument|propert|key|name)"
    rb"|stream_options|include_usage|not permitted",
    re.IGNORECASE,
)
_DECOMPRESSED = ("gzip", "deflate", "br", "zstd")  # by aiohttp


async def forward(runtime: Runtime, turn: Turn, http: Exchange) -> None:
    turn.start_forwarding()
    if turn.admitted:
        http.own_headers = turn_headers(turn.run, turn.session, turn.admitted.usages)
    reply = await _send_until_taken(runtime, turn, http)
    turn.status, turn.upstream.body = reply.status, None
    runtime.client.report_status(turn.upstream, reply.status, turn.run)
    # The provider's length does not hold: an event may be hidden, or an error added.
    decompressed = reply.headers.get("content-encoding", "").lower() in _DECOMPRESSED
    http.take_head(reply, ("content-length", "content-encoding") if decompressed else ("content-length",))


async def _send_until_taken(runtime: Runtime, turn: Turn, http: Exchange) -> ClientResponse:
    upstream, host = turn.upstream, (turn.upstream.provider.name, turn.model)
    original, turn.original_body = turn.original_body, None
    rejection, recaps = None, 2 * turn.cap_added
    while True:
        http.reply = reply = await runtime.client.send(upstream, turn.config.settings.upstream_retries, turn.run)
        error = await read_start(reply) if (original or recaps) and reply.status in (400, 422) else b""
        if recaps and error and (body := turn.api.recap(upstream.body or b"", error)):
            upstream.body, original, recaps = body, original and turn.api.recap(original, error), recaps - 1
            turn.cap_sent = turn.api.prompt(Document(body, turn.api.layout), upstream.path).output_cap is not None
        elif original and ((certain := bool(_REJECTS_A_FIELD.search(error))) or reply.status == 422):
            upstream.body, original, rejection = original, None, certain
        else:
            break
        reply.close()
        upstream.sent = False
    turn.asked_for_usage, http.already_read = original is not None, error
    if reply.ok and original:
        runtime.usage_option.accepted(host)
    elif reply.ok and rejection is not None:
        runtime.usage_option.rejected(host, certain=rejection)
    return reply
