"""The records of each released format open whole on Valkey too."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.stores.test_stored_format import FIXTURES, assert_whole
from turnstop.stores.base import FORMAT


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_the_records_of_an_earlier_release_open_whole(provider, redis, version):
    """The layout of keys and values is written out here, so that a change to the store's own code shows."""
    kept = FIXTURES / f"store-format-{version}.db"
    with closing(sqlite3.connect(f"{kept.as_uri()}?immutable=1", uri=True)) as db:
        rows = db.execute("SELECT key, expires, rank, value FROM records").fetchall()
    redis.client.set("turnstop:format", version)
    for key, expires, rank, value in rows:
        redis.client.set(f"turnstop:{key}", f"0123456789abcdef {expires} {rank or ''}\n".encode() + value)
        if rank:
            redis.client.zadd("turnstop:ranks", {f"{rank} turnstop:{key}": 0})
    await assert_whole(provider, redis.url, json.loads(kept.with_suffix(".json").read_text()))
