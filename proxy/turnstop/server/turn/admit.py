"""Phase 2: ask `limits/admit.py` for a reservation, until the turn has one or is refused."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from msgspec.structs import replace

from turnstop.apis.base import Api
from turnstop.digest import digest
from turnstop.errors import StoreError
from turnstop.events import RefusalEvent
from turnstop.limits.access.claims import Denied
from turnstop.limits.decisions import (
    AdmissionRequest,
    Admitted,
    CountPrompt,
    Decision,
    Paused,
    Refused,
    Throttled,
    Wait,
)
from turnstop.limits.messages import with_flags
from turnstop.limits.settle import expect_retry
from turnstop.server.http.errors import ProxyError, limit_error, shutting_down, uncounted
from turnstop.server.http.headers import id_headers
from turnstop.server.runtime.reservations import unique_id
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.gauge import RequestGauge
from turnstop.server.turn.state import Reloaded, Turn
from turnstop.server.turn.throttle import wait_for_rate
from turnstop.server.turn.transport import Transport

KEEP_ALIVE_SECONDS = 10.0


async def admit(runtime: Runtime, turn: Turn, client: Transport) -> bool:
    """False for a request that asks the model nothing. Raises ProxyError for one that is refused, or Reloaded."""
    assert turn.document
    if not turn.api.is_turn(turn.document):
        await runtime.doorkeeper.confirm(turn.claim)
        turn.upstream.body = turn.document.to_bytes()
        return False
    if not (runtime.transactions.healthy or turn.config.needs_store(turn.team)):
        return True
    try:
        decision = await _decide(runtime, turn, client)
    except StoreError as error:
        if turn.config.needs_store(turn.team):
            raise uncounted(error, "no turn goes uncounted") from None
        return True
    if isinstance(decision, Refused):
        raise refusal(runtime, turn, decision, turn.api)
    turn.admitted, turn.prompt_estimate = decision, decision.turn.prompt_estimate
    turn.cutoff.run, turn.cutoff.control_version = turn.run, decision.control_version
    return True


def refusal(runtime: Runtime, turn: Turn, refused: Refused, api: Api) -> ProxyError:
    """Report it, and give its error in this API's shape."""
    run, session, reason, budget = refused.run, refused.session, refused.reason, refused.budget
    runtime.emit(
        RefusalEvent(run=run or None, session=session or None, reason=reason, budget=budget or None, **turn.sender)
    )
    message = with_flags(refused.message, turn.config.command_flags)
    return limit_error(turn.config.settings, api, reason, message, run, session, turn.client, budget)


async def _decide(runtime: Runtime, turn: Turn, client: Transport) -> Admitted | Refused:
    request = _request(runtime, turn, gauge := RequestGauge(runtime, turn))

    async def ask() -> Decision:
        if turn.config is not runtime.config:
            raise Reloaded
        asked = request if runtime.paused.has_room() else replace(request, may_pause=False)
        return await runtime.reservations.reserve(asked, turn.config.settings)

    decision = await ask()
    while not isinstance(decision, Admitted | Refused):
        since = time.monotonic()
        try:
            match decision:
                case Denied():
                    raise runtime.doorkeeper.refusal(turn.claim, decision)
                case Wait():
                    decision = await wait_for_capacity(runtime, decision, ask)
                case Throttled():
                    turn.paused_conversation = decision.conversation
                    request = replace(request, conversation=decision.conversation)
                    with _retry_takes_its_place(runtime, turn, request, decision.conversation):
                        decision = await wait_for_rate(runtime, turn, decision, ask)
                case CountPrompt() if turn.document:
                    gauge.countable = False
                    gauge.counted = await runtime.client.count_prompt(turn.api, turn.document, turn.upstream)
                    decision = await ask()
                case Paused() if not runtime.paused.has_room():  # others took the last places meanwhile
                    request = replace(request, conversation=decision.conversation)
                    decision = await ask()
                case Paused():
                    await _wait_for_a_person(runtime, turn, request, decision, client)
                    turn.paused += time.monotonic() - since
                    turn.paused_conversation = decision.conversation
                    request = replace(_request(runtime, turn, gauge := RequestGauge(runtime, turn)), turn=request.turn)
                    decision = await ask()
        finally:
            turn.waited += time.monotonic() - since
    return decision


def _request(runtime: Runtime, turn: Turn, gauge: RequestGauge) -> AdmissionRequest:
    assert turn.summary
    return AdmissionRequest(
        turn=unique_id(),
        proxy=runtime.reservations.proxy_id,
        ids=turn.ids,
        hints=replace(turn.hints, caller=digest(turn.hints.caller, user)) if (user := turn.payer.user) else turn.hints,
        summary=turn.summary,
        model=turn.model,
        price=gauge.price,
        recent=runtime.recent_replies,
        team=turn.team,
        payer=turn.payer,
        is_behind=partial(runtime.rates.is_behind, turn.started_at),
        gauge=gauge,
        parts=turn.parts,
        private=runtime.private,
        arrived_at=runtime.clock(),
        claim=turn.claim,
        conversation=turn.paused_conversation,
    )


async def wait_for_capacity(runtime: Runtime, wait: Wait, ask: Callable[[], Awaitable[Decision]]) -> Decision:
    """Until the decision changes, which may be to a wait in another queue."""
    async with runtime.waiting.first_in(wait.queue_key):
        while not runtime.closing:
            release = runtime.waiting.next_release
            if (decision := await ask()) != wait:
                return decision
            await runtime.waiting.until(release)
    raise shutting_down()


def _next_keep_alive() -> float:
    """At most KEEP_ALIVE_SECONDS from now, on a shared beat, so that one pass of the loop serves many requests."""
    due = asyncio.get_running_loop().time() + KEEP_ALIVE_SECONDS
    return due - due % (KEEP_ALIVE_SECONDS / 10)


async def _wait_for_a_person(
    runtime: Runtime, turn: Turn, request: AdmissionRequest, paused: Paused, client: Transport
) -> None:
    assert turn.document
    streams = turn.api.takes_keep_alives(turn.document, turn.upstream.path, turn.upstream.query)
    with _retry_takes_its_place(runtime, turn, request, paused.conversation):
        with runtime.paused.waiter(paused, len(turn.document.body)) as woken:
            while not (woken.is_set() or runtime.closing):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(_next_keep_alive() if streams else None):
                        await woken.wait()
                if not woken.is_set():
                    headers = {"content-type": turn.api.stream_type} | id_headers(paused.run, paused.session)
                    await client.keep_alive(turn.api.keep_alive, headers)
        if runtime.closing:
            raise shutting_down()


@contextlib.contextmanager
def _retry_takes_its_place(
    runtime: Runtime, turn: Turn, request: AdmissionRequest, conversation: str
) -> Iterator[None]:
    """If the request gives up or the proxy exits."""
    try:
        yield
    except Reloaded:
        raise
    except BaseException:
        key, settings = request.retry_key(), turn.config.settings
        runtime.reservations.finish(request.turn, lambda repo: expect_retry(repo, key, conversation), settings)
        raise
