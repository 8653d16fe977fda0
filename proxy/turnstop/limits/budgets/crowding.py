"""Clients choose users and labels, so only so many new ones are told apart in a day. Later ones are taken together."""

from zlib import crc32

from turnstop.events import WarnEvent
from turnstop.limits.budgets.budget import Budget, named_budget
from turnstop.limits.budgets.periods import Period, span
from turnstop.limits.state.records import BUDGET
from turnstop.limits.state.repository import DAY, Repository

OTHERS = "(others)"
REPORT = "(report)"  # is counted as a budget is, under a name that none can have
MAX_VALUES = 2_000_000
# One new value in so many stands for all of them, so that replicas seldom meet at the tally.
SAMPLE = 64


def is_crowded(repo: Repository, name: str) -> bool:
    return repo.now < repo.control().crowded.get(name, 0)


def has_no_room(repo: Repository, budget: Budget) -> bool:
    """A value that the settings name under `for` always has room."""
    team, _, name = budget.scope.name.rpartition("~")
    is_named = budget.scope.value in repo.team_settings(team).budgets[name].exceptions
    return is_crowded(repo, budget.scope.name) and not is_named


def shared_allowance(repo: Repository, budget: Budget) -> Budget:
    return named_budget(repo, budget.scope.name, OTHERS)


def count_value(repo: Repository, name: str, value: str, period: Period | None = None) -> None:
    """A period shorter than a day is counted by itself, since each finds the same values new again."""
    if crc32(f"{repo.now}{value}".encode()) % SAMPLE:
        return
    day, ends = span(period if isinstance(period, float) and period < DAY else "day", repo.now, repo.settings.timezone)
    repo.save_tally(key := f"{name}@{day}", tally := repo.tally(key) + SAMPLE, ends)
    if tally >= MAX_VALUES and (control := repo.control()).crowded.get(name) != ends:
        control.crowded = {other: until for other, until in control.crowded.items() if until > repo.now} | {name: ends}
        repo.save_control(control)
        which, share = ("the report", "line") if name == REPORT else (f"the budget {name}", "allowance")
        message = (
            f"turnstop: {which} has met {MAX_VALUES:,} new users or labels within a day. "
            f"Until that day ends, any others share one {share}, which is listed as {OTHERS}."
        )
        warning = WarnEvent(reason=BUDGET, scope=BUDGET, budget=name, used=tally, allowed=MAX_VALUES, message=message)
        repo.events.append(warning)
