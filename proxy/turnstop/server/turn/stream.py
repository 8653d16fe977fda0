"""Phase 5: relay and meter the reply. Its end, and any call that could stop the run, stay held back in the meter."""

import time

from turnstop.apis.framing import Corrupt
from turnstop.apis.meter import Meter, Oversized
from turnstop.errors import StoreError
from turnstop.limits.ceilings import extend
from turnstop.limits.loops.replies import watch_for
from turnstop.limits.loops.rules import judge_calls, safe_calls
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.ending import Broken, Capped, Repeated, Unusable
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Head, Transport
from turnstop.server.turn.unseen import SILENCE_SECONDS, despite_leaving

_KEEP_ALIVE_SECONDS = 10


async def stream_reply(runtime: Runtime, turn: Turn, transport: Transport, head: Head, *, streams: bool) -> None:
    turn.meter = meter = _meter_for(turn, streams=streams)
    meter.reader.read_headers(head.headers)
    try:
        await despite_leaving(runtime, turn, lambda: _relay(runtime, turn, meter, transport, streams=streams))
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
        hold_capped=bool(turn.cap and turn.cap.may_end_reply),
        labelled_sse=streams,
        safe_calls=safe_calls(guarded.loops, guarded.limits) if guarded else None,
        would_stop=lambda calls: guarded and judge_calls(guarded.loops, calls, guarded.limits).stop,
    )
    if watch := admitted and watch_for(admitted.loops, admitted.limits):
        turn.watch, meter.reader.watch = watch, watch.add
    return meter


async def _relay(runtime: Runtime, turn: Turn, meter: Meter, transport: Transport, *, streams: bool) -> None:
    reader, written_at = meter.reader, time.monotonic()
    cap, watch = turn.cap, turn.watch if turn.guarded_by("repetition") else None
    allowed = cap.passed_at if cap else 0
    to_own = turn.admitted.turn if turn.admitted and turn.admitted.turn.owned_days else None
    while not meter.closed:
        data, now = await transport.read(turn), time.monotonic()
        turn.first_byte_at = turn.first_byte_at or now
        if not data:
            return meter.end()
        shown, ready = reader.characters, meter.feed(data)
        if to_own and reader.id:  # before the client can pass the id on
            runtime.reservations.own(to_own, reader.id)
            to_own = None
        if reader.characters > shown:
            if (gap := now - (turn.output_at or turn.forwarded_at)) > SILENCE_SECONDS:
                turn.silence += gap
            turn.output_at = now
        if watch and watch.repeats:  # before the newest events go, since they may complete a call
            raise Repeated
        if cap and streams and not ready and now - written_at > _KEEP_ALIVE_SECONDS:  # a long call is held back
            ready = turn.api.keep_alive
        if ready and not turn.client_left:
            await transport.write(ready)
            written_at = now
        if cap and not reader.is_finishing and (written := cap.written(reader)) > allowed:
            allowed = await _more_output(runtime, turn, written)
    return None


async def _more_output(runtime: Runtime, turn: Turn, written: int) -> int:
    """For a reply that has passed what was reserved for it. Raises Capped if no more is free."""
    assert turn.admitted
    admitted = turn.admitted.turn
    try:
        allowance = await runtime.transactions.run(lambda repo: extend(repo, admitted, written), turn.config.settings)
    except StoreError:
        raise Capped from None
    if allowance.output > written:
        return allowance.output
    admitted.at_cap = allowance.final
    raise Capped
