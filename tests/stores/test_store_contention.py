"""Replicas that write one record all get their turn at it, and a slow server does not cost round trips per job."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from valkey import Valkey

from tests.support.redis import RedisServer
from turnstop.stores import valkey
from turnstop.stores.opening import open_store


@pytest.fixture
def stores(tmp_path):
    with RedisServer(tmp_path) as server, contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(open_store(server.url))) for _ in range(2)]


def add_one(store, meanwhile=lambda: None):
    def work(transaction):
        count = int(transaction.get("count") or 0) + 1
        meanwhile()
        transaction.put("count", b"%d" % count, time.time() + 600)
        return count

    return store.atomically(work, time.time(), writes=True)


def test_a_long_transaction_is_not_starved_by_short_ones(stores):
    slow, quick = stores
    counts, overtaken, done = [], threading.Event(), threading.Event()

    def keep_adding():
        while not done.is_set():
            counts.append(add_one(quick))
            overtaken.set()

    def give_way():
        for _ in range(2):  # the first may have committed before this one read
            overtaken.clear()
            overtaken.wait(0.1)

    with ThreadPoolExecutor() as pool:
        rival = pool.submit(keep_adding)
        try:
            counts.append(add_one(slow, give_way))
        finally:
            done.set()
        rival.result()
    assert sorted(counts) == list(range(1, len(counts) + 1))


def test_a_replica_that_dies_with_priority_holds_up_the_others_only_briefly(stores):
    dying, other = stores
    steps = iter([lambda: add_one(other), lambda: add_one(other), lambda: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        add_one(dying, lambda: next(steps)())
    assert add_one(other) == 3


def test_the_jobs_of_a_slow_transaction_share_their_round_trips(stores, monkeypatch):
    monkeypatch.setattr(valkey, "GATHER_AFTER_SECONDS", 0)
    store, reads, mget = stores[0], [], Valkey.mget
    monkeypatch.setattr(Valkey, "mget", lambda client, keys: reads.append(keys) or mget(client, keys))

    def follow(key, steps, transaction):
        """Each read needs the one before it."""
        for _ in range(steps):
            key += (transaction.get(key) or b"-").decode()
        count = int(transaction.get("count") or 0) + 1
        transaction.put("count", b"%d" % count, time.time() + 600)
        return count

    jobs = [partial(follow, f"job-{number}", 3) for number in range(64)]
    assert store.atomically(lambda each: list(map(each.attempt, jobs)), time.time(), writes=True) == list(range(1, 65))
    assert len(reads) < 20

    tries = []
    assert store.atomically(lambda each: tries.append(1) or follow("alone", 100, each), time.time(), writes=True) == 65
    assert len(tries) <= 2
