"""Windows: budgets over a span of time. One covers everything in the store, and each team has one of its own."""

from calendar import timegm

from turnstop.limits.budgets.reservations import expire
from turnstop.limits.budgets.usage import Scope
from turnstop.limits.state.repository import DAY, Repository
from turnstop.settings.teams import lineage

_WEEK, _AVERAGE_MONTH = 7 * DAY, 2_629_746
_FIRST_MONDAY = 4 * DAY  # of 1970


def span(window: float | str, now: float) -> tuple[str, float]:
    """The name of the window that this instant lies in, and its end."""
    if window == "month":
        near = int(now // _AVERAGE_MONTH)
        month = next(month for month in (near + 1, near, near - 1) if _month_start(month) <= now)
        return f"month:{month}", _month_start(month + 1)
    if window == "week":
        week = int((now - _FIRST_MONDAY) // _WEEK)
        return f"week:{week}", _FIRST_MONDAY + (week + 1) * _WEEK
    length = DAY if isinstance(window, str) else window
    return f"{length:g}:{int(now // length)}", (now // length + 1) * length


def _month_start(months_since_1970: int) -> int:
    years, month = divmod(months_since_1970, 12)
    return timegm((1970 + years, month + 1, 1, 0, 0, 0))


def current_keys(repo: Repository, team: str) -> list[str]:
    """Narrowest first. A top-level window with no limit is left out, which spares every turn one record."""
    settings, teams = repo.settings, [name for name in lineage(team) if name in repo.settings.teams]
    limited = settings.window_max_tokens is not None or settings.window_max_cost_usd is not None
    return [current_key(repo, name) for name in (*teams, *[""] * limited)]


def current_key(repo: Repository, team: str) -> str:
    name, _ = span(repo.team_settings(team).window, repo.now)
    return f"{team}~{name}" if team else name


def open_window(repo: Repository, key: str) -> Scope:
    team = key.rpartition("~")[0]
    expire(repo, counters := repo.window(key))
    return Scope("window", key, counters, repo.team_settings(team), team)


def save_window(repo: Repository, window: Scope) -> None:
    repo.save_window(window.id, window.counters, seconds_left(window, repo.now))


def seconds_left(window: Scope, now: float) -> float:
    return span(window.limits.window, now)[1] - now
