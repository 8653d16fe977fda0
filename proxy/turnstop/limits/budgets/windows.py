"""Windows: budgets over a fixed span of time, which everything in the store shares."""

from turnstop.limits.budgets.reservations import expire
from turnstop.limits.budgets.usage import Scope
from turnstop.limits.state.repository import Repository


def current_windows(repo: Repository) -> list[Scope]:
    """Empty when no window is limited, which spares the store one record that every turn would write."""
    limits = repo.settings
    if limits.window_max_tokens is None and limits.window_max_cost_usd is None:
        return []
    return [open_window(repo, f"{limits.window:g}:{int(repo.now // limits.window)}")]


def open_window(repo: Repository, key: str) -> Scope:
    expire(repo, counters := repo.window(key))
    return Scope("window", key, counters, repo.settings)


def seconds_left(window: Scope, now: float) -> float:
    return window.limits.window - now % window.limits.window
