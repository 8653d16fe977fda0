"""`GET /report`: the daily totals, summed by team, model or day."""

import asyncio
import contextlib
from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from operator import itemgetter

from turnstop.errors import SetupError
from turnstop.limits import totals
from turnstop.limits.budgets.periods import EPOCH, day_number
from turnstop.limits.state.records import NANO
from turnstop.limits.views import View
from turnstop.server.control.calls import Call, Given
from turnstop.server.runtime.lost import report_lost_turns
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings import values

AMOUNTS = ("turns", "tokens", "cost_usd", "stops", "unpriced_turns", "paid_calls")  # as in `Totals`
_DAYS_PER_TRANSACTION = 4
_PAGES_FOR_LOST_TURNS = 25  # of the newest runs; a running proxy searches the others


class _Query(Given):
    by: str = "team"
    since: str = "30d"


async def report(store: Transactions, call: Call) -> View:
    query = call.parameters(_Query)
    by = grouping(query.by)
    await report_lost_turns(store, _PAGES_FOR_LOST_TURNS)
    now = await store.run(lambda repo: repo.now, writes=False)
    today = day_number(now, zone := store.settings.timezone)
    days = range(max(first_day(query.since, now, zone), today - totals.DAYS_KEPT), today + 1)
    sums: totals.Sums = {}
    for start in range(0, len(days), _DAYS_PER_TRANSACTION):  # so that no turn waits long for the store
        read = partial(totals.of_days, days=days[start : start + _DAYS_PER_TRANSACTION])
        totals.add_up(sums, await store.run(read, writes=False), by, call.teams)
    return {"rows": await asyncio.to_thread(_rows, sums, by, days)}  # there may be very many, and streams must go on


def _rows(sums: totals.Sums, by: Sequence[str], days: range) -> list[View]:
    dates = {day: str(EPOCH + timedelta(day)) for day in days}
    rows = []
    for key in sorted(sums, key=itemgetter(*map(totals.GROUPS.index, by))):
        names = {"team": key[0] or None, "model": key[1] or None, "day": dates.get(key[2])}
        row: View = {group: names[group] for group in by}
        row.update(zip(AMOUNTS, sums[key], strict=True))
        row["cost_usd"] /= NANO
        rows.append(row)
    return rows


def grouping(by: str) -> list[str]:
    groups = list(dict.fromkeys(group.strip().lower() for group in by.split(",")))
    if not set(groups) <= set(totals.GROUPS):
        raise SetupError(f"by: expected any of {', '.join(totals.GROUPS)}, with commas between")
    return groups


def first_day(since: str, now: float, zone: str = "UTC") -> int:
    with contextlib.suppress(ValueError):  # a date comes first, since 20260301 is also a number of seconds
        return (date.fromisoformat(since.strip()) - EPOCH).days
    try:
        return day_number(max(0, now - values.duration(since)), zone)
    except ValueError:
        raise SetupError("since: expected a duration such as 7d, or a date such as 2026-03-01") from None
