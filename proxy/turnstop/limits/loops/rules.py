"""The two loop rules. Each takes what a conversation remembers and returns what it remembers afterwards."""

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

STEERED_KEPT = 32
SEEN_KEPT = 256
AWAITED_KEPT = 128


class LoopDecision(Struct, frozen=True):
    memory: LoopState
    steers: Sequence[Steer] = ()
    stop: Stop | None = None


def judge_calls(memory: LoopState, calls: Sequence[ToolCall], limits: RunLimits) -> LoopDecision:
    """Judge the calls of one reply. A steer waits in the memory for the request that brings their results."""
    limit = limits.max_consecutive_identical_tool_calls
    signatures = [loop_signature(call, limits) for call in calls]
    memory = replace(memory, awaited=[])
    if limits.max_stale_turns or limits.allow_polling:
        pairs = zip(calls[:AWAITED_KEPT], signatures, strict=False)
        memory.awaited = [(digest(call.id), signature) for call, signature in pairs if not call.alternative]
    steers = []
    for call, signature in zip(calls, signatures, strict=True):
        if not signature:
            continue
        memory.streak = memory.streak + 1 if signature == memory.signature else 1
        memory.signature = signature
        if not limit or memory.streak < limit:
            continue
        if signature in memory.steered:
            return LoopDecision(memory, stop=Stop(IDENTICAL, "run", limit, limit))
        memory.streak = 0
        memory.steered = [*memory.steered, signature][-STEERED_KEPT:]
        memory.steer = Steer(IDENTICAL, limit, printable(call.name), signature)
        steers = [memory.steer]
    # With polling allowed, the result that is yet to come may show that this was no loop.
    return LoopDecision(memory, () if limits.allow_polling else steers)


def safe_calls(memory: LoopState, limits: RunLimits) -> int | None:
    """How many calls of the next reply cannot stop the run, whatever they are; None if no call can."""
    limit = limits.max_consecutive_identical_tool_calls
    if not limit:
        return None
    return 0 if memory.steered else max(1, limit - memory.streak) + limit - 1


def judge_results(memory: LoopState, results: Sequence[ToolResult], limits: RunLimits) -> LoopDecision:
    """Judge the results that a request brings for the calls of the last reply."""
    if not memory.awaited and not memory.steer:
        return LoopDecision(memory)
    answered = _pair(memory.awaited, results)
    memory = replace(memory, awaited=[], seen=list(memory.seen))
    steers = []
    if limits.allow_polling:
        _restart_streak_on_change(memory, answered)
        steers += [memory.steer] if memory.steer and answered else []
    limit = limits.max_stale_turns
    if limit and answered:
        news = [_remember(memory, signature, outcome, failed) for signature, outcome, failed in answered]
        memory.stale = 0 if any(news) else memory.stale + 1
        if memory.stale >= 2 * limit:
            return LoopDecision(memory, stop=Stop(STALE, "run", memory.stale, limit))
        if memory.stale == limit:
            steers.append(Steer(STALE, limit))
    return LoopDecision(memory, steers)


def _pair(awaited: Sequence[tuple[str, str]], results: Sequence[ToolResult]) -> list[tuple[str, str, bool]]:
    """Each call's signature with its result's digest, and whether that is an error: by id, or else in order."""
    by_id = {digest(result.call_id): result for result in results}
    ids = {call_id for call_id, _ in awaited}
    if len(ids) == len(awaited) and ids <= by_id.keys():
        results = [by_id[call_id] for call_id, _ in awaited]
    pairs = zip(awaited, results, strict=False)
    return [(signature, result_digest(result), is_error(result)) for (_, signature), result in pairs if signature]


def _restart_streak_on_change(memory: LoopState, answered: Sequence[tuple[str, str, bool]]) -> None:
    for position, (signature, outcome, _) in enumerate(answered):
        last_signature, last_outcome = memory.last_result
        memory.last_result = (signature, outcome)
        if signature != last_signature or outcome == last_outcome:
            continue
        since = answered[position:]
        if all(later == memory.signature for later, _, _ in since):
            memory.streak = len(since)
        if memory.steer and memory.steer.signature == signature:
            if len(since) >= max(2, memory.steer.count):
                continue  # the calls since the change earn that steer by themselves
            memory.steer = None
        memory.steered = [steered for steered in memory.steered if steered != signature]


def _remember(memory: LoopState, signature: str, outcome: str, failed: bool) -> bool:
    """Returns whether this call and its result brought anything new."""
    marks = [digest(signature, outcome)[:12], *([outcome[:12]] if failed else [])]
    new = not any(mark in memory.seen for mark in marks)
    memory.seen = [*(mark for mark in memory.seen if mark not in marks), *marks][-SEEN_KEPT:]
    return new
