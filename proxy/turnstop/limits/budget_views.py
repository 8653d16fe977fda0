"""The budgets under `budgets` as people see them: one row for each allowance."""

from typing import Any

from turnstop.limits import versions
from turnstop.limits.announce import is_spent
from turnstop.limits.budgets.accounts import Account, allowances, open_accounts
from turnstop.limits.budgets.budget import NAMED_KEYS, NAMED_LIMITS, budgets_for, named_budget
from turnstop.limits.budgets.payer import Payer
from turnstop.limits.budgets.usage import measure, used
from turnstop.limits.state.records import NANO
from turnstop.limits.state.repository import Repository
from turnstop.settings.values import show_duration

Row = dict[str, Any]

_READ_AT_ONCE = 500


def fullness(account: Account, now: float) -> float:
    return max([usage.ratio for usage in measure([account], now)], default=0)


def some_allowances(
    repo: Repository, name: str, after: str | None, only: str | None = None
) -> tuple[list[Account], str | None]:
    """A budget that is per user or label has one for each value that has come. Any other always has its one.

    That of `only` is found by its key, and so at once among any number.
    """
    if only:
        found = open_accounts(repo, [named_budget(repo, name, only)])
        return [account for account in found if account.counters.value == only], None
    team, _, own_name = name.rpartition("~")
    if repo.team_settings(team).budgets[own_name].per:
        return allowances(repo, name, after, _READ_AT_ONCE)
    return open_accounts(repo, [named_budget(repo, name, "")]), None


def row_of(repo: Repository, account: Account) -> Row:
    budget, usages = account.budget, measure([account], repo.now)
    kind, name, value = budget.scope
    team, _, own_name = name.rpartition("~") if kind == "budget" else (name, "", "")
    amounts = {key: used(account.counters, unit, repo.now) for key, unit in NAMED_LIMITS.items()}
    return {
        "name": name or None,
        "for": value or None,
        "team": team or None,
        "per": list(repo.team_settings(team).budgets[own_name].per) if own_name else [],
        "period": show_duration(budget.period) if isinstance(budget.period, float) else budget.period,
        "rate": budget.is_rate,
        "mode": budget.mode,
        "limits": {NAMED_KEYS[usage.unit]: usage.shown(usage.allowed) for usage in usages},
        "used": amounts | {"cost_usd": amounts["cost_usd"] / NANO},
        "spent": [NAMED_KEYS[usage.unit] for usage in usages if is_spent(usage)],
        "seconds_left": account.ends and round(account.ends - repo.now, 3),
        **versions.view_in_period(repo, account.counters.history, budget),
    }


def _own_row(repo: Repository, account: Account) -> Row:
    """An agent is not told who decided what."""
    return {key: value for key, value in row_of(repo, account).items() if key != "decided"}


def binding(repo: Repository, team: str, payer: Payer) -> Row:
    """The budgets, and the windows with a limit, that would bind one caller. Each list has the fullest first."""
    accounts = open_accounts(repo, budgets_for(repo, team, payer))
    accounts.sort(key=lambda account: -fullness(account, repo.now))
    return {
        "budgets": [_own_row(repo, each) for each in accounts if each.budget.scope.kind == "budget"],
        "windows": [
            _own_row(repo, each) for each in accounts if each.budget.scope.kind != "budget" and each.budget.limits
        ],
    }
