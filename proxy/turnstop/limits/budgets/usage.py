"""The table of limits, and how much of each is used, reserved and left."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from turnstop.limits.state.records import NANO, Counters, ScopeKind, Stop
from turnstop.settings.schema import Settings

Unit = Literal["turns", "tokens", "cost", "time"]

# In the order in which they are checked. A team's window has the keys of the top-level one.
LIMITS: dict[str, tuple[ScopeKind, Unit]] = {
    "max_turns": ("run", "turns"),
    "session_max_turns": ("session", "turns"),
    "max_total_tokens": ("run", "tokens"),
    "session_max_total_tokens": ("session", "tokens"),
    "max_cost_usd": ("run", "cost"),
    "session_max_cost_usd": ("session", "cost"),
    "max_duration": ("run", "time"),
    "session_deadline": ("session", "time"),
    "window_max_tokens": ("window", "tokens"),
    "window_max_cost_usd": ("window", "cost"),
}
KEYS = {kind: [key for key in LIMITS if LIMITS[key][0] == kind] for kind, _ in LIMITS.values()}
_ORDER = {key: at for at, key in enumerate(LIMITS)}


class Scope(Struct, frozen=True):
    """One budget that a turn counts against."""

    kind: ScopeKind
    id: str
    counters: Counters
    limits: Settings
    team: str = ""  # whose window this is


class LimitUsage(Struct, frozen=True):
    """One limit of one scope. Cost is in billionths of a dollar."""

    key: str
    of: Scope
    unit: Unit
    used: float
    reserved: int
    allowed: float

    def shown(self, amount: float) -> float:
        return amount / NANO if self.unit == "cost" else round(amount, 3)

    def stop(self, used: float | None = None) -> Stop:
        used = self.shown(self.used if used is None else used)
        return Stop(self.key, self.scope, used, self.shown(self.allowed), team=self.team)

    @property
    def scope(self) -> ScopeKind:
        return self.of.kind

    @property
    def team(self) -> str:
        return self.of.team

    @property
    def left(self) -> float:
        return max(0, self.allowed - self.used)

    @property
    def ratio(self) -> float:
        return self.used / self.allowed if self.allowed else 1.0


def used(counters: Counters, unit: Unit, now: float) -> float:
    """Since the last resume."""
    if unit == "turns":
        return counters.turns - counters.baseline[0]
    if unit == "tokens":
        return counters.tokens - counters.baseline[1]
    if unit == "cost":
        return counters.cost - counters.baseline[2]
    if counters.clock_started is None:
        return 0.0
    since, until = counters.clock_paused or (now, now)
    return max(0.0, now - counters.clock_started - max(0, min(now, until) - since))


def in_units(amount: float, unit: Unit) -> float:
    return round(amount * NANO) if unit == "cost" else amount


def _allowed(scope: Scope, key: str, limit: float) -> float:
    """A grant takes the place of the limit that it was made under. A limit that has since been lowered beats it."""
    if not (grant := scope.counters.grants.get(key)):
        return limit
    return grant.allowed if limit == grant.limit else limit if limit < grant.limit else max(limit, grant.allowed)


def _reserved(counters: Counters, unit: Unit) -> int:
    if unit == "time":
        return 0
    return sum([getattr(each, unit) for each in counters.reservations.values() if not each.expired])


def measure(scopes: Sequence[Scope], now: float) -> list[LimitUsage]:
    """Every limit that is in force on these scopes."""
    found = []
    for scope in scopes:
        counters, limits = scope.counters, scope.limits
        for key in KEYS[scope.kind]:
            if (limit := getattr(limits, key)) is not None:
                unit = LIMITS[key][1]
                reserved = _reserved(counters, unit) if counters.reservations else 0
                allowed = _allowed(scope, key, in_units(limit, unit))
                found.append(LimitUsage(key, scope, unit, used(counters, unit, now), reserved, allowed))
    return sorted(found, key=lambda usage: _ORDER[usage.key])


def usage_behind(stop: Stop, usages: Sequence[LimitUsage]) -> LimitUsage | None:
    """The limit that caused a stop, unless it has since been lifted, or raised above what is used."""
    for usage in usages:
        if (usage.key, usage.team) == (stop.reason, stop.team):
            return None if usage.shown(usage.allowed) > (stop.allowed or 0) and usage.left else usage
    return None


def blocked_by_reservations(usages: Sequence[LimitUsage], *, last_goes_alone: bool) -> LimitUsage | None:
    """A limit that the turns in flight may yet reach. Only once they have settled is it known which turn is last."""
    for usage in usages:
        own = last_goes_alone and usage.unit == "turns"
        if usage.reserved and usage.used + usage.reserved + own >= usage.allowed:
            return usage
    return None


def tightest(usages: Sequence[LimitUsage], unit: Unit) -> LimitUsage | None:
    return min([usage for usage in usages if usage.unit == unit], key=lambda usage: usage.left, default=None)


def last_allowed(usages: Sequence[LimitUsage], tokens: int, cost: int) -> LimitUsage | None:
    """The limit that a turn of about this size will reach. How long a turn takes cannot be told beforehand."""
    size = {"turns": 1, "tokens": tokens, "cost": cost}
    near = (usage for usage in usages if usage.scope != "window" and usage.unit in size)
    return next((usage for usage in near if usage.used + size[usage.unit] >= usage.allowed), None)
