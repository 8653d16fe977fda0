"""Each store under a million budget records a day, for some days on a made-up clock. It fails if it grows or slows."""

import contextlib
import tempfile
import time
from functools import partial
from pathlib import Path

import click
import psutil

from tests.support.redis import RedisServer
from turnstop.digest import digest
from turnstop.stores.base import Store, Transaction
from turnstop.stores.opening import open_store

_DAY, _AT_ONCE, _SWEEP_SECONDS = 86400, 20, 10
_RECORD = b'{"turns":3,"tokens":33000,"cost":135000000,"value":"someone@example.com"}'
_MOST_MIB, _MOST_SLOWER = 10, 1.5  # the last day against the second


def _spend(keys: list[str], expires: float, pinned: bool, transaction: Transaction) -> None:
    transaction.prefetch(keys)
    for key in keys:
        transaction.put(key, _RECORD, expires, rank=f"!{key}", pinned=pinned)


def _one_day(store: Store, start: float, records: int, pinned: bool) -> float:
    """The microseconds of CPU for one record, sweeping included. Each lasts until its day ends."""
    began, swept = time.process_time(), start
    for first in range(0, records, _AT_ONCE):
        now = start + _DAY * first / records
        keys = [f"account:daily~{start:.0f}~{digest(str(user))}" for user in range(first, first + _AT_ONCE)]
        store.atomically(partial(_spend, keys, start + _DAY, pinned), now, writes=True)
        if now >= swept + _SWEEP_SECONDS:
            swept = now
            while store.sweep(now):
                pass
    return 1e6 * (time.process_time() - began) / records


@click.command(help=__doc__)
@click.argument("kind", type=click.Choice(["memory", "sqlite", "redis"]))
@click.option("--records", default=1_000_000, help="For each day.")
@click.option("--days", default=3)
@click.option("--pinned/--unpinned", default=True, help="Only the memory store tells them apart.")
def main(kind: str, records: int, days: int, pinned: bool) -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(RedisServer(folder)) if kind == "redis" else None
        location = server.url if server else str(folder / "store.db") if kind == "sqlite" else kind
        store, start, figures = stack.enter_context(contextlib.closing(open_store(location))), time.time(), []
        for day in range(days):
            cost = _one_day(store, start + day * _DAY, records, pinned)
            figures.append((cost, psutil.Process().memory_info().rss / 2**20))
            size = sum(file.stat().st_size for file in folder.iterdir()) / 2**20
            kept = f"{server.client.zcard('turnstop:ranks'):,} listed" if server else f"{size:.0f} MiB of named files"
            print(f"day {day + 1}: {cost:.0f} µs a record, {figures[-1][1]:.0f} MiB, {kept}", flush=True)
    (cost_before, mib_before), (cost, mib) = figures[1], figures[-1]
    if mib > mib_before + _MOST_MIB or cost > cost_before * _MOST_SLOWER:
        raise SystemExit("It grew or slowed.")


if __name__ == "__main__":
    main()
