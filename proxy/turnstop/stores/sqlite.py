"""The default store: one SQLite file, which any number of processes on one machine can share."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from turnstop.errors import StoreError
from turnstop.stores.base import FORMAT, TIMEOUT_SECONDS, Row, Store, T, Transaction, first_live

APPLICATION_ID = 0x7473746F
CHECKED_UP_TO_BYTES = 32 << 20  # checking a larger file would hold up the start
_PRIVATE = 0o600
_KEYS_PER_QUERY = 500
_STRETCH = 1000  # rows that one sweep looks at
_SCHEMA = (
    # With row ids, new records are appended together, so a large store does not slow a turn.
    "CREATE TABLE records (key TEXT NOT NULL UNIQUE, expires REAL NOT NULL, rank TEXT, value BLOB NOT NULL)",
    "CREATE INDEX by_rank ON records (rank) WHERE rank IS NOT NULL",
    "CREATE TABLE sweep (one INTEGER PRIMARY KEY, after INTEGER NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
# Each row says which format wrote it, so that a migration can be taken up again at any point.
_ADD_FORMAT = "ALTER TABLE records ADD COLUMN format INTEGER NOT NULL DEFAULT 1"
_ROW = f"(?,?,?,?,{FORMAT})"
_UPSERT = (
    "INSERT INTO records VALUES {} ON CONFLICT (key)"
    " DO UPDATE SET expires = excluded.expires, value = excluded.value, format = excluded.format"
)
# Setting a rank writes a page of its index even if it is the same, as it nearly always is.
_SAME_RANKS, _ANY_RANKS = f"{_UPSERT} WHERE rank IS excluded.rank", f"{_UPSERT}, rank = excluded.rank"


def _make_private(path: Path) -> None:
    """For a store that was made with a wider mode. SQLite gives a new journal the mode of its database."""
    for ending in ("", "-wal", "-shm"):
        with suppress(OSError):  # it is absent, or another user's
            Path(f"{path.resolve()}{ending}").chmod(_PRIVATE)


class SqliteStore(Store):
    faults = (sqlite3.Error,)

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.name = str(path)
        self._owed = 0  # rows for the sweep to look at, so that it outruns the end of the table
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if path.exists() and not path.stat().st_mode & 0o222:
                raise self.error("it is read-only")
            with suppress(FileExistsError):
                path.touch(_PRIVATE, exist_ok=False)
            self._db = sqlite3.connect(path, TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self.error(getattr(error, "strerror", error)) from None
        try:
            self._check(thoroughly=path.stat().st_size <= CHECKED_UP_TO_BYTES)
            _make_private(path)
            self._prepare()
        except (sqlite3.Error, StoreError) as error:
            self._db.close()
            raise error if isinstance(error, StoreError) else self.error(error) from None

    def _check(self, thoroughly: bool) -> None:
        """Raise if the file is not a usable store. This only reads, so a rejected file is left unchanged."""
        owner, version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner in (0, APPLICATION_ID) and version > FORMAT:
            self.check_format(version)
        if tables and owner != APPLICATION_ID:
            raise self.error("it is another program's database")
        if thoroughly and self._db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise self.error("it is corrupt")

    def _prepare(self) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # SQLite does not wait for this one lock by itself
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        # A commit then survives a process crash at once, and a power loss after the next checkpoint.
        self._db.execute("PRAGMA synchronous = NORMAL")
        self.format = self._stored_format()
        with self._transaction(writes=True):
            columns = [name for (name,) in self._db.execute("SELECT name FROM pragma_table_info('records')")]
            for statement in () if columns else _SCHEMA:
                self._db.execute(statement)
            if "format" not in columns:
                self._db.execute(_ADD_FORMAT)
            self.format = self._stored_format()

    def _stored_format(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _lock(self) -> None:
        """Another process's migration hardly lets go of the lock. So until this one's is over, it waits on progress."""
        while True:
            commits = self.format < FORMAT and self._db.execute("PRAGMA data_version").fetchone()
            try:
                self._db.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError:
                if not commits or commits == self._db.execute("PRAGMA data_version").fetchone():
                    raise

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[None]:
        try:
            if writes:
                self._lock()
                self.check_format(self._stored_format())
            else:
                self._db.execute("BEGIN")
            yield
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def atomically(self, work: Callable[[Transaction], T], now: float, *, writes: bool) -> T:
        transaction = Transaction(self, now)
        with self._transaction(writes=writes):
            result = work(transaction)
            rows = [(key, row.expires, row.rank, row.value) for key, row in transaction.writes.items()]
            self._owed += 4 * len(rows)
            for start in range(0, len(rows), 16):  # one statement for a turn's rows, and few distinct statements
                batch = rows[start : start + 16]
                slots, values = ",".join([_ROW] * len(batch)), sum(batch, ())
                if self._db.execute(_SAME_RANKS.format(slots), values).rowcount < len(batch):
                    self._db.execute(_ANY_RANKS.format(slots), values)
        return result

    def read(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            batch = keys[start : start + _KEYS_PER_QUERY]
            query = f"SELECT key, value FROM records WHERE key IN ({','.join('?' * len(batch))}) AND expires > ?"
            found.update(self._db.execute(query, (*batch, now)))
        return found

    def scan(self, before: str, limit: int, now: float) -> list[tuple[str, bytes]]:
        query = "SELECT rank, CASE WHEN expires > ? THEN value END FROM records WHERE rank < ? ORDER BY rank DESC"
        with closing(self._db.execute(query, (now, before))) as rows:
            return first_live(rows, limit)

    def walk(self) -> Iterator[Sequence[str]]:
        query = f"SELECT rowid, key FROM records WHERE rowid > ? AND format < {FORMAT} ORDER BY rowid LIMIT ?"
        after = 0
        while rows := self._db.execute(query, (after, _KEYS_PER_QUERY)).fetchall():
            after = rows[-1][0]
            yield [key for _, key in rows]

    def old_rows(self, keys: Sequence[str]) -> dict[str, Row]:
        query = f"SELECT key, value, expires, rank FROM records WHERE key IN ({','.join('?' * len(keys))})"
        rows = self._db.execute(f"{query} AND format < {FORMAT}", keys)
        return {key: Row(value, expires, rank, False) for key, value, expires, rank in rows}

    def raise_format(self) -> None:
        with self._transaction(writes=True):
            self._db.execute(f"PRAGMA user_version = {FORMAT}")
        super().raise_format()

    def is_damage(self, cause: object) -> bool:
        return getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT  # the low byte is the kind

    def sweep(self, now: float) -> bool:
        """Walks the rows a stretch at a time, which spares every turn the upkeep of an index on expiry."""
        (after,) = self._db.execute("SELECT after FROM sweep").fetchone() or (0,)
        try:
            freed = self._sweep_stretch(after, now)
        except sqlite3.DatabaseError as error:
            if self.is_damage(error):  # go past the damage, or it would fail every sweep
                (last,) = self._db.execute("SELECT max(rowid) FROM records").fetchone()
                self._db.execute("REPLACE INTO sweep VALUES (1, ?)", (after + _STRETCH if after < (last or 0) else 0,))
            raise
        self._owed = max(0, self._owed - _STRETCH)
        return self._owed > 0 or freed > _STRETCH // 10

    def _sweep_stretch(self, after: int, now: float) -> int:
        with self._transaction(writes=True):
            query = "SELECT rowid FROM records WHERE rowid > ? ORDER BY rowid LIMIT 1 OFFSET ?"
            (until,) = self._db.execute(query, (after, _STRETCH)).fetchone() or (0,)
            if until != after:
                self._db.execute("REPLACE INTO sweep VALUES (1, ?)", (until,))
            self._owed *= bool(until)
            query = "DELETE FROM records WHERE rowid > ? AND rowid <= ? AND expires <= ?"
            return self._db.execute(query, (after, until or math.inf, now)).rowcount

    def close(self) -> None:
        self._db.close()
