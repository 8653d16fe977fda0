"""A store in one process's memory. Its content is lost when the process ends."""

import heapq
import sqlite3
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import islice
from operator import itemgetter

from turnstop.stores.base import Row, Store, T, Transaction, first_live
from turnstop.stores.overflow import Overflow

CAPACITY = 100_000
MOST_PINNED = 500_000
_MOVED_AT_ONCE = 100
_STRETCH = 500  # pinned rows that one sweep looks at, in memory and in the overflow


class MemoryStore(Store):
    """When full, evicts the rows that were written longest ago.

    Pinned rows, such as stops and budgets, are never evicted: past the capacity, the oldest move to a temporary file.
    If that cannot be written they stay, and a transaction that would add one too many fails whole.
    """

    name = "memory"
    blocks = False

    def __init__(self, capacity: int = CAPACITY, most_pinned: int = MOST_PINNED) -> None:
        super().__init__()
        self._capacity, self._most_pinned = capacity, most_pinned
        self._evictable: OrderedDict[str, Row] = OrderedDict()
        self._pinned: OrderedDict[str, Row] = OrderedDict()
        self._listed: list[tuple[str, str]] = []  # the rank and key of each row here that has a rank, in order
        self._overflow: Overflow | None = None
        self._may_overflow = True  # false from a failure until the next sweep

    def atomically(self, work: Callable[[Transaction], T], now: float, *, writes: bool) -> T:
        transaction = Transaction(self, now)
        result = work(transaction)
        added = sum(row.pinned - (key in self._pinned) for key, row in transaction.writes.items())
        if len(self._pinned) + added > self._most_pinned:
            raise OverflowError(f"it is full, with {self._most_pinned:,} records that it may not drop")
        if self._overflow:
            self._overflow.remove(key for key in transaction.writes if key not in self._pinned)
        for key, row in transaction.writes.items():
            replaced = self._evictable.pop(key, None) or self._pinned.pop(key, None)
            if row.rank != (replaced and replaced.rank):
                self._unlist(key, replaced)
                if row.rank:
                    insort(self._listed, (row.rank, key))
            (self._pinned if row.pinned else self._evictable)[key] = row
        while len(self._evictable) > self._capacity:
            self._unlist(*self._evictable.popitem(last=False))
        self._move_out(now)
        return result

    def _move_out(self, now: float) -> None:
        while len(self._pinned) > self._capacity and self._may_overflow:
            oldest = dict(islice(self._pinned.items(), _MOVED_AT_ONCE))
            try:
                self._overflow = self._overflow or Overflow()
                self._overflow.add({key: row for key, row in oldest.items() if row.expires > now})
            except sqlite3.Error:
                self._may_overflow = False
                return
            for key in oldest:
                self._unlist(key, self._pinned.pop(key))

    def _unlist(self, key: str, row: Row | None) -> None:
        if row and row.rank:
            del self._listed[bisect_left(self._listed, (row.rank, key))]

    def read(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        found = {}
        for key in keys:
            if row := self._evictable.get(key) or self._pinned.get(key):
                if row.expires > now:
                    found[key] = row.value
            elif self._overflow and (value := self._overflow.get(key, now)) is not None:
                found[key] = value
        return found

    def scan(self, before: str, limit: int, now: float) -> list[tuple[str, bytes]]:
        listed = (self._listed[at] for at in reversed(range(bisect_left(self._listed, (before, "")))))
        here = ((rank, self.read([key], now).get(key)) for rank, key in listed)
        moved = self._overflow.listed(before, now) if self._overflow else ()
        return first_live(heapq.merge(here, moved, key=itemgetter(0), reverse=True), limit)

    def sweep(self, now: float) -> bool:
        while self._evictable and next(iter(self._evictable.values())).expires <= now:
            self._unlist(*self._evictable.popitem(last=False))
        self._may_overflow, freed = True, self._overflow.sweep(now, _STRETCH) if self._overflow else 0
        for _ in range(min(len(self._pinned), _STRETCH)):  # in rotation, since their lifetimes differ widely
            key, row = self._pinned.popitem(last=False)
            if row.expires > now:
                self._pinned[key] = row
            else:
                self._unlist(key, row)
                freed += 1
        self._move_out(now)
        return freed > _STRETCH // 10

    def close(self) -> None:
        if self._overflow:
            self._overflow.close()
