"""The fetch of a background response. It is no turn, but it may bring the usage of one, so it runs phases 4 to 7."""

from aiohttp import web
from msgspec.structs import asdict

from turnstop.errors import StoreError
from turnstop.events import UsageEvent
from turnstop.limits.settle import TurnRecord, collect, uncollected
from turnstop.limits.state.records import Stop
from turnstop.server.http.errors import unavailable
from turnstop.server.http.exchange import Exchange
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.forward import forward
from turnstop.server.turn.pipeline import TURN_ERRORS
from turnstop.server.turn.respond import respond
from turnstop.server.turn.settle import record_of
from turnstop.server.turn.state import Turn
from turnstop.server.turn.stream import stream_reply


async def serve_fetch(runtime: Runtime, turn: Turn, http: Exchange, response_id: str) -> web.StreamResponse | None:
    """None if the response is not one whose usage is awaited."""
    settings = turn.config.settings
    try:
        found = await runtime.transactions.run(lambda repo: uncollected(repo, response_id), settings, writes=False)
    except StoreError:
        if settings.enforcing:
            raise unavailable("the store is out of reach, and this response may be uncounted") from None
        return None
    if not found:
        return None
    turn.model, turn.admitted = found
    turn.prompt_estimate = turn.admitted.turn.prompt_estimate
    try:
        await forward(runtime, turn, http)
        await stream_reply(runtime, turn, http)
    except TURN_ERRORS as error:
        turn.error = error.with_traceback(None)
    finally:
        collected = runtime.reservations.start(_collect(runtime, turn, response_id, record_of(turn, runtime.clock())))
    return await respond(turn, http, collected)


async def _collect(runtime: Runtime, turn: Turn, response_id: str, record: TurnRecord) -> Stop | None:
    if not record.charge or record.reply.estimated:
        return None
    settlement, events = await runtime.reservations.release(
        response_id, lambda repo: collect(repo, response_id, record), turn.config.settings
    )
    if not settlement or settlement.status:
        tokens, cost, model = asdict(record.charge.tokens), record.charge.dollars, record.reply.model
        api, run, session, team = turn.api.name, turn.run, turn.session, turn.admitted and turn.admitted.turn.team
        runtime.emit(
            UsageEvent(run=run, session=session, team=team or None, api=api, model=model, tokens=tokens, cost_usd=cost)
        )
    for event in events:
        runtime.emit(event)
    return settlement.stop if settlement else turn.predict_stop()
