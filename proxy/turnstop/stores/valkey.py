"""Valkey or Redis, for replicas. A transaction is optimistic: it commits only if all that it read is unchanged."""

import contextlib
import logging
import math
import random
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec import Struct, field
from valkey import ResponseError, Valkey, ValkeyError

from turnstop.settings.values import without_secrets
from turnstop.stores.base import FORMAT, TIMEOUT_SECONDS, Row, Store, T, Transaction, first_live
from turnstop.stores.replication import Replication

PREFIX = "turnstop:"
_OWN_KEYS = _FORMAT_KEY, _RANKS_KEY, _PRIORITY_KEY = PREFIX + "format", PREFIX + "ranks", PREFIX + "priority"
_LOSSES_BEFORE_PRIORITY = 2
_PRIORITY_MILLISECONDS = 1000  # the longest that a replica which dies with it holds up the others
GATHER_AFTER_SECONDS = 0.05
_FEW = 4  # round trips, or jobs
_VERSION_LENGTH = 16
_VERSION_START = f"{FORMAT}."  # says which format wrote a row, so that a migration can be taken up again at any point
_STRETCH = 1000  # list entries that one sweep looks at
_WAS_EMPTY, _HAS_REPLICA = 2, 4

# A value is "VERSION EXPIRES RANK\nRECORD". KEYS: the three above, the keys read, the keys written. ARGV: the format,
# this proxy's id, whether to look for replicas, how many keys were read, their versions, then a value, a lifetime and a
# rank for each write. It returns 1 plus those two flags; or 0 if it lost, or minus the store's format if that differs.
_COMMIT = """
local format, first = unpack(redis.call('MGET', KEYS[1], KEYS[3]))
if format and format ~= ARGV[1] then return -tonumber(format) end
if first == ARGV[2] then redis.call('DEL', KEYS[3]) elseif first then return 0 end
local reads = tonumber(ARGV[4])
for i = 1, reads do
  if redis.call('GETRANGE', KEYS[3 + i], 0, 15) ~= ARGV[4 + i] then return 0 end
end
local was_empty = redis.call('SET', KEYS[1], ARGV[1], 'NX')
for i = 1, #KEYS - 3 - reads do
  local key, at = KEYS[3 + reads + i], reads + 3 * i + 2
  redis.call('SET', key, ARGV[at], 'PX', ARGV[at + 1])
  if ARGV[at + 2] ~= '' then redis.call('ZADD', KEYS[2], 0, ARGV[at + 2] .. ' ' .. key) end
end
local info = ARGV[3] == '1' and redis.pcall('INFO', 'replication')
return 1 + (was_empty and 2 or 0) + (type(info) == 'string' and info:find('state=online', 1, true) and 4 or 0)
"""
_RAISE_FORMAT = """
if tonumber(redis.call('GET', KEYS[1]) or 0) < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], ARGV[1]) end
"""


class _Reads(Struct):
    """Those of one try at a transaction."""

    gather_from: float = math.inf
    rows: dict[str, bytes | None] = field(default_factory=dict)
    round_trips: int = 0
    put_off: list[list[str]] = field(default_factory=list)


class _PutOffError(Exception):
    """Breaks off a job, which is run again once its keys have been fetched."""


class ValkeyStore(Store):
    faults = (ValkeyError, OSError)

    def __init__(self, url: str) -> None:
        super().__init__()
        self._evicted: int | None = None
        self.name = without_secrets(url)
        self._id = secrets.token_hex(8)
        self._reads = _Reads()
        self._swept_to = b""
        self._owed = 0  # entries for the sweep to look at, so that it keeps up with new runs
        try:
            timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
            tls = {"ssl_check_hostname": True} if url.startswith(("rediss:", "valkeys:")) else {}
            self._client: Any = Valkey.from_url(url, **timeouts, **tls)
            self._script = self._client.register_script(_COMMIT)
            stored: Any = self._client.get(_FORMAT_KEY)
            self.format = min(int(stored or FORMAT), FORMAT)
            self._commit(_OWN_KEYS, [0, 0])  # fails on a server that takes no writes
            self._replication = Replication(self._client, self.name)
            if (policy := self._read_memory().get("maxmemory_policy", "noeviction")) != "noeviction":
                logging.getLogger("turnstop").warning(
                    f"turnstop: the store {self.name} has maxmemory-policy {policy}, and may evict budgets and stops; "
                    "set it to noeviction"
                )
        except (ValueError, TypeError):  # the library's message may quote a part of the password
            raise self.error("its URL, or its format key, is malformed") from None
        except self.faults as error:
            raise self.error(error) from None

    def atomically(self, work: Callable[[Transaction], T], now: float, *, writes: bool) -> T:
        if writes:
            self._replication.check()
        deadline, losses, keys = 0.0, 0, list[str]()
        while True:
            transaction, result = self._try(work, now, keys)
            if not (transaction.writes or losses >= _LOSSES_BEFORE_PRIORITY) or self._write(transaction, now):
                return result
            deadline, losses = deadline or time.monotonic() + TIMEOUT_SECONDS, losses + 1
            keys = list(self._reads.rows)  # the next try reads them all in one round trip
            if losses >= _LOSSES_BEFORE_PRIORITY:
                self._take_priority(deadline)

    def _try(self, work: Callable[[Transaction], T], now: float, keys: list[str]) -> tuple[Transaction, T]:
        """If reads prove slow, each job is broken off at its next one, and all those keys are fetched together.

        Or a backlog, at a few round trips for each job, would outlast the patience of every turn in it.
        """
        reads = self._reads = _Reads(time.monotonic() + GATHER_AFTER_SECONDS)
        while True:
            self._fetch(keys)
            transaction, reads.put_off = Transaction(self, now), []
            with contextlib.suppress(_PutOffError):
                result = work(transaction)
                if not reads.put_off:
                    return transaction, result
            keys = [key for wanted in reads.put_off for key in wanted]
            if len(reads.put_off) < _FEW or reads.round_trips > 4 * _FEW:  # not worth running the rules once more
                reads.gather_from = math.inf

    def _fetch(self, keys: Sequence[str]) -> None:
        if keys:
            self._reads.round_trips += 1
            self._reads.rows.update(zip(keys, self._client.mget([PREFIX + key for key in keys]), strict=True))

    def _take_priority(self, deadline: float) -> None:
        """Keep the others from committing until this one has. Or a long transaction would always lose to short ones."""
        while time.monotonic() < deadline:
            if self._client.set(_PRIORITY_KEY, self._id, nx=True, px=_PRIORITY_MILLISECONDS):
                return
            time.sleep(random.uniform(0, 0.004))
        raise ValkeyError("other replicas keep changing the same records")

    def _write(self, transaction: Transaction, now: float) -> bool:
        version = (_VERSION_START + secrets.token_hex(_VERSION_LENGTH // 2))[:_VERSION_LENGTH]
        versions = [(stored or b"")[:_VERSION_LENGTH] for stored in self._reads.rows.values()]
        arguments: list[int | str | bytes] = [int(self._replication.usable), len(versions), *versions]
        for row in transaction.writes.values():
            head = f"{version} {row.expires} {row.rank or ''}\n".encode()
            arguments += (head + row.value, max(1, round(1000 * (row.expires - now))), row.rank or "")
            self._owed += bool(row.rank)
        keys = [*_OWN_KEYS, *(PREFIX + key for key in (*self._reads.rows, *transaction.writes))]
        if (outcome := self._commit(keys, arguments)) & _WAS_EMPTY:
            self._report_loss("it was found empty")
        if outcome & _HAS_REPLICA and transaction.writes:
            self._replication.confirm()
        return bool(outcome)

    def _commit(self, keys: Sequence[str], arguments: Sequence[int | str | bytes]) -> int:
        outcome: int = self._script(keys, [self.format, self._id, *arguments])
        if outcome < 0:
            self.check_format(-outcome)
            self.format = -outcome  # another replica has finished the migration
        return max(0, outcome)

    def _report_loss(self, sign: str) -> None:
        self.notices.append(f"the store {self.name} has lost state, so counts and stops may be forgotten: {sign}")

    def _read_memory(self) -> dict[str, Any]:
        try:
            info: dict[str, Any] = self._client.info("memory") | self._client.info("stats")
        except ResponseError:  # a managed server may forbid INFO
            return {}
        earlier, self._evicted = self._evicted, info.get("evicted_keys", 0)
        if earlier is not None and self._evicted > earlier:
            self._report_loss(f"the server has evicted {self._evicted - earlier} keys")
        self.used_ratio = info["used_memory"] / info["maxmemory"] if info.get("maxmemory") else 0
        return info

    def recover(self) -> None:
        """After a failover the old connection leads to a server that takes no writes."""
        self._client.connection_pool.disconnect()

    def read(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        reads = self._reads
        missing = [key for key in keys if key not in reads.rows]
        if missing and reads.round_trips >= _FEW and time.monotonic() >= reads.gather_from:
            reads.put_off.append(missing)
            raise _PutOffError
        self._fetch(missing)
        return {key: live[1] for key in keys if (live := _decode_row(reads.rows[key], now))}

    def walk(self) -> Iterator[Sequence[str]]:
        keys = self._client.scan_iter(match=f"{PREFIX}*", count=_STRETCH)
        while batch := list(islice(keys, _STRETCH // 2)):
            yield [key.removeprefix(PREFIX) for key in map(bytes.decode, batch) if key not in _OWN_KEYS]

    def old_rows(self, keys: Sequence[str]) -> dict[str, Row]:
        self._fetch([key for key in keys if key not in self._reads.rows])
        rows = {}
        for key in keys:
            if (stored := self._reads.rows[key]) and not stored.startswith(_VERSION_START.encode()):
                with contextlib.suppress(ValueError):  # it is no row, and someone else has put it there
                    expires, rank, value = _split_row(stored)
                    rows[key] = Row(value, expires, rank or None, False)
        return rows

    def raise_format(self) -> None:
        self._client.eval(_RAISE_FORMAT, 1, _FORMAT_KEY, FORMAT)
        super().raise_format()

    def _listed_values(self, members: list[bytes], now: float) -> list[tuple[str, bytes | None]]:
        """Each member's rank and value. That is None if its record has expired or was recreated under another rank."""
        ranks, keys = zip(*(member.decode().split(" ") for member in members), strict=True)
        values = (_decode_row(stored, now) for stored in self._client.mget(keys))
        return [live if live and live[0] == rank else (rank, None) for rank, live in zip(ranks, values, strict=True)]

    def scan(self, before: str, limit: int, now: float) -> list[tuple[str, bytes]]:
        def rows(below: bytes, count: int) -> Iterator[tuple[str, bytes | None]]:
            while members := self._client.zrevrangebylex(_RANKS_KEY, b"(" + below, "-", 0, count):
                yield from self._listed_values(members, now)
                below, count = members[-1], _STRETCH

        return first_live(rows(before.encode(), limit), limit)

    def sweep(self, now: float) -> bool:
        """The server expires records by itself, but not their places in the list."""
        self._read_memory()
        if not self._client.exists(_FORMAT_KEY):
            self._reads = _Reads()
            self._write(Transaction(self, now), now)
        members = self._client.zrangebylex(_RANKS_KEY, b"(" + self._swept_to, "+", 0, _STRETCH)
        values = self._listed_values(members, now) if members else []
        if gone := [member for member, (_, value) in zip(members, values, strict=True) if value is None]:
            self._client.zrem(_RANKS_KEY, *gone)
        self._swept_to = members[-1] if len(members) == _STRETCH else b""
        self._owed = max(0, self._owed - _STRETCH) if self._swept_to else 0
        return self._owed > 0 or len(gone) > _STRETCH // 10

    def close(self) -> None:
        self._client.close()


def _decode_row(stored: bytes | None, now: float) -> tuple[str, bytes] | None:
    if not stored:
        return None
    expires, rank, value = _split_row(stored)
    return (rank, value) if expires > now else None


def _split_row(stored: bytes) -> tuple[float, str, bytes]:
    head, _, value = stored.partition(b"\n")
    _, expires, rank = head.decode().split(" ")
    return float(expires), rank, value
