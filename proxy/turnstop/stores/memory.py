"""A store in one process's memory. Its content is lost when the process ends."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Sequence

from turnstop.stores.base import Row, Store, T, Transaction, first_live

CAPACITY = 100_000
MOST_PINNED = 500_000


class MemoryStore(Store):
    """When full, evicts the rows that were written longest ago.

    Pinned rows, such as stops and notes, are never evicted. A transaction that would add one too many fails whole.
    """

    name = "memory"
    blocks = False

    def __init__(self, capacity: int = CAPACITY, most_pinned: int = MOST_PINNED) -> None:
        super().__init__()
        self._capacity, self._most_pinned = capacity, most_pinned
        self._evictable: OrderedDict[str, Row] = OrderedDict()
        self._pinned: OrderedDict[str, Row] = OrderedDict()
        self._listed: list[tuple[str, str]] = []  # the rank and key of each row that has a rank, in order

    def atomically(self, work: Callable[[Transaction], T], now: float, *, writes: bool) -> T:
        transaction = Transaction(self, now)
        result = work(transaction)
        added = sum(row.pinned - (key in self._pinned) for key, row in transaction.writes.items())
        if len(self._pinned) + added > self._most_pinned:
            raise OverflowError(f"it is full, with {self._most_pinned:,} records that it may not drop")
        for key, row in transaction.writes.items():
            if replaced := self._evictable.pop(key, None) or self._pinned.pop(key, None):
                self._unlist(key, replaced)
            if row.rank:
                insort(self._listed, (row.rank, key))
            (self._pinned if row.pinned else self._evictable)[key] = row
        while len(self._evictable) > self._capacity:
            self._unlist(*self._evictable.popitem(last=False))
        return result

    def _unlist(self, key: str, row: Row) -> None:
        if row.rank:
            del self._listed[bisect_left(self._listed, (row.rank, key))]

    def read(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        rows = ((key, self._evictable.get(key) or self._pinned.get(key)) for key in keys)
        return {key: row.value for key, row in rows if row and row.expires > now}

    def scan(self, before: str, limit: int, now: float) -> list[tuple[str, bytes]]:
        listed = (self._listed[at] for at in reversed(range(bisect_left(self._listed, (before, "")))))
        return first_live(((rank, self.read([key], now).get(key)) for rank, key in listed), limit)

    def sweep(self, now: float) -> bool:
        while self._evictable and next(iter(self._evictable.values())).expires <= now:
            self._unlist(*self._evictable.popitem(last=False))
        for _ in range(min(len(self._pinned), 2000)):  # in rotation, since their lifetimes differ widely
            key, row = self._pinned.popitem(last=False)
            if row.expires > now:
                self._pinned[key] = row
            else:
                self._unlist(key, row)
        return False
