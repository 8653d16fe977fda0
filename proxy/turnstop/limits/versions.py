"""A scope's version, by which a decision is held to what its maker saw. A turn alone does not change it."""

from typing import Any

from turnstop.limits import audit
from turnstop.limits.budgets.budget import Budget
from turnstop.limits.budgets.periods import span_number
from turnstop.limits.state.audit import Decided, History
from turnstop.limits.state.repository import Repository


def version(history: History | None, *, ended: bool = False) -> int:
    """Twice the changes, and one more while its work has ended.

    So a runaway that keeps answering and starting again returns to the version that was seen, and can be stopped.
    """
    return 2 * (history.changes if history else 0) + ended


def view(history: History | None, *, ended: bool = False) -> dict[str, Any]:
    last = history.last if history else None
    return {"version": version(history, ended=ended), "decided": last and audit.view(last)}


def view_in_period(repo: Repository, history: History | None, budget: Budget) -> dict[str, Any]:
    """One more in every other period, so that a grant that was meant for the last one does not swell the next."""
    number = span_number(budget.period, repo.now, repo.settings.timezone) if budget.period and budget.limits else 0
    return view(history) | {"version": version(history) + number % 2}


def with_decision(history: History | None, decided: Decided) -> History:
    changes = (history.changes if history else 0) + 1
    return History(changes, decided, changes)


def decided_since(history: History | None, seen: int) -> Decided | None:
    return history.last if history and history.last_change > seen // 2 else None
