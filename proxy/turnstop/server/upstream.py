"""The connection to providers, with every aiohttp default that would harm a proxy turned off."""

import asyncio
import re
import time
from collections.abc import AsyncIterable
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict
from yarl import URL

from turnstop.apis.base import Api
from turnstop.apis.document import Document
from turnstop.digest import printable
from turnstop.events import UpstreamErrorEvent
from turnstop.server.connector import Connector
from turnstop.server.http.body import read_start
from turnstop.server.http.errors import ProxyError
from turnstop.server.plans import Plans
from turnstop.server.routing.providers import Provider
from turnstop.telemetry.dispatch import Sink

HEADER_BYTES = 1 << 20
_CONNECT_SECONDS = 30
_COUNT_SECONDS = 10
_TURNSTOP_ANSWER = re.compile(rb'^{"budgets":|"turnstop: ')
_MAX_REDIRECTS = 5
_STALE_CONNECTION_SECONDS = 1.0  # one that drops later was at work on the request
_MAX_SIGNED_BYTES = 32 << 20  # more than Bedrock takes
_REDIRECTS, _REDIRECTS_WITH_BODY = (301, 302, 303, 307, 308), (307, 308)
# When its buffer is full aiohttp stops parsing, and loses the unparsed rest if TLS ends just then. So the buffer is
# too large to fill, and `Exchange.write` applies back-pressure at the socket.
_READ_BUFFER_BYTES = 128 << 20


@dataclass(slots=True)
class UpstreamRequest:
    provider: Provider
    method: str
    path: str
    query: str
    headers: CIMultiDict[str]
    body: bytes | None = None
    upload: AsyncIterable[bytes] | None = None  # in place of a body, and sent only once
    sent: bool = False  # the provider may have the body
    sent_at: float = 0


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
        self._request.sent, self._request.sent_at = True, time.monotonic()
        await writer.write(self._request.body or b"")

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return (self._request.body or b"").decode(encoding, errors)


class UpstreamClient:
    def __init__(self, emit: Sink) -> None:
        self._emit, self.plans = emit, Plans()
        self._session = aiohttp.ClientSession(
            connector=Connector(),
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
        stream: AsyncIterable[bytes] | None = None,
        raw: bool = False,
    ) -> aiohttp.ClientResponse:
        """Raises ProxyError if no answer comes.

        `stream` is a body that has not been read. `raw` gives the reply as it is, even if compressed or a redirect.
        Otherwise no redirect is given, since a client that followed it would leave the proxy.
        """
        url = request.provider.url(request.path, request.query)
        stream = stream or request.upload
        if stream and request.provider.signer:
            request.body, stream = await _read_to_sign(stream), None
        for _ in range(_MAX_REDIRECTS + 1):
            reply = await self._send_to(url, request, retries, run, stream, raw)
            self.plans.see(request.headers, reply.headers)
            if raw or reply.status not in _REDIRECTS:
                return reply
            reply.close()
            request.sent = False
            url = _redirect_target(url, reply, request.provider.name)
            if stream:
                raise _lasting_error(request.provider.name, "redirects an upload; give turnstop its final URL")
        raise _lasting_error(request.provider.name, f"redirects more than {_MAX_REDIRECTS} times")

    async def _send_to(
        self, url: URL, request: UpstreamRequest, retries: int, run: str, stream: AsyncIterable[bytes] | None, raw: bool
    ) -> aiohttp.ClientResponse:
        """Tries again only while no byte of an answer has come, and the provider cannot have begun a turn."""
        provider = request.provider
        if provider.proxy and not provider.proxy.lower().startswith(("http://", "https://")):
            cause = "is behind a proxy that is not HTTP; name an HTTP one in HTTPS_PROXY, or the host in NO_PROXY"
            raise _lasting_error(provider.name, cause)
        while True:
            headers = request.headers
            if provider.signer:
                headers = await provider.signer.signed(request.method, url, headers, request.body or b"")
            try:
                return await self._session.request(
                    request.method,
                    url,
                    headers=headers,
                    data=stream if request.body is None else _Body(request),
                    proxy=provider.proxy,
                    allow_redirects=False,
                    auto_decompress=not raw,
                )
            except (aiohttp.ClientError, OSError, ValueError) as error:
                if isinstance(fault := error.__cause__, ProxyError):  # of the client's upload, and not the provider's
                    raise fault from None
                connected = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
                name = provider.name
                self._emit(
                    UpstreamErrorEvent(run=run or None, provider=name, kind="disconnect" if connected else "connect")
                )
                request.sent &= not raw and time.monotonic() - request.sent_at > _STALE_CONNECTION_SECONDS
                if request.sent or not retries or (connected and stream) or not _unanswered(error):
                    message = f"the provider '{name}' is out of reach ({_cause(error)})"
                    raise ProxyError(502, "provider_unreachable", message) from None
                retries -= 1

    async def count_prompt(self, api: Api, document: Document, upstream: UpstreamRequest) -> int | None:
        """The prompt's tokens by the provider's free count route. None if there is none, or it fails."""
        if not (route := api.count_request(document, upstream.path)):
            return None
        query = "&".join(field for field in upstream.query.split("&") if field != "alt=sse")
        request = UpstreamRequest(upstream.provider, "POST", route[0], query, upstream.headers.copy(), route[1])
        try:
            async with asyncio.timeout(_COUNT_SECONDS), await self.send(request, retries=0) as reply:
                return api.read_count(await read_start(reply)) if reply.ok else None
        except (ProxyError, aiohttp.ClientError, TimeoutError):
            return None

    async def is_turnstop(self, provider: Provider) -> bool:
        """It is asked with no key. So it gives its budgets, or an error in its own words."""
        request = UpstreamRequest(provider.without_version(), "GET", "/turnstop/budgets", "", CIMultiDict())
        try:
            async with asyncio.timeout(_COUNT_SECONDS), await self.send(request, retries=0) as reply:
                return bool(_TURNSTOP_ANSWER.search(await read_start(reply)))
        except (ProxyError, aiohttp.ClientError, TimeoutError):
            return False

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


async def _read_to_sign(stream: AsyncIterable[bytes]) -> bytes:
    body = bytearray()
    async for piece in stream:
        body += piece
        if len(body) > _MAX_SIGNED_BYTES:
            raise ProxyError(
                413, "request_too_large", f"a body of more than {_MAX_SIGNED_BYTES >> 20} MiB is not signed"
            )
    return bytes(body)


def _redirect_target(url: URL, reply: aiohttp.ClientResponse, provider: str) -> URL:
    """Raises ProxyError unless the same request can go to the same origin. A query may hold a key, so none is named."""
    try:
        target = url.join(URL(reply.headers["location"], encoded=True)).with_user(None)
        same_origin = _origin(target) == _origin(url)
    except (KeyError, ValueError):
        raise _lasting_error(provider, f"redirects ({reply.status}) with no valid Location") from None
    if same_origin and reply.status in _REDIRECTS_WITH_BODY:
        return target
    where = printable(str(target.with_query(None).with_fragment(None)))
    cause = f"redirects ({reply.status}) to {where}, where turns would not be counted; give turnstop its final URL"
    raise _lasting_error(provider, cause)


def _origin(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, (url.host or "").lower(), url.port


def _lasting_error(provider: str, cause: str) -> ProxyError:
    return ProxyError(502, "provider_unreachable", f"the provider '{provider}' {cause}", {"x-should-retry": "false"})


def _unanswered(error: Exception) -> bool:
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return isinstance(error.message, str)  # otherwise it is the part of the answer that came
    return isinstance(error, aiohttp.ClientConnectionError)


def _cause(error: Exception) -> str:
    """Never the error's own text, which may hold the URL and a key in it."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted; SSL_CERT_FILE names a custom CA"
    return type(error).__name__
