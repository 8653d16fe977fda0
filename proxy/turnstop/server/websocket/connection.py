"""A client's socket, paired with one to the provider. Its turns go one at a time, through the phases of any other."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from aiohttp import ClientError, ClientSession, ClientWSTimeout, DummyCookieJar, TCPConnector, web

from turnstop.apis import responses_socket
from turnstop.apis.estimate import upper_bound
from turnstop.apis.meter import MAX_WAITING_BYTES, Meter, Oversized
from turnstop.apis.responses_socket import ClientMessage
from turnstop.events import TOO_LARGE, UNMETERED, RefusalEvent
from turnstop.limits.identity.request import RequestSummary
from turnstop.server.http.body import too_large
from turnstop.server.http.client import keepalive_socket
from turnstop.server.http.errors import ProxyError, limit_error
from turnstop.server.http.exchange import Exchange, soon_after
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.admit import admit
from turnstop.server.turn.pipeline import TURN_ERRORS
from turnstop.server.turn.read import parse_request
from turnstop.server.turn.respond import error_after
from turnstop.server.turn.rewrite import rewrite_request
from turnstop.server.turn.settle import settle
from turnstop.server.turn.state import ReplyBroken, Turn
from turnstop.server.turn.stream import check_repetition, check_reply, meter_for
from turnstop.server.websocket.sockets import Socket

NewTurn = Callable[[Mapping[str, str]], Turn]  # given the headers that a message adds to those of the upgrade

_CONNECT_SECONDS, _CLOSE_SECONDS = 30, 1
_IDLE_CHECK_SECONDS = 1


async def serve_socket(runtime: Runtime, request: web.BaseRequest, new_turn: NewTurn) -> web.StreamResponse:
    first = new_turn({})
    upstream, limit = first.upstream, first.config.settings.max_request_bytes
    async with ClientSession(
        connector=TCPConnector(socket_factory=keepalive_socket), cookie_jar=DummyCookieJar()
    ) as session:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                provider = await session.ws_connect(
                    upstream.provider.url(upstream.path, upstream.query),
                    headers=[
                        item for item in upstream.headers.items() if not item[0].lower().startswith("sec-websocket-")
                    ],
                    proxy=upstream.provider.proxy,
                    max_msg_size=MAX_WAITING_BYTES,
                    timeout=ClientWSTimeout(ws_close=_CLOSE_SECONDS),
                    decode_text=False,
                )
        except (ClientError, OSError, ValueError):
            raise ProxyError(426, "websocket", "the provider takes no WebSocket here; use HTTP") from None
        # A message somewhat past the limit is still read, so that it can be answered. A larger one closes the socket.
        client = web.WebSocketResponse[Literal[False]](
            timeout=_CLOSE_SECONDS, compress=False, max_msg_size=2 * (limit or 0), decode_text=False
        )
        await client.prepare(request)
        news = asyncio.Event()
        try:
            await _Connection(runtime, Socket(client, news), Socket(provider, news), news, new_turn).serve()
        finally:
            Exchange(request).abort()
    return client


class _WarmUp(NamedTuple):
    id: str = ""
    continues: str = ""  # the response that it added to
    bound: int = 0  # the most tokens that it added


class _Connection:
    def __init__(
        self, runtime: Runtime, client: Socket, provider: Socket, news: asyncio.Event, new_turn: NewTurn
    ) -> None:
        self._runtime, self._client, self._provider, self._news = runtime, client, provider, news
        self._new_turn = new_turn
        self._last_warm_up = _WarmUp()
        self._has_tools = False  # they may be sent once, and then hold for the socket's later turns
        self._busy = False  # the provider may still be writing a reply that nobody reads

    async def serve(self) -> None:
        client, provider = self._client, self._provider
        try:
            while not (client.closed or self._busy or self._runtime.closing):
                if unasked := provider.take():
                    if any(map(responses_socket.is_part_of_a_reply, unasked)):  # no turn would count it
                        return
                    await client.send(*unasked)
                elif provider.closed:
                    return
                elif client.messages:
                    await self._until_client_leaves(asyncio.create_task(self._serve_message(client.take(1)[0])))
                else:
                    await self._next_news(_IDLE_CHECK_SECONDS)
            if client.too_large:
                self._runtime.emit(RefusalEvent(reason=TOO_LARGE))
        finally:
            await asyncio.gather(provider.close(), client.close())

    async def _until_client_leaves(self, work: asyncio.Task[None]) -> None:
        try:
            await asyncio.wait([work, self._client.reading], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
        if work.done():
            work.result()

    async def _next_news(self, seconds: float | None = None) -> None:
        self._news.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()

    async def keep_alive(self, data: bytes, headers: dict[str, str]) -> None:
        await self._client.send(*responses_socket.messages_in(data))

    async def _serve_message(self, body: bytes) -> None:
        message, turn = ClientMessage.read(body), None
        try:
            turn = self._new_turn(message.headers)
            if (limit := turn.config.settings.max_request_bytes) is not None and len(body) > limit:
                self._runtime.emit(RefusalEvent(run=turn.ids.run_id or None, team=turn.team or None, reason=TOO_LARGE))
                raise too_large(limit)
            parse_request(turn, body)
            del body
            if message.creates:
                self._carry_over(turn)
                await (self._serve_turn(turn) if message.generates else self._warm_up(turn))
            else:
                await self._pass_on(turn, message)
        except ProxyError as error:
            meter = turn.meter if turn else None
            last = responses_socket.error(error.status, error.code, error.message, meter, message)
            await self._finish([last], turn.cut_at if turn else None)

    async def _finish(self, last: Sequence[bytes], by: float | None) -> None:
        """End a reply. A client that has not read it soon after the loop time `by` is disconnected."""
        try:
            async with soon_after(by):
                await self._client.send(*last)
        except TimeoutError:
            self._client.reading.cancel()

    def _carry_over(self, turn: Turn) -> None:
        """A turn has the tools of what it continues. A warm-up stands for what it continued, if anything."""
        assert turn.summary
        summary, prompt = turn.summary, turn.summary.prompt
        self._has_tools = prompt.has_tools = prompt.has_tools or (self._has_tools and bool(prompt.continues))
        if prompt.continues and prompt.continues == self._last_warm_up.id:
            _, prompt.continues, turn.warmed_up = self._last_warm_up
            turn.summary = RequestSummary(prompt, summary.raw_items, summary.raw_fields)

    async def _serve_turn(self, turn: Turn) -> None:
        runtime = self._runtime
        await admit(runtime, turn, self)
        try:
            async with runtime.in_flight.track(turn):
                rewrite_request(runtime, turn)
                await self._relay(turn, meter_for(turn, labelled_sse=True))
        except TURN_ERRORS as error:
            turn.error = error.with_traceback(None)
        finally:
            settled = settle(runtime, turn)
        if ending := await error_after(turn, settled):
            raise ending
        await self._finish(responses_socket.messages_in(turn.meter.release() if turn.meter else b""), turn.cut_at)

    async def _warm_up(self, turn: Turn) -> None:
        """It is no turn, so its reply is dropped if it has any output."""
        assert turn.document and turn.summary
        continues = turn.summary.prompt.continues
        bound = turn.warmed_up + upper_bound(turn.document.body) if turn.config.has_hard_limits(turn.team) else 0
        rewrite_request(self._runtime, turn)
        try:
            await self._relay(turn, meter := Meter(turn.api), may_generate=False)
        except TURN_ERRORS:
            raise ProxyError(502, "provider_unreachable", "the provider's answer to a warm-up was unusable") from None
        self._last_warm_up = _WarmUp(meter.reader.id, continues, bound)
        await self._client.send(*responses_socket.messages_in(meter.release()))

    async def _pass_on(self, turn: Turn, message: ClientMessage) -> None:
        settings = turn.config.settings
        if not (message.cancels or settings.unmetered == "pass" or not turn.config.must_count(turn.team)):
            self._runtime.emit(RefusalEvent(run=turn.ids.run_id or None, team=turn.team or None, reason=UNMETERED))
            cause = (
                "only response.create can be counted on a socket. The setting `unmetered: pass` lets others through."
            )
            raise limit_error(settings, turn.api, UNMETERED, cause, client=turn.client)
        await self._provider.send(turn.document.body if turn.document else b"")

    async def _relay(self, turn: Turn, meter: Meter, *, may_generate: bool = True) -> None:
        """Phases 4 and 5: send the request, and relay its events up to the last, which stays held back."""
        provider = self._provider
        if provider.closed:  # while the turn waited; nothing was sent, so nothing is charged
            raise ProxyError(502, "provider_unreachable", "the provider has closed the socket")
        turn.start_forwarding()
        turn.meter, turn.status, self._busy = meter, 200, True
        await provider.send(turn.upstream.body or b"")
        capped, turn.upstream.body = turn.upstream.body if turn.cap_added else None, None
        while not (meter.closed or meter.reader.failed):
            events = await self._next_events()
            if meter.reader.id or meter.reader.has_output:
                capped = None
            rejected = capped and responses_socket.rejects_request(events[0])
            if capped and rejected and (uncapped := turn.api.recap(capped, events[0])):
                capped, turn.cap_sent = None, False
                await provider.send(uncapped)
                continue
            turn.note_first_byte()
            try:
                ready = meter.feed(responses_socket.as_events(events))
            except Oversized:
                raise ReplyBroken from None
            if not may_generate and meter.reader.has_output:
                raise ReplyBroken
            check_repetition(turn)
            await self._client.send(*responses_socket.messages_in(ready))
            check_reply(turn, meter)
        turn.received, self._busy = True, False

    async def _next_events(self) -> list[bytes]:
        """A client's cancel goes on meanwhile, since it is meant for this reply."""
        client, provider = self._client, self._provider
        while True:
            if client.messages and responses_socket.is_cancel(client.messages[0]):
                await provider.send(*client.take(1))
            elif provider.messages:
                return provider.take(responses_socket.batch_length(provider.messages))
            elif provider.closed:
                raise ReplyBroken
            else:
                await self._next_news()
