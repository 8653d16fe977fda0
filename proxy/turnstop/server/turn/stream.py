"""Phase 5: relay and meter the reply. Its end, and any call that could stop the run, stay held back in the meter."""

import time

from turnstop.apis.framing import Corrupt
from turnstop.apis.meter import Meter, Oversized
from turnstop.limits.loops.replies import watch_for
from turnstop.limits.loops.rules import judge_calls, safe_calls
from turnstop.server.turn.cap import Told
from turnstop.server.turn.ending import Broken, Capped, Repeated, Unusable
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Head, Transport

_KEEP_ALIVE_SECONDS = 10


async def stream_reply(turn: Turn, transport: Transport, head: Head, *, streams: bool) -> None:
    turn.meter = meter = _meter_for(turn, streams=streams)
    meter.reader.read_headers(head.headers)
    try:
        await _relay(turn, meter, transport, streams=streams)
    except Corrupt as fault:
        raise Unusable(f"the provider's reply is corrupt: {fault}") from None
    except Oversized:
        raise Broken from None
    turn.received = True


def _meter_for(turn: Turn, *, streams: bool) -> Meter:
    admitted, guarded = turn.admitted, turn.guarded_by("calls")
    meter = Meter(
        turn.api,
        hide_usage=turn.asked_for_usage,
        hold_capped=bool(turn.cap and turn.cap.told is not Told.OWN),
        labelled_sse=streams,
        safe_calls=safe_calls(guarded.loops, guarded.limits) if guarded else None,
        would_stop=lambda calls: guarded and judge_calls(guarded.loops, calls, guarded.limits).stop,
    )
    if watch := admitted and watch_for(admitted.loops, admitted.limits):
        turn.watch, meter.reader.watch = watch, watch.add
    return meter


async def _relay(turn: Turn, meter: Meter, transport: Transport, *, streams: bool) -> None:
    data = await transport.read(turn)
    turn.first_byte_at = written_at = time.monotonic()
    cap, watch = turn.cap, turn.watch if turn.guarded_by("repetition") else None
    while data:
        ready = meter.feed(data)
        if watch and watch.repeats:  # before the newest events go, since they may complete a call
            raise Repeated
        if ready:
            await transport.write(ready)
        if meter.closed:
            return
        if cap:
            if cap.is_passed(meter.reader):
                raise Capped
            if not ready and streams and time.monotonic() - written_at > _KEEP_ALIVE_SECONDS:  # a long call is held
                await transport.write(ready := turn.api.keep_alive)
            written_at = time.monotonic() if ready else written_at
        data = await transport.read(turn)
    meter.end()
