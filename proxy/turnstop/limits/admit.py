"""Whether a turn may go to the provider: identify it, check its limits, and reserve it."""

from collections.abc import Sequence

from msgspec import Struct, field

from turnstop.events import UNPRICED
from turnstop.limits import messages, views
from turnstop.limits.budgets import reservations, windows
from turnstop.limits.budgets.scopes import alert_turns_in_flight
from turnstop.limits.budgets.usage import LimitUsage, blocked_by_reservations, reached, tightest
from turnstop.limits.identity.boundaries import begin_turn
from turnstop.limits.identity.evidence import RequestTrace
from turnstop.limits.identity.quotations import RecentReplies
from turnstop.limits.identity.request import ClientHints, RequestSummary
from turnstop.limits.identity.resolve import ExplicitIds, Identity, identify, index_request
from turnstop.limits.identity.unlinked import note_unlinked
from turnstop.limits.loops.rules import STALE, judge_results
from turnstop.limits.notes.compose import Price, add_notes, report_steers
from turnstop.limits.state.records import AdmittedTurn, Conversation, LoopState, Reservation, Stop
from turnstop.limits.state.repository import Repository
from turnstop.model import Usage
from turnstop.settings.schema import Settings

DEFAULT_OUTPUT_CAP = 8192


class AdmissionRequest(Struct, frozen=True):
    turn: str  # an id that nothing else has
    proxy: str
    ids: ExplicitIds
    hints: ClientHints
    summary: RequestSummary
    model: str
    price: Price
    recent: RecentReplies = field(default_factory=RecentReplies)


class AddNote(Struct, frozen=True):
    after: int  # the position of a history item
    text: str


class ForbidTools(Struct, frozen=True):
    pass


Edit = AddNote | ForbidTools


class Deadline(Struct, frozen=True):
    seconds: float
    stop: Stop


class Admitted(Struct, frozen=True):
    turn: AdmittedTurn
    limits: Settings
    loops: LoopState
    edits: Sequence[Edit] = ()  # to be made in this order
    usages: Sequence[LimitUsage] = ()  # before this turn
    deadline: Deadline | None = None
    control_version: int = 0
    trace: RequestTrace | None = None
    unlinked: bool = False


class Refused(Struct, frozen=True):
    run: str
    session: str
    reason: str
    message: str


class Wait(Struct, frozen=True):
    queue_key: str  # requests with the same key wait for the same reservations


def admit(repo: Repository, request: AdmissionRequest) -> Admitted | Refused | Wait:
    summary = request.summary
    identity = identify(repo, request.ids, request.hints, summary, request.turn, request.recent)
    scopes, conversation = identity.scopes, identity.conversation
    scopes.windows = windows.current_windows(repo)
    limits, usages = repo.limits(scopes.run), scopes.usages()

    loops = judge_results(conversation.loops, summary.results, limits)
    worst_case = Usage(_prompt_estimate(conversation, summary), summary.prompt.output_cap or DEFAULT_OUTPUT_CAP)
    cost = request.price(worst_case) if tightest(usages, "cost") else 0
    spent = reached(usages)
    breach = scopes.stop or (spent and spent.stop()) or loops.stop or (Stop(UNPRICED) if cost is None else None)
    if decision := enforce(identity, request, breach, usages):
        return decision

    amounts = reservations.at_least_average(scopes.run.counters, worst_case.prompt + worst_case.output, cost or 0)
    turn = _reserve(identity, request, worst_case.prompt, Reservation(*amounts, request.proxy, repo.now))
    conversation.loops = loops.state
    report_steers(scopes, loops.steers)
    notes = add_notes(identity, summary, turn, usages, loops.steers, request.price)
    edits: list[Edit] = [AddNote(*note) for note in reversed(notes)]
    if turn.last and summary.prompt.has_tools:
        edits.append(ForbidTools())

    begin_turn(scopes.run, conversation)
    scopes.touch(conversation)
    conversation.in_flight, conversation.last_request_hash = turn.id, summary.last_request_hash
    _save(identity, summary)
    unlinked = identity.unlinked and note_unlinked(scopes, request.hints, summary)
    cut, version = deadline(usages, limits), scopes.control.version
    return Admitted(turn, limits, conversation.loops, edits, usages, cut, version, identity.trace, unlinked)


def enforce(
    identity: Identity, request: AdmissionRequest, breach: Stop | None, usages: Sequence[LimitUsage]
) -> Refused | Wait | None:
    """What the mode makes of a breach, or of a limit that turns in flight may yet reach. None allows the turn."""
    scopes = identity.scopes
    limits = scopes.repo.limits(scopes.run)
    if not limits.enforcing:
        if breach:
            scopes.apply_stop(breach)
        return None
    if breach:
        return _refuse(identity, request, breach, usages)
    blocked = blocked_by_reservations(usages, last_goes_alone=limits.final_answer)
    return Wait(f"{blocked.scope}:{blocked.scope_id}") if blocked else None


def deadline(usages: Sequence[LimitUsage], limits: Settings) -> Deadline | None:
    """When a turn in flight is to be cut."""
    time = tightest(usages, "time") if limits.cut_in_flight and limits.enforcing else None
    return Deadline(time.left, time.stop(time.allowed)) if time else None


def _prompt_estimate(conversation: Conversation, summary: RequestSummary) -> int:
    """Start from the conversation's last real count where there is one, since bytes are a poor guide."""
    size, known = summary.prompt.size, conversation.prompt_tokens
    if summary.prompt.continues:
        return known + conversation.output_tokens + size
    if known and size >= conversation.size:
        return known + size - conversation.size
    return size


def _reserve(identity: Identity, request: AdmissionRequest, prompt_estimate: int, wanted: Reservation) -> AdmittedTurn:
    scopes, summary = identity.scopes, request.summary
    for scope in scopes.all():
        reservations.reserve(scope.counters, request.turn, wanted)
    if request.turn not in scopes.run.counters.reservations:
        scopes.repo.save_in_group(request.turn, reservations.group_of(request.turn, request.proxy))
    return AdmittedTurn(
        id=request.turn,
        run=scopes.run.id,
        session=scopes.session.id,
        conversation=identity.conversation.id,
        windows=" ".join([window.id for window in scopes.windows]),
        reservation=wanted,
        first_prompt_hash=summary.first_prompt_hash,
        context=summary.context,
        depth=summary.depth,
        size=summary.prompt.size,
        prompt_estimate=prompt_estimate,
        provider_conversation=summary.prompt.conversation,
        background=summary.prompt.background,
        may_compact=identity.may_compact,
    )


def _refuse(identity: Identity, request: AdmissionRequest, stop: Stop, usages: Sequence[LimitUsage]) -> Refused:
    scopes, conversation = identity.scopes, identity.conversation
    repo, run, session = scopes.repo, scopes.run, scopes.session
    stops_now = False
    if identity.trace and identity.trace.quoted:
        identity.trace.quoted.expect_retry(request.turn)
    if stop.reason == UNPRICED and (dollars := tightest(usages, "cost")):
        message = messages.unpriced_message(run.id, request.model, dollars.key)
    elif stop.scope == "window":
        message = messages.window_message(stop, run.id, windows.seconds_left(scopes.windows[0], repo.now))
    else:
        message = messages.stop_message(stop, run.id, session.id, restarted=identity.restarted)
        stops_now = not scopes.stop and scopes.apply_stop(stop)
        # Text that came after the stop stays new, so that a person can send it again once `prompt_gap` has passed.
        if stops_now or not conversation.has_tools:
            conversation.last_request_hash = request.summary.last_request_hash
    if stops_now and stop.reason == STALE:
        alert_turns_in_flight(repo)
    # A new run is stored only if it can be resumed or was named. Otherwise each retry would leave one behind.
    if run.named or run.counters.stop or repo.run(run.id):
        if stops_now:
            views.report_end(scopes)
        _save(identity, request.summary)
    elif stops_now:
        repo.save_session(session)
    return Refused(run.id, session.id, stop.reason, message)


def _save(identity: Identity, summary: RequestSummary) -> None:
    repo, conversation = identity.scopes.repo, identity.conversation
    conversation.continued = True
    conversation.depth, conversation.had_history = summary.depth, summary.has_history
    repo.save_conversation(conversation)
    index_request(repo, identity, summary)
    identity.scopes.save()
