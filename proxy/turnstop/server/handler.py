"""The agents' listener. It authenticates a request, and routes it: a turn, a paid call, a fetch, or the rest."""

from collections.abc import Mapping
from functools import partial

from aiohttp import web

from turnstop.apis import routes
from turnstop.apis.base import Api
from turnstop.apis.document import Document
from turnstop.apis.other import names_a_model
from turnstop.apis.routes import Purpose, Route, stored_id_in
from turnstop.events import TOO_LARGE, UNMETERED, RefusalEvent, StopEvent
from turnstop.limits.budgets.payer import NOBODY
from turnstop.limits.request import ExplicitIds
from turnstop.server import own_routes
from turnstop.server.config import Config
from turnstop.server.http.body import send_100_continue
from turnstop.server.http.errors import ProxyError, limit_error, shutting_down, unreadable
from turnstop.server.http.exchange import Exchange
from turnstop.server.incoming import Incoming
from turnstop.server.paid.call import HttpCall
from turnstop.server.routing.browsers import is_preflight
from turnstop.server.routing.peek import Peeked, peek, whole_body
from turnstop.server.routing.providers import Provider, marked_providers
from turnstop.server.routing.url_prefix import MAX_PATH, UrlPrefix
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.fetch import fetch_of
from turnstop.server.turn.http import HttpTransport
from turnstop.server.turn.pipeline import serve_turn
from turnstop.server.turn.state import Turn
from turnstop.server.websocket.connection import serve_socket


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
                await _authenticate_and_serve(
                    Incoming(self._runtime, request, url, self.forced, self.payer), http, route
                )
                response = http.response if http.response is not None else web.Response(status=502)  # it was aborted
        except ProxyError as error:
            response = error.response(_error_format(request, url, route))
        finally:
            self.requests_open -= 1
            self._runtime.progress.set()
        if cors and not response.prepared:
            response.headers.update(cors)
        return response


async def _authenticate_and_serve(incoming: Incoming, http: Exchange, route: Route) -> None:
    try:
        await incoming.authenticate()
        await _serve(incoming, http, route)
    except ProxyError as error:
        if incoming.key and 401 < error.status < 500:  # a revoked key is told nothing else
            await incoming.runtime.doorkeeper.reread(incoming.key.digest)
        raise


async def _serve(incoming: Incoming, http: Exchange, route: Route) -> None:
    runtime, request, url = incoming.runtime, incoming.request, incoming.url
    if runtime.closing:
        raise shutting_down()
    if "websocket" in request.headers.get("upgrade", "").lower():
        return await serve_socket(runtime, http, partial(_socket_turn, incoming))
    if own := own_routes.OWN_ROUTES.get((request.method, url.path)):
        http.response = await own_routes.answer(incoming, own)
        return None
    if checked := route.purpose is Purpose.UNMETERED:  # it may be a route of no provider that is set up
        _check_unmetered(incoming, route)
    provider = incoming.config.providers.choose(url, route, request.headers)
    route, peeked = await _route_as_sent(incoming.config, request, url, provider)
    if route.purpose is Purpose.UNMETERED and not checked:
        _check_unmetered(incoming, route)
    if peeked and peeked.fault and route.purpose is Purpose.UNKNOWN:
        _check_unseen(incoming, peeked.fault)

    transport, reroute = HttpTransport(runtime.client, http), partial(incoming.turn_anew, route)
    if route.call:
        with HttpCall(request, route.call, _error_format(request, url, route), peeked.read if peeked else b"") as kind:
            return await serve_turn(runtime, incoming.turn(route, provider), transport, reroute, kind)
    if route.purpose is Purpose.TURN or (not route.api and peeked and names_a_model(peeked.json)):
        turn = incoming.turn(route, provider)
        turn.upstream.body, peeked = peeked.read if peeked else None, None  # so that it is freed once it is sent
        return await serve_turn(runtime, turn, transport, reroute)
    if route.purpose is Purpose.FETCH:
        return await serve_turn(
            runtime, incoming.turn(route, provider), transport, reroute, fetch_of(route.response_id)
        )
    return await _pass_on(incoming, http, route, provider, peeked)


async def _pass_on(incoming: Incoming, http: Exchange, route: Route, provider: Provider, peeked: Peeked | None) -> None:
    runtime, request, settings = incoming.runtime, incoming.request, incoming.config.settings
    upstream, claim = incoming.upstream(route, provider, in_the_clear=False)
    stored_ids = [stored_id_in(incoming.url.path)] if claim and claim.on_held_key and settings.teams else []
    if stored_ids == ["input_tokens"]:
        stored_ids = _stored_ids_in(peeked := await peek(request, settings.max_request_bytes))
    await runtime.doorkeeper.confirm(claim, stored_ids)
    if not peeked:
        await send_100_continue(request)
    stream = whole_body(request, peeked) if request.body_exists else None
    http.take_head(await runtime.client.send(upstream, settings.upstream_retries, stream=stream, raw=True))
    await http.relay_rest()


def _socket_turn(incoming: Incoming, added: Mapping[str, str]) -> Turn:
    """A turn as a POST to this URL would give. `added` is the headers that one message brings."""
    url = incoming.url
    if not _takes_sockets(route := routes.find_route("POST", url.path), url):
        raise _no_socket()
    provider = (turn := incoming.turn_anew(route, added)).upstream.provider
    route = routes.find_route("POST", url.path, provider.path(url.path))
    if provider.signer or not _takes_sockets(route, url):  # a signature covers one request, and no socket's turns
        raise _no_socket()
    return turn


def _check_unseen(incoming: Incoming, fault: ProxyError) -> None:
    """A body that could not be looked into may be a turn, so it passes only where uncounted ones do."""
    team, run = incoming.caller.team, incoming.caller.ids.run_id
    if incoming.config.settings.unmetered == "refuse" and incoming.config.must_count(team):
        if fault.status == 413:
            incoming.runtime.emit(RefusalEvent(run=run or None, team=team or None, reason=TOO_LARGE))
        raise fault


def _check_unmetered(incoming: Incoming, route: Route) -> None:
    emit, settings, team = incoming.runtime.emit, incoming.config.settings, incoming.caller.team
    run, session = incoming.caller.ids.run_id, incoming.caller.ids.session
    if settings.unmetered == "pass":
        return
    if incoming.config.must_count(team):
        emit(RefusalEvent(run=run or None, session=session or None, team=team or None, reason=UNMETERED))
        message = "this route generates text that cannot be counted. The setting `unmetered: pass` lets it through."
        api = _error_format(incoming.request, incoming.url, route)
        raise limit_error(settings, api, UNMETERED, message, run, session, incoming.hints().client)
    would_stop = partial(StopEvent, reason=UNMETERED, scope="request", mode="observe", used=None, allowed=None)
    emit(would_stop(run=run or None, team=team or None))


def _takes_sockets(route: Route, url: UrlPrefix) -> bool:
    return route.purpose is Purpose.TURN and route.api is routes.RESPONSES and url.path.endswith("/responses")


def _no_socket() -> ProxyError:
    return ProxyError(426, "websocket", "WebSocket turns on this route cannot be counted; use HTTP")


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
