"""Nothing unseen is free: a reply is read on when its client leaves, and output that never shows is estimated."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from turnstop.limits.settle import expect_retry
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.ending import ClientLeft
from turnstop.server.turn.state import Turn

T = TypeVar("T")

TOKENS_PER_SECOND = 50
SILENCE_SECONDS = 1.0  # a shorter gap between two pieces of output hides nothing
_USAGE_SECONDS = 2.0
_WHOLE_REPLY_SECONDS = 3600.0  # the longest that a provider's own SDK lets a request take


async def despite_leaving(runtime: Runtime, turn: Turn, step: Callable[[], Awaitable[T]]) -> T:
    """Take the step up again if the client leaves while the provider is about to say what the turn cost."""
    while True:
        try:
            return await step()
        except (ClientLeft, asyncio.CancelledError):
            # A client that leaves cancels this task once. Any other cancellation is obeyed.
            task = asyncio.current_task()
            if not task or task.cancelling() > 1 or turn.cutoff.timeout.expired() or not turn.upstream.sent:
                raise
            if not (turn.awaits_reply or (turn.meter and turn.meter.reader.is_finishing)):
                raise
            if turn.awaits_reply and not turn.client_left:
                _expect_retry(runtime, turn)
            turn.client_left = True
            runtime.in_flight.cut_within(turn.cutoff, _WHOLE_REPLY_SECONDS if turn.awaits_reply else _USAGE_SECONDS)


def _expect_retry(runtime: Runtime, turn: Turn) -> None:
    """A client that has timed out asks again before this turn ends. A first request would then start a new run."""
    if turn.admitted and (opening := turn.admitted.turn).opening_key:
        rule = partial(expect_retry, retry_key=opening.opening_key, conversation=opening.conversation)
        runtime.reservations.finish(f"{opening.id}/retry", rule, turn.config.settings)


def unseen_output(turn: Turn) -> int:
    """For a reply that was not read to its end: what a model writes in the time in which nothing showed."""
    last_gap = time.monotonic() - (turn.output_at or turn.forwarded_at)
    seconds = turn.silence + (last_gap if last_gap > SILENCE_SECONDS or not turn.output_at else 0)
    return max(int(seconds * TOKENS_PER_SECOND), 0 if turn.output_at else 1)
