"""The fetch of a background response. It is no turn, but it may bring the usage of one."""

from functools import partial

from msgspec.structs import asdict

from turnstop.errors import StoreError
from turnstop.events import UsageEvent
from turnstop.limits.settle import TurnRecord, collect, uncollected
from turnstop.limits.state.records import Stop
from turnstop.server.http.errors import uncounted
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.pipeline import Kind
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Transport


def fetch_of(response_id: str) -> Kind:
    return Kind(_read, partial(_admit, response_id), _leave_alone, partial(_collect, response_id), is_turn=False)


async def _read(runtime: Runtime, turn: Turn, transport: Transport) -> None:
    turn.upstream.body = await transport.receive(turn) or None
    if turn.upstream.body:  # it is sent on decompressed
        turn.upstream.headers.popall("content-encoding", None)
        turn.upstream.headers.popall("content-length", None)


async def _admit(response_id: str, runtime: Runtime, turn: Turn, transport: Transport) -> bool:
    """Whether this response's usage is awaited."""
    settings = turn.config.settings
    try:
        found = await runtime.transactions.run(lambda repo: uncollected(repo, response_id), settings, writes=False)
    except StoreError as error:
        if turn.config.needs_store(turn.team) and turn.upstream.method != "POST":  # a cancellation always passes
            raise uncounted(error, "this response may be uncounted") from None
        return False
    if found:
        turn.model, turn.admitted = found
        turn.prompt_estimate = turn.admitted.turn.prompt_estimate
    return bool(found)


def _leave_alone(runtime: Runtime, turn: Turn) -> None:
    pass


async def _collect(response_id: str, runtime: Runtime, turn: Turn, record: TurnRecord) -> Stop | None:
    if not record.charge or record.reply.estimated:
        return None
    settlement, events = await runtime.reservations.release(
        response_id, lambda repo: collect(repo, response_id, record), turn.config.settings
    )
    if not settlement or settlement.status:
        tokens, cost, model = asdict(record.charge.tokens), record.charge.dollars, record.reply.model
        api, run, session, team = turn.api.name, turn.run, turn.session, turn.admitted and turn.admitted.turn.team
        event = UsageEvent(
            run=run, session=session, team=team or None, api=api, model=model, tokens=tokens, cost_usd=cost
        )
        event.cache_miss = record.charge.miss.view() if record.charge.miss else None
        if turn.admitted:
            event.user, event.labels = turn.admitted.turn.user or None, turn.admitted.turn.labels
        runtime.emit(event)
    for other in events:
        runtime.emit(other)
    return settlement.stop if settlement else turn.predict_stop()
