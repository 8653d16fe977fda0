"""The two HTTP connections of one request, and the relay of a reply as it is."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from aiohttp import ClientError, ClientResponse, web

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
    own_headers: Mapping[str, str] = field(default_factory=dict)
    reply: ClientResponse | None = None
    already_read: bytes = b""  # of an error's body
    response: web.StreamResponse = field(default_factory=web.StreamResponse)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close_upstream()
        if any(exception) and self.response.prepared:
            self.abort()

    def close_upstream(self) -> None:
        if self.reply:
            self.reply.close()

    def take_head(self, reply: ClientResponse, without: tuple[str, ...] = ()) -> None:
        """Make the provider's status and headers those of the response."""
        self.reply = reply
        if self.response.prepared:  # by a keep-alive
            return
        self.response.set_status(reply.status)
        self.response.headers.extend(forwarded(reply.headers, without))
        self.response.headers.update(self.own_headers)

    async def keep_alive(self, data: bytes, headers: dict[str, str]) -> None:
        """Begin an event stream, so that a client which is made to wait does not give up."""
        if not self.response.prepared:
            self.response.headers.update({"content-type": "text/event-stream", "cache-control": "no-cache", **headers})
        with contextlib.suppress(ConnectionError):  # the handler is then cancelled
            await self.write(data)

    def abort(self) -> web.StreamResponse:
        """Close the client's connection with the response unfinished, as the provider did."""
        if transport := self.request.transport:
            transport.close()  # this first sends what is buffered, which a client may never read
            asyncio.get_running_loop().call_later(LINGER_SECONDS, transport.abort)
        return self.response

    async def finish(self, last: bytes, by: float | None) -> web.StreamResponse:
        """End the response. A client that has not read it soon after the loop time `by` is disconnected."""
        try:
            async with soon_after(by):
                await self.response.write_eof(last)
        except (TimeoutError, ConnectionError):
            self.abort()
        return self.response

    async def deliver(self, response: web.StreamResponse, by: float | None) -> web.StreamResponse:
        """aiohttp would wait for ever on a client that does not read a large whole reply."""
        if by and not response.prepared and (response.content_length or 0) > _WRITE_BUFFER_BYTES:
            self.response = response
            await response.prepare(self.request)
            await self.finish(b"", by)
        return response

    async def write(self, data: bytes) -> None:
        """Send part of the response. While a slow client makes this wait, nothing is read from the provider."""
        if not self.response.prepared:
            await self.response.prepare(self.request)
        waiting = len(data) + (client.get_write_buffer_size() if (client := self.request.transport) else 0)
        upstream = waiting > _WRITE_BUFFER_BYTES and self.reply and self.reply.connection
        if not upstream or not (transport := upstream.transport) or transport.is_closing():
            return await self.response.write(data)
        transport.pause_reading()
        await self.response.write(data)
        if not transport.is_closing():  # a TLS transport that has closed meanwhile raises when it is resumed
            transport.resume_reading()
        return await asyncio.sleep(0)  # TLS resumes in a callback, and drops data if it is paused again before that

    async def relay_rest(self, first: bytes = b"") -> web.StreamResponse:
        try:
            await self.write(first)
            while self.reply and (data := await self.reply.content.readany()):
                await self.write(data)
            await self.response.write_eof()
        except (ClientError, ConnectionError):
            self.abort()
        return self.response
