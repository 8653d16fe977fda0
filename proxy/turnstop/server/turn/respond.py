"""Phase 7: once the turn is stored, send the end of the reply that was held back, or an error in its place."""

import asyncio

from turnstop.limits.messages import REPLY_CUT, stop_message, with_flags
from turnstop.limits.state.records import Stop
from turnstop.server.http.errors import ProxyError, limit_error, shutting_down, unavailable
from turnstop.server.turn.ending import Capped, Complete, Cut, Ending, Failed, Rejected, Repeated
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Transport

_STORE_SECONDS = 10  # past this, a reply ends without waiting for its turn to be stored
_STORE_SECONDS_WHEN_CUT = 0.05
_CAPPED = "the reply was cut at its share of what a limit leaves, and a retry may use all of it"


async def respond(turn: Turn, transport: Transport, ending: Ending, settled: asyncio.Task[Stop | None]) -> None:
    if not (turn.received or isinstance(ending, Rejected)):
        transport.abandon()
    await asyncio.wait([settled], timeout=_STORE_SECONDS_WHEN_CUT if isinstance(ending, Cut) else _STORE_SECONDS)
    error = _error_after(turn, ending, settled.result() if settled.done() else turn.predict_stop())
    await transport.finish(turn, Failed(error) if error else ending)


def _error_after(turn: Turn, ending: Ending, earned: Stop | None) -> ProxyError | None:
    """The error that takes the place of the reply's end. `earned` is the stop that the reply itself has brought on."""
    match ending:
        case Cut():
            return _stop_error(turn, ending.stop) if ending.stop else shutting_down()
        case Complete() | Capped() | Repeated() if earned:
            return _stop_error(turn, earned)
        case Repeated():
            return unavailable(REPLY_CUT)
        case Capped():
            return unavailable(_CAPPED)
    return None


def _stop_error(turn: Turn, stop: Stop) -> ProxyError:
    message = with_flags(stop_message(stop, turn.run, turn.session), turn.config.command_flags)
    return limit_error(
        turn.config.settings, turn.api, stop.reason, message, turn.run, turn.session, turn.client, stop.budget
    )
