"""Phase 5: relay and meter the reply. Its end, and any call that could stop the run, stay held back in the meter."""

import time

from aiohttp import ClientError, ClientResponse

from turnstop.apis.meter import Meter, Oversized
from turnstop.events import UpstreamErrorEvent
from turnstop.limits.loops.rules import judge_calls, safe_calls
from turnstop.server.http.exchange import Exchange
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import ClientLeft, ReplyBroken, Turn


async def stream_reply(runtime: Runtime, turn: Turn, http: Exchange) -> None:
    if turn.provider_refused or not http.reply:
        return
    turn.meter = meter = meter_for(turn)
    try:
        await _relay(turn, meter, http.reply, http)
    except (ClientError, ConnectionError, Oversized):
        if not (transport := http.request.transport) or transport.is_closing():
            raise ClientLeft from None
        _report_fault(runtime, turn)
        raise ReplyBroken from None
    turn.received = True
    if meter.reader.failed:
        _report_fault(runtime, turn)


def meter_for(turn: Turn) -> Meter:
    admitted = turn.admitted
    if not admitted or not admitted.limits.enforcing:
        return Meter(turn.api, hide_usage=turn.asked_for_usage)
    return Meter(
        turn.api,
        hide_usage=turn.asked_for_usage,
        safe_calls=safe_calls(admitted.loops, admitted.limits),
        would_stop=lambda calls: judge_calls(admitted.loops, calls, admitted.limits).stop,
    )


async def _relay(turn: Turn, meter: Meter, reply: ClientResponse, http: Exchange) -> None:
    if reply.content_type == "text/event-stream":
        await http.response.prepare(http.request)
    data = await reply.content.readany()
    turn.first_byte_at = time.monotonic()
    while data:
        if ready := meter.feed(data):
            await http.write(ready)
        if meter.closed:
            return
        data = await reply.content.readany()
    meter.end()


def _report_fault(runtime: Runtime, turn: Turn) -> None:
    runtime.emit(UpstreamErrorEvent(run=turn.run or None, provider=turn.upstream.provider.name, kind="stream"))
