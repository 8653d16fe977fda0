"""Gives a request the notes that `compose.py` chooses, where `anchors.py` places them, and records what was said."""

from collections.abc import Sequence

from turnstop.events import SteerEvent
from turnstop.limits.budgets.sizing import Price
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.identity.apply import Identity
from turnstop.limits.notes import anchors, compose
from turnstop.limits.request import RequestSummary
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.conversations import Steer
from turnstop.limits.state.records import STALE
from turnstop.limits.state.turns import AdmittedTurn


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
    scopes, conversation = identity.scopes, identity.conversation
    due = compose.choose(identity, turn, usages, steers, price) if may_note else compose.NOTHING
    turn.last, writes, loops = due.last, may_note and scopes.limits.notes, conversation.loops
    if anchors.place(scopes.repo, conversation, summary, due.texts if writes else (), fresh=identity.fresh):
        turn.note, turn.note_text, loops.steer = due.kind, " ".join(due.texts) or None, None
        scopes.run.warned |= due.warns
    else:
        loops.steer = _still_due(loops.steer, steers, polling=scopes.limits.allow_polling) if writes else None
    return anchors.present(conversation)


def _still_due(waiting: Steer | None, steers: Sequence[Steer], *, polling: bool) -> Steer | None:
    """Just after a compaction a note may have no place. Then its steer waits, unless the next result may undo it."""
    stale = [steer for steer in (waiting, *steers) if steer and steer.reason == STALE]
    return stale[0] if stale else None if polling else waiting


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
