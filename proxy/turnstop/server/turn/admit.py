"""Phase 2: ask the rules for a reservation. The turn gets one, waits for one, or is refused."""

import time

from turnstop.errors import StoreError
from turnstop.events import RefusalEvent
from turnstop.limits.admit import AdmissionRequest, Admitted, Refused, Wait
from turnstop.model import Usage
from turnstop.server.http.errors import limit_error, shutting_down, unavailable
from turnstop.server.runtime.reservations import unique_id
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import Turn


async def admit(runtime: Runtime, turn: Turn) -> None:
    settings = turn.config.settings
    if not (runtime.transactions.healthy or settings.enforcing):
        return
    try:
        decision = await _decide(runtime, turn)
    except StoreError:
        if settings.enforcing:
            raise unavailable("the store is out of reach, and no turn goes uncounted") from None
        return
    if isinstance(decision, Refused):
        runtime.emit(RefusalEvent(run=decision.run, session=decision.session, reason=decision.reason))
        raise limit_error(
            settings, turn.api, decision.reason, decision.message, decision.run, decision.session, turn.client
        )
    turn.admitted, turn.prompt_estimate = decision, decision.turn.prompt_estimate


async def _decide(runtime: Runtime, turn: Turn) -> Admitted | Refused:
    config, model, url = turn.config, turn.model, turn.upstream.provider.base

    def price(usage: Usage) -> int | None:
        return config.prices.cost([usage], (model,), url, runtime.clock())

    assert turn.summary
    proxy = runtime.reservations.proxy_id
    request = AdmissionRequest(
        unique_id(), proxy, turn.ids, turn.hints, turn.summary, model, price, runtime.recent_replies
    )
    decision = await runtime.reservations.reserve(request, config.settings)
    while isinstance(decision, Wait):
        since = time.monotonic()
        decision = await _wait(runtime, turn, request, decision)
        turn.waited += time.monotonic() - since
    return decision


async def _wait(runtime: Runtime, turn: Turn, request: AdmissionRequest, wait: Wait) -> Admitted | Refused | Wait:
    """Until the decision changes, which may be to a wait in another queue."""
    async with runtime.waiting.first_in(wait.queue_key):
        while not runtime.closing:
            release = runtime.waiting.next_release
            if (decision := await runtime.reservations.reserve(request, turn.config.settings)) != wait:
                return decision
            await runtime.waiting.until(release)
    raise shutting_down()
