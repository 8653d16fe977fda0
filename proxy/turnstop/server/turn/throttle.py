"""The wait of a request that a rate holds up."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from turnstop.events import RefusalEvent
from turnstop.limits.decisions import Decision, Throttled
from turnstop.limits.messages import rate_message
from turnstop.server.http.errors import ProxyError, reason_headers, shutting_down
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import Turn

LONGEST_WAIT_SECONDS = 60
_LOOK_SECONDS = 0.25  # only the first in line looks for a change


async def wait_for_rate(
    runtime: Runtime, turn: Turn, first: Throttled, ask: Callable[[], Awaitable[Decision]]
) -> Decision:
    """Until no rate holds it up. Raises ProxyError after a minute."""
    gives_up = runtime.clock() + LONGEST_WAIT_SECONDS
    decision: Decision = first
    while isinstance(decision, Throttled):
        with runtime.rates.place(turn.started_at, queue := decision.queue) as first_in_line:
            while isinstance(decision, Throttled) and decision.queue == queue:
                await first_in_line.wait()
                await _until(runtime, turn, min(decision.until, gives_up), decision.control_version)
                if isinstance(decision := await ask(), Throttled) and runtime.clock() >= gives_up:
                    raise _too_long(runtime, turn, decision)
    return decision


async def _until(runtime: Runtime, turn: Turn, when: float, control_version: int) -> None:
    """Or until a reload, a grant or a stop."""
    while (left := when - runtime.clock()) > 0:
        if runtime.closing:
            raise shutting_down()
        if turn.config is not runtime.config or runtime.rates.control_version > control_version:
            return
        await asyncio.sleep(min(left, _LOOK_SECONDS))


def _too_long(runtime: Runtime, turn: Turn, throttled: Throttled) -> ProxyError:
    run, session, stop = throttled.run, throttled.session, throttled.stop
    runtime.emit(RefusalEvent(run=run, session=session, reason=stop.reason, budget=stop.budget, **turn.sender))
    seconds = max(1, math.ceil(throttled.period_ends - runtime.clock()))
    headers = reason_headers(stop.reason, run, session, stop.budget)
    headers |= {"x-should-retry": "true", "retry-after": str(seconds)}
    return ProxyError(429, stop.reason, rate_message(stop, run), headers)
