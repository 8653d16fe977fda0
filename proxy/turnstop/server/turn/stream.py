"""Phase 5: relay and meter the reply. Its end, and any call that could stop the run, stay held back in the meter."""

import time

from aiohttp import ClientError, ClientResponse

from turnstop.apis.framing import Corrupt
from turnstop.apis.meter import Meter, Oversized
from turnstop.events import UpstreamErrorEvent
from turnstop.limits.loops.replies import watch_for
from turnstop.limits.loops.rules import judge_calls, safe_calls
from turnstop.server.http.exchange import Exchange
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import ClientLeft, PastCap, Repeating, ReplyBroken, ReplyCorrupt, Turn

_KEEP_ALIVE_SECONDS = 10
_SLACK, _SLACK_TOKENS = 0.4, 256  # a few long words can be far from four characters a token


async def stream_reply(runtime: Runtime, turn: Turn, http: Exchange) -> None:
    if turn.provider_refused or not http.reply:
        return
    turn.meter = meter = meter_for(
        turn, labelled_sse=http.response.prepared or http.reply.content_type == turn.api.stream_type
    )
    meter.reader.read_headers(http.reply.headers)
    try:
        await _relay(turn, meter, http.reply, http)
    except Corrupt as fault:
        _report_fault(runtime, turn)
        raise ReplyCorrupt(f"the provider's reply is corrupt: {fault}") from None
    except (ClientError, ConnectionError, Oversized):
        if not (transport := http.request.transport) or transport.is_closing():
            raise ClientLeft from None
        _report_fault(runtime, turn)
        raise ReplyBroken from None
    turn.received = True
    if meter.reader.failed:
        _report_fault(runtime, turn)


def meter_for(turn: Turn, *, labelled_sse: bool) -> Meter:
    admitted = turn.admitted
    watched = admitted if admitted and admitted.limits.enforcing else None
    meter = Meter(
        turn.api,
        hide_usage=turn.asked_for_usage,
        hold_capped=bool(admitted and admitted.turn.retry_key),
        labelled_sse=labelled_sse,
        safe_calls=safe_calls(watched.loops, watched.limits) if watched else None,
        would_stop=lambda calls: watched and judge_calls(watched.loops, calls, watched.limits).stop,
    )
    if watch := admitted and watch_for(admitted.loops, admitted.limits):
        turn.watch, meter.reader.watch = watch, watch.add
    return meter


async def _relay(turn: Turn, meter: Meter, reply: ClientResponse, http: Exchange) -> None:
    if streams := reply.content_type == turn.api.stream_type:
        await http.response.prepare(http.request)
    data = await reply.content.readany()
    turn.note_first_byte()
    watched, written_at = turn.hard, time.monotonic()
    while data:
        ready = meter.feed(data)
        if turn.watch:
            check_repetition(turn)
        if ready:
            await http.write(ready)
        if meter.closed:
            return
        if watched:
            check_reply(turn, meter)
            if (
                not ready and streams and time.monotonic() - written_at > _KEEP_ALIVE_SECONDS
            ):  # a long call is held back
                await http.write(ready := turn.api.keep_alive)
            written_at = time.monotonic() if ready else written_at
        data = await reply.content.readany()
    meter.end()


def check_reply(turn: Turn, meter: Meter) -> None:
    """Raises PastCap. Output is estimated while it streams, maybe too high, so a cap that the host took gets slack."""
    if turn.admitted and turn.admitted.turn.output_bounded and not meter.closed:
        cap = turn.admitted.turn.output_reserved
        if meter.reader.output_so_far() > cap + (max(cap * _SLACK, _SLACK_TOKENS) if turn.cap_sent else 0):
            raise PastCap


def check_repetition(turn: Turn) -> None:
    """Raises Repeating. It comes before the newest events are sent, since they may complete a tool call."""
    turn.repeats = bool(turn.watch and turn.watch.repeats)
    if turn.repeats and turn.admitted and turn.admitted.limits.enforcing:
        raise Repeating


def _report_fault(runtime: Runtime, turn: Turn) -> None:
    runtime.emit(UpstreamErrorEvent(run=turn.run or None, provider=turn.upstream.provider.name, kind="stream"))
