"""An account is a budget with what has been spent of it in one period."""

from collections.abc import Sequence

from msgspec import Struct

from turnstop.limits.budgets.budget import Budget, Scope, budget_of, scope_of, settings_for
from turnstop.limits.budgets.periods import span
from turnstop.limits.budgets.reservations import expire
from turnstop.limits.state.records import Counters
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run, Session

_WITHDRAWN = Budget(Scope("all"), None, {}, "observe", hard=False)


class Account(Struct, frozen=True, gc=False):
    budget: Budget
    key: str
    counters: Counters
    ends: float | None = None  # of its period


def own_account(repo: Repository, owner: Run | Session) -> Account:
    """Its counters lie in its owner's record, so that a turn writes no more than it must."""
    return Account(budget_of(scope_of(owner), settings_for(repo, owner)), owner.id, owner.counters)


def _place(budget: Budget, at: float) -> tuple[str, float | None]:
    """The key of the account that this instant falls in, and the end of its period."""
    period, ends = span(budget.period, at) if budget.period else ("", None)
    return f"{budget.scope.name}~{period}" if budget.scope.name else period, ends


def keys_of(budgets: Sequence[Budget], at: float) -> list[str]:
    return [_place(budget, at)[0] for budget in budgets]


def open_accounts(repo: Repository, budgets: Sequence[Budget]) -> list[Account]:
    """For the periods that are running now."""
    places = [_place(budget, repo.now) for budget in budgets]
    if len(places) > 1:
        repo.prefetch(accounts=[key for key, _ in places])
    return [_open(repo, budget, *place) for budget, place in zip(budgets, places, strict=True)]


def reopen_accounts(repo: Repository, budgets: Sequence[Budget], keys: Sequence[str], at: float) -> list[Account]:
    """Those that admitted a turn at this instant, even if their periods have ended or their budgets are gone."""
    known = {key: (budget, ends) for budget in budgets for key, ends in [_place(budget, at)]}
    found = [(key, *known.get(key, (_WITHDRAWN, None))) for key in keys]
    return [_open(repo, budget, key, ends) for key, budget, ends in found]


def _open(repo: Repository, budget: Budget, key: str, ends: float | None) -> Account:
    if (counters := repo.counters(key)).reservations:
        expire(repo, counters)
    return Account(budget, key, counters, ends)


def save_account(repo: Repository, account: Account) -> None:
    repo.save_counters(account.key, account.counters, account.ends)
