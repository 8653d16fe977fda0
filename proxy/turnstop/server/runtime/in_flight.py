"""The turns in flight. It cuts each at its deadline, at a stop made on any replica, or when the proxy exits."""

import asyncio
import contextlib
import math
from dataclasses import dataclass, field

from turnstop.errors import StoreError
from turnstop.limits import watch
from turnstop.limits.decisions import Deadline
from turnstop.limits.state.records import Stop
from turnstop.server.runtime.transactions import Transactions

_BEAT_SECONDS = 0.01  # deadlines this close together are met in one pass


@dataclass(slots=True, eq=False)
class Cutoff:
    """When a turn is to be cut, and why. Then TimeoutError leaves the block `async with cutoff.timeout`."""

    run: str = ""
    control_version: int = 0
    at: float | None = None  # by the loop's clock
    by: Stop | None = None  # None if the cause is the proxy's exit
    timeout: asyncio.Timeout = field(default_factory=lambda: asyncio.Timeout(None))


class InFlightTurns:
    """One timer serves all, since nearly every turn ends long before its deadline."""

    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._loop = asyncio.get_running_loop()
        self._cutoffs: set[Cutoff] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    def __len__(self) -> int:
        return len(self._cutoffs)

    def runs(self) -> set[str]:
        return {cutoff.run for cutoff in self._cutoffs if cutoff.run}

    def add(self, cutoff: Cutoff, deadline: Deadline | None) -> None:
        self._cutoffs.add(cutoff)
        self._reschedule(cutoff, deadline)

    def cut_within(self, cutoff: Cutoff, seconds: float) -> None:
        self._cutoffs.add(cutoff)
        if cutoff.at is None or cutoff.at > self._loop.time() + seconds:
            self._cut_in(cutoff, seconds, None)

    def discard(self, cutoff: Cutoff) -> None:
        self._cutoffs.discard(cutoff)

    def _reschedule(self, cutoff: Cutoff, deadline: Deadline | None) -> None:
        self._cut_in(cutoff, deadline.seconds if deadline else None, deadline.stop if deadline else None)

    def _cut_in(self, cutoff: Cutoff, seconds: float | None, stop: Stop | None) -> None:
        if cutoff in self._cutoffs and cutoff.timeout.when() is None:
            cutoff.at, cutoff.by = None if seconds is None else self._loop.time() + seconds, stop
            self._wake_by(cutoff.at or math.inf)

    def _wake_by(self, at: float) -> None:
        if at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = self._loop.call_at(at, self._cut_due), at

    def _cut_due(self) -> None:
        now, soonest = self._loop.time(), math.inf
        for cutoff in self._cutoffs:
            if cutoff.at and cutoff.at > now:
                soonest = min(soonest, cutoff.at)
            elif cutoff.at and cutoff.timeout.when() is None:
                cutoff.timeout.reschedule(now)
        self._timer, self._timer_at = None, math.inf
        self._wake_by(max(soonest, now + _BEAT_SECONDS))

    def cancel_for_shutdown(self) -> None:
        for cutoff in self._cutoffs:
            self._cut_in(cutoff, 0, None)

    async def apply_control_changes(self) -> None:
        """Cut or reschedule the turns that a stop, a resume or a new limit has touched."""
        if not self._cutoffs and self._transactions.healthy:
            return
        with contextlib.suppress(StoreError):
            version = await self._transactions.run(watch.version, writes=False)
            if behind := [cutoff for cutoff in self._cutoffs if cutoff.run and cutoff.control_version != version]:
                runs = list({cutoff.run for cutoff in behind})
                deadlines = await self._transactions.run(lambda repo: watch.deadlines(repo, runs), writes=False)
                for cutoff in behind:
                    cutoff.control_version = version
                    if cutoff.run in deadlines:
                        self._reschedule(cutoff, deadlines[cutoff.run])
