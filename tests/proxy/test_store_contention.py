"""Replicas that write one record all get their turn at it."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.redis import RedisServer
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
