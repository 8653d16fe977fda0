"""Opens the provider's side of a connection."""

import asyncio
from typing import Literal

from aiohttp import ClientError, ClientSession, ClientWebSocketResponse, ClientWSTimeout
from multidict import CIMultiDict

from turnstop.apis.meter import MAX_WAITING_BYTES
from turnstop.server.upstream import UpstreamRequest

CLOSE_SECONDS = 1
_CONNECT_SECONDS = 30


def beyond_handshake(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    """Each of the two sockets has a handshake of its own."""
    return CIMultiDict(item for item in headers.items() if not item[0].lower().startswith("sec-websocket-"))


class Dialer:
    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._last: object = None

    async def connect(self, upstream: UpstreamRequest) -> ClientWebSocketResponse[Literal[False]] | None:
        """None if the provider takes no socket there."""
        url, headers = upstream.provider.url(upstream.path, upstream.query), beyond_handshake(upstream.headers)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                socket = await self._session.ws_connect(
                    url,
                    headers=headers,
                    proxy=upstream.provider.proxy,
                    max_msg_size=MAX_WAITING_BYTES,
                    timeout=ClientWSTimeout(ws_close=CLOSE_SECONDS),
                    decode_text=False,
                )
        except (ClientError, OSError, ValueError):
            return None
        self._last = _target(upstream)
        return socket

    def has_reached(self, upstream: UpstreamRequest) -> bool:
        """Whether its last socket has this request's URL and key."""
        return self._last == _target(upstream)


def _target(upstream: UpstreamRequest) -> object:
    return upstream.provider.url(upstream.path, upstream.query), list(upstream.headers.items())
