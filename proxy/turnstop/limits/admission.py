"""Whether a turn may go to the provider: admitted with a hold, refused, or told to wait for other holds."""

from collections.abc import Sequence

from msgspec import Struct

from turnstop.events import UNPRICED
from turnstop.facts import Usage
from turnstop.limits import advice, budgets, identity, loops, prompts, views, wording
from turnstop.limits.books import Books
from turnstop.limits.budgets import Gauge
from turnstop.limits.identity import Names, Place
from turnstop.limits.reading import Marks, Reading
from turnstop.limits.records import Conversation, Hold, LoopMemory, Stop, Ticket
from turnstop.limits.scopes import alert_turns_in_flight
from turnstop.settings.schema import Settings


class Request(Struct, frozen=True):
    turn: str  # an id that nothing else has
    proxy: str
    names: Names
    marks: Marks
    reading: Reading
    model: str
    price: advice.Price


class Deadline(Struct, frozen=True):
    seconds: float
    stop: Stop


class Admitted(Struct, frozen=True):
    ticket: Ticket
    limits: Settings
    loops: LoopMemory
    notes: Sequence[tuple[int, str]]
    gauges: Sequence[Gauge]  # before this turn
    deadline: Deadline | None
    changes: int


class Refused(Struct, frozen=True):
    run: str
    session: str
    reason: str
    message: str


class Wait(Struct, frozen=True):
    line: str  # requests in one line wait for the same holds


def admit(books: Books, request: Request) -> Admitted | Refused | Wait:
    reading = request.reading
    place = identity.identify(books, request.names, request.marks, reading, request.turn)
    scopes, conversation = place.scopes, place.conversation
    enforcing, limits = books.settings.enforcing, books.limits(scopes.run)
    accounts = scopes.accounts()
    if window := budgets.window_key(limits, books.now):
        accounts["window"] = books.window(window)
        budgets.expire_holds(books, accounts["window"])
    gauges = budgets.gauges(limits, accounts, books.now)

    verdict = loops.judge_results(conversation.loops, reading.results, limits)
    estimate = _prompt_estimate(conversation, reading)
    worst_case = Usage(estimate, reading.prompt.output_cap or budgets.DEFAULT_OUTPUT_CAP)
    dollars = budgets.tightest(gauges, "cost")
    cost = request.price(worst_case) if dollars else 0
    spent = budgets.reached(gauges)
    stop = scopes.stop or (spent and spent.stop()) or verdict.stop or (Stop(UNPRICED) if cost is None else None)
    if stop and enforcing:
        return _refuse(books, place, request, stop, dollars)
    if stop:
        scopes.impose(stop)
    elif enforcing and (full := budgets.crowded(gauges, last_goes_alone=limits.final_answer)):
        lines = {"run": scopes.run.id, "session": scopes.session.id, "window": window}
        return Wait(f"{full.scope}:{lines[full.scope]}")

    ticket = Ticket(
        turn=request.turn,
        run=scopes.run.id,
        session=scopes.session.id,
        conversation=conversation.id,
        window=window,
        opening=reading.opening,
        context=reading.context,
        depth=reading.depth,
        size=reading.prompt.size,
        prompt_estimate=estimate,
        provider_conversation=reading.prompt.conversation,
        background=reading.prompt.background,
        may_compact=place.may_compact,
    )
    conversation.loops = verdict.memory
    advice.report_steers(scopes, verdict.steers)
    placed = advice.add_notes(place, reading, ticket, gauges, verdict.steers, request.price)

    held = budgets.at_least_usual(scopes.run.account, estimate + worst_case.output, cost or 0)
    for account in accounts.values():
        budgets.hold(account, ticket.turn, Hold(*held, request.proxy, books.now))
    prompts.begin_turn(scopes.run, conversation)
    scopes.touch(conversation)
    conversation.in_flight, conversation.asked = ticket.turn, reading.asked
    _save(books, place, reading)
    if window:
        books.save_window(window, accounts["window"])
    cut = deadline(gauges, limits)
    return Admitted(ticket, limits, conversation.loops, placed, gauges, cut, scopes.control.changes)


def deadline(gauges: Sequence[Gauge], limits: Settings) -> Deadline | None:
    """When a turn in flight is to be cut."""
    time = budgets.tightest(gauges, "time") if limits.cut_in_flight and limits.enforcing else None
    return Deadline(time.left, time.stop(time.allowed)) if time else None


def _prompt_estimate(conversation: Conversation, reading: Reading) -> int:
    """Bytes are a poor guide, so go from the conversation's last real count where there is one."""
    size, known = reading.prompt.size, conversation.prompt_tokens
    if reading.prompt.continues:
        return known + conversation.output_tokens + size
    if known and size >= conversation.size:
        return known + size - conversation.size
    return size


def _refuse(books: Books, place: Place, request: Request, stop: Stop, dollars: Gauge | None) -> Refused:
    scopes, conversation = place.scopes, place.conversation
    run, session = scopes.run.id, scopes.session.id
    if stop.reason == UNPRICED and dollars:
        message = wording.unpriced_message(run, request.model, dollars.key)
    elif stop.scope == "window":
        message = wording.window_message(stop, run, budgets.window_left(books.settings, books.now))
    else:
        message = wording.stop_message(stop, run, session)
        stops_now = not scopes.stop and scopes.impose(stop)
        if stops_now:
            views.report_end(scopes)
        if stops_now and stop.reason == loops.STALE:
            alert_turns_in_flight(books)
        # Text that came after the stop stays new, so that a person can send it again once `prompt_gap` has passed.
        if stops_now or not conversation.has_tools:
            conversation.asked = request.reading.asked
    _save(books, place, request.reading)
    return Refused(run, session, stop.reason, message)


def _save(books: Books, place: Place, reading: Reading) -> None:
    conversation = place.conversation
    conversation.claimed = True
    conversation.depth, conversation.had_history = reading.depth, reading.has_history
    books.save_conversation(conversation)
    identity.remember_opening(books, place, reading)
    place.scopes.save()
