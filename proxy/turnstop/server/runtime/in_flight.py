"""The work that no request starts: noticing stops made elsewhere, keeping holds alive, and tidying up."""

import asyncio
import contextlib
import itertools
from typing import Protocol

from turnstop.errors import StoreError
from turnstop.limits import control, views
from turnstop.limits.admit import Deadline
from turnstop.server.runtime.reservations import Desk
from turnstop.server.runtime.transactions import Transactions
from turnstop.telemetry.live import LiveRuns

TICK_SECONDS = 0.25
_TICKS_PER_LEASE = 8
_TICKS_PER_SWEEP = 40


class InFlight(Protocol):
    run: str
    changes: int  # the store's count of stops and resumes when this turn's deadline was worked out

    def reschedule(self, deadline: Deadline | None) -> None: ...
    def abandon(self) -> None: ...


class Watch:
    def __init__(self, transactions: Transactions, desk: Desk, live: LiveRuns) -> None:
        self.turns: set[InFlight] = set()
        self._ledger = transactions
        self._desk = desk
        self._live = live

    async def run(self) -> None:
        for tick in itertools.count(1):
            await asyncio.sleep(TICK_SECONDS)
            if not self._ledger.healthy and tick % 2:
                continue
            if not self._ledger.healthy or (self._ledger.unsettled and tick % _TICKS_PER_LEASE == 0):
                self._desk.catch_up()
            if tick % _TICKS_PER_SWEEP == 0:
                self._ledger.sweep()
                await self.report_ended_runs(self._live.idle(), only_idle=True)
            await self.review()

    async def review(self) -> None:
        """Cut or reschedule the turns in flight that a stop, a resume or a new limit has touched."""
        if not self.turns and self._ledger.healthy:
            return
        with contextlib.suppress(StoreError):
            changes = await self._ledger.ask(control.changes, writes=False)
            if behind := [turn for turn in self.turns if turn.changes != changes]:
                runs = list({turn.run for turn in behind})
                deadlines = await self._ledger.ask(lambda repo: control.review(repo, runs), writes=False)
                for turn in behind:
                    turn.changes = changes
                    if turn.run in deadlines:
                        turn.reschedule(deadlines[turn.run])

    async def report_ended_runs(self, runs: list[str], *, only_idle: bool) -> None:
        if runs:
            with contextlib.suppress(StoreError):
                for run_status in await self._ledger.ask(
                    lambda repo: views.report_ended_runs(repo, runs, only_idle=only_idle)
                ):
                    self._live.update(*run_status)
