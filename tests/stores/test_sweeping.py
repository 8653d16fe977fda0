"""What has expired is freed, and not merely hidden."""

import sqlite3
from contextlib import closing

import pytest

from turnstop.stores.base import MAX_PASSED
from turnstop.stores.memory import MemoryStore
from turnstop.stores.opening import open_store
from turnstop.stores.overflow import Overflow


def put(store, names, expires, **options):
    def work(transaction):
        for name in names:
            transaction.put(name, b"value", expires, rank=name, **options)

    store.atomically(work, 0, writes=True)


def test_a_sweep_frees_what_has_expired_and_nothing_else(store):
    with closing(open_store(store)) as opened:
        lasting = [f"lasting-{number:03}" for number in range(700)]
        put(opened, lasting, 1000, pinned=True)
        put(opened, [f"old-{number}" for number in range(1200)], 100)
        for now in [50] + [500] * 20:  # the first finds nothing, and the others each look at a stretch
            opened.sweep(now)
        assert [rank for rank, _ in opened.scan("~", 5000, now=0)] == lasting[::-1]


def test_a_row_that_is_written_again_takes_its_new_rank(store):
    def write(ranks, value):
        def work(transaction):
            for key, rank in zip("abc", ranks, strict=True):
                transaction.put(key, value, 100, rank=rank)

        opened.atomically(work, 0, writes=True)
        return opened.scan("~", 9, now=0)

    with closing(open_store(store)) as opened:
        write(["1", "2", None], b"first")
        assert write(["1", "2", None], b"second") == [("2", b"second"), ("1", b"second")]
        assert write(["1", "4", "3"], b"third") == [("4", b"third"), ("3", b"third"), ("1", b"third")]


def test_a_listing_passes_only_so_many_expired_rows_at_a_time(store):
    with closing(open_store(store)) as opened:
        put(opened, ["a"], 1000)
        put(opened, [f"old-{number:04}" for number in range(MAX_PASSED + 5)], 100)
        assert opened.scan("~", 10, now=500) == [("old-0005", b"")]
        assert opened.scan("old-0005", 10, now=500) == [("a", b"value")]


def test_a_full_memory_store_keeps_its_stops():
    store = MemoryStore(capacity=10)
    put(store, ["stop"], 100, pinned=True)
    put(store, [f"run-{number:02}" for number in range(50)], 100)
    assert [rank for rank, _ in store.scan("~", 99, 0)] == ["stop", *(f"run-{n}" for n in range(49, 39, -1))]


def test_pinned_rows_that_memory_has_no_room_for_are_still_read_listed_changed_and_freed():
    names = [f"budget:{number:03}" for number in range(300)]
    with closing(MemoryStore(capacity=10, most_pinned=20)) as store:
        for name in names:
            put(store, [name], 100, pinned=True)
        put(store, names[5:7], 999, pinned=True)
        put(store, names[7:8], 0)
        assert list(store.read(names, 50)) == (live := names[:7] + names[8:])
        assert [rank for rank, _ in store.scan("~", 999, 50)] == live[::-1]
        assert list(store.read(names, 500)) == names[5:7]
        while store.sweep(500):
            pass
        assert [rank for rank, _ in store.scan("~", 999, 50)] == names[6:4:-1]


def test_pinned_rows_stay_in_memory_while_no_temporary_file_can_be_written(monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with closing(MemoryStore(capacity=1, most_pinned=3)) as store:
        with monkeypatch.context() as full:
            full.setattr(Overflow, "add", fail)
            put(store, ["a", "b", "c"], 100, pinned=True)
            with pytest.raises(OverflowError):
                put(store, ["d"], 100, pinned=True)
        store.sweep(0)
        put(store, ["d"], 100, pinned=True)
        assert list(store.read(list("abcd"), 0)) == list("abcd")


def test_a_memory_store_that_is_full_of_stops_takes_no_more_until_some_expire():
    store = MemoryStore(most_pinned=2)
    put(store, ["a", "b"], 100, pinned=True)
    with pytest.raises(OverflowError, match="2 records"):
        put(store, ["a", "c"], 999, pinned=True)
    assert store.read(["a", "c"], 500) == {}
    put(store, ["b"], 999, pinned=True)
    put(store, ["run"], 999)
    store.sweep(500)
    put(store, ["c"], 999, pinned=True)
    assert [rank for rank, _ in store.scan("~", 9, 500)] == ["run", "c", "b"]
