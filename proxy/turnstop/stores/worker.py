"""Runs a store's transactions on a thread of their own, so that a slow disk or a lock never stalls a stream."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from turnstop.stores.base import Store, Transaction


class Job(Struct, frozen=True):
    work: Callable[[Transaction], Any] | None  # None sweeps
    writes: bool
    done: Callable[[Any], None]  # called on the event loop, with the result or the exception


class Worker:
    """Jobs run in order. Those that queued up meanwhile share one transaction, and so one commit or one failure."""

    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="store", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        if self._store.blocks:
            self._jobs.put(job)
        else:
            self._loop.call_soon(_deliver, [job], self._run([job]))

    async def close(self, seconds: float) -> None:
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join, seconds)

    def _serve(self) -> None:
        while self._serve_batch():
            pass
        self._store.close()

    def _serve_batch(self) -> bool:
        taken = [self._jobs.get()]
        while len(taken) < 64 and not self._jobs.empty():
            taken.append(self._jobs.get())
        batch = [job for job in taken if job]
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(_deliver, batch, self._run(batch))
        return len(batch) == len(taken)

    def _run(self, batch: list[Job]) -> list[Any]:
        store, now = self._store, self._clock()
        try:
            if not all(job.work for job in batch):
                store.sweep(now)
            return store.atomically(
                lambda transaction: [job.work and transaction.attempt(job.work) for job in batch],
                now,
                writes=any(job.writes for job in batch),
            )
        except Exception as error:
            return [store.error(error)] * len(batch)


def _deliver(batch: list[Job], results: list[Any]) -> None:
    for job, result in zip(batch, results, strict=True):
        job.done(result)
