"""The steps that all paid calls share: reserve before, and charge after."""

import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import asdict

from turnstop.apis.base import Api
from turnstop.apis.paid.kinds import CallKind
from turnstop.errors import StoreError
from turnstop.events import Event, Outcome, PaidCallEvent
from turnstop.limits import paid
from turnstop.limits.decisions import Admitted, Decision, Refused, Throttled, Wait
from turnstop.limits.paid import Bill, Cost, PaidCall
from turnstop.limits.state.records import Charge, Tokens
from turnstop.server.http.errors import uncounted
from turnstop.server.runtime.reservations import unique_id
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.admit import refusal, wait_for_capacity
from turnstop.server.turn.state import Reloaded, Turn
from turnstop.server.turn.throttle import wait_for_rate

_BY_TOKENS = "{input: DOLLARS_PER_MILLION_TOKENS, output: 0}"
_BY_REQUEST = "{per_request: DOLLARS}"


async def reserve(
    runtime: Runtime, turn: Turn, kind: CallKind, cost: Cost | None, errors: Api, *, refusable: bool = True
) -> None:
    """Raises ProxyError in the shape of `errors` for a call that is refused, or Reloaded."""
    needs_store = refusable and turn.config.needs_store(turn.team)
    if not (runtime.transactions.healthy or needs_store):
        return
    entry = _BY_TOKENS if kind in ("embedding", "warm_up") else _BY_REQUEST
    names = unique_id(), runtime.reservations.proxy_id, turn.ids, turn.hints, turn.team, turn.payer, turn.model
    is_behind: Callable[[str], bool] = partial(runtime.rates.is_behind, turn.started_at)
    try:
        decision = await _decide(runtime, turn, PaidCall(*names, cost, entry, is_behind, runtime.private, refusable))
    except StoreError as error:
        if needs_store:
            raise uncounted(error, "no paid call goes uncounted") from None
        return
    if isinstance(decision, Refused):
        raise refusal(runtime, turn, decision, errors)
    turn.admitted = decision


async def _decide(runtime: Runtime, turn: Turn, call: PaidCall) -> Admitted | Refused:
    async def ask() -> Decision:
        if turn.config is not runtime.config:
            raise Reloaded
        admit, undo = partial(paid.admit, call=call), partial(paid.settle, bill=None)
        return await runtime.reservations.reserve_by(call.id, admit, undo, turn.config.settings)

    decision = await ask()
    while not isinstance(decision, Admitted | Refused):
        if isinstance(decision, Throttled):
            decision = await wait_for_rate(runtime, turn, decision, ask)
        else:
            assert isinstance(decision, Wait)
            decision = await wait_for_capacity(runtime, decision, ask)
    return decision


def outcome_of(turn: Turn) -> Outcome:
    if turn.provider_refused:
        return "provider_error"
    if turn.received:
        return "disconnected" if turn.client_left else "ok"
    return "incomplete" if turn.status or turn.upstream.sent else "unreachable"


async def settle(runtime: Runtime, turn: Turn, kind: CallKind, model: str, charge: Charge | None) -> None:
    """With no charge, the provider did not take the call on."""
    events: list[Event] = []
    if turn.admitted:
        call, bill = turn.admitted.turn, Bill(model, charge.cost) if charge else None
        rule = partial(paid.settle, call=call, bill=bill)
        _, events = await runtime.reservations.release(call.id, rule, turn.config.settings)
    outcome = outcome_of(turn)
    if charge or outcome != "ok":
        runtime.emit(
            PaidCallEvent(
                run=turn.run or None,
                session=turn.session or None,
                **turn.sender,
                api=kind,
                provider=turn.upstream.provider.name,
                model=model,
                outcome=outcome,
                status=turn.status,
                tokens=asdict(charge.tokens if charge else Tokens()),
                estimated=bool(charge and charge.estimated),
                cost_usd=charge.dollars if charge else None,
                seconds=round(time.monotonic() - turn.started_at, 6),
            )
        )
    for event in events:
        runtime.emit(event)
