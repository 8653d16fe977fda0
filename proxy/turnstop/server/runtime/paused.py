"""Requests that wait for a person. They cost no CPU: one periodic read tells when any of them is to ask again."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from turnstop.errors import StoreError
from turnstop.limits import watch
from turnstop.limits.decisions import Paused
from turnstop.server.runtime.transactions import Transactions

MAX_REQUESTS, MAX_BYTES = 2000, 1 << 30


class PausedRequests:
    def __init__(self, transactions: Transactions, clock: Callable[[], float]) -> None:
        self._transactions, self._clock = transactions, clock
        self._waiters: dict[asyncio.Event, Paused] = {}
        self._checked: dict[asyncio.Event, int] = {}  # the control version at which each was still paused
        self._bytes = 0

    def runs(self) -> int:
        return len(self.run_ids())

    def run_ids(self) -> set[str]:
        return {paused.run for paused in self._waiters.values()}

    def has_room(self) -> bool:
        return len(self._waiters) < MAX_REQUESTS and self._bytes < MAX_BYTES

    @contextlib.contextmanager
    def waiter(self, paused: Paused, size: int) -> Iterator[asyncio.Event]:
        woken = asyncio.Event()
        self._waiters[woken], self._checked[woken] = paused, paused.control_version
        self._bytes += size
        try:
            yield woken
        finally:
            del self._waiters[woken], self._checked[woken]
            self._bytes -= size

    def wake_all(self) -> None:
        for woken in self._waiters:
            woken.set()

    async def wake_due(self) -> None:
        """Those whose time is up, and those that a grant or a stop on any replica has touched."""
        if not self._waiters:
            return
        now = self._clock()
        for woken in [woken for woken, paused in self._waiters.items() if paused.until <= now]:
            woken.set()
        with contextlib.suppress(StoreError):
            version = await self._transactions.run(watch.version, writes=False)
            if behind := {woken: self._waiters[woken].run for woken, at in self._checked.items() if at != version}:
                runs = list(set(behind.values()))
                still = await self._transactions.run(lambda repo: watch.still_paused(repo, runs), writes=False)
                for woken in behind.keys() & self._waiters.keys():
                    self._checked[woken] = version
                    if behind[woken] not in still:
                        woken.set()
