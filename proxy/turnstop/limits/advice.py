"""What the model is told as a turn is admitted: a steer, a warning, or to give its final answer."""

from collections.abc import Callable, Sequence

from turnstop.events import SteerEvent
from turnstop.facts import Usage
from turnstop.limits import budgets, loops, notes, wording
from turnstop.limits.budgets import Gauge
from turnstop.limits.identity import Place
from turnstop.limits.reading import Reading
from turnstop.limits.records import Steer, Ticket
from turnstop.limits.scopes import Scopes

Price = Callable[[Usage], int | None]


def report_steers(scopes: Scopes, steers: Sequence[Steer]) -> None:
    run, books = scopes.run, scopes.books
    for steer in steers:
        run.steers += 1
        noted = books.settings.enforcing and books.limits(run).notes
        books.events.append(
            SteerEvent(
                run=run.id, session=run.session, reason=steer.reason, tool=steer.tool, count=steer.count, noted=noted
            )
        )


def add_notes(
    place: Place, reading: Reading, ticket: Ticket, gauges: Sequence[Gauge], steers: Sequence[Steer], price: Price
) -> list[tuple[int, str]]:
    """Returns all of the request's notes, old and new, and marks the ticket if this is the last turn."""
    books = place.scopes.books
    run, conversation = place.scopes.run, place.conversation
    limits, memory = books.limits(run), conversation.loops
    new, warns = [], False
    one_shot = run.lone and not run.account.turns
    if limits.enforcing and not (conversation.side or place.compacts or one_shot):
        if limits.final_answer:
            likely = Usage(ticket.prompt_estimate, conversation.output_tokens)
            cost = price(likely) if budgets.tightest(gauges, "cost") else 0
            last = budgets.last_allowed(gauges, likely.prompt + likely.output, cost or 0)
            ticket.last = last.stop() if last else None
        own = [gauge for gauge in gauges if gauge.scope == "run"]
        warns = bool(limits.warn_at and not run.warned and any(gauge.ratio >= limits.warn_at for gauge in own))
        if ticket.last:
            new = [wording.final_note(ticket.last)]
        else:
            due = [*filter(None, [memory.steer]), *(steer for steer in steers if steer.reason == loops.STALE)]
            new = [*map(wording.steer_note, due), *([wording.warning_note(own)] if warns else [])]
    placed, delivered = notes.update(books, conversation, reading, new if limits.notes else [], search=place.fresh)
    run.warned |= warns and delivered
    if delivered or not (limits.notes and limits.enforcing) or limits.allow_polling:
        memory.steer = None
    return placed
