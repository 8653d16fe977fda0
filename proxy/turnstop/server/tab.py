"""One turn's tab: what it may do while it runs, and its closing. Closing settles and reports it, exactly once."""

import asyncio
import time
from collections.abc import Callable, Sequence

from msgspec.structs import asdict

from turnstop.apis.base import Api
from turnstop.apis.meter import Meter
from turnstop.digest import printable
from turnstop.events import NO_TURN, Outcome, TurnEvent, UsageEvent
from turnstop.limits import settle as settlement
from turnstop.limits.loops import rules as loops
from turnstop.limits.settle import Settlement, TurnResult
from turnstop.limits.state.records import NANO, AdmittedTurn, Charge, LoopState, Stop, Tokens
from turnstop.model import Reply, ToolCall
from turnstop.server.http.client import UpstreamRequest
from turnstop.server.services import Services
from turnstop.settings.schema import Settings


class Tab:
    def __init__(
        self, services: Services, api: Api, outgoing: UpstreamRequest, model: str, started: float, size: int
    ) -> None:
        self.api = api
        self.outgoing = outgoing
        self.requested_model = model
        self.ticket: AdmittedTurn | None = None
        self.asked_for_usage = False
        self.status: int | None = None
        self.first_byte_at: float | None = None
        self._services = services
        self._prompt_estimate = size
        self._limits, self._loops = services.settings, LoopState()
        self._started = self._forwarded = started
        self._overhead = 0.0
        self._closed: asyncio.Future[Stop | None] | None = None

    def open(self, ticket: AdmittedTurn, limits: Settings, memory: LoopState) -> None:
        self.ticket, self._limits, self._loops = ticket, limits, memory
        self._prompt_estimate = ticket.prompt_estimate
        self.outgoing.run = ticket.run

    def forwarding(self, waited: float) -> None:
        self._forwarded = time.monotonic()
        self._overhead = self._forwarded - self._started - waited

    def meter(self) -> Meter:
        safe = loops.safe_calls(self._loops, self._limits) if self._limits.enforcing else None
        return Meter(self.api, hide_usage=self.asked_for_usage, safe_calls=safe, would_stop=self.foreseen)

    def foreseen(self, calls: Sequence[ToolCall]) -> Stop | None:
        """The verdict that settling will give, from what the conversation remembered at admission."""
        return loops.judge_calls(self._loops, calls, self._limits).stop if self._limits.enforcing else None

    def close(
        self, outcome: Outcome, meter: Meter | None = None, cut: Stop | None = None
    ) -> asyncio.Future[Stop | None]:
        """The future gives the stop that keeps the reply's calls from the agent, if there is one."""
        if self._closed is None:
            self._closed = asyncio.get_running_loop().create_future()
            ended = time.monotonic()
            if meter and outcome == "disconnected":
                meter.reader.ended()  # some clients hang up at the finish reason, and run the calls
            reply = Reply() if outcome in NO_TURN else (meter or self.meter()).reader.reply(self._prompt_estimate)
            reply.model = printable(reply.model) or self.requested_model
            charge = None if outcome in NO_TURN else self._charge(reply)
            ending = TurnResult(reply, charge, cut, blocked=bool(meter and meter.blocked))
            self._settle(ending, lambda settled: self._conclude(ending, outcome, settled, ended))
        return self._closed

    def _charge(self, reply: Reply) -> Charge:
        models, services = (reply.model, self.requested_model), self._services
        cost = services.prices.cost(reply.usage, models, self.outgoing.provider.base, services.clock())
        return Charge(Tokens.of(reply.usage), cost, reply.estimated)

    def _settle(self, ending: TurnResult, done: Callable[[Settlement | None], None]) -> None:
        if self.ticket:
            self._services.desk.settle(self.ticket, ending, done)
        else:
            done(Settlement(None, None))

    def _conclude(self, ending: TurnResult, outcome: Outcome, settled: Settlement | None, ended: float) -> None:
        stop = settled.stop if settled else self.foreseen(ending.reply.calls)
        if self._closed and not self._closed.done():
            self._closed.set_result(stop)
        self._report(ending, "blocked" if stop and outcome == "ok" else outcome, settled, ended)

    def _report(self, ending: TurnResult, outcome: Outcome, settled: Settlement | None, ended: float) -> None:
        reply, ticket, now = ending.reply, self.ticket, time.monotonic()
        charge = ending.charge or Charge(Tokens(), None, False)
        if ticket and ticket.background and charge.estimated and reply.id:
            outcome = "queued"
        elif outcome == "ok" and not reply.complete:
            outcome = "incomplete"
        elif outcome in ("disconnected", "incomplete") and not charge.estimated:
            outcome = "ok"  # all of it had come
        event = TurnEvent(
            run=ticket.run if ticket else None,
            session=ticket.session if ticket else None,
            conversation=ticket.conversation if ticket else None,
            api=self.api.name,
            provider=self.outgoing.provider.name,
            model=reply.model,
            requested_model=self.requested_model,
            outcome=outcome,
            status=self.status,
            tokens=asdict(charge.tokens),
            estimated=charge.estimated,
            cost_usd=_dollars(charge),
            tool_calls=len(reply.calls),
            seconds=round(now - self._started, 6),
            first_byte_seconds=self.first_byte_at and round(self.first_byte_at - self._forwarded, 6),
            overhead_seconds=round(self._overhead + now - ended, 6),
        )
        self._services.emit(event)


class FetchTab(Tab):
    """The fetch of a background response. It is no turn, but it may bring the usage of one."""

    response_id = ""

    def _settle(self, ending: TurnResult, done: Callable[[Settlement | None], None]) -> None:
        if ending.charge and not ending.charge.estimated:
            self._services.desk.pay(
                self.response_id, lambda repo: settlement.collect(repo, self.response_id, ending), done
            )
        else:
            done(Settlement(None, None))

    def _report(self, ending: TurnResult, outcome: Outcome, settled: Settlement | None, ended: float) -> None:
        if self.ticket and ending.charge and (settled is None or settled.run_status):
            tokens, cost = asdict(ending.charge.tokens), _dollars(ending.charge)
            run, session, model = self.ticket.run, self.ticket.session, ending.reply.model
            self._services.emit(
                UsageEvent(run=run, session=session, api=self.api.name, model=model, tokens=tokens, cost_usd=cost)
            )


def _dollars(charge: Charge) -> float | None:
    return None if charge.cost is None else charge.cost / NANO
