"""How much of each limit of an account is used, reserved, granted and left."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from turnstop.limits.budgets.accounts import Account
from turnstop.limits.budgets.budget import SETTINGS, in_units
from turnstop.limits.state.records import BUDGET, NANO, Counters, Grant, ScopeKind, Stop, Unit

_ORDER = {"turns": 0, "tokens": 1, "cost": 2, "time": 3}


class LimitUsage(Struct, frozen=True, gc=False):
    """One limit of one account. Cost is in billionths of a dollar."""

    key: str  # the setting, or `budget`
    of: Account
    unit: Unit
    used: float
    reserved: int
    allowed: float

    def shown(self, amount: float) -> float:
        return amount / NANO if self.unit == "cost" else round(amount, 3)

    def stop(self, used: float | None = None) -> Stop:
        used, (kind, name, value) = self.shown(self.used if used is None else used), self.of.budget.scope
        budget = name if kind == "budget" else ""
        return Stop(self.key, kind, used, self.shown(self.allowed), None, self.team, budget, value, self.unit)

    def made(self, stop: Stop) -> bool:
        own = self.stop()
        same_scope = (own.team, own.budget, own.value) == (stop.team, stop.budget, stop.value)
        return same_scope and (own.reason, own.unit) == (stop.reason, stop.unit)

    @property
    def scope(self) -> ScopeKind:
        return self.of.budget.scope.kind

    @property
    def team(self) -> str:
        return self.of.budget.scope.name if self.scope == "team" else ""

    @property
    def shared(self) -> bool:
        """Whether it reaches beyond one session. Such a limit keeps a run out, and stops nothing."""
        return self.scope not in ("run", "session")

    @property
    def left(self) -> float:
        return max(0, self.allowed - self.used)

    @property
    def ratio(self) -> float:
        return self.used / self.allowed if self.allowed else 1.0


def used(counters: Counters, unit: Unit, now: float) -> float:
    """Since the last fresh allowance."""
    if unit == "turns":
        return counters.turns - counters.baseline[0]
    if unit == "tokens":
        return counters.tokens - counters.baseline[1]
    if unit == "cost":
        return counters.cost - counters.baseline[2]
    if counters.clock_started is None:
        return 0.0
    return max(0.0, (now if counters.clock_held is None else min(now, counters.clock_held)) - counters.clock_started)


def _allowed(limit: float, grant: Grant | None) -> float:
    """A grant takes the place of the limit that it was made under. A limit that has since been lowered beats it."""
    if not grant:
        return limit
    return grant.allowed if limit == grant.limit else limit if limit < grant.limit else max(limit, grant.allowed)


def _reserved(counters: Counters, unit: Unit) -> int:
    if unit == "time":
        return 0
    return sum([getattr(each, unit) for each in counters.reservations.values() if not each.expired])


def measure(accounts: Sequence[Account], now: float) -> list[LimitUsage]:
    """Every limit of these accounts, in the order in which they are checked."""
    found = []
    for account in accounts:
        counters, keys = account.counters, SETTINGS[account.budget.scope.kind]
        for unit, limit in account.budget.limits.items():
            reserved = _reserved(counters, unit) if counters.reservations else 0
            allowed = _allowed(limit, counters.grants.get(unit))
            found.append(
                LimitUsage(keys.get(unit, BUDGET), account, unit, used(counters, unit, now), reserved, allowed)
            )
    if any(account.budget.limits for account in accounts[1:]):
        found.sort(key=lambda usage: (usage.shared, _ORDER[usage.unit]))
    return found


def grant(account: Account, amounts: Mapping[Unit, float], now: float) -> None:
    """What was left is kept, and what was overspent is forgiven. A unit that has no limit gains none."""
    for usage in measure([account], now):
        if usage.unit in amounts:
            allowed = max(usage.used, usage.allowed) + in_units(amounts[usage.unit], usage.unit)
            account.counters.grants[usage.unit] = Grant(account.budget.limits[usage.unit], allowed)


def usage_behind(stop: Stop, usages: Sequence[LimitUsage]) -> LimitUsage | None:
    """The limit that caused a stop, unless it has since been lifted, or raised above what is used."""
    for usage in usages:
        if usage.made(stop):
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
    near = (usage for usage in usages if not usage.shared and usage.unit in size)
    return next((usage for usage in near if usage.used + size[usage.unit] >= usage.allowed), None)
