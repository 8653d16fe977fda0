"""Runs the rules against the store, one transaction each, and reports the events that they leave."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, TypeVar

from turnstop.errors import StoreError
from turnstop.events import Event, StoreErrorEvent
from turnstop.limits import views
from turnstop.limits.state.repository import Repository
from turnstop.settings.schema import Settings
from turnstop.stores.base import TIMEOUT_SECONDS, Store, Transaction
from turnstop.stores.worker import Job, Worker

T = TypeVar("T")
Rule = Callable[[Repository], T]

_ANSWER_SECONDS = 2 * TIMEOUT_SECONDS + 1  # a job may queue behind one that runs out of patience


class Transactions:
    def __init__(
        self, store: Store, settings: Settings, clock: Callable[[], float], emit: Callable[[Event], None]
    ) -> None:
        self.healthy = True
        self.unsettled: set[str] = set()  # turns that hold, or may hold, something in the store
        self._store = store
        self._worker = Worker(store, clock)
        self._settings = settings
        self._clock = clock
        self._emit = emit
        self._loop = asyncio.get_running_loop()

    def post(self, rule: Rule[T], done: Callable[[T | StoreError], None], *, writes: bool = True) -> None:
        """Start a transaction. It runs to its end, and `done` is called, whatever becomes of the caller."""

        def work(transaction: Transaction) -> tuple[T, list[Event]]:
            repo = Repository(transaction, self._settings, self._clock())
            return rule(repo), repo.events

        def deliver(outcome: tuple[T, list[Event]] | Exception) -> None:
            if isinstance(outcome, Exception):
                return done(self._failed(outcome))
            self.healthy |= writes
            result, events = outcome
            done(result)
            for event in events:
                self._emit(event)
            return None

        self._worker.submit(Job(work, writes, deliver))

    async def ask(self, rule: Rule[T], *, writes: bool = True, unheard: Callable[[T], None] | None = None) -> T:
        """Raises StoreError. `unheard` gets a result that came after the caller had given up or been cancelled."""
        answer: asyncio.Future[T | StoreError] = self._loop.create_future()

        def done(result: T | StoreError) -> None:
            if not answer.done():
                answer.set_result(result)
            elif unheard and not isinstance(result, StoreError):
                unheard(result)

        timer = self._loop.call_later(
            _ANSWER_SECONDS, lambda: done(self._failed(self._store.error("no answer in time")))
        )
        self.post(rule, done, writes=writes)
        try:
            result = await answer
        except asyncio.CancelledError:
            if not answer.cancelled():
                done(answer.result())
            raise
        finally:
            timer.cancel()
        if isinstance(result, StoreError):
            raise StoreError(*result.args)
        return result

    def _failed(self, error: Exception) -> StoreError:
        if isinstance(error, StoreError):
            self.healthy = False
        else:
            error = self._store.error(f"a record cannot be read ({type(error).__name__}: {error})")
        self._emit(StoreErrorEvent(message=str(error)))
        return error

    def sweep(self) -> None:
        def done(error: StoreError | None) -> None:
            if error:
                self._failed(error)

        self._worker.submit(Job(None, False, done))

    async def run(self, run_id: str) -> dict[str, Any] | None:
        return await self.ask(lambda repo: views.show_run(repo, run_id), writes=False)

    async def idle(self, seconds: float = _ANSWER_SECONDS) -> None:
        """Wait, for at most this long, until every turn has been settled."""
        give_up = time.monotonic() + seconds
        while self.unsettled and time.monotonic() < give_up:
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        await self._worker.close(0.3)
