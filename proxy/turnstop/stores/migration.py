"""Brings a store of an older format up to date. What its rows mean is the conversion's business.

Each batch is one transaction, and takes only rows that the older format wrote. So a migration may be killed at any
point, and any number may run at once. The store's format rises last.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Protocol

from turnstop.errors import StoreError
from turnstop.stores.base import FORMAT, Row, Store, Transaction

_QUIET_SECONDS = 5
_FOR_EVER = 100 * 365 * 86400


class Conversion(Protocol):
    FENCE: str  # an older proxy reads this row in every turn, and admits nothing once it is converted
    NO_FENCE: bytes  # its value, where it was never written

    def convert(self, key: str, value: bytes) -> Mapping[str, bytes] | None:
        """The rows that take this one's place, or None if it stays. They get its expiry, and the first its rank."""


def migrate(store: Store, conversion: Conversion, now: float) -> None:
    """If it fails, it closes the store and raises StoreError."""
    if store.format == FORMAT:
        return
    speak_at: float | None = time.monotonic() + _QUIET_SECONDS
    failures: tuple[type[Exception], ...] = (StoreError, *store.faults)
    try:
        store.atomically(partial(_put_fence, store, conversion, now), now, writes=True)
        for keys in store.walk():
            store.atomically(partial(_convert_batch, store, conversion, keys, now), now, writes=True)
            if speak_at and time.monotonic() > speak_at:
                speak_at = None
                logging.getLogger("turnstop").warning(
                    f"turnstop: converting the store {store.name} to format {FORMAT}; if stopped, it goes on next time"
                )
        store.raise_format()
    except failures as error:
        store.close()
        raise store.error(error) from None


def _put_fence(store: Store, conversion: Conversion, now: float, transaction: Transaction) -> None:
    if transaction.get(conversion.FENCE) is None:
        _replace(transaction, conversion, conversion.FENCE, Row(conversion.NO_FENCE, now + _FOR_EVER, None, True))
    else:
        _convert_batch(store, conversion, [conversion.FENCE], now, transaction)


def _convert_batch(
    store: Store, conversion: Conversion, keys: Sequence[str], now: float, transaction: Transaction
) -> None:
    for key, row in store.old_rows(keys).items():
        if row.expires > now:
            _replace(transaction, conversion, key, row)
        else:
            transaction.put(key, b"", 0)  # or a clock that is set back would find it again


def _replace(transaction: Transaction, conversion: Conversion, key: str, row: Row) -> None:
    if (converted := conversion.convert(key, row.value)) is None:
        return
    transaction.put(key, b"", 0)
    for place, (new_key, value) in enumerate(converted.items()):
        transaction.put(new_key, value, row.expires, rank=None if place else row.rank, pinned=row.pinned)
