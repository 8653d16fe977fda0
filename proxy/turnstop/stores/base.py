"""The store interface. The rules run inside `atomically`, so they are written once for all three stores."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, TypeVar

from msgspec import Struct

from turnstop.errors import DamageError, StoreError

T = TypeVar("T")

FORMAT = 2
TIMEOUT_SECONDS = 3.0  # for a lock, a connection or an answer
MAX_PASSED = 2000  # expired rows that one scan passes over


class Row(Struct, frozen=True):
    value: bytes
    expires: float
    rank: str | None  # the row's sort key for `scan`; None if the row is not listed
    pinned: bool  # the row must not be evicted to make room


class Transaction:
    """Reads see earlier writes, and writes reach the store together or not at all."""

    def __init__(self, store: "Store", now: float) -> None:
        self._store = store
        self._now = now
        self._values: dict[str, bytes | None] = {}
        self.writes: dict[str, Row] = {}

    def get(self, key: str) -> bytes | None:
        if row := self.writes.get(key):
            return row.value
        if key not in self._values:
            self.prefetch([key])
        return self._values[key]

    def prefetch(self, keys: Iterable[str]) -> None:
        if wanted := [key for key in keys if key not in self._values]:
            found = self._store.read(wanted, self._now)
            self._values.update((key, found.get(key)) for key in wanted)

    def put(self, key: str, value: bytes, expires: float, *, rank: str | None = None, pinned: bool = False) -> None:
        self.writes[key] = Row(value, expires, rank, pinned)

    def scan(self, before: str | None, limit: int) -> Sequence[tuple[str, bytes]]:
        return self._store.scan(before or "~", limit, self._now)

    def attempt(self, job: Callable[["Transaction"], T]) -> T | Exception:
        """Run one of the jobs that share this transaction. If the job raises, undo its writes and return the error."""
        before = self.writes.copy()
        try:
            return job(self)
        except self._store.faults:
            raise
        except Exception as error:
            self.writes = before
            return error


class Store(ABC):
    """Used by one thread at a time. A commit fails if the store no longer has the format that it was opened with."""

    name: str  # without secrets, for messages
    blocks: ClassVar[bool] = True
    faults: ClassVar[tuple[type[Exception], ...]] = ()

    def __init__(self) -> None:
        self.format = FORMAT
        self.notices: deque[str] = deque(maxlen=16)  # faults to report that fail no transaction
        self.used_ratio = 0.0  # of the memory that a server may use, as of the last sweep; 0 if it has no limit

    @abstractmethod
    def atomically(self, work: Callable[[Transaction], T], now: float, *, writes: bool) -> T:
        """Run `work` in isolation from all other transactions. `work` may be run more than once."""

    @abstractmethod
    def read(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        """The values of the keys that exist and have not expired."""

    @abstractmethod
    def scan(self, before: str, limit: int, now: float) -> list[tuple[str, bytes]]:
        """Ranks and values, highest rank first. After MAX_PASSED expired rows it ends early, with an empty value."""

    @abstractmethod
    def sweep(self, now: float) -> bool:
        """Free some expired records, enough to keep up with the writes. Returns whether many more are left."""

    def walk(self) -> Iterator[Sequence[str]]:
        """In batches, the keys of all rows that an older format wrote. Other keys may come too, and a key twice."""
        return iter(())

    def old_rows(self, keys: Sequence[str]) -> dict[str, Row]:
        """Within a transaction: those of these rows that an older format wrote. Only memory knows pins, so none has."""
        return {}

    def raise_format(self) -> None:
        self.format = FORMAT

    def recover(self) -> None:  # noqa: B027
        """Called after a failure."""

    def close(self) -> None:  # noqa: B027
        pass

    def is_damage(self, cause: object) -> bool:
        return False

    def error(self, cause: object) -> StoreError:
        if isinstance(cause, StoreError) and self.name in str(cause):
            return cause
        return (DamageError if self.is_damage(cause) else StoreError)(f"the store {self.name} cannot be used: {cause}")

    def check_format(self, found: int) -> None:
        if found > FORMAT:
            raise self.error(f"it has format {found}, from a newer release; this release reads format {FORMAT}")
        if found < self.format:
            raise self.error(f"it has gone back to format {found}; start turnstop again to convert it")


def first_live(rows: Iterable[tuple[str, bytes | None]], limit: int) -> list[tuple[str, bytes]]:
    """The result of `scan`, from all rows in order. One that has expired has no value."""
    found, passed = [], 0
    for rank, value in rows:
        passed += not value
        if value or passed == MAX_PASSED:
            found.append((rank, value or b""))
        if len(found) == limit or passed == MAX_PASSED:
            break
    return found
