"""A store in one process's memory. Its content is lost when the process ends."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Sequence

from turnstop.stores.base import Row, Store, T, Transaction

CAPACITY = 100_000


class MemoryStore(Store):
    """When full, evicts the rows that were written longest ago. Pinned rows (stops and notes) are never evicted."""

    name = "memory"
    blocks = False

    def __init__(self, capacity: int = CAPACITY) -> None:
        super().__init__()
        self._capacity = capacity
        self._evictable: OrderedDict[str, Row] = OrderedDict()
        self._pinned: OrderedDict[str, Row] = OrderedDict()

    def atomically(self, work: Callable[[Transaction], T], now: float, *, writes: bool) -> T:
        transaction = Transaction(self, now)
        result = work(transaction)
        for key, row in transaction.writes.items():
            self._evictable.pop(key, None)
            self._pinned.pop(key, None)
            (self._pinned if row.pinned else self._evictable)[key] = row
        while len(self._evictable) > self._capacity:
            self._evictable.popitem(last=False)
        return result

    def read(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        rows = ((key, self._evictable.get(key) or self._pinned.get(key)) for key in keys)
        return {key: row.value for key, row in rows if row and row.expires > now}

    def scan(self, before: str, limit: int, now: float) -> list[tuple[str, bytes]]:
        rows = (row for rows in (self._evictable, self._pinned) for row in rows.values())
        listed = ((row.rank, row.value) for row in rows if row.rank and row.rank < before and row.expires > now)
        return heapq.nlargest(limit, listed)

    def sweep(self, now: float) -> bool:
        while self._evictable and next(iter(self._evictable.values())).expires <= now:
            self._evictable.popitem(last=False)
        for _ in range(min(len(self._pinned), 2000)):  # in rotation, since their lifetimes differ widely
            key, row = self._pinned.popitem(last=False)
            if row.expires > now:
                self._pinned[key] = row
        return False
