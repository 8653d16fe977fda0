"""The two loop rules. Each takes a conversation's loop state and returns the new state with a decision."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnstop.digest import digest, printable
from turnstop.limits.loops.signatures import is_error, loop_signature, result_digest
from turnstop.limits.state.records import LoopState, Steer, Stop
from turnstop.model import ToolCall, ToolResult
from turnstop.settings.schema import RunLimits

IDENTICAL = "max_consecutive_identical_tool_calls"
STALE = "max_stale_turns"

MAX_STEERED = 32
MAX_SEEN = 256
MAX_AWAITED = 128


class LoopDecision(Struct, frozen=True):
    state: LoopState
    steers: Sequence[Steer] = ()
    stop: Stop | None = None


def judge_calls(state: LoopState, calls: Sequence[ToolCall], limits: RunLimits) -> LoopDecision:
    """Check the calls of one reply. A steer is kept in the state until a request brings the calls' results."""
    limit = limits.max_consecutive_identical_tool_calls
    signatures = [loop_signature(call, limits) for call in calls]
    state = replace(state, awaited=[])
    if limits.max_stale_turns or limits.allow_polling:
        pairs = zip(calls[:MAX_AWAITED], signatures, strict=False)
        state.awaited = [(digest(call.id), signature) for call, signature in pairs if not call.alternative]
    steers = []
    for call, signature in zip(calls, signatures, strict=True):
        if not signature:
            continue
        state.streak = state.streak + 1 if signature == state.signature else 1
        state.signature = signature
        if not limit or state.streak < limit:
            continue
        if signature in state.steered:
            return LoopDecision(state, stop=Stop(IDENTICAL, "run", limit, limit, printable(call.name)))
        state.streak = 0
        state.steered = [*state.steered, signature][-MAX_STEERED:]
        state.steer = Steer(IDENTICAL, limit, printable(call.name), signature)
        steers = [state.steer]
    # With polling allowed, the steer is reported later: a changed result may show that this was no loop.
    return LoopDecision(state, () if limits.allow_polling else steers)


def safe_calls(state: LoopState, limits: RunLimits) -> int | None:
    """How many calls of the next reply cannot stop the run, whatever they are; None if no call can."""
    limit = limits.max_consecutive_identical_tool_calls
    if not limit:
        return None
    return 0 if state.steered else max(1, limit - state.streak) + limit - 1


def judge_results(state: LoopState, results: Sequence[ToolResult], limits: RunLimits) -> LoopDecision:
    """Check the results that a request brings for the calls of the last reply."""
    if not state.awaited and not state.steer:
        return LoopDecision(state)
    answered = _pair(state.awaited, results)
    state = replace(state, awaited=[], seen=list(state.seen))
    steers = []
    if limits.allow_polling:
        _restart_streak_on_change(state, answered)
        steers += [state.steer] if state.steer and answered else []
    limit = limits.max_stale_turns
    if limit and answered:
        is_new = [_remember(state, signature, result_hash, failed) for signature, result_hash, failed in answered]
        state.stale = 0 if any(is_new) else state.stale + 1
        if state.stale >= 2 * limit:
            return LoopDecision(state, stop=Stop(STALE, "run", state.stale, limit))
        if state.stale == limit:
            steers.append(Steer(STALE, limit))
    return LoopDecision(state, steers)


def _pair(awaited: Sequence[tuple[str, str]], results: Sequence[ToolResult]) -> list[tuple[str, str, bool]]:
    """Match results to calls by id, or else in order. Returns each signature, result digest and error flag."""
    by_id = {digest(result.call_id): result for result in results}
    ids = {call_id for call_id, _ in awaited}
    if len(ids) == len(awaited) and ids <= by_id.keys():
        results = [by_id[call_id] for call_id, _ in awaited]
    pairs = zip(awaited, results, strict=False)
    return [(signature, result_digest(result), is_error(result)) for (_, signature), result in pairs if signature]


def _restart_streak_on_change(state: LoopState, answered: Sequence[tuple[str, str, bool]]) -> None:
    for position, (signature, result_hash, _) in enumerate(answered):
        last_signature, last_hash = state.last_result
        state.last_result = (signature, result_hash)
        if signature != last_signature or result_hash == last_hash:
            continue
        since = answered[position:]
        if all(later == state.signature for later, _, _ in since):
            state.streak = len(since)
        if state.steer and state.steer.signature == signature:
            if len(since) >= max(2, state.steer.count):
                continue  # the calls since the change are enough for that steer
            state.steer = None
        state.steered = [steered for steered in state.steered if steered != signature]


def _remember(state: LoopState, signature: str, result_hash: str, failed: bool) -> bool:
    """Record a call and its result as seen. Returns whether they were new."""
    digests = [digest(signature, result_hash)[:12], *([result_hash[:12]] if failed else [])]
    new = not any(seen in state.seen for seen in digests)
    state.seen = [*(seen for seen in state.seen if seen not in digests), *digests][-MAX_SEEN:]
    return new
