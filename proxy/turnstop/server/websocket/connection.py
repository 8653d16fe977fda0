"""A client's socket, paired with one to the provider. Its turns go one at a time, through the phases of any other."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, NamedTuple

from aiohttp import (
    ClientHandlerType,
    ClientRequest,
    ClientResponse,
    ClientSession,
    DummyCookieJar,
    web,
)

from turnstop.apis import responses_socket
from turnstop.apis.estimate import estimate_tokens, upper_bound
from turnstop.apis.responses_socket import ClientMessage
from turnstop.events import TOO_LARGE, UNMETERED, RefusalEvent
from turnstop.limits.request import RequestSummary
from turnstop.limits.settle import TurnRecord
from turnstop.server.connector import Connector
from turnstop.server.http.errors import ProxyError, limit_error
from turnstop.server.http.exchange import Exchange
from turnstop.server.http.headers import ENCODING, forwarded
from turnstop.server.paid.warm_up import WarmUp
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.ending import Failed
from turnstop.server.turn.pipeline import Kind, serve_turn
from turnstop.server.turn.read import read_request
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Transport
from turnstop.server.websocket.dialer import CLOSE_SECONDS, Dialer, beyond_handshake
from turnstop.server.websocket.sockets import Pair
from turnstop.server.websocket.transport import SocketTransport

NewTurn = Callable[[Mapping[str, str]], Turn]  # given the headers that a message adds to those of the upgrade

_IDLE_CHECK_SECONDS = 1


async def serve_socket(runtime: Runtime, http: Exchange, new_turn: NewTurn) -> None:
    first = new_turn({})
    await runtime.doorkeeper.confirm(first.claim)
    upstream, limit = first.upstream, first.config.settings.max_request_bytes

    async def keep_headers(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        reply = await send(request)
        runtime.client.plans.see(request.headers, reply.headers)
        http.headers = beyond_handshake(forwarded(reply.headers, ENCODING))
        return reply

    async with ClientSession(connector=Connector(), cookie_jar=DummyCookieJar(), middlewares=[keep_headers]) as session:
        dialer = Dialer(session)
        if not (provider := await dialer.connect(upstream)):
            raise ProxyError(426, "websocket", "the provider takes no WebSocket here; use HTTP")
        # A message somewhat past the limit is still read, so that it can be answered. A larger one closes the socket.
        client = web.WebSocketResponse[Literal[False]](
            timeout=CLOSE_SECONDS, compress=False, max_msg_size=2 * (limit or 0), decode_text=False
        )
        client.headers.extend(http.headers)
        await client.prepare(http.request)
        http.response = client
        try:
            await _Connection(runtime, Pair(client, provider, dialer), new_turn).serve()
        finally:
            http.abort()


class _WarmUp(NamedTuple):
    id: str = ""
    continues: str = ""  # the response that it added to
    tokens: int = 0  # that its input is likely to have added
    bound: int = 0  # the most that it added


class _Connection:
    def __init__(self, runtime: Runtime, pair: Pair, new_turn: NewTurn) -> None:
        self._runtime, self._pair, self._new_turn = runtime, pair, new_turn
        self._last_warm_up = _WarmUp()
        self._warmed = 0  # the tokens that warm-ups have put ahead of the message in hand
        self._has_tools = False  # they may be sent once, and then hold for the socket's later turns

    async def serve(self) -> None:
        client = self._pair.client
        try:
            while not (client.closed or self._pair.abandoned or self._runtime.closing):
                if unasked := self._pair.provider.take():
                    if any(map(responses_socket.is_part_of_a_reply, unasked)):  # no turn would count it
                        return
                    await client.send(*unasked)
                elif self._pair.provider.closed:
                    return
                elif client.messages:
                    await self._until_client_leaves(asyncio.create_task(self._serve_message()))
                else:
                    await self._pair.next_news(_IDLE_CHECK_SECONDS)
            if client.too_large:
                self._runtime.emit(RefusalEvent(reason=TOO_LARGE))
        finally:
            await asyncio.gather(self._pair.provider.close(), client.close())

    async def _until_client_leaves(self, work: asyncio.Task[None]) -> None:
        try:
            await asyncio.wait([work, self._pair.client.reading], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
        if work.done():
            work.result()

    async def _serve_message(self) -> None:
        transport = SocketTransport(self._pair, self._pair.client.take(1)[0])
        try:
            route = partial(self._new_turn, transport.message.headers)
            await serve_turn(self._runtime, route(), transport, route, self._kind_of(transport.message))
        except ProxyError as error:
            await transport.finish(None, Failed(error))

    def _kind_of(self, message: ClientMessage) -> Kind:
        if not message.creates:
            return Kind(admit=partial(_admit_other, message))
        if message.generates:
            return Kind(read=self._read)
        return Kind(read=self._read, admit=self._admit_warm_up, store=self._store_warm_up, is_turn=False)

    async def _read(self, runtime: Runtime, turn: Turn, transport: Transport) -> None:
        """A turn has the tools of what it continues. A warm-up stands for what it continued, if anything."""
        await read_request(runtime, turn, transport)
        assert turn.summary
        summary, prompt = turn.summary, turn.summary.prompt
        self._has_tools = prompt.has_tools = prompt.has_tools or (self._has_tools and bool(prompt.continues))
        self._warmed = 0
        if prompt.continues and prompt.continues == self._last_warm_up.id:
            _, prompt.continues, self._warmed, turn.warmed_up = self._last_warm_up
            turn.prompt_estimate = prompt.size = prompt.size + self._warmed
            turn.summary = RequestSummary(prompt, summary.raw_items, summary.raw_fields)

    async def _admit_warm_up(self, runtime: Runtime, turn: Turn, transport: Transport) -> bool:
        assert turn.document and turn.summary
        bound = turn.warmed_up + upper_bound(turn.document.body) if turn.config.has_hard_limits(turn.team) else 0
        self._warming = WarmUp(runtime, turn)
        await self._warming.reserve()
        tokens = self._warmed + estimate_tokens(turn.document.raw("input"))
        self._last_warm_up = _WarmUp("", turn.summary.prompt.continues, tokens, bound)
        return True

    async def _store_warm_up(self, runtime: Runtime, turn: Turn, record: TurnRecord) -> None:
        self._last_warm_up = self._last_warm_up._replace(id=record.reply.id)
        await self._warming.settle(record)


async def _admit_other(message: ClientMessage, runtime: Runtime, turn: Turn, transport: Transport) -> bool:
    """A message that creates no response is never counted, so it is passed on or refused."""
    assert turn.document
    settings = turn.config.settings
    if not (message.cancels or settings.unmetered == "pass" or not turn.config.must_count(turn.team)):
        runtime.emit(RefusalEvent(run=turn.ids.run_id or None, team=turn.team or None, reason=UNMETERED))
        cause = "only response.create can be counted on a socket. The setting `unmetered: pass` lets others through."
        raise limit_error(settings, turn.api, UNMETERED, cause, client=turn.client)
    turn.upstream.body = turn.document.body
    return False
