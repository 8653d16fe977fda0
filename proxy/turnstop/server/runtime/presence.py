"""Tells the other replicas which paused requests this proxy holds, and which runs it serves. An idle one is silent."""

import contextlib
from collections.abc import Callable

from turnstop.errors import StoreError
from turnstop.limits import presence
from turnstop.server.runtime.transactions import Transactions


class PresenceReports:
    def __init__(self, transactions: Transactions, proxy: str, clock: Callable[[], float]) -> None:
        self._transactions, self._proxy, self._clock = transactions, proxy, clock
        self._at = 0.0
        self._waiting: set[str] = set()
        self._busy: list[str] = []

    async def report(self, waiting: set[str], find_busy: Callable[[], list[str]]) -> None:
        now = self._clock()
        if waiting == self._waiting and 0 <= now - self._at < presence.BEAT_SECONDS:
            return
        self._at, busy = now, find_busy()
        if waiting or self._waiting or set(busy) != set(self._busy):
            with contextlib.suppress(StoreError):
                await self._transactions.run(lambda repo: presence.report(repo, self._proxy, waiting, busy), ahead=True)
                self._waiting, self._busy = waiting, busy
