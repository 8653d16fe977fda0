"""Whether a turn may go to the provider: identify it, check its limits, and reserve it."""

import math
from collections.abc import Sequence

from turnstop.limits.budgets import ceiling, reservations, windows
from turnstop.limits.budgets.ceiling import Fit
from turnstop.limits.budgets.scopes import end_pause
from turnstop.limits.budgets.usage import LimitUsage, tightest
from turnstop.limits.decisions import (
    AddNote,
    AdmissionRequest,
    Admitted,
    CapOutput,
    CountPrompt,
    Deadline,
    Decision,
    Edit,
    ForbidTools,
    Wait,
)
from turnstop.limits.enforce import enforce, save_request
from turnstop.limits.identity.boundaries import begin_turn
from turnstop.limits.identity.request import RequestSummary
from turnstop.limits.identity.resolve import Identity, identify
from turnstop.limits.identity.unlinked import note_unlinked
from turnstop.limits.loops.requests import judge_request
from turnstop.limits.loops.rules import LoopDecision
from turnstop.limits.notes.compose import add_notes, report_steers
from turnstop.limits.state.records import AdmittedTurn, Conversation, Reservation
from turnstop.limits.state.repository import Repository
from turnstop.model import Usage
from turnstop.settings.schema import Settings

DEFAULT_OUTPUT_CAP = 8192
_ABSURD_OUTPUT_CAP = 1_000_000  # no model writes so much, so such a cap stands for none


def admit(repo: Repository, request: AdmissionRequest) -> Decision:
    repo.team, repo.proxy, summary = request.team, request.proxy, request.summary
    repo.expect(windows=windows.current_keys(repo, request.team))
    awaited = [] if request.conversation else _awaiting_retry(repo, request)
    retry_of = awaited[0] if awaited else request.conversation
    identity = identify(repo, request.ids, request.hints, summary, request.turn, request.recent, retry_of)
    scopes, conversation = identity.scopes, identity.conversation
    scopes.record_limits(pinned=request.private)
    limits, usages = scopes.limits, scopes.usages()

    loops = judge_request(identity, summary)
    hard = [usage for usage in usages if request.bounds and _is_hard(usage, limits)]
    size = _bound(identity, request, hard, loops) if hard else _estimate(identity, request, usages)
    decision = enforce(identity, request, usages, loops.stop, size)
    if awaited and not isinstance(decision, Wait | CountPrompt):  # after these two, the same request comes again
        repo.save_awaiting_retry(request.retry_key(), awaited[1:])
    if decision:
        return decision

    end_pause(scopes.run, repo.now)
    turn = _reserve(identity, request, usages, size or Fit(summary.prompt.size, 0, 0), hard=bool(hard))
    conversation.loops, turn.loop = loops.state, loops.kind
    turn.opening_key = request.retry_key() if limits.max_reply_repetition and not summary.has_history else ""
    report_steers(scopes, loops.steers)
    notes = add_notes(identity, summary, turn, usages, loops.steers, request.price)
    edits: list[Edit] = [AddNote(*note) for note in reversed(notes)]
    edits += [ForbidTools()] if turn.last and summary.prompt.has_tools else []
    edits += [CapOutput(size.cap)] if size and size.cap else []

    begin_turn(scopes.run, conversation)
    scopes.touch(conversation)
    conversation.in_flight, conversation.last_request_hash = turn.id, summary.last_request_hash
    save_request(identity, summary)
    unlinked = identity.unlinked and note_unlinked(scopes, request.hints, summary)
    cut, version = deadline(usages, limits), scopes.control.version
    return Admitted(turn, limits, conversation.loops, edits, usages, cut, version, identity.trace, unlinked)


def deadline(usages: Sequence[LimitUsage], limits: Settings) -> Deadline | None:
    """When a turn in flight is to be cut. At `max_duration` it gets as long to finish as a pause would last."""
    if not (limits.cut_in_flight and limits.enforcing):
        return None
    grace = {"run": limits.pause_for or 0, "session": 0}
    cuts = [Deadline(each.left + grace[each.scope], each.stop(each.allowed)) for each in usages if each.unit == "time"]
    return min(cuts, key=lambda cut: cut.seconds, default=None)


def _awaiting_retry(repo: Repository, request: AdmissionRequest) -> list[str]:
    """The conversations of paused, capped or repeating requests. This one takes the place of the first."""
    limits, opens = repo.team_settings(request.team), not request.summary.has_history
    may_be_awaited = request.bounds or limits.pause_for or (limits.max_reply_repetition and opens)
    return repo.awaiting_retry(request.retry_key()) if may_be_awaited else []


def _is_hard(usage: LimitUsage, limits: Settings) -> bool:
    own = usage.of.limits
    return usage.unit in ("tokens", "cost") and own.enforcing and (own.hard_limits or limits.hard_limits)


def _bound(
    identity: Identity, request: AdmissionRequest, hard: Sequence[LimitUsage], loops: LoopDecision
) -> Fit | None:
    conversation, limits = identity.conversation, identity.scopes.limits
    assert request.bounds
    gains_note = bool(loops.steers or loops.state.steer or limits.warn_at or limits.final_answer)
    prompt = ceiling.prompt_bound(conversation, request.summary, request.bounds, gains_note=gains_note)
    return ceiling.fit(hard, request.summary, request.bounds, prompt, takes_all=conversation.capped)


def _estimate(identity: Identity, request: AdmissionRequest, usages: Sequence[LimitUsage]) -> Fit | None:
    """None if a dollar limit applies and the model has no price."""
    prompt, cap = _prompt_estimate(identity.conversation, request.summary), request.summary.prompt.output_cap
    output = cap if cap and cap < _ABSURD_OUTPUT_CAP else DEFAULT_OUTPUT_CAP
    cost = request.price(Usage(prompt, output)) if tightest(usages, "cost") else 0
    return None if cost is None else Fit(prompt, output, cost)


def _prompt_estimate(conversation: Conversation, summary: RequestSummary) -> int:
    """Start from the conversation's last real count where there is one, since bytes are a poor guide."""
    size, known = summary.prompt.size, conversation.prompt_tokens
    if summary.prompt.continues:
        return known + conversation.output_tokens + size
    if known and size >= conversation.size:
        return known + size - conversation.size
    return size


def _reserve(
    identity: Identity, request: AdmissionRequest, usages: Sequence[LimitUsage], size: Fit, *, hard: bool
) -> AdmittedTurn:
    scopes, summary = identity.scopes, request.summary
    amounts = size.prompt + size.output, size.cost
    amounts = amounts if hard else reservations.at_least_average(scopes.run.counters, *amounts)
    wanted = Reservation(*amounts, request.proxy, scopes.repo.now, hard=hard)
    for scope in scopes.all():
        left = [usage.left - usage.reserved for usage in usages if usage.unit == "turns" and usage.scope == scope.kind]
        reservations.reserve(scope.counters, request.turn, wanted, min(left, default=math.inf))
    if request.turn not in scopes.run.counters.reservations:
        scopes.repo.save_in_group(request.turn, reservations.group_of(request.turn, request.proxy, hard))
    return AdmittedTurn(
        id=request.turn,
        run=scopes.run.id,
        session=scopes.session.id,
        conversation=identity.conversation.id,
        team=request.team,
        windows=" ".join(scopes.window_keys or ()),
        reservation=wanted,
        first_prompt_hash=summary.first_prompt_hash,
        context=summary.context,
        depth=summary.depth,
        size=summary.prompt.size,
        prompt_estimate=size.prompt,
        output_reserved=size.output,
        output_bounded=hard and bool(size.cap or summary.prompt.output_cap),
        provider_conversation=summary.prompt.conversation,
        background=summary.prompt.background,
        may_compact=identity.may_compact,
        counted=(summary.prompt.model[:128], summary.depth, request.bounds.body_bytes)
        if request.bounds
        else ("", 0, 0),
        retry_key=request.retry_key() if size.cap else "",
        at_cap=None if scopes.limits.pause_for else size.final,
    )
