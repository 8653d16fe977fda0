"""The connection to providers, with every aiohttp default that would harm a proxy turned off."""

from collections.abc import Callable
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict

from turnstop.events import Event, UpstreamErrorEvent
from turnstop.server.connector import connector
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing.providers import Provider

HEADER_BYTES = 1 << 20
_CONNECT_SECONDS = 30


class Body(aiohttp.Payload):
    """A body that can be let go of. aiohttp keeps a request's payload until its reply has ended."""

    _autoclose = True

    def __init__(self, data: bytes) -> None:
        super().__init__(None)
        self._size = len(data)
        self.data = data
        self.sent = False

    async def write(self, writer: AbstractStreamWriter) -> None:
        self.sent = True
        await writer.write(self.data)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self.data.decode(encoding, errors)


@dataclass
class UpstreamRequest:
    provider: Provider
    method: str
    path: str
    query: str
    headers: CIMultiDict[str]
    body: Body | aiohttp.StreamReader | None = None
    run: str | None = None


class Upstream:
    def __init__(self, retries: int, emit: Callable[[Event], None]) -> None:
        self._retries = retries
        self._emit = emit
        self._session = aiohttp.ClientSession(
            connector=connector(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_field_size=HEADER_BYTES,
        )

    async def send(self, outgoing: UpstreamRequest, *, unpack: bool) -> aiohttp.ClientResponse:
        """Raises a Rejection if no answer comes. Tries again only while no byte of one has."""
        provider, body = outgoing.provider, outgoing.body
        tries_left = self._retries
        while True:
            try:
                response = await self._session.request(
                    outgoing.method,
                    provider.url(outgoing.path, outgoing.query),
                    headers=outgoing.headers,
                    data=body,
                    proxy=provider.proxy,
                    allow_redirects=False,
                    auto_decompress=unpack,
                )
            except (aiohttp.ClientError, OSError, ValueError) as error:
                connected = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
                self._emit(
                    UpstreamErrorEvent(
                        run=outgoing.run, provider=provider.name, kind="disconnect" if connected else "connect"
                    )
                )
                if isinstance(body, Body):
                    body.sent = False
                spent = connected and isinstance(body, aiohttp.StreamReader)
                if not tries_left or spent or not _unanswered(error):
                    message = f"the provider '{provider.name}' is out of reach ({_cause(error)})"
                    raise ProxyError(502, "provider_unreachable", message) from None
                tries_left -= 1
            else:
                return response

    def report_status(self, outgoing: UpstreamRequest, status: int) -> None:
        if status >= 400:
            name = outgoing.provider.name
            self._emit(
                UpstreamErrorEvent(
                    run=outgoing.run,
                    provider=name,
                    kind="http_429" if status == 429 else "http_5xx" if status >= 500 else "http_4xx",
                )
            )

    async def close(self) -> None:
        await self._session.close()


def _unanswered(error: Exception) -> bool:
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return isinstance(error.message, str)  # otherwise it is the part of the answer that came
    return isinstance(error, aiohttp.ClientConnectionError)


def _cause(error: Exception) -> str:
    """Never the error's own text, which may hold the URL and a key in it."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted; SSL_CERT_FILE names a custom CA"
    return type(error).__name__
