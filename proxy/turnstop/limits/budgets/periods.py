"""The spans of time after which a budget starts from zero."""

from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from turnstop.limits.state.repository import DAY

Period = float | str  # seconds, or day, week or month

EPOCH = date(1970, 1, 1)
_FIRST_MONDAY = date(1970, 1, 5)
_QUARTER_HOUR = 900  # every zone's days begin at a multiple of this


class Span(NamedTuple):
    name: str
    ends: float


def span(period: Period, now: float, zone: str) -> Span:
    """The one that this instant lies in. A number of seconds is aligned to UTC, and the calendar to the zone."""
    if isinstance(period, str):
        return _calendar_span(period, _date_at(int(now // _QUARTER_HOUR), zone), zone)
    return Span(f"{period:g}:{int(now // period)}", (now // period + 1) * period)


def span_number(period: Period, now: float, zone: str) -> int:
    """One more than that of the span before."""
    return int(span(period, now, zone).name.rpartition(":")[2])


def day_number(now: float, zone: str) -> int:
    """The zone's date, in days since 1970."""
    return (_date_at(int(now // _QUARTER_HOUR), zone) - EPOCH).days


def start_of(day: date, zone: str) -> float:
    return datetime.combine(day, time(), ZoneInfo(zone)).timestamp()


@lru_cache(16)
def _date_at(quarter_hour: int, zone: str) -> date:
    return datetime.fromtimestamp(quarter_hour * _QUARTER_HOUR, ZoneInfo(zone)).date()


@lru_cache(16)
def _calendar_span(period: str, today: date, zone: str) -> Span:
    if period == "month":
        name = f"month:{(today.year - EPOCH.year) * 12 + today.month - 1}"
        following = (today.replace(day=1) + timedelta(32)).replace(day=1)
    elif period == "week":
        name, following = f"week:{(today - _FIRST_MONDAY).days // 7}", today + timedelta(7 - today.weekday())
    else:
        name, following = f"{DAY}:{(today - EPOCH).days}", today + timedelta(1)
    return Span(name, start_of(following, zone))
