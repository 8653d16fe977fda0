"""Daily totals for the report. They outlive `retention`.

A day is spread over a few shards: enough to keep each small and the replicas apart, and few enough to read a year.
What has a user or labels also goes into a record of that payer's own, since there may be millions of them.
"""

import operator
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from turnstop.digest import digest
from turnstop.limits.budgets import crowding
from turnstop.limits.budgets.payer import NOBODY, Payer
from turnstop.limits.budgets.periods import day_number
from turnstop.limits.state.records import PayerTotals, Totals
from turnstop.limits.state.repository import DAY, Repository
from turnstop.limits.state.runs import Run

DAYS_KEPT = 400
OTHER_MODEL = "other"
_SHARDS, _SHARDS_PER_TEAM = 64, 4
_MAX_MODELS = 64  # for one team in one shard
_PAYERS_AT_ONCE = 500
_BETWEEN = "\x1f"  # the parts of a line's name, all of which are printable
_ITEMIZED = _BETWEEN + "+"  # ends the name of a shard's line that payers' records hold too


class Line(NamedTuple):
    """All that the report can tell amounts apart by, but for the day."""

    team: str
    model: str
    client: str = ""
    cache_miss: str = ""  # the cause
    payer: Payer = NOBODY


Entry = tuple[int, Line, Totals]  # with its day
Shard = tuple[int, dict[str, dict[str, Totals]]]  # a day, and some of its totals by team and line


def line_of(run: Run, model: str, payer: Payer | None = None) -> Line:
    return Line(run.team, model, run.client, payer=payer or Payer(run.user, run.labels))


def key_for(repo: Repository, team: str) -> str:
    shard = (crc32(team.encode()) + crc32(repo.proxy.encode()) % _SHARDS_PER_TEAM) % _SHARDS
    return f"{day_number(repo.now, repo.settings.timezone)}:{shard}"


def _payer_key(repo: Repository, team: str, payer: Payer) -> str:
    labels = (text for label in sorted(payer.labels.items()) for text in label)
    return f"#{day_number(repo.now, repo.settings.timezone):06}:{digest(team, payer.user, *labels)}"


def keys_for(repo: Repository, team: str, payer: Payer) -> list[str]:
    """Of the records that `add` will read."""
    return [key_for(repo, team), *([_payer_key(repo, team, payer)] if payer != NOBODY else [])]


def add(repo: Repository, line: Line, amounts: Totals) -> None:
    shard = repo.totals(key := key_for(repo, line.team))
    lines, suffix = shard.setdefault(line.team, {}), "" if line.payer == NOBODY else _ITEMIZED
    name = _name(line)
    if name + suffix not in lines:
        models = {other.partition(_BETWEEN)[0] for other in lines}
        name = name if line.model in models or len(models) < _MAX_MODELS else _name(line._replace(model=OTHER_MODEL))
    lines[name + suffix] = plus(lines.get(name + suffix), amounts)
    repo.save_totals(key, shard, (DAYS_KEPT + 1) * DAY)
    if suffix:
        key, own = _record_of(repo, line.team, line.payer)
        own.lines[name] = plus(own.lines.get(name), amounts)
        repo.save_payer_totals(key, own, (DAYS_KEPT + 1) * DAY)


def _name(line: Line) -> str:
    return _BETWEEN.join([line.model, line.client, line.cache_miss]).rstrip(_BETWEEN)


def _record_of(repo: Repository, team: str, payer: Payer) -> tuple[str, PayerTotals]:
    if found := repo.payer_totals(key := _payer_key(repo, team, payer)):
        return key, found
    if crowding.is_crowded(repo, crowding.REPORT) and payer.user != crowding.OTHERS:
        return _record_of(repo, team, Payer(crowding.OTHERS))
    crowding.count_value(repo, crowding.REPORT, key)
    return key, PayerTotals(team, payer.user, payer.labels)


def of_days(repo: Repository, days: Iterable[int]) -> list[Shard]:
    keys = {f"{day}:{shard}": day for day in days for shard in range(_SHARDS)}
    return list(zip(keys.values(), repo.all_totals(list(keys)), strict=True))


def entries_in(shards: Iterable[Shard], *, itemized: bool = True) -> Iterator[Entry]:
    """They name no payer. Without `itemized`, what payers' records hold is left out."""
    for day, shard in shards:
        for team, lines in shard.items():
            for name, amounts in lines.items():
                if itemized or not name.endswith(_ITEMIZED):
                    yield day, _shard_line(team, name), amounts


@lru_cache(4096)  # the same lines come back every day
def _shard_line(team: str, name: str) -> Line:
    return _line(team, name.removesuffix(_ITEMIZED), NOBODY)


def payers_entries(repo: Repository, days: range, after: str | None) -> tuple[list[Entry], str | None]:
    """Some of those in payers' records, and the key to go on after, if any."""
    listed, following = repo.listed_payer_totals(after or f"#{days.stop:06}", f"#{days.start:06}", _PAYERS_AT_ONCE)
    found = [(int(key[1:7]), own, Payer(own.user, own.labels)) for key, own in listed.items()]
    entries = [
        (day, _line(own.team, name, payer), sums) for day, own, payer in found for name, sums in own.lines.items()
    ]
    return entries, following


def _line(team: str, name: str, payer: Payer) -> Line:
    model, _, rest = name.partition(_BETWEEN)
    client, _, cache_miss = rest.partition(_BETWEEN)
    return Line(team, model, client, cache_miss, payer)


def plus(old: Totals | None, new: Totals) -> Totals:
    return Totals._make(map(operator.add, old, new)) if old else new
