"""Queues of requests that wait for capacity. Only the first in a queue keeps asking the store."""

import asyncio
import contextlib
from weakref import WeakValueDictionary

_POLL_SECONDS = 0.1  # for reservations that another proxy releases


class WaitQueues:
    def __init__(self) -> None:
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.next_release = asyncio.Event()

    def first_in(self, queue_key: str) -> asyncio.Lock:
        return self._queues.setdefault(queue_key, asyncio.Lock())

    def wake(self) -> None:
        self.next_release.set()
        self.next_release = asyncio.Event()

    @staticmethod
    async def until(release: asyncio.Event) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                await release.wait()
