"""Daily totals by team and model, for the report. They outlive `retention`.

A day is spread over a few records: enough to keep each small and the replicas apart, and few enough to read a year.
"""

from collections.abc import Collection, Iterable
from zlib import crc32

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
    return f"{int(repo.now // DAY)}:{shard}"


def add(
    repo: Repository, team: str, model: str, turns: int = 0, tokens: int = 0, cost: int = 0, stops: int = 0
) -> None:
    record = repo.totals(key := key_for(repo, team))
    models = record.setdefault(team, {})
    model = model if model in models or len(models) < _MAX_MODELS else OTHER_MODEL
    so_far = models.get(model, (0, 0, 0, 0))
    models[model] = (so_far[0] + turns, so_far[1] + tokens, so_far[2] + cost, so_far[3] + stops)
    repo.save_totals(key, record, (DAYS_KEPT + 1) * DAY)


def of_days(repo: Repository, days: Iterable[int]) -> list[Shard]:
    keys = {f"{day}:{shard}": day for day in days for shard in range(_SHARDS)}
    return list(zip(keys.values(), repo.all_totals(list(keys)), strict=True))


def add_up(sums: Sums, shards: Iterable[Shard], by: Collection[str]) -> None:
    """Keys are a team, a model and a day. Those that are not in `by` are left empty."""
    by_team, by_model, by_day = (group in by for group in GROUPS)
    for day, record in shards:
        for team, models in record.items():
            for model, new in models.items():
                key = (team if by_team else "", model if by_model else "", day if by_day else 0)
                old = sums.get(key)
                sums[key] = (old[0] + new[0], old[1] + new[1], old[2] + new[2], old[3] + new[3]) if old else new
