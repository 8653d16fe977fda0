"""The way through a turn: seven phases, in order, for every transport and every kind of request that is counted.

Invariants:
- Nothing is forwarded before it is reserved.
- Once a turn is admitted, `settle` runs exactly once, however the turn ends.
- The end of a reply reaches the client only after the turn has been stored, or the store has failed.
- No phase imports another. They share the Turn and the Transport, and call down into `apis/` and `limits/`.
"""

import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from turnstop.server.http.errors import ProxyError
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.admit import admit
from turnstop.server.turn.ending import Capped, ClientLeft, Complete, Cut, Ending, Failed, Rejected
from turnstop.server.turn.forward import forward
from turnstop.server.turn.read import read_request
from turnstop.server.turn.respond import respond
from turnstop.server.turn.rewrite import rewrite_request
from turnstop.server.turn.settle import StoreRecord, settle, store_turn
from turnstop.server.turn.state import Reloaded, Turn
from turnstop.server.turn.stream import stream_reply
from turnstop.server.turn.transport import Transport


class Kind(NamedTuple):
    """The steps in which kinds of request differ. A fetch and a socket's warm-up replace some of a model turn's."""

    read: Callable[[Runtime, Turn, Transport], Awaitable[None]] = read_request
    admit: Callable[[Runtime, Turn, Transport], Awaitable[bool]] = admit  # False passes it on uncounted
    rewrite: Callable[[Runtime, Turn], None] = rewrite_request
    store: StoreRecord = store_turn
    is_turn: bool = True  # only a turn is in flight, where a deadline or a stop can cut it


MODEL_TURN = Kind()


async def serve_turn(
    runtime: Runtime, turn: Turn, transport: Transport, reroute: Callable[[], Turn], kind: Kind = MODEL_TURN
) -> None:
    """Raises ProxyError for a request that cannot be read or passed on. The transport gets every other error.

    `reroute` checks and routes the same request by the settings that are in force by then.
    """
    await kind.read(runtime, turn, transport)
    try:
        while True:
            if kind.admit is not admit:  # which does this in its own transaction
                await runtime.doorkeeper.confirm(turn.claim, turn.stored_ids)
            with contextlib.suppress(Reloaded):
                counted = await kind.admit(runtime, turn, transport)
                break
            earlier, turn = turn, reroute()
            turn.take_over(earlier)
            await kind.read(runtime, turn, transport)
    except ProxyError as refusal:
        return await transport.finish(turn, Failed(refusal))
    if not counted:
        return await transport.pass_on(turn)
    ending: Ending = ClientLeft()  # which cancels this task
    try:
        ending = await _fly(runtime, turn, transport, kind)
    finally:
        runtime.in_flight.discard(turn.cutoff)
        ending = ClientLeft() if turn.client_left else ending
        if turn.cap and turn.meter and turn.cap.has_ended(turn.meter.reader) and not isinstance(ending, Cut):
            ending = Capped()
        settled = settle(runtime, turn, ending, kind.store)  # a task, which goes on if this one is cancelled
    return await respond(turn, transport, ending, settled)


async def _fly(runtime: Runtime, turn: Turn, transport: Transport, kind: Kind) -> Ending:
    """Phases 3 to 5, which a cutoff ends wherever they wait."""
    try:
        async with turn.cutoff.timeout:
            if kind.is_turn:
                runtime.in_flight.add(turn.cutoff, turn.admitted.deadline if turn.admitted else None)
            kind.rewrite(runtime, turn)
            head = await forward(runtime, turn, transport)
            streams = await transport.begin(turn)
            if turn.provider_refused:
                return Rejected()
            await stream_reply(runtime, turn, transport, head, streams=streams)
    except Ending as ending:
        return ending.with_traceback(None)
    except ProxyError as error:
        return Failed(error)
    except TimeoutError:
        return Cut(turn.cutoff.by)
    return Complete()
