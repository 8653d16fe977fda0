"""Where turns are admitted and settled. It keeps the lines of those that wait, and what a failed store is owed."""

import asyncio
import contextlib
import secrets
import time
from collections import deque
from collections.abc import Callable
from weakref import WeakValueDictionary

from turnstop.errors import StoreError
from turnstop.limits import control
from turnstop.limits import settle as settlement
from turnstop.limits.admit import Admitted, Refused, Request, Wait, admit
from turnstop.limits.settle import Settlement, TurnResult
from turnstop.limits.state.records import AdmittedTurn
from turnstop.limits.state.repository import Repository
from turnstop.model import Reply
from turnstop.server.http.errors import shutting_down
from turnstop.server.runtime.transactions import Rule, Transactions
from turnstop.telemetry.live import LiveRuns

Answer = Admitted | Refused | Wait

_DOUBTS_KEPT = 256
_POLL_SECONDS = 0.1  # for holds that another proxy settles
# A client may take a 429 or a 500 in an id, quoted in a refusal, for a status that is worth a retry.
_NO_4_OR_5 = str.maketrans("456789abcdef", "6789abcdefgh")


def unique_id() -> str:
    """In the order of their making, which keeps the records of one turn side by side in a store."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(5)}".translate(_NO_4_OR_5)


class Desk:
    def __init__(self, transactions: Transactions, live: LiveRuns) -> None:
        self.proxy_id = unique_id()
        self.closing = False
        self._ledger = transactions
        self._live = live
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._settled = asyncio.Event()
        self._owed: dict[str, Rule[Settlement]] = {}
        # Admissions whose commit failed. It may only have been the store's answer that was lost.
        self._doubtful: deque[Answer] = deque(maxlen=_DOUBTS_KEPT)

    async def admit(self, request: Request) -> tuple[Admitted | Refused, float]:
        """Also returns the seconds spent waiting for holds. Only the first in a line keeps asking the store."""
        answer = await self._ask(request)
        if not isinstance(answer, Wait):
            return answer, 0.0
        since = time.monotonic()
        while isinstance(answer, Wait):
            answer = await self._wait_in_line(request, answer)
        return answer, time.monotonic() - since

    async def _wait_in_line(self, request: Request, wait: Wait) -> Answer:
        """Until the answer changes, which may be to a wait for other holds, in another line."""
        async with self._lines.setdefault(wait.line, asyncio.Lock()):
            while not self.closing:
                settled = self._settled
                if (answer := await self._ask(request)) != wait:
                    return answer
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await settled.wait()
        raise shutting_down()

    async def _ask(self, request: Request) -> Answer:
        decided: list[Answer] = []

        def decide(repo: Repository) -> Answer:
            decided.append(admit(repo, request))
            return decided[-1]

        if self._owed or self._doubtful or not self._ledger.healthy:
            self.catch_up()
        try:
            answer = await self._ledger.ask(decide, unheard=self._take_back)
        except StoreError:
            self._doubtful.extend(decided[-1:])
            raise
        if isinstance(answer, Admitted):
            self._ledger.unsettled.add(request.turn)
            self._live.update(answer.ticket.run, True, answer.usages)
        return answer

    def _take_back(self, answer: Answer) -> None:
        if isinstance(answer, Admitted):
            self.settle(answer.ticket, TurnResult(Reply(), None), lambda settled: None)

    def settle(self, ticket: AdmittedTurn, ending: TurnResult, done: Callable[[Settlement | None], None]) -> None:
        """`done` gets None if the store failed; the turn is then settled once the store is back."""
        self._ledger.unsettled.add(ticket.turn)
        self.pay(ticket.turn, lambda repo: settlement.settle(repo, ticket, ending), done)

    def pay(self, debt: str, rule: Rule[Settlement], done: Callable[[Settlement | None], None]) -> None:
        def paid(settled: Settlement | StoreError) -> None:
            if isinstance(settled, StoreError):
                self._owed[debt] = rule
                return done(None)
            self._ledger.unsettled.discard(debt)
            if settled.run_status:
                self._live.update(*settled.run_status)
            self._settled.set()
            self._settled = asyncio.Event()
            return done(settled)

        self._ledger.post(rule, paid)

    def catch_up(self) -> None:
        """Say that this proxy's holds are alive, and settle what could not be. Both go ahead of any new turn."""

        def renewed(error: StoreError | None) -> None:
            while self._doubtful and not error:
                self._take_back(self._doubtful.pop())

        turns = set(self._ledger.unsettled)
        self._ledger.post(lambda repo: control.renew_lease(repo, self.proxy_id, turns), renewed)
        owed, self._owed = self._owed, {}
        for debt, rule in owed.items():
            self.pay(debt, rule, lambda settled: None)
