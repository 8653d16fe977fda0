"""The agents' listener. It authenticates a request, and routes it: a turn, a socket, a fetch, or the rest."""

from collections.abc import Mapping
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from turnstop.apis import routes
from turnstop.apis.base import Api
from turnstop.apis.lenient_json import dumps
from turnstop.apis.other import names_a_model
from turnstop.apis.routes import Purpose, Route
from turnstop.digest import printable
from turnstop.errors import StoreError
from turnstop.events import UNMETERED, RefusalEvent, StopEvent
from turnstop.limits import budget_views
from turnstop.limits.budgets.payer import NOBODY, Payer
from turnstop.limits.request import ClientHints, ExplicitIds, read_hints
from turnstop.server.config import Config
from turnstop.server.control.status import status
from turnstop.server.http.body import send_100_continue
from turnstop.server.http.errors import ProxyError, limit_error, shutting_down
from turnstop.server.http.exchange import Exchange
from turnstop.server.http.headers import ENCODING, forwarded
from turnstop.server.routing.credentials import KEY_HEADERS
from turnstop.server.routing.payer import read_payer
from turnstop.server.routing.peek import Peeked, peek, whole_body
from turnstop.server.routing.providers import Provider, marked_providers
from turnstop.server.routing.teams import choose_team, hints_within, ids_within
from turnstop.server.routing.url_prefix import MAX_PATH, UrlPrefix
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.fetch import fetch_of
from turnstop.server.turn.http import HttpTransport
from turnstop.server.turn.pipeline import serve_turn
from turnstop.server.turn.state import Turn
from turnstop.server.upstream import UpstreamRequest
from turnstop.server.websocket.connection import serve_socket

_CALLER_HEADERS = (*KEY_HEADERS, "user-agent")


class RequestHandler:
    def __init__(self, runtime: Runtime) -> None:
        self.forced: ExplicitIds | None = None  # in place of `force_session` and `force_run`
        self.payer = NOBODY  # that `exec` was given
        self.requests_open = 0
        self._runtime = runtime

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        url = UrlPrefix.parse(request.raw_path if request.raw_path.startswith("/") else request.rel_url.raw_path_qs)
        route = routes.find_route(request.method, url.path[:MAX_PATH])  # a longer one is refused
        self.requests_open += 1
        try:
            with Exchange(request) as http:
                await self._serve(http, url, route)
                return http.response if http.response is not None else web.Response(status=502)  # it was aborted
        except ProxyError as error:
            return error.response(_error_format(request, url, route))
        finally:
            self.requests_open -= 1
            self._runtime.progress.set()

    async def _serve(self, http: Exchange, url: UrlPrefix, route: Route) -> None:
        runtime, config, request = self._runtime, self._runtime.config, http.request
        team, ids = self._identify(config, request, url)
        if runtime.closing:
            raise shutting_down()
        if "websocket" in request.headers.get("upgrade", "").lower():
            return await serve_socket(runtime, http, partial(self._socket_turn, request, url))
        hints = _hints(request, url, team, request.headers)
        if url.path == "/turnstop/status" and request.method == "GET":
            return await self._send_status(http, ids if ids.session or ids.run else ExplicitIds(hints.session))
        if url.path == "/turnstop/budgets" and request.method == "GET":
            return await self._send_budgets(http, team)
        if checked := route.purpose is Purpose.UNMETERED:  # it may be a route of no provider that is set up
            self._check_unmetered(config, team, ids, hints.client, _error_format(request, url, route))
        provider = config.providers.choose(url, route, request.headers)
        route, peeked = await _route_as_sent(request, url, provider)
        if route.purpose is Purpose.UNMETERED and not checked:
            self._check_unmetered(config, team, ids, hints.client, _error_format(request, url, route))

        api = route.api or (routes.OTHER if peeked and names_a_model(peeked.json) else None)
        is_turn = route.purpose is Purpose.TURN or api is routes.OTHER
        upstream = _upstream_request(config, request, url, route, provider, is_turn=is_turn)
        turn = api and Turn(config, api, ids, hints, upstream, team, _traceparent(request), self._payer(request))
        reroute = partial(self._turn, request, url, route, {})
        if turn and is_turn:
            upstream.body, peeked = peeked.read if peeked else None, None  # so that it is freed once it is sent
            return await serve_turn(runtime, turn, HttpTransport(runtime.client, http), reroute)
        if turn and route.purpose is Purpose.FETCH:
            fetch = fetch_of(route.response_id)
            return await serve_turn(runtime, turn, HttpTransport(runtime.client, http), reroute, fetch)
        if not peeked:
            await send_100_continue(request)
        stream = whole_body(request, peeked) if request.body_exists else None
        http.take_head(await runtime.client.send(upstream, config.settings.upstream_retries, stream=stream, raw=True))
        return await http.relay_rest()

    async def _send_status(self, http: Exchange, ids: ExplicitIds) -> None:
        """Only a proxy that is one person's tells an agent what all have spent."""
        settings = self._runtime.config.settings
        personal = settings.listen.host in ("127.0.0.1", "::1", "localhost") and not settings.teams
        try:
            view = await status(self._runtime, ids, of_everyone=personal and "://" not in (settings.store or ""))
        except StoreError:
            raise ProxyError(503, "unavailable", "the store is out of reach") from None
        http.response = web.Response(body=dumps(view), content_type="application/json")

    async def _send_budgets(self, http: Exchange, team: str) -> None:
        read = partial(budget_views.binding, team=team, payer=self._payer(http.request))
        try:
            view = await self._runtime.transactions.run(read, writes=False)
        except StoreError:
            raise ProxyError(503, "unavailable", "the store is out of reach") from None
        http.response = web.Response(body=dumps(view | {"next": None}), content_type="application/json")

    def _socket_turn(self, request: web.BaseRequest, url: UrlPrefix, added: Mapping[str, str]) -> Turn:
        """A turn as a POST to this URL would give. `added` is the headers that one message brings."""
        if not _takes_sockets(route := routes.find_route("POST", url.path), url):
            raise _no_socket()
        provider = (turn := self._turn(request, url, route, added)).upstream.provider
        route = routes.find_route("POST", url.path, provider.path(url.path))
        if provider.signer or not _takes_sockets(route, url):  # a signature covers one request, and no socket's turns
            raise _no_socket()
        return turn

    def _turn(self, request: web.BaseRequest, url: UrlPrefix, route: Route, added: Mapping[str, str]) -> Turn:
        """A request that is known to be a turn, checked and routed by the settings in force now."""
        config = self._runtime.config
        team, ids = self._identify(config, request, url)
        provider = config.providers.choose(url, route, request.headers)
        headers = CIMultiDict(request.headers)
        headers.update({name: value for name, value in added.items() if name.lower() not in _CALLER_HEADERS})
        upstream = _upstream_request(config, request, url, route, provider, is_turn=True)
        hints = _hints(request, url, team, headers)
        return Turn(
            config, route.api or routes.OTHER, ids, hints, upstream, team, _traceparent(request), self._payer(request)
        )

    def _payer(self, request: web.BaseRequest) -> Payer:
        return read_payer(request.headers, self.payer)

    def _identify(self, config: Config, request: web.BaseRequest, url: UrlPrefix) -> tuple[str, ExplicitIds]:
        """The request's team, and the session and run that it names."""
        settings, credentials, private = config.settings, config.credentials, self._runtime.private
        owner = credentials.check(request.headers, url.query)
        url.check()
        forced = self.forced or ExplicitIds(settings.force_session or "", settings.force_run or "")
        # An agent that could name another team would leave the run that it was forced into.
        named = None if private or forced.session or forced.run else url.team(request.headers)
        # The agent of `exec` is given no token, so there the setting is enough.
        team = choose_team(settings, () if private else credentials.teams_with_token, owner, named)
        return team, ids_within(team, url.ids(request.headers, forced))

    def _check_unmetered(self, config: Config, team: str, ids: ExplicitIds, client: str, api: Api) -> None:
        emit, settings, run, session = self._runtime.emit, config.settings, ids.run_id, ids.session
        if settings.unmetered == "pass":
            return
        if config.must_count(team):
            emit(RefusalEvent(run=run or None, session=session or None, team=team or None, reason=UNMETERED))
            message = "this route generates text that cannot be counted. The setting `unmetered: pass` lets it through."
            raise limit_error(settings, api, UNMETERED, message, run, session, client)
        would_stop = partial(StopEvent, reason=UNMETERED, scope="request", mode="observe", used=None, allowed=None)
        emit(would_stop(run=run or None, team=team or None))


def _takes_sockets(route: Route, url: UrlPrefix) -> bool:
    return route.purpose is Purpose.TURN and route.api is routes.RESPONSES and url.path.endswith("/responses")


def _no_socket() -> ProxyError:
    return ProxyError(426, "websocket", "WebSocket turns on this route cannot be counted; use HTTP")


def _hints(request: web.BaseRequest, url: UrlPrefix, team: str, headers: Mapping[str, str]) -> ClientHints:
    return hints_within(team, read_hints(headers, request.remote or "", url.query))


def _traceparent(request: web.BaseRequest) -> str | None:
    return printable(request.headers.get("traceparent", "")) or None


def _upstream_request(
    config: Config, request: web.BaseRequest, url: UrlPrefix, route: Route, provider: Provider, *, is_turn: bool
) -> UpstreamRequest:
    headers = forwarded(request.headers, ENCODING if is_turn else ())
    if is_turn:
        headers["Accept-Encoding"] = "identity"
    query = config.credentials.apply(provider.name, route, headers, url.query)
    return UpstreamRequest(provider.for_request(route, headers), request.method, url.path, query, headers)


async def _route_as_sent(request: web.BaseRequest, url: UrlPrefix, provider: Provider) -> tuple[Route, Peeked | None]:
    """The route of the URL that the provider would get, and the body's start if the URL does not tell enough."""
    route = routes.find_route(request.method, url.path, provider.path(url.path))
    if not route.depends_on_body:
        return route, None
    peeked = await peek(request)
    return route.with_body(peeked.json), peeked


def _error_format(request: web.BaseRequest, url: UrlPrefix, route: Route) -> Api:
    """The API in whose shape this client expects an error."""
    hints = {route.provider, url.prefix.get("p"), *marked_providers(url, request.headers)}
    return route.api or routes.api_of(hints)
