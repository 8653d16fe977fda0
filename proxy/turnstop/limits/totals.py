"""Daily totals by team and model, for the report. They outlive `retention`.

A day is spread over a few records: enough to keep each small and the replicas apart, and few enough to read a year.
"""

from collections.abc import Iterator
from zlib import crc32

from turnstop.limits.state.records import Totals
from turnstop.limits.state.repository import DAY, Repository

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


def of_day(repo: Repository, day: int) -> Iterator[tuple[str, str, Totals]]:
    """Each team and model with its turns, tokens, cost and stops. One pair may come several times."""
    for record in repo.all_totals([f"{day}:{shard}" for shard in range(_SHARDS)]):
        for team, models in record.items():
            for model, totals in models.items():
                yield team, model, totals
