"""The two sockets of a connection, each read all the time so that pings are answered and a close is seen at once."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Literal

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, web
from aiohttp.http import WebSocketError

from turnstop.server.http.exchange import soon_after
from turnstop.server.upstream import UpstreamRequest
from turnstop.server.websocket.dialer import Dialer

_MAX_UNREAD_BYTES, _MAX_UNREAD_MESSAGES = 1 << 20, 4096


class Socket:
    def __init__(
        self,
        socket: web.WebSocketResponse[Literal[False]] | ClientWebSocketResponse[Literal[False]],
        news: asyncio.Event,
    ) -> None:
        """`news` is set whenever a message comes or the socket closes."""
        self.socket = socket
        self.messages: list[bytes] = []
        self.too_large = False
        self._news, self._taken, self._unread = news, asyncio.Event(), 0
        self.reading = asyncio.create_task(self._read())

    @property
    def closed(self) -> bool:
        return self.reading.done()

    async def _read(self) -> None:
        try:
            while (message := await self.socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
                self.messages.append(bytes(message.data))
                self._unread += len(message.data)
                self._news.set()
                if self._unread > _MAX_UNREAD_BYTES or len(self.messages) >= _MAX_UNREAD_MESSAGES:
                    self._taken.clear()
                    await self._taken.wait()
            self.too_large = (
                isinstance(message.data, WebSocketError) and message.data.code == WSCloseCode.MESSAGE_TOO_BIG
            )
        finally:
            self._news.set()

    def take(self, most: int | None = None) -> list[bytes]:
        taken = self.messages[:most]
        del self.messages[:most]
        self._unread -= sum(map(len, taken))
        self._taken.set()
        return taken

    async def send(self, *messages: bytes) -> None:
        """A socket that has closed is noticed by its reader."""
        with contextlib.suppress(ConnectionError):
            for message in messages:
                await self.socket.send_frame(message, WSMsgType.TEXT)

    async def send_last(self, messages: Sequence[bytes], by: float | None) -> None:
        """End a reply. A client that has not read it soon after the loop time `by` is disconnected."""
        try:
            async with soon_after(by):
                await self.send(*messages)
        except TimeoutError:
            self.reading.cancel()

    async def close(self) -> None:
        self.reading.cancel()
        with contextlib.suppress(TimeoutError):  # the other end may not be reading
            async with soon_after(asyncio.get_running_loop().time()):
                await self.socket.close()


class Pair:
    def __init__(
        self,
        client: web.WebSocketResponse[Literal[False]],
        provider: ClientWebSocketResponse[Literal[False]],
        dialer: Dialer,
    ) -> None:
        self._news, self._dialer = asyncio.Event(), dialer
        self.client, self.provider = Socket(client, self._news), Socket(provider, self._news)
        self.abandoned = False  # the provider may still be writing a reply that nobody reads

    async def follow(self, upstream: UpstreamRequest) -> None:
        """Move the provider's side to this request's URL and key. It stays closed if that fails."""
        if not self._dialer.has_reached(upstream):
            await self.provider.close()
            if socket := await self._dialer.connect(upstream):
                self.provider = Socket(socket, self._news)

    async def next_news(self, seconds: float | None = None) -> None:
        self._news.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()
