"""Phase 7: once the turn is stored, send the end of the reply that was held back, or an error in its place."""

import asyncio

from aiohttp import web

from turnstop.apis.meter import Meter
from turnstop.limits.messages import REPLY_CUT, stop_message, with_flags
from turnstop.limits.state.records import Stop
from turnstop.server.http.errors import ProxyError, limit_error, shutting_down, unavailable
from turnstop.server.http.exchange import Exchange
from turnstop.server.turn.state import ClientLeft, Cut, Repeating, ReplyBroken, ReplyCorrupt, Turn

_STORE_SECONDS = 10  # past this, a reply ends without waiting for its turn to be stored
_STORE_SECONDS_WHEN_CUT = 0.05
_CAPPED = "the reply was cut at its share of what hard_limits leaves, and a retry may use all of it"


async def respond(turn: Turn, http: Exchange, settled: asyncio.Task[Stop | None]) -> web.StreamResponse:
    if turn.error:
        http.close_upstream()
    error = await error_after(turn, settled)
    if isinstance(turn.error, ReplyCorrupt):
        return await send_error(turn, http, ProxyError(502, "provider_unreachable", str(turn.error)))
    if isinstance(turn.error, ReplyBroken | ClientLeft) and http.response.prepared:
        return http.abort()
    if turn.provider_refused and http.response.prepared:  # a keep-alive has already sent the status
        error = unavailable(f"the provider answered with the status {turn.status}")
    return await (send_error(turn, http, error) if error else _send_rest(turn, http))


async def error_after(turn: Turn, settled: asyncio.Task[Stop | None]) -> ProxyError | None:
    """Wait until the turn is stored. Gives the error that takes the place of its reply's end, if there is one."""
    cut = isinstance(turn.error, Cut)
    await asyncio.wait([settled], timeout=_STORE_SECONDS_WHEN_CUT if cut else _STORE_SECONDS)
    if cut:
        return _stop_error(turn, turn.cut_by) if turn.cut_by else shutting_down()
    if isinstance(turn.error, ProxyError):
        return turn.error
    if isinstance(turn.error, ReplyBroken | ClientLeft):
        return ProxyError(502, "provider_unreachable", "the provider's reply broke off")
    if stop := settled.result() if settled.done() else turn.predict_stop():
        return _stop_error(turn, stop)
    if isinstance(turn.error, Repeating):
        return unavailable(REPLY_CUT)
    return unavailable(_CAPPED) if turn.hit_own_cap else None


async def _send_rest(turn: Turn, http: Exchange) -> web.StreamResponse:
    response, rest = http.response, turn.meter.release() if turn.meter else http.already_read
    if http.reply and http.reply.content.at_eof() and not response.prepared:
        return web.Response(status=response.status, headers=response.headers, body=rest)
    if http.reply and http.reply.content.at_eof():
        return await http.finish(rest, turn.cut_at)
    try:
        async with asyncio.timeout_at(turn.cut_at):
            return await http.relay_rest(rest)
    except TimeoutError:  # a host may keep its connection open after the last event
        return await http.finish(b"", turn.cut_at) if turn.meter and turn.meter.closed else http.abort()


def _stop_error(turn: Turn, stop: Stop) -> ProxyError:
    message = with_flags(stop_message(stop, turn.run, turn.session), turn.config.command_flags)
    return limit_error(turn.config.settings, turn.api, stop.reason, message, turn.run, turn.session, turn.client)


async def send_error(turn: Turn, http: Exchange, error: ProxyError) -> web.StreamResponse:
    if not http.response.prepared:
        error.headers |= http.own_headers if error.status == 502 else {}
        return error.response(turn.api)
    await asyncio.sleep(turn.api.pause_before_error)
    last = (turn.meter or Meter(turn.api)).error(error.status, error.code, error.message)
    return await http.finish(last, asyncio.get_running_loop().time())
