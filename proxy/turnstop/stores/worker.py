"""Runs a store's transactions on a thread of their own, so that a slow disk or a lock never stalls a stream."""

import asyncio
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from turnstop.stores.base import Store, Transaction

_MAX_BATCH = 64
MAX_QUEUED = 50_000  # reached only while a disk hangs, since nothing can time that out


class Job(Struct):
    work: Callable[[Transaction], Any] | None  # None once its caller has given up, so that it is skipped
    writes: bool
    result: asyncio.Future[Any]  # gets what `work` returned or raised
    alone: bool = False  # it works on the store itself, outside any batch, so that its failure is its own
    taken: bool = False


class Worker:
    """Jobs run in order. Those that queued up meanwhile share one transaction, and so one commit or one failure."""

    def __init__(self, store: Store, clock: Callable[[], float], on_late_result: Callable[[Any], None]) -> None:
        self._store = store
        self._clock = clock
        self._on_late_result = on_late_result
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._ahead: deque[Job] = deque()  # each is in `_jobs` too, which is what wakes the thread
        self._thread = threading.Thread(target=self._serve, name="store", daemon=True)
        self._thread.start()

    async def run(
        self, work: Callable[[Transaction], Any], *, writes: bool, alone: bool = False, ahead: bool = False
    ) -> Any:
        """Returns what `work` returned or raised. If this is cancelled, a job that has begun still runs to its end.

        With `ahead` it passes a backlog of jobs that have not begun.
        """
        job = Job(work, writes, self._loop.create_future(), alone)
        if not self._store.blocks:
            return self._run([job])[0]
        if (waiting := self._jobs.qsize()) >= MAX_QUEUED:
            return self._store.error("too much work is waiting for it")
        self._jobs.put(job)
        if ahead and waiting >= _MAX_BATCH:
            self._ahead.append(job)
        try:
            return await job.result
        except asyncio.CancelledError:
            job.work = None
            if not (job.result.cancelled() or alone):
                self._on_late_result(job.result.result())
            raise

    async def close(self, seconds: float) -> None:
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join, seconds)

    def _serve(self) -> None:
        while self._serve_batch():
            pass
        self._store.close()

    def _serve_batch(self) -> bool:
        batch = []
        while job := self._ahead.popleft() if self._ahead else self._jobs.get():
            if job.alone:
                self._run_and_deliver([job])
            elif job.work and not job.taken:
                job.taken = True
                batch.append(job)
            if len(batch) == _MAX_BATCH or self._jobs.empty():
                break
        if batch:
            self._run_and_deliver(batch)
        return job is not None

    def _run_and_deliver(self, batch: list[Job]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._deliver, batch, self._run(batch))

    def _run(self, batch: list[Job]) -> list[Any]:
        store, now, works = self._store, self._clock(), [job.work for job in batch]
        try:
            if batch[0].alone:
                return [work and work(Transaction(store, now)) for work in works]
            return store.atomically(
                lambda transaction: [work and transaction.attempt(work) for work in works],
                now,
                writes=any(job.writes for job in batch),
            )
        except Exception as error:
            if len(batch) > 1 and store.is_damage(error):  # so that only those fail which need the damaged page
                return [self._run([job])[0] for job in batch]
            store.recover()
            return [store.error(error)] * len(batch)

    def _deliver(self, batch: list[Job], results: list[Any]) -> None:
        for job, result in zip(batch, results, strict=True):
            if not job.result.cancelled():
                job.result.set_result(result)
            elif result is not None and not job.alone:
                self._on_late_result(result)
