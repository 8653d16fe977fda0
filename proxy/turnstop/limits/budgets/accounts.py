"""An account is a budget with what has been spent of it in one period."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from turnstop.digest import digest
from turnstop.limits.budgets import crowding
from turnstop.limits.budgets.budget import RATE_SECONDS, Budget, Scope, budget_of, named_budget, scope_of, settings_for
from turnstop.limits.budgets.periods import span
from turnstop.limits.budgets.reservations import expire
from turnstop.limits.state.records import Counters
from turnstop.limits.state.repository import DAY, Repository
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


class Place(NamedTuple):
    """Where a budget's account for one period is kept."""

    budget: Budget
    key: str
    ends: float | None


def _place(repo: Repository, budget: Budget, at: float) -> Place:
    (kind, name, value), zone = budget.scope, repo.settings.timezone
    period, ends = span(budget.period, at, zone) if budget.period else ("", None)
    if kind == "budget":
        return Place(budget, f"{name}@{period}@{value and digest(value)}", ends)
    return Place(budget, f"{name}~{period}" if name else period, ends)


def locate(repo: Repository, budgets: Sequence[Budget]) -> list[Place]:
    """For the periods that are running now. The next prefetch brings them along."""
    places = [_place(repo, budget, repo.now) for budget in budgets]
    repo.expect(accounts=[place.key for place in places])
    return places


def open_places(repo: Repository, places: Sequence[Place]) -> list[Account]:
    repo.prefetch()
    accounts = [_open(repo, *place) for place in places]
    return [_own_or_shared(repo, account) for account in accounts] if repo.control().crowded else accounts


def open_accounts(repo: Repository, budgets: Sequence[Budget]) -> list[Account]:
    return open_places(repo, locate(repo, budgets))


def locate_again(repo: Repository, budgets: Sequence[Budget], keys: Sequence[str], at: float) -> list[Place]:
    """Those that admitted a turn at this instant, even if their periods have ended or their budgets are gone."""
    known = {(place := _place(repo, budget, at)).key: place for budget in budgets}
    if not all(map(known.__contains__, keys)):
        shared = [crowding.shared_allowance(repo, budget) for budget in budgets if budget.scope.value]
        known |= {(place := _place(repo, budget, at)).key: place for budget in shared}
    return [known.get(key) or Place(_WITHDRAWN, key, None) for key in keys]


def reopen_places(repo: Repository, places: Sequence[Place]) -> list[Account]:
    """For a turn that they have admitted."""
    accounts = [_open(repo, *place) for place in places]
    for account in accounts:
        if account.ends is None:
            account.counters.last_turn_at = repo.now
    return accounts


def allowances(repo: Repository, name: str, after: str | None, most: int) -> tuple[list[Account], str | None]:
    """Some of the allowances that a named budget has in the running period, and the key to go on after, if any."""
    _, prefix, ends = _place(repo, named_budget(repo, name, ""), repo.now)
    listed, following = repo.listed_counters(prefix, after or prefix + "~", most)
    found = [Account(named_budget(repo, name, each.value), key, each, ends) for key, each in listed.items()]
    for account in found:
        expire(repo, account.counters)
    return found, following


def _open(repo: Repository, budget: Budget, key: str, ends: float | None) -> Account:
    if (counters := repo.counters(key)).reservations:
        expire(repo, counters)
    return Account(budget, key, counters, ends)


def _is_new_value(account: Account) -> bool:
    return bool(account.budget.scope.value and not account.counters.value)


def _own_or_shared(repo: Repository, account: Account) -> Account:
    if _is_new_value(account) and crowding.has_no_room(repo, account.budget):
        return _open(repo, *_place(repo, crowding.shared_allowance(repo, account.budget), repo.now))
    return account


def save_account(repo: Repository, account: Account) -> None:
    """A past period is kept for a day, or a rate's for a minute, for what its turns are found to have cost.

    One with no period is kept from its last turn on, or a client that keeps being refused would keep it spent.
    """
    budget, ends = account.budget, account.ends
    if ends is None and account.counters.in_flight:
        account.counters.last_turn_at = repo.now
    if _is_new_value(account):
        account.counters.value = budget.scope.value
        crowding.count_value(repo, budget.scope.name, budget.scope.value, budget.period)
    until = ends and ends + (RATE_SECONDS if budget.is_rate else DAY)
    repo.save_counters(account.key, account.counters, until, listed=budget.scope.kind == "budget")
