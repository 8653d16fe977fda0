"""Daily totals by team and model, for the report. They outlive `retention`.

A day is spread over a few records: enough to keep each small and the replicas apart, and few enough to read a year.
"""

import operator
from collections.abc import Collection, Iterable
from zlib import crc32

from turnstop.limits.budgets.periods import day_number
from turnstop.limits.state.records import Totals
from turnstop.limits.state.repository import DAY, Repository

Shard = tuple[int, dict[str, dict[str, Totals]]]  # a day, and some of its totals by team and model
Sums = dict[tuple[str, str, int], Totals]

GROUPS = ("team", "model", "day")
DAYS_KEPT = 400
OTHER_MODEL = "other"
_SHARDS, _SHARDS_PER_TEAM = 64, 4
_MAX_MODELS = 64  # for one team in one record


def key_for(repo: Repository, team: str) -> str:
    shard = (crc32(team.encode()) + crc32(repo.proxy.encode()) % _SHARDS_PER_TEAM) % _SHARDS
    return f"{day_number(repo.now, repo.settings.timezone)}:{shard}"


def add(repo: Repository, team: str, model: str, *amounts: int, **named: int) -> None:
    """The amounts are the fields of `Totals`."""
    record = repo.totals(key := key_for(repo, team))
    models = record.setdefault(team, {})
    model = model if model in models or len(models) < _MAX_MODELS else OTHER_MODEL
    models[model] = _sum(models.get(model), Totals(*amounts, **named))
    repo.save_totals(key, record, (DAYS_KEPT + 1) * DAY)


def of_days(repo: Repository, days: Iterable[int]) -> list[Shard]:
    keys = {f"{day}:{shard}": day for day in days for shard in range(_SHARDS)}
    return list(zip(keys.values(), repo.all_totals(list(keys)), strict=True))


def add_up(sums: Sums, shards: Iterable[Shard], by: Collection[str], teams: Collection[str] | None = None) -> None:
    """Keys are a team, a model and a day. Those that are not in `by` are left empty."""
    by_team, by_model, by_day = (group in by for group in GROUPS)
    for day, record in shards:
        for team, models in record.items():
            for model, new in models.items() if teams is None or team in teams else ():
                key = (team if by_team else "", model if by_model else "", day if by_day else 0)
                sums[key] = _sum(sums.get(key), new)


def _sum(old: Totals | None, new: Totals) -> Totals:
    return Totals._make(map(operator.add, old, new)) if old else new
