"""The stale rule: turns that bring nothing new, and compactions that nothing new follows. These change `state`."""

from collections.abc import Sequence
from enum import IntEnum

from turnstop.digest import digest
from turnstop.limits.loops.results import Result
from turnstop.limits.state import format1
from turnstop.limits.state.conversations import LoopState, Steer
from turnstop.limits.state.records import STALE, LoopKind, Stop

MAX_SEEN = 256
_KEY_LENGTH = 12
_STOP_AT, _STOP_TEXT_AT = 2, 5  # times the limit; an agent that acts in text often recovers late
_STALE_COMPACTIONS = 3


class _News(IntEnum):
    NONE = 0
    READ_AGAIN = 1  # seen before, but not since the last compaction
    NEW = 2


def count_turn(state: LoopState, results: Sequence[Result], limit: int, *, polling: bool) -> Steer | Stop | None:
    news = max([_remember(state, result, polling) for result in results])
    state.stale = 0 if news else state.stale + 1
    if news is _News.NEW:
        state.stale_compactions, state.since_compaction = 0, "news"
        state.steer = None if state.steer and state.steer.reason == STALE else state.steer
    elif state.since_compaction == "nothing":
        state.since_compaction = "repeats"
    kind: LoopKind = "text" if state.in_text else "fresh_ids" if state.fresh_ids else "stale"
    if state.stale >= limit * (_STOP_TEXT_AT if state.in_text else _STOP_AT):
        return Stop(STALE, "run", state.stale, limit, loop=kind)
    return Steer(STALE, limit, loop=kind) if state.stale == limit else None


def count_compaction(state: LoopState) -> Steer | Stop | None:
    """A compaction ends what followed the one before. Two signs of the same compaction count once."""
    was_stale = state.since_compaction == "repeats"
    state.stale_compactions += was_stale
    state.since_compaction, state.compacted_seen, state.compacting = "nothing", len(state.seen), False
    if not was_stale or state.stale_compactions < _STALE_COMPACTIONS:
        return None
    if state.stale_compactions == _STALE_COMPACTIONS:
        return Steer(STALE, _STALE_COMPACTIONS, loop="compaction")
    return Stop(STALE, "run", state.stale_compactions, _STALE_COMPACTIONS, loop="compaction")


def _remember(state: LoopState, result: Result, polling: bool) -> _News:
    """Record an action and its result as seen."""
    signature = result.signature
    pair = digest(signature, result.but_ids if polling else result.masked)
    as_error = result.failed and not (polling and signature[:_KEY_LENGTH] in state.seen)  # a poll's may show progress
    keys = [key[:_KEY_LENGTH] for key in ([pair, result.as_error] if as_error else [pair])]
    unmasked = format1.unmasked_keys(state, signature, result.exact, as_error=as_error)
    places = [state.seen.index(key) for key in {*keys, *(key[:_KEY_LENGTH] for key in unmasked)} if key in state.seen]
    news = _News.NEW if not places else _News.READ_AGAIN if max(places) < state.compacted_seen else _News.NONE
    _move_to_end(state, [*keys, signature[:_KEY_LENGTH]] if result.failed and polling else keys)
    return news


def _move_to_end(state: LoopState, keys: Sequence[str]) -> None:
    for key in keys:
        if key in state.seen or len(state.seen) >= MAX_SEEN:
            at = state.seen.index(key) if key in state.seen else 0
            state.compacted_seen -= at < state.compacted_seen
            del state.seen[at]
        state.seen.append(key)
