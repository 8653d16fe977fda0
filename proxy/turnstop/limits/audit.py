"""The record of decisions: who decided what, and when."""

from collections.abc import Collection
from typing import Any, NamedTuple

from turnstop.digest import printable
from turnstop.events import DecisionEvent
from turnstop.limits import words
from turnstop.limits.state.audit import Action, Decided
from turnstop.limits.state.repository import DAY, Repository
from turnstop.settings.teams import lineage

ADMIN = "admin"  # the actor, where no key names a user
DAYS_KEPT = 400
_EXAMINED_AT_ONCE = 250


def record(
    repo: Repository, actor: str, action: Action, scope: str, name: str = "", *, team: str = "", **details: Any
) -> Decided:
    """Store a decision and emit its event, in the transaction that carries it out. `details` must hold no secret."""
    decided = Decided(round(repo.now, 3), printable(actor, 256), action, scope, name, team, details)
    ledger, today = repo.ledger(), int(repo.now // DAY)
    ledger.count += 1
    ledger.firsts = {day: n for day, n in ({today: ledger.count} | ledger.firsts).items() if day >= today - DAYS_KEPT}
    repo.save_ledger(ledger)
    # A program may set limits for each of millions of runs, and those records must not fill a store in memory.
    repo.save_decision(ledger.count, decided, DAYS_KEPT * DAY, pinned=action != "limits")
    repo.events.append(
        DecisionEvent(
            run=name if scope == "run" else None,
            session=name if scope == "session" else None,
            team=team or None,
            actor=decided.actor,
            action=action,
            scope=scope,
            id=name or None,
            details=details,
            message=f"turnstop: {words.decision(decided)}.",
        )
    )
    return decided


def view(decided: Decided) -> dict[str, Any]:
    named = {"scope": decided.scope, "id": decided.id or None, "team": decided.team or None}
    own = {"at": decided.at, "actor": decided.actor, "action": decided.action, **named}
    return {**own, **decided.details, "message": words.decision(decided)} | own


class DecisionFilter(NamedTuple):
    actor: str | None = None
    action: str | None = None
    scope: str | None = None
    id: str | None = None
    team: str | None = None  # with its kinds of job
    teams: Collection[str] | None = None  # all that the caller may see

    def takes(self, decided: Decided) -> bool:
        named = all(getattr(self, key) in (None, getattr(decided, key)) for key in ("actor", "action", "scope", "id"))
        return (
            named and self.team in (None, *lineage(decided.team)) and (self.teams is None or decided.team in self.teams)
        )


def list_decisions(
    repo: Repository, wanted: DecisionFilter, cursor: str | None, most: int
) -> tuple[list[dict[str, Any]], str | None]:
    """Up to `most` matches among the next few hundred, newest first, and the cursor if there may be more."""
    ledger = repo.ledger()
    oldest, newest = min(ledger.firsts.values(), default=1), min(ledger.count, int(cursor or ledger.count))
    numbers = range(newest, oldest - 1, -1)[:_EXAMINED_AT_ONCE]
    found: list[dict[str, Any]] = []
    for number, decided in zip(numbers, repo.decisions(numbers), strict=True):
        if decided and wanted.takes(decided):
            if len(found) == most:
                return found, str(number)
            found.append(view(decided))
    return found, str(numbers[-1] - 1) if numbers and numbers[-1] > oldest else None
