"""Where the memory store moves pinned rows that it has no room for, so that the process does not grow with them.

It is SQLite's private temporary database: a file with no name, which is gone when the process ends.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

from turnstop.stores.base import Row

_SCHEMA = """
PRAGMA journal_mode = MEMORY;
CREATE TABLE records (key TEXT PRIMARY KEY, expires REAL NOT NULL, rank TEXT, value BLOB NOT NULL) WITHOUT ROWID;
CREATE INDEX by_rank ON records (rank) WHERE rank IS NOT NULL;
CREATE INDEX by_expiry ON records (expires);
"""


class Overflow:
    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._kinds: set[str] = set()  # how its keys start, so that most others cost no query

    def _may_hold(self, key: str) -> bool:
        return key.partition(":")[0] in self._kinds

    def add(self, rows: Mapping[str, Row]) -> None:
        with self._db:
            values = [(key, row.expires, row.rank, row.value) for key, row in rows.items()]
            self._db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", values)
        self._kinds.update(key.partition(":")[0] for key in rows)

    def remove(self, keys: Iterable[str]) -> None:
        if held := [(key,) for key in keys if self._may_hold(key)]:
            with self._db:
                self._db.executemany("DELETE FROM records WHERE key = ?", held)

    def get(self, key: str, now: float) -> bytes | None:
        query = "SELECT value FROM records WHERE key = ? AND expires > ?"
        found = self._db.execute(query, (key, now)).fetchone() if self._may_hold(key) else None
        return found[0] if found else None

    def listed(self, before: str, now: float) -> Iterator[tuple[str, bytes | None]]:
        """Highest rank first. A row that has expired has no value."""
        query = "SELECT rank, CASE WHEN expires > ? THEN value END FROM records WHERE rank < ? ORDER BY rank DESC"
        with closing(self._db.execute(query, (now, before))) as rows:
            yield from rows

    def sweep(self, now: float, most: int) -> int:
        with self._db:
            query = "DELETE FROM records WHERE key IN (SELECT key FROM records WHERE expires <= ? LIMIT ?)"
            return self._db.execute(query, (now, most)).rowcount

    def close(self) -> None:
        self._db.close()
