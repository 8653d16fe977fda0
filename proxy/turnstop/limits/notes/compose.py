"""Which notes are due as a turn is admitted: a steer, a warning, or the request for a final answer."""

from collections.abc import Sequence

from turnstop.events import SteerEvent
from turnstop.limits import messages
from turnstop.limits.budgets.sizing import Price
from turnstop.limits.budgets.usage import LimitUsage, last_allowed, tightest
from turnstop.limits.identity.resolve import Identity
from turnstop.limits.notes import placement
from turnstop.limits.request import RequestSummary
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.conversations import Steer
from turnstop.limits.state.records import STALE
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Usage


def report_steers(scopes: Scopes, steers: Sequence[Steer], *, may_note: bool) -> None:
    run, repo = scopes.run, scopes.repo
    for steer in steers:
        run.steers += 1
        noted = may_note and scopes.limits.notes and steer.loop != "reply"
        repo.events.append(
            SteerEvent(
                run=run.id,
                session=run.session,
                team=run.team or None,
                reason=steer.reason,
                tool=steer.tool,
                count=steer.count,
                noted=noted,
                loop=steer.loop,
            )
        )


def add_notes(
    identity: Identity,
    summary: RequestSummary,
    turn: AdmittedTurn,
    usages: Sequence[LimitUsage],
    steers: Sequence[Steer],
    price: Price,
    *,
    may_note: bool,
) -> list[tuple[int, str]]:
    """Returns all of the request's notes, old and new, by position. Sets `turn.last` if no turn may follow."""
    repo, run, conversation = identity.scopes.repo, identity.scopes.run, identity.conversation
    limits, loops = identity.scopes.limits, conversation.loops
    new, due, warns = [], [], False
    one_shot = run.one_shot and not run.counters.turns
    if may_note and not (conversation.side or identity.compacts or one_shot):
        if limits.final_answer:
            likely = Usage(turn.prompt_estimate, conversation.output_tokens)
            cost = price(likely) if tightest(usages, "cost") else 0
            last = last_allowed(usages, likely.prompt + likely.output, cost or 0)
            turn.last = last.stop() if last else None
        own = [usage for usage in usages if usage.scope == "run"]
        warns = bool(limits.warn_at and not run.warned and any(usage.ratio >= limits.warn_at for usage in own))
        if turn.last:
            new = [messages.final_note(turn.last)]
        else:
            due = [*filter(None, [loops.steer]), *(steer for steer in steers if steer.reason == STALE)]
            new = [*map(messages.steer_note, due), *([messages.warning_note(own)] if warns else [])]
    if identity.fresh and summary.has_history:
        placement.inherit(repo, conversation, summary)
    placement.locate(conversation, summary)
    delivered = bool(new and limits.notes) and placement.add(repo, conversation, summary, new)
    turn.note = ("final_answer" if turn.last else "steer" if due else "warning") if delivered else None
    run.warned |= warns and delivered
    if delivered or not (limits.notes and may_note) or limits.allow_polling:
        loops.steer = None
    if limits.notes and may_note and not delivered:  # just after a compaction a note may have no place
        loops.steer = next(
            (steer for steer in [loops.steer, *due, *steers] if steer and steer.reason == STALE), loops.steer
        )
    return sorted((at, conversation.notes[anchor]) for anchor, at in conversation.note_positions.items() if at >= 0)
