"""This process's open reservations. It renews their lease, and retries settlements that the store did not take."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from turnstop.errors import DamageError, RuleError, StoreError
from turnstop.events import Event
from turnstop.limits import lost
from turnstop.limits.access import owners
from turnstop.limits.admit import admit
from turnstop.limits.decisions import AdmissionRequest, Admitted, Decision, Wait
from turnstop.limits.settle import Settlement, TurnRecord, settle
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Reply
from turnstop.server.runtime.transactions import Rule, Transactions
from turnstop.server.runtime.waiting import WaitQueues
from turnstop.settings.schema import Settings
from turnstop.telemetry.dispatch import Sink
from turnstop.telemetry.live import LiveRuns

T = TypeVar("T")

_MAX_IN_DOUBT = 64

# A client may take a 429 or a 500 in an id, quoted in a refusal, for a status that is worth a retry.
_NO_4_OR_5 = str.maketrans("456789abcdef", "6789abcdefgh")


def unique_id() -> str:
    """Ids sort by the time of their making, which keeps the records of one turn side by side in a store."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(5)}".translate(_NO_4_OR_5)


def _withdraw(repo: Repository, turn: AdmittedTurn) -> Settlement:
    return settle(repo, turn, TurnRecord(Reply(), None))


class Reservations:
    def __init__(
        self,
        transactions: Transactions,
        waiting: WaitQueues,
        live: LiveRuns,
        streaming: owners.Streaming,
        emit: Sink,
        progress: asyncio.Event,
    ) -> None:
        self.proxy_id = unique_id()
        self.unsettled: set[str] = set()  # turns that have, or may have, a reservation in the store
        self._transactions, self._waiting, self._live, self._emit = transactions, waiting, live, emit
        self._streaming, self._progress = streaming, progress
        self._retry_queue: dict[str, tuple[Rule[Settlement], Settings, Rule[Settlement] | None]] = {}
        self._in_doubt: set[str] = set()  # admissions that failed, and are yet to be rolled back
        self._renewing = asyncio.Semaphore(2)  # one renewal may be failing, and one waits behind it
        self._listed = False  # as busy, in the store
        self._asking = 0  # admissions under way
        self._asked_lately = False
        self._tasks: set[asyncio.Task[Any]] = set()

    async def reserve(self, request: AdmissionRequest, settings: Settings) -> Decision:
        return await self.reserve_by(request.turn, lambda repo: admit(repo, request), _withdraw, settings)

    async def reserve_by(
        self,
        turn: str,
        rule: Rule[Decision],
        undo: Callable[[Repository, AdmittedTurn], Settlement],
        settings: Settings,
    ) -> Decision:
        """Raises StoreError. If it raises or is cancelled, whatever it may have reserved is released."""
        admitted: list[Admitted] = []
        begun = abandoned = False

        def decide(repo: Repository) -> Decision:
            nonlocal begun
            begun = True
            if abandoned:
                return Wait("")
            decision = rule(repo)
            if not listed and isinstance(decision, Admitted):
                lost.list_as_busy(repo, self.proxy_id)
            admitted[:] = [decision] if isinstance(decision, Admitted) else []
            return decision

        def roll_back(repo: Repository) -> Settlement:
            return undo(repo, admitted[0].turn) if admitted else Settlement()

        if len(self._in_doubt) >= _MAX_IN_DOUBT:  # or each retry would add one, for as long as writes fail
            raise StoreError("the store takes no writes")
        if self._retry_queue or not self._transactions.healthy:
            self.catch_up()
            await asyncio.sleep(0)  # so that what is overdue goes ahead of this turn
        listed, self._asking, self._asked_lately = self._listed, self._asking + 1, True
        try:
            decision = await self._transactions.run(decide, settings)
        except BaseException as error:
            # The commit may still come, or only its answer may have been lost. This follows a job that has begun.
            abandoned = True
            if begun:
                self.finish(turn, roll_back, settings)
                if isinstance(error, StoreError) and not isinstance(error, RuleError):
                    self._in_doubt.add(turn)
            raise
        finally:
            self._asking -= 1
        if isinstance(decision, Admitted):
            self._listed = True
            self.unsettled.add(turn)
            self._live.update(decision.turn.run, bool(decision.turn.run), decision.usages)
        return decision

    def own(self, turn: AdmittedTurn, reply_id: str) -> None:
        """Keep the reply for its team from now on. Other replicas learn of that with the next lease."""
        if turn.id in self.unsettled:  # a fetch is not, and its response has an owner already
            self._streaming.add(turn, reply_id)

    async def release(
        self, turn: str, rule: Rule[Settlement], settings: Settings, fallback: Rule[Settlement] | None = None
    ) -> tuple[Settlement | None, list[Event]]:
        """Gives None if the rule's work is not stored.

        If the store failed, the rule is tried again once it is back. If the rule failed, `fallback` runs in its place.
        """
        self.unsettled.add(turn)
        try:
            settlement, events = await self._transactions.commit(rule, settings, ahead=True)
        except (DamageError, RuleError):
            if fallback:
                return None, (await self.release(turn, fallback, settings))[1]
            settlement, events = None, []  # its reservation lapses, as that of a proxy that died
        except StoreError:
            self._retry_queue[turn] = rule, settings, fallback
            return None, []
        self.unsettled.discard(turn)
        self._in_doubt.discard(turn)
        self._streaming.discard(turn)
        if settlement and settlement.status:
            self._live.update(*settlement.status)
        self._waiting.wake()
        self._progress.set()
        return settlement, events

    def finish(
        self, turn: str, rule: Rule[Settlement], settings: Settings, fallback: Rule[Settlement] | None = None
    ) -> None:
        """As `release`, for a caller that does not wait."""

        async def release() -> None:
            for event in (await self.release(turn, rule, settings, fallback))[1]:
                self._emit(event)

        self.unsettled.add(turn)
        self.start(release())

    def keep_alive(self) -> None:
        """Called every few seconds. A proxy that has nothing in flight can die unnoticed, so it writes no more."""
        if self.unsettled or (self._listed and (self._asking or self._asked_lately)):
            self.catch_up()
        elif self._listed:
            self.start(self.sign_off())
        self._asked_lately = False

    async def sign_off(self) -> None:
        if self._listed and not (self.unsettled or self._asking):
            self._listed = False
            with contextlib.suppress(StoreError):
                await self._transactions.run(lambda repo: lost.unlist(repo, [self.proxy_id]))

    def catch_up(self) -> None:
        """Retry the settlements that failed, and tell the store that this proxy's reservations are still needed."""
        failed, self._retry_queue = self._retry_queue, {}
        self.start(self._renew_lease())
        for turn, again in failed.items():
            self.finish(turn, *again)

    async def _renew_lease(self) -> None:
        if self._renewing.locked():
            return
        turns, owned, self._listed = set(self.unsettled), self._streaming.unsaved(), True

        def renew_lease(repo: Repository) -> None:
            lost.stay_alive(repo, self.proxy_id, turns)
            owners.save(repo, owned)

        with contextlib.suppress(StoreError):
            async with self._renewing:
                await self._transactions.run(renew_lease, ahead=True)
            self._streaming.mark_saved(owned)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run this to its end, whatever becomes of the caller."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
