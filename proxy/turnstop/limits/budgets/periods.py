"""The spans of time after which a budget starts from zero."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from turnstop.limits.state.repository import DAY

Period = float | str  # seconds, or day, week or month

_WEEK = 7 * DAY
_FIRST_MONDAY = 4 * DAY  # of 1970


class Span(NamedTuple):
    name: str
    ends: float


def span(period: Period, now: float) -> Span:
    """The one that this instant lies in."""
    if period == "month":
        first = datetime.fromtimestamp(now, UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        following = (first + timedelta(32)).replace(day=1)
        return Span(f"month:{(first.year - 1970) * 12 + first.month - 1}", following.timestamp())
    if period == "week":
        week = int((now - _FIRST_MONDAY) // _WEEK)
        return Span(f"week:{week}", _FIRST_MONDAY + (week + 1) * _WEEK)
    length = DAY if isinstance(period, str) else period
    return Span(f"{length:g}:{int(now // length)}", (now // length + 1) * length)
