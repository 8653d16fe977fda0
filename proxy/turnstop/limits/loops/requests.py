"""What a request shows the loop rules: the results of the last reply's actions, and whether it follows a compaction."""

from msgspec.structs import replace

from turnstop.digest import digest
from turnstop.limits.identity.apply import Identity
from turnstop.limits.loops import results, stale
from turnstop.limits.loops.results import Result
from turnstop.limits.loops.rules import LoopDecision, judge_results
from turnstop.limits.request import RequestSummary
from turnstop.limits.state.conversations import LoopState, Steer
from turnstop.limits.state.records import Stop
from turnstop.limits.state.runs import Handover

_COMPACTED_DEPTH = 0.75  # of the last request's; a window that slides loses less
_DISTINCTIVE_TEXT = 32


def judge_request(identity: Identity, summary: RequestSummary) -> LoopDecision:
    limits, prompt = identity.scopes.limits, summary.prompt
    if not limits.max_stale_turns:
        return judge_results(identity.conversation.loops, _tool_results(identity.conversation.loops, summary), limits)
    _take_over(identity, summary)
    state = replace(identity.conversation.loops)
    depth = state.depth + 1 + summary.depth if prompt.continues else summary.depth
    found = [stale.count_compaction(state)] if state.compacting and not identity.compacts else []
    answered = _text_result(state, summary, depth) if state.action else _tool_results(state, summary)
    decision = judge_results(state, answered, limits)
    state = decision.state
    if depth <= _COMPACTED_DEPTH * state.depth and state.seen and not identity.compacts:
        found.append(stale.count_compaction(state))
    state.action, state.depth = "", depth
    state.compacting |= identity.compacts
    state.in_text = not (identity.conversation.has_tools or identity.compacts or identity.conversation.role == "side")
    steers = [*decision.steers, *(each for each in found if isinstance(each, Steer))]
    return LoopDecision(state, steers, next((each for each in found if isinstance(each, Stop)), decision.stop))


def _tool_results(state: LoopState, summary: RequestSummary) -> list[Result]:
    if not state.awaited:
        return []
    reply = summary.prompt.entries[summary.reply_start : summary.tail_start]
    return results.of_calls(state.awaited, summary.results, [call for item in reply for call in item.calls])


def _text_result(state: LoopState, summary: RequestSummary, depth: int) -> list[Result]:
    entries = summary.prompt.entries
    places = [at for at in range(summary.tail_start, summary.depth) if entries[at].role == "user"]
    if not places or summary.prompt.has_tools or not summary.has_history:
        return []
    reply = "".join(text for item in entries[summary.reply_start : summary.tail_start] for text in item.texts).strip()
    # A history that does not grow is a set of examples, unless it ends with the very reply that was given.
    if depth <= state.depth and not (len(reply) >= _DISTINCTIVE_TEXT and digest(reply) == state.action):
        return []
    as_sent = b"[%b]" % b",".join([summary.raw_items[at] for at in places if at < len(summary.raw_items)])
    return [results.of_text(state.action, reply or None, [entries[at] for at in places], as_sent)]


def _take_over(identity: Identity, summary: RequestSummary) -> None:
    """A history that starts anew from a summary is a new conversation, unless its client's headers say otherwise.

    So one that starts just after a call that may have been for a summary takes over what the unfinished one has seen.
    """
    run, conversation = identity.scopes.run, identity.conversation
    if conversation.role == "marked" or not (summary.prompt.has_tools or run.handover):
        return
    last = run.handover = run.handover or Handover()
    if summary.prompt.has_tools:
        last.mistaken |= conversation.id == last.replaced
        quoted = identity.trace.quoted if identity.trace else None
        summarized = last.summarized or bool(quoted and quoted.one_shot)
        if identity.fresh and summarized and not conversation.loops.seen:
            before = identity.scopes.repo.conversation(last.working)
            unfinished = before and (before.reply == "summary" or (before.reply == "calls" and not last.mistaken))
            if before and unfinished and not before.in_flight and before.loops_of == conversation.loops_of:
                conversation.loops, last.replaced = _carried_over(before.loops), before.id
        last.working = conversation.id
    last.summarized = identity.may_compact or not summary.prompt.has_tools


def _carried_over(state: LoopState) -> LoopState:
    return LoopState(
        seen=state.seen,
        stale_compactions=state.stale_compactions,
        since_compaction=state.since_compaction,
        compacting=True,
        from_format_1=state.from_format_1,
    )
