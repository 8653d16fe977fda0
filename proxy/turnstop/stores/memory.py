"""A store for one process, which is lost when that ends."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Sequence

from turnstop.stores.base import Row, Store, T, Transaction

CAPACITY = 100_000


class MemoryStore(Store):
    """Past its capacity it drops what was written longest ago, but never a stop or a note."""

    name = "memory"
    blocks = False

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._ordinary: OrderedDict[str, Row] = OrderedDict()
        self._kept: OrderedDict[str, Row] = OrderedDict()

    def atomically(self, work: Callable[[Transaction], T], now: float, *, writes: bool) -> T:
        transaction = Transaction(self, now)
        result = work(transaction)
        for key, row in transaction.writes.items():
            self._ordinary.pop(key, None)
            self._kept.pop(key, None)
            (self._kept if row.pinned else self._ordinary)[key] = row
        while len(self._ordinary) > self._capacity:
            self._ordinary.popitem(last=False)
        return result

    def read(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        rows = ((key, self._ordinary.get(key) or self._kept.get(key)) for key in keys)
        return {key: row.value for key, row in rows if row and row.expires > now}

    def scan(self, before: str, most: int, now: float) -> list[tuple[str, bytes]]:
        rows = (row for rows in (self._ordinary, self._kept) for row in rows.values())
        listed = ((row.rank, row.value) for row in rows if row.rank and row.rank < before and row.expires > now)
        return heapq.nlargest(most, listed)

    def sweep(self, now: float) -> None:
        while self._ordinary and next(iter(self._ordinary.values())).expires <= now:
            self._ordinary.popitem(last=False)
        for _ in range(min(len(self._kept), 2000)):  # in rotation, since their lifetimes differ widely
            key, row = self._kept.popitem(last=False)
            if row.expires > now:
                self._kept[key] = row
