"""The two HTTP connections of one request, and the relay of a reply as it is."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from typing import Self

from aiohttp import ClientError, ClientResponse, web
from multidict import CIMultiDict

from turnstop.server.http.headers import forwarded

LINGER_SECONDS = 1.0
_WRITE_BUFFER_BYTES = 1 << 16  # asyncio makes a writer wait above this


def soon_after(by: float | None) -> asyncio.Timeout:
    """The time that a client has to read the end of a reply, given the loop time at which its turn is cut."""
    return asyncio.timeout_at(by and max(by, asyncio.get_running_loop().time()) + LINGER_SECONDS)


@dataclass(slots=True)
class Exchange:
    """Leaving its `with` block closes the provider's reply."""

    request: web.BaseRequest
    cors: dict[str, str] = field(default_factory=dict)  # headers that let a web page read the response
    reply: ClientResponse | None = None
    # The client's response is made of these two only once it is known whether it streams.
    status: int = 200
    headers: CIMultiDict[str] = field(default_factory=CIMultiDict)
    response: web.StreamResponse | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close_upstream()
        if any(exception) and self.begun:
            self.abort()

    @property
    def begun(self) -> bool:
        """Whether the client has been sent a status."""
        return self.response is not None and self.response.prepared

    @property
    def client_left(self) -> bool:
        return not (transport := self.request.transport) or transport.is_closing()

    def close_upstream(self) -> None:
        if self.reply:
            self.reply.close()

    def take_head(self, reply: ClientResponse, without: tuple[str, ...] = ()) -> None:
        """Make the provider's status and headers those of the response, unless a keep-alive has begun that."""
        self.reply, self.status, self.headers = reply, reply.status, forwarded(reply.headers, without)

    async def keep_alive(self, data: bytes, headers: dict[str, str]) -> None:
        """Begin an event stream, so that a client which is made to wait does not give up."""
        self.headers.update({"content-type": "text/event-stream", "cache-control": "no-cache", **headers})
        with contextlib.suppress(ConnectionError):  # the handler is then cancelled
            await self.write(data)

    def abort(self) -> None:
        """Close the client's connection with the response unfinished, as the provider did."""
        if transport := self.request.transport:
            transport.close()  # this first sends what is buffered, which a client may never read
            asyncio.get_running_loop().call_later(LINGER_SECONDS, transport.abort)

    async def finish(self, last: bytes, by: float | None) -> None:
        """End the response. A client that has not read it soon after the loop time `by` is disconnected."""
        may_wait = self._unsent(last) > _WRITE_BUFFER_BYTES // 4  # below this mark, no writer is kept waiting
        if self.response is None:
            self.response, last = web.Response(status=self.status, headers=self._head(), body=last), b""
        try:
            async with soon_after(by) if may_wait else contextlib.nullcontext():
                await self.response.prepare(self.request)
                await self.response.write_eof(last)
        except (TimeoutError, ConnectionError):
            self.abort()

    def _head(self) -> CIMultiDict[str]:
        self.headers.update(self.cors)
        return self.headers

    def _unsent(self, data: bytes) -> int:
        return len(data) + (client.get_write_buffer_size() if (client := self.request.transport) else 0)

    async def write(self, data: bytes) -> None:
        """Send part of the response. While a slow client makes this wait, nothing is read from the provider."""
        if self.response is None:
            self.response = web.StreamResponse(status=self.status, headers=self._head())
            await self.response.prepare(self.request)
        if not data:
            return None
        upstream = self._unsent(data) > _WRITE_BUFFER_BYTES and self.reply and self.reply.connection
        if not upstream or not (transport := upstream.transport) or transport.is_closing():
            return await self.response.write(data)
        transport.pause_reading()
        try:
            await self.response.write(data)
        finally:
            if not transport.is_closing():  # a TLS transport that has closed meanwhile raises when it is resumed
                transport.resume_reading()
        return await asyncio.sleep(0)  # TLS resumes in a callback, and drops data if it is paused again before that

    async def relay_rest(self, first: bytes = b"") -> None:
        try:
            await self.write(first)
            while self.reply and (data := await self.reply.content.readany()):
                await self.write(data)
            await self.finish(b"", None)
        except (ClientError, ConnectionError):
            self.abort()
