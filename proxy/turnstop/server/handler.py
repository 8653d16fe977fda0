"""The agents' listener. It authenticates a request, and routes it: a turn, a paid call, a fetch, or the rest."""

from collections.abc import Mapping
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from turnstop.apis import routes
from turnstop.apis.base import Api
from turnstop.apis.document import Document
from turnstop.apis.lenient_json import dumps
from turnstop.apis.other import names_a_model
from turnstop.apis.routes import Purpose, Route, stored_id_in
from turnstop.digest import printable
from turnstop.errors import StoreError
from turnstop.events import TOO_LARGE, UNMETERED, RefusalEvent, StopEvent
from turnstop.limits import budget_views
from turnstop.limits.access.claims import NEEDS_TOKEN, Claim
from turnstop.limits.budgets.payer import NOBODY, Payer
from turnstop.limits.request import ClientHints, ExplicitIds, read_hints
from turnstop.limits.state.access import Key
from turnstop.server.config import Config
from turnstop.server.control.status import status
from turnstop.server.http.body import send_100_continue
from turnstop.server.http.errors import ProxyError, limit_error, shutting_down, unreadable
from turnstop.server.http.exchange import Exchange
from turnstop.server.http.headers import ENCODING, forwarded
from turnstop.server.paid.call import HttpCall
from turnstop.server.routing.browsers import is_preflight
from turnstop.server.routing.callers import Caller, identify
from turnstop.server.routing.credentials import KEY_HEADERS, OWN_HEADER, Shown
from turnstop.server.routing.payer import read_payer
from turnstop.server.routing.peek import Peeked, peek, whole_body
from turnstop.server.routing.providers import Provider, marked_providers
from turnstop.server.routing.teams import hints_within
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
        cors = self._runtime.config.browsers.cors(request.headers)
        if cors and request.method == "OPTIONS" and is_preflight(request.headers):  # which never has a token
            return web.Response(status=204, headers=cors)
        self.requests_open += 1
        try:
            with Exchange(request, cors) as http:
                await self._authenticate_and_serve(http, url, route)
                response = http.response if http.response is not None else web.Response(status=502)  # it was aborted
        except ProxyError as error:
            response = error.response(_error_format(request, url, route))
        finally:
            self.requests_open -= 1
            self._runtime.progress.set()
        if cors and not response.prepared:
            response.headers.update(cors)
        return response

    async def _authenticate_and_serve(self, http: Exchange, url: UrlPrefix, route: Route) -> None:
        config, doorkeeper = self._runtime.config, self._runtime.doorkeeper
        shown = self._shown(config, http.request, url)
        key = await doorkeeper.key_of(shown.key) if shown.key else None
        try:
            await self._serve(config, http, url, route, self._identify(config, http.request, url, shown, key))
        except ProxyError as error:
            if key and 401 < error.status < 500:  # a revoked key is told nothing else
                await doorkeeper.reread(key.digest)
            raise

    async def _serve(self, config: Config, http: Exchange, url: UrlPrefix, route: Route, caller: Caller) -> None:
        runtime, request, team, ids = self._runtime, http.request, caller.team, caller.ids
        if runtime.closing:
            raise shutting_down()
        if "websocket" in request.headers.get("upgrade", "").lower():
            return await serve_socket(runtime, http, partial(self._socket_turn, request, url, caller.key))
        hints = _hints(request, url, team, request.headers)
        if url.path.startswith("/turnstop/"):  # what they show is for those whom a held key would serve
            await runtime.doorkeeper.confirm(self._claim(config, caller, on_held_key=config.credentials.holds_any))
        if url.path == "/turnstop/status" and request.method == "GET":
            return await self._send_status(http, caller, ids if ids.session or ids.run else ExplicitIds(hints.session))
        if url.path == "/turnstop/budgets" and request.method == "GET":
            return await self._send_budgets(http, caller)
        if checked := route.purpose is Purpose.UNMETERED:  # it may be a route of no provider that is set up
            self._check_unmetered(config, team, ids, hints.client, _error_format(request, url, route))
        provider = config.providers.choose(url, route, request.headers)
        route, peeked = await _route_as_sent(config, request, url, provider)
        if route.purpose is Purpose.UNMETERED and not checked:
            self._check_unmetered(config, team, ids, hints.client, _error_format(request, url, route))
        if peeked and peeked.fault and route.purpose is Purpose.UNKNOWN:
            self._check_unseen(config, caller, peeked.fault)

        reroute = partial(self._turn, request, url, caller.key, route, {})
        if route.call:
            with HttpCall(
                request, route.call, _error_format(request, url, route), peeked.read if peeked else b""
            ) as kind:
                return await serve_turn(runtime, reroute(), HttpTransport(runtime.client, http), reroute, kind)
        api = route.api or (routes.OTHER if peeked and names_a_model(peeked.json) else None)
        is_turn = route.purpose is Purpose.TURN or api is routes.OTHER
        upstream, claim = self._upstream(config, request, url, route, provider, caller, is_turn=is_turn)
        turn = api and Turn(
            config, api, ids, hints, upstream, team, _traceparent(request), self._payer(request, caller), claim
        )
        if turn and is_turn:
            upstream.body, peeked = peeked.read if peeked else None, None  # so that it is freed once it is sent
            return await serve_turn(runtime, turn, HttpTransport(runtime.client, http), reroute)
        if turn and route.purpose is Purpose.FETCH:
            fetch = fetch_of(route.response_id)
            return await serve_turn(runtime, turn, HttpTransport(runtime.client, http), reroute, fetch)
        stored_ids = [stored_id_in(url.path)]
        if stored_ids == ["input_tokens"] and claim and claim.on_held_key and config.settings.teams:
            peeked = await peek(request, config.settings.max_request_bytes)
            stored_ids = _stored_ids_in(peeked)
        await runtime.doorkeeper.confirm(claim, stored_ids)
        if not peeked:
            await send_100_continue(request)
        stream = whole_body(request, peeked) if request.body_exists else None
        http.take_head(await runtime.client.send(upstream, config.settings.upstream_retries, stream=stream, raw=True))
        return await http.relay_rest()

    async def _send_status(self, http: Exchange, caller: Caller, ids: ExplicitIds) -> None:
        """Only a proxy that is one person's tells an agent what all have spent."""
        settings = self._runtime.config.settings
        personal = settings.listen.is_loopback and not (
            settings.teams or caller.key or self._runtime.doorkeeper.access.known.keyed_teams
        )
        try:
            view = await status(self._runtime, ids, of_everyone=personal and "://" not in (settings.store or ""))
        except StoreError:
            raise ProxyError(503, "unavailable", "the store is out of reach") from None
        http.response = web.Response(body=dumps(view), content_type="application/json")

    async def _send_budgets(self, http: Exchange, caller: Caller) -> None:
        read = partial(budget_views.binding, team=caller.team, payer=self._payer(http.request, caller))
        try:
            view = await self._runtime.transactions.run(read, writes=False)
        except StoreError:
            raise ProxyError(503, "unavailable", "the store is out of reach") from None
        http.response = web.Response(body=dumps(view | {"next": None}), content_type="application/json")

    def _socket_turn(self, request: web.BaseRequest, url: UrlPrefix, key: Key | None, added: Mapping[str, str]) -> Turn:
        """A turn as a POST to this URL would give. `added` is the headers that one message brings."""
        if not _takes_sockets(route := routes.find_route("POST", url.path), url):
            raise _no_socket()
        provider = (turn := self._turn(request, url, key, route, added)).upstream.provider
        route = routes.find_route("POST", url.path, provider.path(url.path))
        if provider.signer or not _takes_sockets(route, url):  # a signature covers one request, and no socket's turns
            raise _no_socket()
        return turn

    def _turn(
        self, request: web.BaseRequest, url: UrlPrefix, key: Key | None, route: Route, added: Mapping[str, str]
    ) -> Turn:
        """A request that is known to be a turn, checked and routed by the settings in force now."""
        config = self._runtime.config
        caller = self._identify(config, request, url, self._shown(config, request, url), key)
        team, ids = caller.team, caller.ids
        provider = config.providers.choose(url, route, request.headers)
        headers = CIMultiDict(request.headers)
        headers.update({name: value for name, value in added.items() if name.lower() not in _CALLER_HEADERS})
        upstream, claim = self._upstream(config, request, url, route, provider, caller, is_turn=True)
        hints = _hints(request, url, team, headers)
        return Turn(
            config,
            route.api or routes.OTHER,
            ids,
            hints,
            upstream,
            team,
            _traceparent(request),
            self._payer(request, caller),
            claim,
        )

    def _payer(self, request: web.BaseRequest, caller: Caller) -> Payer:
        return read_payer(request.headers, caller.payer or self.payer)

    def _shown(self, config: Config, request: web.BaseRequest, url: UrlPrefix) -> Shown:
        """The credentials of a request that is no web page's, and has no withdrawn token."""
        runtime, credentials = self._runtime, config.credentials
        config.browsers.check_agents(request.headers, runtime.page_origin, holds_key=credentials.holds_any)
        shown = credentials.read(request.headers, url.query, takes_keys=not runtime.private)
        runtime.doorkeeper.refuse_withdrawn(shown.strangers)
        return shown

    def _identify(
        self, config: Config, request: web.BaseRequest, url: UrlPrefix, shown: Shown, key: Key | None
    ) -> Caller:
        with_token = None if self._runtime.private else config.credentials.teams_with_token
        return identify(config.settings, with_token, shown, key, url, request.headers, self.forced)

    def _claim(self, config: Config, caller: Caller, *, on_held_key: bool) -> Claim | None:
        if self._runtime.private:
            return None
        doorkeeper = self._runtime.doorkeeper
        if on_held_key and config.credentials.teams_with_token and not (caller.is_known or caller.team):
            raise doorkeeper.refusal(None, NEEDS_TOKEN)
        doorkeeper.judge(claim := caller.claim(doorkeeper.access, on_held_key=on_held_key))
        return claim

    def _upstream(
        self,
        config: Config,
        request: web.BaseRequest,
        url: UrlPrefix,
        route: Route,
        provider: Provider,
        caller: Caller,
        *,
        is_turn: bool,
    ) -> tuple[UpstreamRequest, Claim | None]:
        """The request as the provider is to get it, and what the store must bear out first."""
        lends = config.credentials.lends(provider, request.headers, url.query)
        lent = lends and route.may_use_held_key
        asks_for_stored = lends and not lent and caller.is_known and bool(stored_id_in(url.path))
        claim = self._claim(config, caller, on_held_key=lent or asks_for_stored)
        headers = forwarded(request.headers, ENCODING if is_turn else ())
        if is_turn:
            headers["Accept-Encoding"] = "identity"
        if self._runtime.private and (key := request.headers.get(OWN_HEADER)) and key not in caller.shown.ours:
            headers[OWN_HEADER] = printable(key, 1000)  # it is for another turnstop upstream
        query = config.credentials.apply(provider.name, route, headers, url.query, caller.shown.ours, lent=lent)
        return UpstreamRequest(provider.for_request(route, headers), request.method, url.path, query, headers), claim

    def _check_unseen(self, config: Config, caller: Caller, fault: ProxyError) -> None:
        """A body that could not be looked into may be a turn, so it passes only where uncounted ones do."""
        if config.settings.unmetered == "refuse" and config.must_count(caller.team):
            if fault.status == 413:
                self._runtime.emit(
                    RefusalEvent(run=caller.ids.run_id or None, team=caller.team or None, reason=TOO_LARGE)
                )
            raise fault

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


def _stored_ids_in(peeked: Peeked) -> list[str]:
    """What a request for a count of tokens would continue."""
    if peeked.fault:
        raise peeked.fault
    try:
        prompt = routes.RESPONSES.prompt(Document(peeked.json, routes.RESPONSES.layout), "")
    except (ValueError, RecursionError) as error:
        raise unreadable(error) from None
    return [prompt.continues, prompt.conversation]


async def _route_as_sent(
    config: Config, request: web.BaseRequest, url: UrlPrefix, provider: Provider
) -> tuple[Route, Peeked | None]:
    """The route of the URL that the provider would get, and the body's start if the URL does not tell enough."""
    route = routes.find_route(request.method, url.path, provider.path(url.path))
    if not route.depends_on_body:
        return route, None
    peeked = await peek(request, config.settings.max_request_bytes)
    return route.with_body(peeked.json), peeked


def _error_format(request: web.BaseRequest, url: UrlPrefix, route: Route) -> Api:
    """The API in whose shape this client expects an error."""
    hints = {route.provider, url.prefix.get("p"), *marked_providers(url, request.headers)}
    return route.api or routes.api_of(hints)
