"""Whether a turn may go to the provider: admitted with a hold, refused, or told to wait for other holds."""

from collections.abc import Sequence

from msgspec import Struct

from turnstop.events import UNPRICED
from turnstop.limits import messages, views
from turnstop.limits.budgets import usage as budgets
from turnstop.limits.budgets.scopes import alert_turns_in_flight
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.identity import boundaries as prompts
from turnstop.limits.identity import resolve as identity
from turnstop.limits.identity.request import ClientHints, RequestSummary
from turnstop.limits.identity.resolve import ExplicitIds, Identity
from turnstop.limits.loops import rules as loops
from turnstop.limits.notes import compose as advice
from turnstop.limits.state.records import AdmittedTurn, Conversation, LoopState, Reservation, Stop
from turnstop.limits.state.repository import Repository
from turnstop.model import Usage
from turnstop.settings.schema import Settings


class Request(Struct, frozen=True):
    turn: str  # an id that nothing else has
    proxy: str
    names: ExplicitIds
    hints: ClientHints
    summary: RequestSummary
    model: str
    price: advice.Price


class Deadline(Struct, frozen=True):
    seconds: float
    stop: Stop


class Admitted(Struct, frozen=True):
    ticket: AdmittedTurn
    limits: Settings
    loops: LoopState
    notes: Sequence[tuple[int, str]]
    usages: Sequence[LimitUsage]  # before this turn
    deadline: Deadline | None
    changes: int


class Refused(Struct, frozen=True):
    run: str
    session: str
    reason: str
    message: str


class Wait(Struct, frozen=True):
    line: str  # requests in one line wait for the same holds


def admit(repo: Repository, request: Request) -> Admitted | Refused | Wait:
    summary = request.summary
    place = identity.identify(repo, request.names, request.hints, summary, request.turn)
    scopes, conversation = place.scopes, place.conversation
    enforcing, limits = repo.settings.enforcing, repo.limits(scopes.run)
    accounts = scopes.accounts()
    if window := budgets.window_key(limits, repo.now):
        accounts["window"] = repo.window(window)
        budgets.expire_holds(repo, accounts["window"])
    usages = budgets.usages(limits, accounts, repo.now)

    verdict = loops.judge_results(conversation.loops, summary.results, limits)
    estimate = _prompt_estimate(conversation, summary)
    worst_case = Usage(estimate, summary.prompt.output_cap or budgets.DEFAULT_OUTPUT_CAP)
    dollars = budgets.tightest(usages, "cost")
    cost = request.price(worst_case) if dollars else 0
    spent = budgets.reached(usages)
    stop = scopes.stop or (spent and spent.stop()) or verdict.stop or (Stop(UNPRICED) if cost is None else None)
    if stop and enforcing:
        return _refuse(repo, place, request, stop, dollars)
    if stop:
        scopes.apply_stop(stop)
    elif enforcing and (full := budgets.blocked_by_reservations(usages, last_goes_alone=limits.final_answer)):
        lines = {"run": scopes.run.id, "session": scopes.session.id, "window": window}
        return Wait(f"{full.scope}:{lines[full.scope]}")

    ticket = AdmittedTurn(
        turn=request.turn,
        run=scopes.run.id,
        session=scopes.session.id,
        conversation=conversation.id,
        window=window,
        opening=summary.opening,
        context=summary.context,
        depth=summary.depth,
        size=summary.prompt.size,
        prompt_estimate=estimate,
        provider_conversation=summary.prompt.conversation,
        background=summary.prompt.background,
        may_compact=place.may_compact,
    )
    conversation.loops = verdict.memory
    advice.report_steers(scopes, verdict.steers)
    placed = advice.add_notes(place, summary, ticket, usages, verdict.steers, request.price)

    held = budgets.at_least_usual(scopes.run.account, estimate + worst_case.output, cost or 0)
    for account in accounts.values():
        budgets.hold(account, ticket.turn, Reservation(*held, request.proxy, repo.now))
    prompts.begin_turn(scopes.run, conversation)
    scopes.touch(conversation)
    conversation.in_flight, conversation.asked = ticket.turn, summary.asked
    _save(repo, place, summary)
    if window:
        repo.save_window(window, accounts["window"])
    cut = deadline(usages, limits)
    return Admitted(ticket, limits, conversation.loops, placed, usages, cut, scopes.control.changes)


def deadline(usages: Sequence[LimitUsage], limits: Settings) -> Deadline | None:
    """When a turn in flight is to be cut."""
    time = budgets.tightest(usages, "time") if limits.cut_in_flight and limits.enforcing else None
    return Deadline(time.left, time.stop(time.allowed)) if time else None


def _prompt_estimate(conversation: Conversation, summary: RequestSummary) -> int:
    """Bytes are a poor guide, so go from the conversation's last real count where there is one."""
    size, known = summary.prompt.size, conversation.prompt_tokens
    if summary.prompt.continues:
        return known + conversation.output_tokens + size
    if known and size >= conversation.size:
        return known + size - conversation.size
    return size


def _refuse(repo: Repository, place: Identity, request: Request, stop: Stop, dollars: LimitUsage | None) -> Refused:
    scopes, conversation = place.scopes, place.conversation
    run, session = scopes.run.id, scopes.session.id
    if stop.reason == UNPRICED and dollars:
        message = messages.unpriced_message(run, request.model, dollars.key)
    elif stop.scope == "window":
        message = messages.window_message(stop, run, budgets.window_left(repo.settings, repo.now))
    else:
        message = messages.stop_message(stop, run, session)
        stops_now = not scopes.stop and scopes.apply_stop(stop)
        if stops_now:
            views.report_end(scopes)
        if stops_now and stop.reason == loops.STALE:
            alert_turns_in_flight(repo)
        # Text that came after the stop stays new, so that a person can send it again once `prompt_gap` has passed.
        if stops_now or not conversation.has_tools:
            conversation.asked = request.summary.asked
    _save(repo, place, request.summary)
    return Refused(run, session, stop.reason, message)


def _save(repo: Repository, place: Identity, summary: RequestSummary) -> None:
    conversation = place.conversation
    conversation.claimed = True
    conversation.depth, conversation.had_history = summary.depth, summary.has_history
    repo.save_conversation(conversation)
    identity.remember_opening(repo, place, summary)
    place.scopes.save()
