"""A budget is limits on one scope over one period. All limits in the settings are turned into budgets here."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from turnstop.limits.budgets.payer import NOBODY, Payer
from turnstop.limits.budgets.periods import Period
from turnstop.limits.state.records import NANO, ScopeKind, Unit
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run, Session
from turnstop.settings.budgets import NamedBudget
from turnstop.settings.schema import RunLimits, Settings
from turnstop.settings.teams import lineage

Mode = Literal["enforce", "observe"]

_WINDOW: dict[Unit, str] = {"tokens": "window_max_tokens", "cost": "window_max_cost_usd"}
SETTINGS: dict[ScopeKind, dict[Unit, str]] = {
    "run": {"turns": "max_turns", "tokens": "max_total_tokens", "cost": "max_cost_usd", "time": "max_duration"},
    "session": {
        "turns": "session_max_turns",
        "tokens": "session_max_total_tokens",
        "cost": "session_max_cost_usd",
        "time": "session_deadline",
    },
    "team": _WINDOW,
    "all": _WINDOW,
    "budget": {},
}
NAMED_LIMITS: dict[str, Unit] = {"turns": "turns", "tokens": "tokens", "cost_usd": "cost"}
NAMED_KEYS = {unit: key for key, unit in NAMED_LIMITS.items()}
RATE_SECONDS = 60
LIMITS = {setting: (kind, unit) for kind, named in SETTINGS.items() for unit, setting in named.items()}


class Scope(NamedTuple):
    kind: ScopeKind
    name: str = ""
    value: str = ""  # whose allowance it is, in a budget that is per user or label


class Budget(Struct, frozen=True, gc=False):
    scope: Scope
    period: Period | None  # None lasts as long as the scope
    limits: Mapping[Unit, float]  # cost in billionths of a dollar
    mode: Mode
    hard: bool
    warn_at: float | None = None
    is_rate: bool = False  # a request that finds it spent waits for the next period


def in_units(amount: float, unit: Unit) -> float:
    return round(amount * NANO) if unit == "cost" else amount


def budget_of(scope: Scope, settings: Settings) -> Budget:
    named = SETTINGS[scope.kind].items()
    limits = {unit: in_units(limit, unit) for unit, key in named if (limit := getattr(settings, key)) is not None}
    period = settings.window if scope.kind in ("team", "all") else None
    return Budget(scope, period, limits, settings.mode, settings.hard_limits, settings.warn_at)


def window_of(repo: Repository, team: str) -> Budget:
    """A team's, or with no team the one over everything."""
    return budget_of(Scope("team", team) if team else Scope("all"), repo.team_settings(team))


def named_budget(repo: Repository, name: str, value: str) -> Budget:
    """One allowance of a budget under `budgets`. That of a team is named `TEAM~NAME`."""
    team, _, own_name = name.rpartition("~")
    given = (settings := repo.team_settings(team)).budgets[own_name]
    named = [(NAMED_LIMITS[key], limit) for key, limit in given.limits_for(value).items() if limit is not None]
    is_rate = isinstance(given.period, float) and given.period <= RATE_SECONDS
    scope, limits = Scope("budget", name, value), {unit: in_units(limit, unit) for unit, limit in named}
    return Budget(scope, given.period, limits, settings.mode, settings.hard_limits, settings.warn_at, is_rate)


def declared(settings: Settings, teams: Iterable[str]) -> dict[str, NamedBudget]:
    """The budgets of these teams, and then those of the top level, by their whole names."""
    owners = [(f"{team}~", settings.teams[team].budgets) for team in teams if team in settings.teams]
    return {prefix + name: each for prefix, own in (*owners, ("", settings.budgets)) for name, each in own.items()}


def budgets_for(repo: Repository, team: str, payer: Payer = NOBODY) -> list[Budget]:
    """Those beyond a run's and its session's, narrowest first. A window counts whether or not it has a limit."""
    teams = [name for name in lineage(team) if name in repo.settings.teams]
    values = [(name, payer.value_for(each.per)) for name, each in declared(repo.settings, teams).items()]
    named = [named_budget(repo, name, value) for name, value in values if value is not None]
    return named + [window_of(repo, name) for name in (*teams, "")]


def scope_of(owner: Run | Session) -> Scope:
    return Scope("run" if isinstance(owner, Run) else "session", owner.id)


def settings_for(repo: Repository, owner: Run | Session) -> Settings:
    """The team's settings, with the limits that this run or session has of its own."""
    settings, counters, update = repo.team_settings(owner.team), owner.counters, {}
    if (counters.limits_pinned or repo.offline) and counters.limits is not None:
        update = {key: counters.limits.get(key) for key in SETTINGS[scope_of(owner).kind].values()}
    if isinstance(owner, Run) and owner.limits:
        own = RunLimits.model_validate(owner.limits)
        update |= {key: getattr(own, key) for key in owner.limits}
    return settings.model_copy(update=update) if update else settings


def record_limits(repo: Repository, owner: Run | Session, *, pinned: bool) -> None:
    """Store the limits in force, for a reader with other settings. `pinned` makes every reader go by them."""
    settings, keys = repo.team_settings(owner.team), SETTINGS[scope_of(owner).kind].values()
    owner.counters.limits = {key: limit for key in keys if (limit := getattr(settings, key)) is not None}
    owner.counters.limits_pinned = pinned
