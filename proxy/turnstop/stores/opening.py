"""Open the store that the `store` setting names."""

from pathlib import Path

from turnstop.errors import SetupError
from turnstop.stores.base import Store
from turnstop.stores.memory import MemoryStore
from turnstop.stores.sqlite import SqliteStore

IN_MEMORY = ("memory", ":memory:")


def open_store(location: str) -> Store:
    if location in IN_MEMORY:
        return MemoryStore()
    if "://" not in location:
        return SqliteStore(Path(location).expanduser())
    try:
        from turnstop.stores.valkey import ValkeyStore
    except ModuleNotFoundError:
        raise SetupError("store: a redis:// URL needs the `valkey` extra: pip install '.[valkey]'") from None
    return ValkeyStore(location)
