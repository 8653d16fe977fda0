"""The agents' listener: tell what a request is and where it goes, and hand it on."""

import time

from aiohttp import ClientResponse, web

from turnstop.apis import routes
from turnstop.apis.base import Api
from turnstop.apis.routes import Purpose, Route
from turnstop.errors import StoreError
from turnstop.events import UNMETERED, RefusalEvent, StopEvent
from turnstop.limits import settle as settlement
from turnstop.limits.identity.resolve import ExplicitIds
from turnstop.server.http.body import send_100_continue
from turnstop.server.http.client import UpstreamRequest
from turnstop.server.http.errors import ProxyError, id_headers, limit_error, shutting_down, unavailable
from turnstop.server.http.headers import ENCODING, forwarded
from turnstop.server.passthrough import relay_unchanged, response_for
from turnstop.server.relay import Relay
from turnstop.server.routing.credentials import Credentials
from turnstop.server.routing.providers import Providers, marked_providers
from turnstop.server.routing.url_prefix import UrlPrefix
from turnstop.server.services import Services
from turnstop.server.tab import FetchTab, Tab
from turnstop.server.turn.pipeline import Turn


class Gateway:
    def __init__(self, services: Services, providers: Providers, keys: Credentials) -> None:
        self.forced = ExplicitIds(services.settings.force_session or "", services.settings.force_run or "")
        self.requests_open = 0
        self._services = services
        self._providers = providers
        self._keys = keys

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        address = UrlPrefix.parse(request.raw_path if request.raw_path.startswith("/") else request.rel_url.raw_path_qs)
        route = routes.find_route(request.method, address.path)
        self.requests_open += 1
        try:
            return await self._serve(request, address, route)
        except ProxyError as rejection:
            return rejection.response(_spoken_api(request, address, route))
        finally:
            self.requests_open -= 1

    async def _serve(self, request: web.BaseRequest, address: UrlPrefix, route: Route) -> web.StreamResponse:
        headers = request.headers
        self._keys.check(headers, address.query)
        address.check()
        names = address.names(headers, self.forced)
        if self._services.desk.closing:
            raise shutting_down()
        if "websocket" in headers.get("upgrade", "").lower():
            raise ProxyError(426, "websocket", "WebSocket turns cannot be counted; use HTTP")
        if route.purpose is Purpose.UNMETERED:
            self._judge_unmetered(names, _spoken_api(request, address, route))
        provider = self._providers.choose(address, route, headers)
        sent = forwarded(headers, ENCODING if route.purpose is Purpose.TURN else ())
        query = self._keys.apply(provider.name, route, sent, address.query)
        outgoing = UpstreamRequest(provider, request.method, address.path, query, sent)
        if route.purpose is Purpose.TURN and route.api:
            sent["Accept-Encoding"] = "identity"
            return await Turn(self._services, request, route.api, outgoing).serve(names)
        await send_100_continue(request)
        outgoing.body = request.content if request.body_exists else None
        if route.purpose is Purpose.FETCH and (pending := await self._pending(route.response_id)):
            return await self._fetch(request, route, outgoing, pending)
        reply = await self._services.upstream.send(outgoing, unpack=False)
        return await relay_unchanged(request, reply, response_for(reply, {}, unpacked=False))

    def _judge_unmetered(self, names: ExplicitIds, api: Api) -> None:
        settings, run, session = self._services.settings, names.run_id, names.session
        if settings.unmetered == "pass":
            return
        if not settings.enforcing:
            stop = StopEvent(
                run=run or None, reason=UNMETERED, scope="request", mode="observe", used=None, allowed=None
            )
            self._services.emit(stop)
            return
        self._services.emit(RefusalEvent(run=run or None, session=session or None, reason=UNMETERED))
        message = "this route generates text that cannot be counted. The setting `unmetered: pass` lets it through."
        raise limit_error(settings, api, UNMETERED, message, run, session)

    async def _pending(self, response_id: str) -> settlement.Pending | None:
        try:
            return await self._services.transactions.ask(
                lambda repo: settlement.pending(repo, response_id), writes=False
            )
        except StoreError:
            if self._services.settings.enforcing:
                raise unavailable("the store is out of reach, and this response may be uncounted") from None
            return None

    async def _fetch(
        self, request: web.BaseRequest, route: Route, outgoing: UpstreamRequest, pending: settlement.Pending
    ) -> web.StreamResponse:
        async def send(tab: Tab) -> tuple[ClientResponse, bytes]:
            return await self._services.upstream.send(outgoing, unpack=True), b""

        tab = FetchTab(self._services, routes.RESPONSES, outgoing, pending.model, time.monotonic(), 0)
        tab.response_id = route.response_id
        tab.open(pending.ticket, pending.limits, pending.loops)
        headers = id_headers(pending.ticket.run, pending.ticket.session)
        return await Relay(self._services, request, tab, headers).exchange(send)


def _spoken_api(request: web.BaseRequest, address: UrlPrefix, route: Route) -> Api:
    """The API in whose shape this client expects an error."""
    hints = {route.provider, address.prefix.get("p"), *marked_providers(address, request.headers)}
    return route.api or next((api for api in (routes.GEMINI, routes.MESSAGES) if api.provider in hints), routes.CHAT)
