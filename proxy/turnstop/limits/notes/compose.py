"""What the model is told as a turn is admitted: a steer, a warning, or to give its final answer."""

from collections.abc import Callable, Sequence

from turnstop.events import SteerEvent
from turnstop.limits import messages
from turnstop.limits.budgets import usage as budgets
from turnstop.limits.budgets.scopes import Scopes
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.identity.request import RequestSummary
from turnstop.limits.identity.resolve import Identity
from turnstop.limits.loops import rules as loops
from turnstop.limits.notes import placement as notes
from turnstop.limits.state.records import AdmittedTurn, Steer
from turnstop.model import Usage

Price = Callable[[Usage], int | None]


def report_steers(scopes: Scopes, steers: Sequence[Steer]) -> None:
    run, repo = scopes.run, scopes.repo
    for steer in steers:
        run.steers += 1
        noted = repo.settings.enforcing and repo.limits(run).notes
        repo.events.append(
            SteerEvent(
                run=run.id, session=run.session, reason=steer.reason, tool=steer.tool, count=steer.count, noted=noted
            )
        )


def add_notes(
    place: Identity,
    summary: RequestSummary,
    ticket: AdmittedTurn,
    usages: Sequence[LimitUsage],
    steers: Sequence[Steer],
    price: Price,
) -> list[tuple[int, str]]:
    """Returns all of the request's notes, old and new, and marks the ticket if this is the last turn."""
    repo = place.scopes.repo
    run, conversation = place.scopes.run, place.conversation
    limits, memory = repo.limits(run), conversation.loops
    new, warns = [], False
    one_shot = run.lone and not run.account.turns
    if limits.enforcing and not (conversation.side or place.compacts or one_shot):
        if limits.final_answer:
            likely = Usage(ticket.prompt_estimate, conversation.output_tokens)
            cost = price(likely) if budgets.tightest(usages, "cost") else 0
            last = budgets.last_allowed(usages, likely.prompt + likely.output, cost or 0)
            ticket.last = last.stop() if last else None
        own = [usage for usage in usages if usage.scope == "run"]
        warns = bool(limits.warn_at and not run.warned and any(usage.ratio >= limits.warn_at for usage in own))
        if ticket.last:
            new = [messages.final_note(ticket.last)]
        else:
            due = [*filter(None, [memory.steer]), *(steer for steer in steers if steer.reason == loops.STALE)]
            new = [*map(messages.steer_note, due), *([messages.warning_note(own)] if warns else [])]
    placed, delivered = notes.update(repo, conversation, summary, new if limits.notes else [], search=place.fresh)
    run.warned |= warns and delivered
    if delivered or not (limits.notes and limits.enforcing) or limits.allow_polling:
        memory.steer = None
    return placed
