"""The way through a turn: seven phases, in order.

Invariants:
- Nothing is forwarded before it is reserved.
- Once a turn is admitted, `settle` runs exactly once, however the turn ends.
- The end of a reply reaches the client only after the turn has been stored, or the store has failed.
- No phase imports another. They share the Turn, and call down into `apis/` and `limits/`.
"""

from aiohttp import web

from turnstop.server.http.errors import ProxyError
from turnstop.server.http.exchange import Exchange
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.admit import admit
from turnstop.server.turn.forward import forward
from turnstop.server.turn.read import read_request
from turnstop.server.turn.respond import respond, send_error
from turnstop.server.turn.rewrite import rewrite_request
from turnstop.server.turn.settle import settle
from turnstop.server.turn.state import ClientLeft, Cut, PastCap, Repeating, ReplyBroken, Turn
from turnstop.server.turn.stream import stream_reply

TURN_ERRORS = (ProxyError, Cut, PastCap, Repeating, ReplyBroken, ClientLeft)


async def serve_turn(runtime: Runtime, turn: Turn, http: Exchange) -> web.StreamResponse:
    await read_request(runtime, turn, http)
    if turn.document and not turn.api.is_turn(turn.document):
        turn.upstream.body = turn.document.to_bytes()
        http.take_head(await runtime.client.send(turn.upstream, turn.config.settings.upstream_retries, raw=True))
        return await http.relay_rest()
    try:
        await admit(runtime, turn, http)
    except ProxyError as refusal:
        return await send_error(turn, http, refusal)
    try:
        async with runtime.in_flight.track(turn):
            rewrite_request(runtime, turn)
            await forward(runtime, turn, http)
            await stream_reply(runtime, turn, http)  # returns with the end of the reply held back
    except TURN_ERRORS as error:
        turn.error = error.with_traceback(None)
    finally:
        settled = settle(runtime, turn)  # a task, which goes on if the client leaves and this handler is cancelled
    return await respond(turn, http, settled)
