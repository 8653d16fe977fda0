"""Requests that wait for a rate's next period. They go on in the order in which they came."""

import asyncio
import contextlib
from bisect import insort
from collections.abc import Iterator
from operator import itemgetter

from turnstop.errors import StoreError
from turnstop.limits import watch
from turnstop.server.runtime.transactions import Transactions


class RateQueues:
    """A request's ticket is the time at which it came."""

    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self.control_version = 0  # as last read while requests waited
        self._queues: dict[str, list[tuple[float, asyncio.Event]]] = {}
        self._first: dict[str, float] = {}  # read on the store's thread

    async def notice_decisions(self) -> None:
        """One read serves all queues, however many there are."""
        if self._queues:
            with contextlib.suppress(StoreError):
                self.control_version = await self._transactions.run(watch.version, writes=False)
        else:
            self.control_version = 0  # a store that has lost its data counts from there again

    def is_behind(self, ticket: float, queue: str) -> bool:
        return self._first.get(queue, ticket) < ticket

    @contextlib.contextmanager
    def place(self, ticket: float, queue: str) -> Iterator[asyncio.Event]:
        """The event is set while the request is first in line."""
        waiting, entry = self._queues.setdefault(queue, []), (ticket, asyncio.Event())
        if waiting and ticket < waiting[0][0]:
            waiting[0][1].clear()
        insort(waiting, entry, key=itemgetter(0))
        self._call_first(queue)
        try:
            yield entry[1]
        finally:
            waiting.remove(entry)
            self._call_first(queue)

    def _call_first(self, queue: str) -> None:
        if waiting := self._queues[queue]:
            self._first[queue], first_in_line = waiting[0]
            first_in_line.set()
        else:
            del self._queues[queue], self._first[queue]
