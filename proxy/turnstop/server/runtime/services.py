"""The long-lived parts that every request uses, and their periodic work."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable

from turnstop.errors import StoreError
from turnstop.limits import watch
from turnstop.limits.identity.quotations import RecentReplies
from turnstop.model import Reply
from turnstop.server.config import Config
from turnstop.server.runtime.access import Doorkeeper
from turnstop.server.runtime.caches import CacheSupport
from turnstop.server.runtime.caps import CapSupport
from turnstop.server.runtime.in_flight import InFlightTurns
from turnstop.server.runtime.lost import report_lost_turns
from turnstop.server.runtime.paused import PausedRequests
from turnstop.server.runtime.presence import PresenceReports
from turnstop.server.runtime.rates import RateQueues
from turnstop.server.runtime.reservations import Reservations
from turnstop.server.runtime.transactions import Transactions
from turnstop.server.runtime.usage_option import UsageOptionSupport
from turnstop.server.runtime.waiting import WaitQueues
from turnstop.server.upstream import UpstreamClient
from turnstop.stores.base import Store
from turnstop.telemetry.dispatch import Dispatcher
from turnstop.telemetry.live import LiveRuns

TICK_SECONDS = 0.25
_TICKS_PER_LEASE = 8
TIDY_SECONDS = 10.0
_SWEEP_REST_SECONDS = 0.02  # between stretches of a backlog, for turns and other processes to get the store
_ENDED_AT_ONCE = 500
_BUSY_REPORTED = 101  # one more than the overview shows, so that it knows of more


class Runtime:
    def __init__(
        self, config: Config, store: Store, clock: Callable[[], float], emit: Dispatcher, progress: asyncio.Event
    ) -> None:
        self.config, self.clock, self.emit = config, clock, emit
        self.closing = False
        self.page_origin = ""
        self.listen = ""  # where agents connect, once that is known
        self.private = False  # no other proxy has these settings
        self.turnstops: set[str] = set()  # the providers that are another turnstop, and are told a request's payer
        self.on_final_answer: Callable[[Reply], None] | None = None  # no event holds text, since events are logged
        self.live = LiveRuns(clock)
        emit.sinks.append(self.live)
        self.transactions = Transactions(store, config.settings, clock, emit)
        self.doorkeeper = Doorkeeper(self.transactions, clock)
        self.waiting = WaitQueues()
        self.rates = RateQueues(self.transactions)
        self.progress = progress  # set whenever a request ends or a turn is settled
        streaming = self.doorkeeper.access.streaming
        self.reservations = Reservations(self.transactions, self.waiting, self.live, streaming, emit, progress)
        self.in_flight = InFlightTurns(self.transactions)
        self.paused = PausedRequests(self.transactions, clock)
        self._presence = PresenceReports(self.transactions, self.reservations.proxy_id, clock)
        self.client = UpstreamClient(emit)
        self.recent_replies = RecentReplies()  # used on the store's thread alone
        self.caches = CacheSupport(clock)
        self.caps = CapSupport(clock)
        self.usage_option = UsageOptionSupport(clock)
        self.bills_warm_ups: set[str] = set()  # hosts that have charged for one that asked for no cache write
        self._periodic = [
            asyncio.create_task(_repeat(work)) for work in (self._watch, self._report_presence, self._tidy)
        ]

    async def _watch(self) -> None:
        """Keep this proxy's reservations alive, and notice what was decided elsewhere."""
        for tick in itertools.count(1):
            await asyncio.sleep(TICK_SECONDS)
            healthy = self.transactions.healthy
            if not healthy and tick % 2:
                continue
            if not healthy:
                self.reservations.catch_up()
            elif tick % _TICKS_PER_LEASE == 0:
                self.reservations.keep_alive()
            await self.apply_control_changes()

    async def _report_presence(self) -> None:
        """Apart from `_watch`, so that a slow write cannot delay a lease or a stop."""
        await asyncio.sleep(TICK_SECONDS)
        if self.transactions.healthy:
            await self._presence.report(self.paused.run_ids(), self.busy_runs)

    def busy_runs(self) -> list[str]:
        """Those with a turn in flight come last, however long ago it began."""
        return list(dict.fromkeys([*self.live.busy, *self.in_flight.runs()][::-1]))[:_BUSY_REPORTED][::-1]

    async def _tidy(self) -> None:
        await asyncio.sleep(TIDY_SECONDS)
        await self.doorkeeper.remember()
        await self.report_ended_runs(self.live.idle()[:_ENDED_AT_ONCE], only_idle=True)
        await report_lost_turns(self.transactions)
        while await self.transactions.sweep():
            await asyncio.sleep(_SWEEP_REST_SECONDS)

    async def apply_control_changes(self) -> None:
        await self.in_flight.apply_control_changes()
        await self.paused.wake_due()
        await self.rates.notice_decisions()

    async def report_ended_runs(self, runs: list[str], *, only_idle: bool) -> None:
        with contextlib.suppress(StoreError):
            for status in await self.transactions.run(
                lambda repo: watch.report_ended_runs(repo, runs, only_idle=only_idle),
                writes=bool(runs),
            ):
                self.live.update(*status)

    async def close(self) -> None:
        for task in self._periodic:
            task.cancel()
        await self.client.close()
        await self.transactions.close()


async def _repeat(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await work()
        except Exception:
            logging.getLogger("turnstop").exception("turnstop: periodic work failed, and is started again")
