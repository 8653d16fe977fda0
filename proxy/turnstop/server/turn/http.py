"""A turn's transport over HTTP."""

import asyncio
from dataclasses import dataclass

from aiohttp import ClientError

from turnstop.apis.meter import Meter
from turnstop.server.http.body import read_body, read_start
from turnstop.server.http.errors import ProxyError, unavailable
from turnstop.server.http.exchange import Exchange
from turnstop.server.http.headers import turn_headers
from turnstop.server.turn.ending import Broken, ClientLeft, Ending, Failed, Rejected, Unusable
from turnstop.server.turn.state import Turn
from turnstop.server.turn.transport import Head
from turnstop.server.upstream import UpstreamClient

_DECOMPRESSED = ("gzip", "deflate", "br", "zstd")  # by aiohttp
_COMPLAINTS = (400, 413, 422, 429)  # which an edit of the request may have caused


@dataclass(slots=True)
class HttpTransport:
    """It leaves the client's response in the exchange."""

    client: UpstreamClient
    http: Exchange
    _complaint: bytes = b""

    async def receive(self, turn: Turn) -> bytes:
        return await read_body(self.http.request, turn.config.settings.max_request_bytes, turn.upstream.body or b"")

    async def keep_alive(self, data: bytes, headers: dict[str, str]) -> None:
        await self.http.keep_alive(data, headers)

    async def pass_on(self, turn: Turn) -> None:
        self.http.take_head(await self.client.send(turn.upstream, turn.config.settings.upstream_retries, raw=True))
        await self.http.relay_rest()

    async def send(self, turn: Turn) -> Head:
        self.http.close_upstream()
        self.http.reply = reply = await self.client.send(turn.upstream, turn.config.settings.upstream_retries, turn.run)
        turn.upstream.sent = reply.ok
        self._complaint = await read_start(reply) if reply.status in _COMPLAINTS else b""
        return Head(reply.status, reply.headers, self._complaint)

    async def begin(self, turn: Turn) -> bool:
        http, reply = self.http, self.http.reply
        assert reply
        # The provider's length does not hold: an event may be hidden, or an error added.
        decompressed = reply.headers.get("content-encoding", "").lower() in _DECOMPRESSED
        http.take_head(reply, ("content-length", "content-encoding") if decompressed else ("content-length",))
        http.headers.update(_own_headers(turn))
        label = reply.headers.get("content-type", "").partition(";")[0].strip().lower()
        if label == turn.api.stream_type and not turn.provider_refused:
            await self.write(b"")
        return http.begun

    async def read(self, turn: Turn) -> bytes:
        assert self.http.reply
        try:
            return await self.http.reply.content.readany()
        except (ClientError, ConnectionError):
            raise (ClientLeft if self.http.client_left else Broken) from None

    async def write(self, data: bytes) -> None:
        try:
            await self.http.write(data)
        except ConnectionError:
            raise ClientLeft from None

    def abandon(self) -> None:
        self.http.close_upstream()

    async def finish(self, turn: Turn, ending: Ending) -> None:
        match ending:
            case Failed() | Unusable():
                await self._send_error(turn, ending.error)
            case Broken() if not self.http.begun:
                await self._send_error(turn, ending.error)
            case Broken() | ClientLeft():
                self.http.abort()
            case Rejected() if self.http.begun:  # a keep-alive has already sent the status
                await self._send_error(turn, unavailable(f"the provider answered with the status {turn.status}"))
            case _:
                await self._send_rest(turn)

    async def _send_rest(self, turn: Turn) -> None:
        http, rest = self.http, turn.meter.release() if turn.meter else self._complaint
        if http.reply and http.reply.content.at_eof():
            return await http.finish(rest, turn.cutoff.at)
        try:
            async with asyncio.timeout_at(turn.cutoff.at):
                await http.relay_rest(rest)
        except TimeoutError:  # a host may keep its connection open after the last event
            if not (turn.meter and turn.meter.closed):
                return http.abort()
            await http.finish(b"", turn.cutoff.at)

    async def _send_error(self, turn: Turn, error: ProxyError) -> None:
        if not self.http.begun:
            error.headers |= _own_headers(turn) if error.status == 502 else {}
            self.http.response = error.response(turn.api)
            return
        await asyncio.sleep(turn.api.pause_before_error)
        last = (turn.meter or Meter(turn.api)).error(error.status, error.code, error.message)
        await self.http.finish(last, asyncio.get_running_loop().time())


def _own_headers(turn: Turn) -> dict[str, str]:
    return turn_headers(turn.run, turn.session, turn.admitted.usages) if turn.admitted else {}
