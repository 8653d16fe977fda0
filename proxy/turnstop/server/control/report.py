"""`GET /report`: the daily totals, summed by what the caller names."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from datetime import date, datetime, timedelta
from functools import cache, lru_cache, partial

from turnstop.errors import SetupError
from turnstop.limits import totals
from turnstop.limits.budgets.periods import EPOCH, day_number
from turnstop.limits.cache.waste import advice
from turnstop.limits.state.records import NANO, Totals
from turnstop.limits.totals import Entry, Line
from turnstop.limits.views import View
from turnstop.server.control.calls import Call, Given
from turnstop.server.runtime.lost import report_lost_turns
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings import values
from turnstop.settings.budgets import label_name
from turnstop.settings.teams import lineage

Group = Callable[[int, Line], str]


@lru_cache(1024)
def _date(day: int) -> str:
    return str(EPOCH + timedelta(day))


AMOUNTS = ("turns", "tokens", "cost_usd", "stops", "unpriced_turns", "paid_calls", "wasted_usd")  # as in `Totals`
GROUPS: dict[str, Group] = {
    "team": lambda day, line: line.team,
    "model": lambda day, line: line.model,
    "day": lambda day, line: _date(day),
    "user": lambda day, line: line.payer.user,
    "client": lambda day, line: line.client,
    "cache_miss": lambda day, line: line.cache_miss,
}
_LABEL = "label:"
_DAYS_PER_TRANSACTION = 4
_PAGES_FOR_LOST_TURNS = 25  # of the newest runs; a running proxy searches the others


class _Query(Given):
    by: str = "team"
    since: str = "30d"
    until: str = "today"
    team: str | None = None  # with its kinds of job


async def report(store: Transactions, call: Call) -> View:
    query = call.parameters(_Query)
    by, now = grouping(query.by), await store.run(lambda repo: repo.now, writes=False)
    days = days_between(query.since, query.until, now, store.settings.timezone)
    groups = [GROUPS.get(name) or partial(_label, name.removeprefix(_LABEL)) for name in by]
    wanted = cache(lambda team: call.sees(team) and query.team in (None, *lineage(team)))
    await report_lost_turns(store, _PAGES_FOR_LOST_TURNS)
    sums: dict[tuple[str, ...], Totals] = {}
    wasted: Counter[str] = Counter()
    async for entries in _entries(store, days, by_payer=any(name == "user" or _LABEL in name for name in by)):
        found = defaultdict(list)
        for day, line, amounts in entries:
            if wanted(line.team):
                found[tuple([group(day, line) for group in groups])].append(amounts)
                if amounts.wasted:
                    wasted[line.cache_miss] += amounts.wasted
        for key, amounts_found in found.items():
            sums[key] = totals.plus(sums.get(key), Totals._make(map(sum, zip(*amounts_found, strict=True))))
        await asyncio.sleep(0)  # the memory store works on the event loop
    rows = await asyncio.to_thread(_rows, sums, by)  # there may be very many, and streams must go on
    return {"rows": rows, "cache_advice": advice((cause, {"cost_usd": cost / NANO}) for cause, cost in wasted.items())}


async def _entries(store: Transactions, days: range, *, by_payer: bool) -> AsyncIterator[Iterable[Entry]]:
    """In short transactions, so that no turn waits long for the store."""
    for start in range(0, len(days), _DAYS_PER_TRANSACTION):
        read = partial(totals.of_days, days=days[start : start + _DAYS_PER_TRANSACTION])
        yield totals.entries_in(await store.run(read, writes=False), itemized=not by_payer)
    after = "" if by_payer and days else None
    while after is not None:
        entries, after = await store.run(partial(totals.payers_entries, days=days, after=after), writes=False)
        yield entries


def _label(name: str, day: int, line: Line) -> str:
    return line.payer.labels.get(name, "")


def _rows(sums: dict[tuple[str, ...], Totals], by: Sequence[str]) -> list[View]:
    rows = []
    for key in sorted(sums):
        row: View = {group: name or None for group, name in zip(by, key, strict=True)}
        row.update(zip(AMOUNTS, sums[key], strict=True))
        row["cost_usd"] /= NANO
        row["wasted_usd"] /= NANO
        rows.append(row)
    return rows


def grouping(by: str) -> list[str]:
    return list(dict.fromkeys(_group(name.strip()) for name in by.split(",")))


def _group(name: str) -> str:
    """A label's name keeps its case."""
    with contextlib.suppress(ValueError):
        if name.lower().startswith(_LABEL):
            return _LABEL + label_name(name[len(_LABEL) :])
    if name.lower() not in GROUPS:
        raise SetupError(f"by: expected any of {', '.join(GROUPS)} and {_LABEL}NAME, with commas between")
    return name.lower()


def days_between(since: str, until: str, now: float, zone: str) -> range:
    """Both ends are included, as far as they are kept."""
    first, last = _days_of("since", since, now, zone).start, _days_of("until", until, now, zone)[-1]
    today = day_number(now, zone)
    if last < first <= today:
        raise SetupError(f"until: {_date(last)} comes before the first day, {_date(first)}; give an earlier `since`")
    return range(max(first, today - totals.DAYS_KEPT, 0), min(last, today) + 1)


def _days_of(key: str, when: str, now: float, zone: str) -> range:
    """The days of a month, or else one day."""
    word = when.strip().lower()
    with contextlib.suppress(ValueError, OverflowError):
        first = datetime.strptime(word, "%Y-%m").date()
        return range((first - EPOCH).days, ((first + timedelta(32)).replace(day=1) - EPOCH).days)
    with contextlib.suppress(ValueError):  # a date comes first, since 20260301 is also a number of seconds
        return range(day := (date.fromisoformat(word) - EPOCH).days, day + 1)
    try:
        return range(day := day_number(max(0, now - (0 if word == "today" else values.duration(when))), zone), day + 1)
    except ValueError:
        examples = "today, a duration such as 7d, a date such as 2026-03-01, or a month such as 2026-03"
        raise SetupError(f"{key}: expected {examples}") from None
