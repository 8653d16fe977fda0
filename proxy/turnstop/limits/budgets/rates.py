"""A rate is a budget of a minute or less. A request that finds it spent waits for the next period."""

from collections.abc import Callable, Sequence

from turnstop.limits.budgets.usage import LimitUsage

_RESERVED_SECONDS = 0.25  # turns in flight may use less than they have reserved


def queue_of(usage: LimitUsage) -> str:
    """The same in every period."""
    return f"{usage.of.budget.scope.name}@{usage.of.budget.scope.value}"


def delay(rates: Sequence[LimitUsage], now: float, is_behind: Callable[[str], bool]) -> tuple[LimitUsage, float] | None:
    """The rate that holds a request up, and when it is to ask again. `is_behind` says that others wait for it."""
    for usage in rates:
        if usage.used + usage.reserved >= usage.allowed:
            return usage, (usage.of.ends or now) if usage.unit == "turns" or not usage.left else now + _RESERVED_SECONDS
        if is_behind(queue_of(usage)):
            return usage, now
    return None
