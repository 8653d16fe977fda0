"""The loop rules. Each takes a conversation's loop state and returns the new state with a decision."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnstop.digest import digest, printable
from turnstop.limits.loops.results import Result
from turnstop.limits.loops.stale import count_turn
from turnstop.limits.signatures import loop_signature
from turnstop.limits.state.conversations import Conversation, LoopState, Steer
from turnstop.limits.state.records import IDENTICAL, LoopKind, Stop
from turnstop.model import Reply, ToolCall
from turnstop.settings.schema import RunLimits

MAX_STEERED = 32
MAX_AWAITED = 128
_MAX_EXACT = 16
_COMPACTED_TOKENS = 0.5  # of the last prompt's


class LoopDecision(Struct, frozen=True):
    state: LoopState
    steers: Sequence[Steer] = ()
    stop: Stop | None = None

    @property
    def kind(self) -> LoopKind | None:
        return self.stop.loop if self.stop else self.steers[-1].loop if self.steers else None


def judge_reply(conversation: Conversation, reply: Reply, action: str, limits: RunLimits) -> LoopDecision:
    """`action` is the digest of its text, if the agent acts in text."""
    decision = judge_calls(conversation.loops, reply.calls, limits)
    if limits.max_stale_turns:
        decision.state.action = "" if reply.calls else action
        # Only the count of tokens shows that the provider has compacted the history, or that old results were cleared.
        counted = reply.usage[-1].prompt if reply.usage and not reply.estimated else 0
        decision.state.compacting |= 0 < counted < _COMPACTED_TOKENS * conversation.prompt_tokens
    return decision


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
            stop = Stop(IDENTICAL, "run", limit, limit, printable(call.name), loop=_kind(state))
            stop.unwarned = not limits.notes or bool(state.steer and state.steer.signature == signature)
            return LoopDecision(state, stop=stop)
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


def judge_results(state: LoopState, results: Sequence[Result], limits: RunLimits) -> LoopDecision:
    """Check the results that a request brings for the actions of the last reply."""
    if not (state.awaited or state.steer or results):
        return LoopDecision(state)
    state = replace(state, awaited=[], seen=list(state.seen))
    if not results:
        return LoopDecision(state)
    _note_fresh_ids(state, results, limits)
    steers = []
    if limits.allow_polling and not state.in_text:
        _restart_streak_on_change(state, results)
        steers += [replace(state.steer, loop=_kind(state))] if state.steer and state.steer.reason == IDENTICAL else []
    limit = limits.max_stale_turns
    found = count_turn(state, results, limit, polling=limits.allow_polling) if limit else None
    if isinstance(found, Stop):
        return LoopDecision(state, stop=found)
    return LoopDecision(state, [*steers, found] if found else steers)


def _kind(state: LoopState) -> LoopKind:
    return "fresh_ids" if state.fresh_ids else "identical"


def _note_fresh_ids(state: LoopState, results: Sequence[Result], limits: RunLimits) -> None:
    """This only chooses the words of a steer or a stop."""
    compared = [each.but_ids if limits.allow_polling and not each.failed else each.masked for each in results]
    masked = [each.exact[:6] for each, key in zip(results, compared, strict=True) if each.exact != key]
    state.fresh_ids = any(exact not in state.exact for exact in masked)
    state.exact = [*state.exact, *masked][-_MAX_EXACT:]


def _restart_streak_on_change(state: LoopState, results: Sequence[Result]) -> None:
    for position, result in enumerate(results):
        signature, (last_signature, last_hash) = result.signature, state.last_result
        state.last_result = (signature, result.but_ids)
        if signature != last_signature or last_hash in (result.but_ids, result.exact):
            continue
        since = results[position:]
        if all(later.signature == state.signature for later in since):
            state.streak = len(since)
        if state.steer and state.steer.signature == signature:
            if len(since) >= max(2, state.steer.count):
                continue  # the calls since the change are enough for that steer
            state.steer = None
        state.steered = [steered for steered in state.steered if steered != signature]
