"""Whether a turn may go to the provider: identify it, check its limits, and reserve it."""

from collections.abc import Sequence

from msgspec.structs import replace

from turnstop.limits import lifecycle, retries, timeline
from turnstop.limits.budgets import prompts, reservations, sizing
from turnstop.limits.budgets.accounts import locate
from turnstop.limits.budgets.budget import budgets_for
from turnstop.limits.budgets.prompts import Forecast
from turnstop.limits.budgets.sizing import Bound, Estimate, Sizing
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.cache import outlook
from turnstop.limits.ceilings import costs_nothing, size_turn
from turnstop.limits.decisions import (
    AddNote,
    AdmissionRequest,
    Admitted,
    CapOutput,
    Decision,
    Edit,
    ForbidTools,
    MarkCache,
    Paused,
    Wait,
)
from turnstop.limits.enforce import deadline, enforce, enforced, guards_for, save_request
from turnstop.limits.identity.apply import Identity, begin_turn, identify
from turnstop.limits.identity.evidence import Evidence
from turnstop.limits.identity.unlinked import note_unlinked
from turnstop.limits.loops.requests import judge_request
from turnstop.limits.notes.delivery import add_notes, report_steers
from turnstop.limits.state.cache import Outlook
from turnstop.limits.state.records import Reservation
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Usage


def admit(repo: Repository, request: AdmissionRequest) -> Decision:
    repo.team, repo.proxy, summary = request.team, request.proxy, request.summary
    repo.payer = request.payer.user, request.payer.labels
    claim, stored_ids = request.claim, (summary.prompt.continues, summary.prompt.conversation)
    if claim:
        claim.expect(repo, stored_ids)
    places = locate(repo, budgets_for(repo, request.team, request.payer))
    if isinstance(retry := retries.find(repo, request, places), Wait):
        return retry
    evidence = Evidence(repo, request.ids, request.hints, summary, request.turn, request.recent, retry.of)
    if claim and (denied := claim.check(repo, stored_ids)):  # what it reads came with the evidence's first query
        return denied
    identity = identify(evidence)
    scopes, conversation = identity.scopes, identity.conversation
    scopes.take_request(request.payer, places, pinned=request.private)
    limits, usages, rates = scopes.limits, scopes.usages(), enforced(scopes.rates())

    loops = judge_request(identity, summary)
    if loops.kind and not scopes.stop:
        timeline.mark(repo, scopes.run, conversation.id, loops.stop or loops.steers[-1])
    cache, marks = _expect_of_cache(identity, request, lone=evidence.lone or evidence.helper)
    likely = prompts.forecast(conversation, summary, cache, request.gauge.counted if request.gauge else None)
    gains_note = bool(loops.steers or loops.state.steer or limits.warn_at or limits.final_answer)
    free = costs_nothing(repo, request, usages + rates)
    binding, rates = (_but_dollars(usages), _but_dollars(rates)) if free else (usages, rates)
    size = size_turn(identity, request, binding + rates, likely, gains_note=gains_note)
    decision = enforce(identity, request, binding, rates, loops.stop, size, free=free)
    retries.conclude(repo, request, retry, conversation.id, decision)
    if isinstance(decision, Paused) and outlook.begin_pause(conversation, repo.now):
        repo.save_conversation(conversation)
    if decision:
        return decision

    # Only `observe` lets a turn go that could not be sized.
    turn = _reserve(
        identity, request, likely, size if isinstance(size, Estimate | Bound) else Estimate(summary.prompt.size, 0, 0)
    )
    guards, turn.free_model = guards_for(scopes), request.model if free else ""
    conversation.loops, turn.loop, turn.cache = loops.state, loops.kind, cache
    turn.opening_key = request.retry_key() if not summary.has_history else ""
    report_steers(scopes, loops.steers, may_note="notes" in guards)
    notes = add_notes(identity, summary, turn, binding, loops.steers, request.price, may_note="notes" in guards)
    edits = marks + _edits(request, turn, notes, size)

    begin_turn(identity, summary)
    scopes.touch(conversation)
    conversation.in_flight, conversation.last_request_hash = turn.id, summary.last_request_hash
    save_request(identity, summary)
    unlinked = identity.unlinked and note_unlinked(scopes, request.hints, summary, forks=identity.forks)
    cut, version = deadline(scopes, usages), scopes.control.version
    return Admitted(
        turn, limits, conversation.loops, guards, edits, usages, cut, version, identity.trace, unlinked, places
    )


def _but_dollars(usages: Sequence[LimitUsage]) -> list[LimitUsage]:
    return [usage for usage in usages if usage.unit != "cost"]


def _edits(request: AdmissionRequest, turn: AdmittedTurn, notes: Sequence[tuple[int, str]], size: Sizing) -> list[Edit]:
    """Notes go in from the last to the first, so that none moves the place of another."""
    edits: list[Edit] = [AddNote(*note) for note in reversed(notes)]
    if turn.last and request.summary.prompt.has_tools:
        edits.append(ForbidTools())
        if turn.cache and request.parts and request.parts.depends_on_tool_choice:
            outlook.forbid_tools(turn.cache)
    return [*edits, CapOutput(size.output)] if isinstance(size, Bound) and size.capped else edits


def _expect_of_cache(identity: Identity, request: AdmissionRequest, *, lone: bool) -> tuple[Outlook | None, list[Edit]]:
    """Also gives the mark that `auto_cache` adds. A lone call gets none, since it would only pay for a write."""
    if not (parts := request.parts):
        return None, []
    conversation, prompt, marks = identity.conversation, request.summary.prompt, []
    goes_on = not lone and (prompt.has_tools or request.summary.has_history) and conversation.role != "side"
    if identity.scopes.limits.auto_cache and parts.marks == "none" and parts.takes_mark and goes_on:
        parts = replace(parts, marks="history")
        marks.append(MarkCache(conversation.counted[1] - 1 if conversation.counted[1] else None))
    continues = not (identity.fresh or identity.compacts)
    return outlook.outlook(conversation, prompt, parts, identity.scopes.repo.now, continues=continues), [*marks]


def _reserve(identity: Identity, request: AdmissionRequest, likely: Forecast, size: Estimate | Bound) -> AdmittedTurn:
    scopes, summary, now = identity.scopes, request.summary, identity.scopes.repo.now
    bound = size if isinstance(size, Bound) else None
    if hard := bool(bound and bound.hard):
        amounts = size.prompt + size.output, size.cost
    else:  # a token limit holds a likely reply, whatever a ceiling on dollars allows
        output = min(size.output, sizing.likely_output(summary.prompt))
        amounts = reservations.at_least_average(scopes.run.counters, size.prompt + output, size.cost)
    prompt_cost = bound.prompt_cost if bound and not hard else request.price(Usage(likely.tokens, 0, likely.cached))
    wanted = Reservation(*amounts, request.proxy, now, hard=hard, prompt=likely.tokens, prompt_cost=prompt_cost or 0)
    lifecycle.advance(scopes.run, "turn", now)
    lifecycle.start_clock(scopes.run, now)
    lifecycle.start_clock(scopes.session, now)
    for account in scopes.accounts:
        reservations.reserve(account.counters, request.turn, wanted, request.model * (account is scopes.accounts[0]))
    if request.turn not in scopes.run.counters.reservations:
        scopes.repo.save_in_group(request.turn, reservations.group_of(request.turn, request.proxy, hard))
    return AdmittedTurn(
        id=request.turn,
        run=scopes.run.id,
        session=scopes.session.id,
        conversation=identity.conversation.id,
        team=request.team,
        user=request.payer.user,
        labels=request.payer.labels,
        accounts=[account.key for account in scopes.shared_accounts],
        reservation=wanted,
        first_prompt_hash=summary.first_prompt_hash,
        context=summary.context,
        depth=summary.depth,
        size=summary.prompt.size,
        prompt_estimate=size.prompt,
        output_reserved=size.output,
        output_bounded=bool(bound),
        output_short=bool(bound and bound.short),
        prompt_cost=bound.prompt_cost if bound else 0,
        output_rate=bound.output_rate if bound else 0,
        provider_conversation=summary.prompt.conversation,
        background=summary.prompt.background,
        owned_days=summary.prompt.stored_days if request.claim and request.claim.has_owners(scopes.repo) else 0,
        may_compact=identity.may_compact,
        placed_by=identity.rule.name,
        counted=(request.model, summary.depth, request.gauge.body_bytes if request.gauge else 0),
        retry_key=request.retry_key() if bound else "",
        at_cap=bound.final if bound and not scopes.limits.pause_for else None,
    )
