"""Runs one rule in one transaction, and then emits the events that it left."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from turnstop.errors import DamageError, RuleError, StoreError
from turnstop.events import Event, StoreErrorEvent
from turnstop.limits.state import format1
from turnstop.limits.state.repository import Repository
from turnstop.settings.schema import Settings
from turnstop.stores.base import TIMEOUT_SECONDS, Store, Transaction
from turnstop.stores.migration import migrate
from turnstop.stores.worker import Worker
from turnstop.telemetry.dispatch import Sink

T = TypeVar("T")
Rule = Callable[[Repository], T]

ANSWER_SECONDS = 2 * TIMEOUT_SECONDS + 1  # a job may queue behind one that times out


class Transactions:
    def __init__(self, store: Store, settings: Settings, clock: Callable[[], float], emit: Sink) -> None:
        """Migrates the store first, if it has an older format. Raises StoreError."""
        migrate(store, format1, clock())
        self.healthy = True
        self.settings = settings  # for rules that no request brings its own to
        self.offline = False  # the settings may not be those of the proxy that wrote the store
        self._store = store
        self._worker = Worker(store, clock, self._on_late_result)
        self._clock = clock
        self._emit = emit

    async def run(
        self, rule: Rule[T], settings: Settings | None = None, *, writes: bool = True, ahead: bool = False
    ) -> T:
        """Raises StoreError, also if the store gives no answer in time."""
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                result, events = await self.commit(rule, settings, writes=writes, ahead=ahead)
        except TimeoutError:
            raise self._failed(self._store.error("no answer in time")) from None
        for event in events:
            self._emit(event)
        return result

    async def sweep(self) -> bool:
        """Free some expired records, and return whether many more are left. A failure is reported and harms no turn."""
        outcome = await self._worker.run(lambda _: self._store.sweep(self._clock()), writes=True, alone=True)
        if isinstance(outcome, Exception):
            self._store.notices.append(str(outcome))
            if self.healthy and not isinstance(outcome, DamageError):
                with contextlib.suppress(StoreError):  # an idle proxy has no other read by which to find the store gone
                    await self.run(Repository.control, writes=False)
        self._report_notices()
        return outcome is True

    @property
    def store_used_ratio(self) -> float:
        return self._store.used_ratio

    def _report_notices(self) -> None:
        while self._store.notices:
            self._emit(StoreErrorEvent(message=self._store.notices.popleft()))

    async def commit(
        self, rule: Rule[T], settings: Settings | None, *, writes: bool = True, ahead: bool = False
    ) -> tuple[T, list[Event]]:
        """As `run`, but it waits for as long as the store takes, and leaves the events to the caller."""
        wrote = False

        def work(transaction: Transaction) -> tuple[T, list[Event]]:
            nonlocal wrote
            repo = Repository(transaction, settings or self.settings, self._clock(), offline=self.offline)
            result = rule(repo)
            wrote = bool(transaction.writes)
            return result, repo.take_events()

        outcome: tuple[T, list[Event]] | Exception = await self._worker.run(work, writes=writes, ahead=ahead)
        if isinstance(outcome, Exception):
            raise self._failed(outcome)
        self.healthy |= wrote  # a store that is full or read-only still answers reads
        self._report_notices()
        return outcome

    def _on_late_result(self, outcome: tuple[Any, list[Event]] | Exception) -> None:
        for event in () if isinstance(outcome, Exception) else outcome[1]:
            self._emit(event)

    def _failed(self, error: Exception) -> StoreError:
        if isinstance(error, DamageError) and self._store.name not in str(error):
            error = DamageError(*self._store.error(error).args)
        if not isinstance(error, StoreError):
            logging.getLogger("turnstop").error("turnstop: a rule failed, and changed nothing", exc_info=error)
            return RuleError(f"there is a fault in turnstop ({type(error).__name__}), which its log shows")
        self.healthy &= isinstance(error, DamageError)  # the other records can still be used
        self._emit(StoreErrorEvent(message=str(error)))
        return type(error)(*error.args)

    async def close(self) -> None:
        await self._worker.close(0.3)
