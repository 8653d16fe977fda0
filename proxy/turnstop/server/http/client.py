"""The connection to providers, with every aiohttp default that would harm a proxy turned off."""

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from turnstop.events import UpstreamErrorEvent
from turnstop.server.http.errors import ProxyError
from turnstop.server.turn.state import UpstreamRequest
from turnstop.telemetry.dispatch import Sink

HEADER_BYTES = 1 << 20
_CONNECT_SECONDS = 30
# When its buffer is full aiohttp stops parsing, and loses the unparsed rest if TLS ends just then. So the buffer is
# too large to fill, and `Exchange.write` applies back-pressure at the socket.
_READ_BUFFER_BYTES = 128 << 20


class _Body(aiohttp.Payload):
    """Refers to a request's body without keeping it alive. aiohttp keeps a payload until its reply has ended."""

    def __init__(self, request: UpstreamRequest) -> None:
        super().__init__(None)
        self._request = request

    @property
    def size(self) -> int:
        return len(self._request.body or b"")

    @property
    def autoclose(self) -> bool:
        return True

    async def write(self, writer: AbstractStreamWriter) -> None:
        self._request.sent = True
        await writer.write(self._request.body or b"")

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return (self._request.body or b"").decode(encoding, errors)


class UpstreamClient:
    def __init__(self, emit: Sink) -> None:
        self._emit = emit
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_field_size=HEADER_BYTES,
            read_bufsize=_READ_BUFFER_BYTES,
        )

    async def send(
        self,
        request: UpstreamRequest,
        retries: int,
        run: str = "",
        *,
        stream: aiohttp.StreamReader | None = None,
        raw: bool = False,
    ) -> aiohttp.ClientResponse:
        """Raises ProxyError if no answer comes, and tries again only while no byte of one has.

        `stream` is a body that has not been read. `raw` leaves the reply compressed.
        """
        provider = request.provider
        while True:
            try:
                return await self._session.request(
                    request.method,
                    provider.url(request.path, request.query),
                    headers=request.headers,
                    data=stream if request.body is None else _Body(request),
                    proxy=provider.proxy,
                    allow_redirects=False,
                    auto_decompress=not raw,
                )
            except (aiohttp.ClientError, OSError, ValueError) as error:
                connected = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
                name = provider.name
                self._emit(
                    UpstreamErrorEvent(run=run or None, provider=name, kind="disconnect" if connected else "connect")
                )
                request.sent = False
                if not retries or (connected and stream) or not _unanswered(error):
                    message = f"the provider '{name}' is out of reach ({_cause(error)})"
                    raise ProxyError(502, "provider_unreachable", message) from None
                retries -= 1

    def report_status(self, request: UpstreamRequest, status: int, run: str) -> None:
        if status >= 400:
            self._emit(
                UpstreamErrorEvent(
                    run=run or None,
                    provider=request.provider.name,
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
