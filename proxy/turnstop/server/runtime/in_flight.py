"""The turns in flight. It cuts each at its deadline, at a stop made on any replica, or when the proxy exits."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from turnstop.errors import StoreError
from turnstop.limits import control
from turnstop.limits.decisions import Deadline
from turnstop.limits.state.records import Stop
from turnstop.server.runtime.transactions import Transactions
from turnstop.server.turn.state import Cut, Turn


class InFlightTurns:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._timers: dict[Turn, asyncio.Timeout] = {}

    def __len__(self) -> int:
        return len(self._timers)

    @contextlib.asynccontextmanager
    async def track(self, turn: Turn) -> AsyncIterator[None]:
        """Raises Cut."""
        try:
            async with asyncio.timeout(None) as timer:
                self._timers[turn] = timer
                if turn.admitted:
                    turn.control_version = turn.admitted.control_version
                    self._reschedule(turn, turn.admitted.deadline)
                yield
        except TimeoutError:
            raise Cut from None
        finally:
            del self._timers[turn]

    def _reschedule(self, turn: Turn, deadline: Deadline | None) -> None:
        self._cut_in(turn, deadline.seconds if deadline else None, deadline.stop if deadline else None)

    def _cut_in(self, turn: Turn, seconds: float | None, stop: Stop | None) -> None:
        if (timer := self._timers.get(turn)) and not timer.expired():
            turn.cut_at = None if seconds is None else asyncio.get_running_loop().time() + seconds
            turn.cut_by = stop
            timer.reschedule(turn.cut_at)

    def cancel_for_shutdown(self) -> None:
        for turn in self._timers:
            self._cut_in(turn, 0, None)

    async def apply_control_changes(self) -> None:
        """Cut or reschedule the turns that a stop, a resume or a new limit has touched."""
        if not self._timers and self._transactions.healthy:
            return
        with contextlib.suppress(StoreError):
            version = await self._transactions.run(control.version, writes=False)
            if behind := [turn for turn in self._timers if turn.admitted and turn.control_version != version]:
                runs = list({turn.run for turn in behind})
                deadlines = await self._transactions.run(lambda repo: control.deadlines(repo, runs), writes=False)
                for turn in behind:
                    turn.control_version = version
                    if turn.run in deadlines:
                        self._reschedule(turn, deadlines[turn.run])
