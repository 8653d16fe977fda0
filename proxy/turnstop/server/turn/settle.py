"""Phase 6, which always runs: decide the outcome, price the turn, store it, and emit its event."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine

from msgspec.structs import asdict

from turnstop.digest import printable
from turnstop.events import Outcome, TurnEvent, UpstreamErrorEvent
from turnstop.limits import settle as rules
from turnstop.limits.settle import TurnRecord
from turnstop.limits.state.records import Charge, Stop, Tokens
from turnstop.model import Reply, Usage
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.cache import miss_of
from turnstop.server.turn.chained import refusal_in_error
from turnstop.server.turn.ending import Broken, Capped, ClientLeft, Complete, Cut, Ending, Failed, Repeated
from turnstop.server.turn.state import Turn
from turnstop.server.turn.unseen import unseen_output

# Gives the stop that keeps the reply's calls from the agent, if there is one.
StoreRecord = Callable[[Runtime, Turn, TurnRecord], Coroutine[None, None, Stop | None]]


def settle(runtime: Runtime, turn: Turn, ending: Ending, store: StoreRecord) -> asyncio.Task[Stop | None]:
    turn.ended_at = time.monotonic()
    if turn.meter and turn.meter.failure:
        turn.refused_upstream = refusal_in_error(turn.meter.failure)
    if isinstance(ending, Broken) or (turn.received and turn.meter and turn.meter.reader.failed):
        runtime.emit(UpstreamErrorEvent(run=turn.run or None, provider=turn.upstream.provider.name, kind="stream"))
    return runtime.reservations.start(store(runtime, turn, _record_of(runtime, turn, ending)))


def _record_of(runtime: Runtime, turn: Turn, ending: Ending) -> TurnRecord:
    now, trace = runtime.clock(), turn.admitted.trace if turn.admitted else None
    if turn.provider_refused or not (turn.status or turn.upstream.sent):
        outcome: Outcome = "provider_error" if turn.status else "unreachable"
        return TurnRecord(Reply(model=turn.model), None, outcome, trace=trace, status=turn.status)
    try:
        reply = _reply_of(turn, ending)
        priced = turn.config.prices.charge(
            reply.usage, reply.model, turn.model, turn.price_url, now, limited=turn.has_dollar_limit
        )
    except Exception:  # a fault in reading a reply must not leave its turn reserved for ever
        logging.getLogger("turnstop").exception("turnstop: a reply could not be read, and is charged as an estimate")
        reply, priced = Reply(model=turn.model, usage=[Usage(turn.prompt_estimate, 0)], estimated=True), None
    if not reply.usage:  # an error with the status 200, or a route that turned out to be no turn
        return TurnRecord(reply, None, "provider_error" if reply.failed else "ok", trace=trace, status=turn.status)
    estimated = reply.estimated or bool(priced and priced.guessed)
    cost, held = priced.cost if priced else None, turn.admitted.turn if turn.admitted else None
    if held and held.output_rate and cost is not None and not (reply.complete or _has_usage(turn)):
        # Nothing says which tier served it, or what it found in the cache, so admission's forecast holds.
        prompt_cost = held.prompt_cost if _is_charged_in_full(turn, ending) else held.reservation.prompt_cost
        cost = prompt_cost + round(reply.usage[-1].output * held.output_rate)
    charge = Charge(Tokens.of(reply.usage), cost, estimated, miss_of(runtime, turn, reply, now))
    cut, blocked = ending.stop if isinstance(ending, Cut) else None, bool(turn.meter and turn.meter.blocked)
    repeats, action = (turn.watch.repeats, turn.watch.action()) if turn.watch else (False, "")
    outcome, capped = _outcome_of(turn, ending, reply), isinstance(ending, Capped)
    return TurnRecord(reply, charge, outcome, cut, blocked, trace, capped, repeats, action)


def _reply_of(turn: Turn, ending: Ending) -> Reply:
    reader = turn.meter.reader if turn.meter else turn.api.reader()
    if turn.received or isinstance(ending, ClientLeft):
        reader.ended()  # some clients hang up at the finish reason, and run the calls
    left = turn.admitted if isinstance(ending, ClientLeft) else None
    reply = reader.reply(left.turn.reservation.prompt if left else turn.prompt_estimate)
    reply.model = printable(reply.model) or turn.model
    reply.opaque = turn.meter.opaque.values() if turn.meter else ()
    if reply.estimated and reply.usage:
        *earlier, last = reply.usage
        if turn.admitted and not reply.complete and _is_charged_in_full(turn, ending):
            output = turn.admitted.turn.output_reserved
        else:
            most = turn.cap.tokens if turn.cap and turn.cap.is_ours else turn.most_output
            output = 0 if turn.received else min(most, reader.characters // 4 + unseen_output(turn))
        reply.usage = [*earlier, last._replace(output=max(last.output, output))]
    if left and turn.awaits_reply:  # the client never got it, and may ask again
        reply.complete = reply.answered = False
    return reply


def _has_usage(turn: Turn) -> bool:
    return bool(turn.meter and any(part.prompt > 0 for part in turn.meter.reader.usage()))


def _is_charged_in_full(turn: Turn, ending: Ending) -> bool:
    """For a reply that is not complete, though the provider may go on writing it."""
    return bool(turn.admitted and turn.admitted.turn.background) or (turn.hard and not isinstance(ending, ClientLeft))


def _outcome_of(turn: Turn, ending: Ending, reply: Reply) -> Outcome:
    if turn.admitted and turn.admitted.turn.background and reply.estimated and reply.id:
        return "queued"
    match ending:
        case Cut() | Capped() | Repeated():
            return "cut"
        case _ if reply.complete and (turn.received or not reply.estimated):
            return "ok"
        case Complete() | Broken() | Failed():
            return "incomplete"
    return "disconnected"


async def store_turn(runtime: Runtime, turn: Turn, record: TurnRecord) -> Stop | None:
    if not (admitted := turn.admitted):
        runtime.emit(_event(turn, record, None))
        return None
    if admitted.turn.last and runtime.on_final_answer:
        runtime.on_final_answer(record.reply)
    settlement, events = await runtime.reservations.release(
        admitted.turn.id,
        lambda repo: rules.settle(repo, admitted.turn, record, admitted.places),
        turn.config.settings,
        lambda repo: rules.charge_only(repo, admitted.turn, record),
    )
    stop = (settlement and settlement.stop) or (turn.predict_stop() if record.blocked or not settlement else None)
    if record.charge or record.outcome != "ok":
        runtime.emit(_event(turn, record, stop))
    for event in events:
        runtime.emit(event)
    return stop


def _event(turn: Turn, record: TurnRecord, stop: Stop | None) -> TurnEvent:
    charge, now = record.charge or Charge(Tokens(), None, False), time.monotonic()
    admitting = (turn.forwarded_at or turn.ended_at) - turn.started_at - turn.waited
    return TurnEvent(
        run=turn.run or None,
        session=turn.session or None,
        conversation=turn.admitted.turn.conversation if turn.admitted else None,
        api=turn.api.name,
        provider=turn.upstream.provider.name,
        model=record.reply.model,
        requested_model=turn.model,
        outcome="blocked" if stop and turn.received and not record.capped else record.outcome,
        status=turn.status,
        tokens=asdict(charge.tokens),
        estimated=charge.estimated,
        cost_usd=charge.dollars,
        cache_miss=charge.miss.view() if charge.miss else None,
        tool_calls=len(record.reply.calls),
        seconds=round(now - turn.started_at, 6),
        first_byte_seconds=turn.first_byte_at and round(turn.first_byte_at - turn.forwarded_at, 6),
        overhead_seconds=round(admitting + now - turn.ended_at, 6),
        **turn.sender,
        paused_seconds=round(turn.paused, 3),
        note=turn.admitted.turn.note if turn.admitted else None,
        traceparent=turn.traceparent,
        refused_upstream=turn.refused_upstream,
        unlinked=bool(turn.admitted and turn.admitted.unlinked),
        placed_by=turn.admitted.turn.placed_by if turn.admitted else None,
    )
