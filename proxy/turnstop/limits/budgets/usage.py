"""Turns, tokens, dollars and time: what is used, what is held, and whether there is room for one more turn."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from turnstop.limits.state.records import NANO, Charge, Counters, Reservation, Scope, Stop
from turnstop.limits.state.repository import DAY, Repository
from turnstop.settings.schema import Settings

DEFAULT_OUTPUT_CAP = 8192
LEASE_SECONDS = 10.0

Unit = Literal["turns", "tokens", "cost", "time"]

# In the order in which they are checked.
LIMITS: dict[str, tuple[Scope, Unit]] = {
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


class LimitUsage(Struct, frozen=True):
    """One limit in force, against its account. Cost is in billionths of a dollar."""

    key: str
    scope: Scope
    unit: Unit
    used: float
    held: int
    allowed: float

    def shown(self, amount: float) -> float:
        return amount / NANO if self.unit == "cost" else round(amount, 3)

    def stop(self, used: float | None = None) -> Stop:
        return Stop(self.key, self.scope, self.shown(self.used if used is None else used), self.shown(self.allowed))

    @property
    def left(self) -> float:
        return max(0, self.allowed - self.used)

    @property
    def ratio(self) -> float:
        return self.used / self.allowed if self.allowed else 1.0


def used(account: Counters, unit: Unit, now: float) -> float:
    if unit == "turns":
        return account.turns - account.forgiven[0]
    if unit == "tokens":
        return account.tokens - account.forgiven[1]
    if unit == "cost":
        return account.cost - account.forgiven[2]
    return 0.0 if account.clock is None else max(0.0, now - account.clock)


def _held(account: Counters, unit: Unit) -> int:
    if unit == "time" or not account.holds:
        return 0
    live = (hold for hold in account.holds.values() if not hold.expired)
    return sum(1 if unit == "turns" else hold.tokens if unit == "tokens" else hold.cost for hold in live)


def usages(limits: Settings, accounts: dict[Scope, Counters], now: float) -> list[LimitUsage]:
    found = []
    for key, (scope, unit) in LIMITS.items():
        allowed = getattr(limits, key)
        if allowed is not None and (account := accounts.get(scope)) is not None:
            allowed = round(allowed * NANO) if unit == "cost" else allowed
            found.append(LimitUsage(key, scope, unit, used(account, unit, now), _held(account, unit), allowed))
    return found


def reached(found: Sequence[LimitUsage]) -> LimitUsage | None:
    return next((usage for usage in found if usage.used >= usage.allowed), None)


def blocked_by_reservations(found: Sequence[LimitUsage], *, last_goes_alone: bool) -> LimitUsage | None:
    """A limit that turns in flight may yet reach. Whether a turn is the last is known only once they have settled."""
    for usage in found:
        own = last_goes_alone and usage.unit == "turns"
        if usage.held and usage.used + usage.held + own >= usage.allowed:
            return usage
    return None


def tightest(found: Sequence[LimitUsage], unit: Unit) -> LimitUsage | None:
    return min((usage for usage in found if usage.unit == unit), key=lambda usage: usage.left, default=None)


def last_allowed(found: Sequence[LimitUsage], tokens: int, cost: int) -> LimitUsage | None:
    """The limit that a turn of about this size will reach. How long a turn takes cannot be told beforehand."""
    size = {"turns": 1, "tokens": tokens, "cost": cost}
    near = (usage for usage in found if usage.scope != "window" and usage.unit in size)
    return next((usage for usage in near if usage.used + size[usage.unit] >= usage.allowed), None)


def window_key(settings: Settings, now: float) -> str:
    """Empty when no window is limited, which spares the store one record that every turn would write."""
    if settings.window_max_tokens is None and settings.window_max_cost_usd is None:
        return ""
    return f"{settings.window:g}:{int(now // settings.window)}"


def window_left(settings: Settings, now: float) -> float:
    return settings.window - now % settings.window


def expire_holds(repo: Repository, account: Counters) -> None:
    """The provider has most likely taken on the turn of a proxy that died, so the turn counts. Its usage is lost."""
    for turn, hold in list(account.holds.items()):
        age = repo.now - hold.at
        if hold.expired and age > DAY:
            del account.holds[turn]
        elif not hold.expired and age > LEASE_SECONDS and turn not in repo.lease(hold.proxy):
            hold.expired = True
            account.turns += 1
            account.estimated_turns += 1


def at_least_usual(run: Counters, tokens: int, cost: int) -> tuple[int, int]:
    """An estimate misses what a request only refers to, such as a file, and the run's own turns may show that."""
    turns = max(1, run.turns)
    return max(tokens, run.tokens // turns), max(cost, run.cost // turns)


def hold(account: Counters, turn: str, held: Reservation) -> None:
    account.holds[turn] = held
    if account.clock is None:
        account.clock = held.at


def release(account: Counters, turn: str, charge: Charge | None) -> None:
    """End a hold, and count its turn unless the provider never took it on."""
    held = account.holds.pop(turn, None)
    if held and held.expired:
        account.turns -= 1
        account.estimated_turns -= 1
    if charge:
        account.turns += 1
        spend(account, charge)
    elif account.turns == account.forgiven[0] and not account.holds:
        account.clock = None


def spend(account: Counters, charge: Charge, sign: int = 1) -> None:
    account.estimated_turns += sign * charge.estimated
    account.tokens += sign * charge.tokens.total
    account.cost += sign * (charge.cost or 0)


def start_afresh(account: Counters, now: float) -> None:
    account.stop = account.would_stop = None
    account.forgiven = (account.turns, account.tokens, account.cost)
    account.clock = now if account.in_flight else None
