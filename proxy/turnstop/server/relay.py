"""A turn in flight: forward, meter, settle. However it ends, its tab is closed."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import ClientError, ClientResponse, web

from turnstop.apis.meter import Meter, Oversized
from turnstop.events import Outcome, UpstreamErrorEvent
from turnstop.limits import messages
from turnstop.limits.admit import Deadline
from turnstop.limits.state.records import Stop
from turnstop.server.http.client import Body
from turnstop.server.http.errors import ProxyError, limit_error, shutting_down
from turnstop.server.passthrough import abort_connection, relay_unchanged, response_for
from turnstop.server.services import Services
from turnstop.server.tab import Tab

Send = Callable[[Tab], Awaitable[tuple[ClientResponse, bytes]]]

_STORE_SECONDS = 10  # past this, a reply ends without waiting for its turn to be stored
_STORE_SECONDS_WHEN_CUT = 0.05


class Relay:
    def __init__(self, services: Services, request: web.BaseRequest, tab: Tab, headers: Mapping[str, str]) -> None:
        self.run = tab.ticket.run if tab.ticket else ""
        self.changes = 0
        self._services = services
        self._request = request
        self._tab = tab
        self._headers = headers
        self._deadline: Deadline | None = None
        self._timer = asyncio.timeout(None)
        self._reply: ClientResponse | None = None
        self._response: web.StreamResponse | None = None
        self._meter: Meter | None = None
        self._settled = self._abandoned = False

    def watch(self, deadline: Deadline | None, changes: int) -> None:
        self._deadline, self.changes = deadline, changes
        self._timer = asyncio.timeout(deadline.seconds if deadline else None)
        self._services.watch.turns.add(self)

    def reschedule(self, deadline: Deadline | None) -> None:
        if self in self._services.watch.turns and not self._timer.expired():
            self._deadline = deadline
            self._timer.reschedule(asyncio.get_running_loop().time() + deadline.seconds if deadline else None)

    def abandon(self) -> None:
        """The proxy is exiting."""
        self._abandoned = not self._timer.expired()
        self.reschedule(Deadline(0, Stop("shutdown")))

    async def exchange(self, send: Send) -> web.StreamResponse:
        try:
            try:
                async with self._timer:
                    return await self._forward(send)
            finally:
                self._let_go()
        except TimeoutError:
            return await self._cut()
        except (ClientError, ConnectionError, Oversized):
            return await self._broken()
        finally:
            self._close("disconnected")

    def _let_go(self) -> None:
        self._services.watch.turns.discard(self)
        if self._reply:
            self._reply.close()

    def _close(self, outcome: Outcome, cut: Stop | None = None) -> asyncio.Future[Stop | None]:
        body = self._tab.outgoing.body
        unsent = not self._reply and isinstance(body, Body) and not body.sent
        return self._tab.close("unreachable" if unsent else outcome, self._meter, cut)

    async def _settle(self, outcome: Outcome, cut: Stop | None = None, seconds: float = _STORE_SECONDS) -> Stop | None:
        closed = self._close(outcome, cut)
        self._settled = True
        timer = asyncio.get_running_loop().call_later(
            seconds, lambda: None if closed.done() else closed.set_result(None)
        )
        try:
            return await closed
        finally:
            timer.cancel()

    async def _forward(self, send: Send) -> web.StreamResponse:
        tab = self._tab
        try:
            reply, already_read = await send(tab)
        except ProxyError as unreachable:
            await self._settle("unreachable")
            unreachable.headers |= self._headers
            return unreachable.response(tab.api)
        self._reply, tab.status = reply, reply.status
        if isinstance(body := tab.outgoing.body, Body):
            body.data = b""
        self._response = response = response_for(reply, self._headers, unpacked=True)
        if not 200 <= reply.status < 300:
            self._services.upstream.report_status(tab.outgoing, reply.status)
            await self._settle("provider_error")
            return await relay_unchanged(self._request, reply, response, already_read)
        return await self._relay(reply, response)

    async def _relay(self, reply: ClientResponse, response: web.StreamResponse) -> web.StreamResponse:
        self._meter = meter = self._tab.meter()
        content = reply.content
        if reply.content_type == "text/event-stream":
            await self._begin(response)
        data = await content.readany()
        self._tab.first_byte_at = time.monotonic()
        while data:
            if ready := meter.feed(data):
                if not response.prepared:
                    await self._begin(response)
                await response.write(ready)
            if meter.closed:
                break
            data = await content.readany()
        else:
            meter.end()

        if meter.reader.failed:
            self._report_fault()
        when = self._timer.when()
        self._timer.reschedule(None)  # all of it has come, and a slow store is no reason to cut it
        self._services.watch.turns.discard(self)
        if stop := await self._settle("ok") or (self._tab.foreseen(meter.reader.calls()) if meter.blocked else None):
            return await self._end_with(self._refusal(stop))
        self._timer.reschedule(when)
        rest = meter.release()
        if content.at_eof() and not response.prepared:
            return web.Response(status=response.status, headers=response.headers, body=rest)
        if content.at_eof():
            await response.write_eof(rest)
            return response
        return await relay_unchanged(self._request, reply, response, rest)

    async def _begin(self, response: web.StreamResponse) -> None:
        response.content_length = None  # an event may be hidden, or an error added
        await response.prepare(self._request)

    def _report_fault(self) -> None:
        outgoing = self._tab.outgoing
        self._services.emit(UpstreamErrorEvent(run=outgoing.run, provider=outgoing.provider.name, kind="stream"))

    def _refusal(self, stop: Stop) -> ProxyError:
        session = self._tab.ticket.session if self._tab.ticket else ""
        message = messages.stop_message(stop, self.run, session)
        return limit_error(self._services.settings, self._tab.api, stop.reason, message, self.run, session)

    async def _cut(self) -> web.StreamResponse:
        if self._settled and self._response and self._response.prepared:
            if not (self._meter and self._meter.closed):
                abort_connection(self._request)
            return self._response
        stop = None if self._abandoned or not self._deadline else self._deadline.stop
        if not self._settled:
            await self._settle("cut", stop, _STORE_SECONDS_WHEN_CUT)
        return await self._end_with(self._refusal(stop) if stop else shutting_down())

    async def _broken(self) -> web.StreamResponse:
        """The provider's connection failed, or the client's did."""
        transport = self._request.transport
        client_left = transport is None or transport.is_closing()
        if not self._settled and not client_left:
            self._report_fault()
        if not self._settled:
            await self._settle("disconnected" if client_left else "incomplete")
        if self._response and self._response.prepared:
            abort_connection(self._request)
            return self._response
        return ProxyError(502, "provider_unreachable", "the provider's reply broke off", self._headers).response(
            self._tab.api
        )

    async def _end_with(self, error: ProxyError) -> web.StreamResponse:
        response, meter = self._response, self._meter
        if not (response and response.prepared and meter):
            return error.response(self._tab.api)
        try:
            await asyncio.sleep(self._tab.api.pause_before_error)
            await response.write_eof(meter.error(error.status, error.code, error.message))
        except ConnectionError:
            abort_connection(self._request)
        return response
