"""A SQLite store, as another process sees its file."""

import contextlib
import sqlite3


def connected(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


@contextlib.contextmanager
def locked(path):
    with connected(path) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def records(path):
    with connected(path) as db:
        return dict(db.execute("SELECT key, value FROM records"))
