"""The admin listener: health, metrics and the page for anyone, and control as `control/roles.py` allows."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from turnstop import page
from turnstop.digest import printable
from turnstop.errors import RuleError, SetupError, StoreError
from turnstop.limits import views
from turnstop.limits.access.keys import PREFIX, digest_of
from turnstop.limits.audit import ADMIN
from turnstop.limits.request import ExplicitIds, read_hints
from turnstop.limits.views import View
from turnstop.server.control.budgets import Fullest
from turnstop.server.control.calls import Call, ConflictError, NotFoundError
from turnstop.server.control.calls import dated as dated
from turnstop.server.control.lists import narrowed_overview
from turnstop.server.control.roles import ForbiddenError, Person, Role, authorize, permission
from turnstop.server.control.routes import ROUTES, Route
from turnstop.server.control.status import status
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing.credentials import OWN_HEADER, is_token
from turnstop.server.runtime.services import Runtime
from turnstop.telemetry.metrics import Metrics

_PERSON = web.RequestKey("person", Person)


class Admin:
    def __init__(
        self, runtime: Runtime, metrics: Metrics, token: str, reload: Callable[[str], Awaitable[View]] | None = None
    ) -> None:
        """`reload` reads the settings again, and raises SetupError if they are bad."""
        self._runtime = runtime
        self._transactions = runtime.transactions
        self._metrics = metrics
        self._fullest = Fullest(runtime.transactions)
        self._token = token
        self._reload = reload

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.add_routes(
            [
                web.get("/healthz", self._health),
                web.get("/readyz", self._ready),
                web.get("/metrics", self._scrape),
                web.get("/me", self._me),
                web.get("/overview", self._overview),
                web.get("/status", self._status),
                web.post("/reload", self._read_settings_again),
                *(web.route(method, path, partial(self._serve, route)) for (method, path), route in ROUTES.items()),
            ]
        )
        page.add_page(app)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._runtime.config.browsers.check_admin(request.headers)
            await self._let_in(request)
            return await handler(request)
        except ProxyError as error:
            extra = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(error.status)
            return _error(error.status, error.message.removeprefix("turnstop: "), extra)
        except ForbiddenError as error:
            return _error(403, str(error))
        except SetupError as error:
            return _error(400, str(error))
        except NotFoundError as error:
            return _error(404, str(error))
        except ConflictError as error:
            return _json({"error": {"message": printable(str(error), 2000)}} | error.view, 409)
        except RuleError as error:
            return _error(500, str(error))
        except StoreError as error:
            return _error(503, str(error), {"Retry-After": "1"})
        except web.RequestPayloadError:
            return _error(400, "the request body cannot be read")
        except web.HTTPError as error:
            allow = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
            return _error(error.status, error.text or error.reason, allow)

    async def _let_in(self, request: web.Request) -> None:
        """A request for no route needs a credential too, and is then told so."""
        resource = request.match_info.route.resource
        path = resource.canonical if resource else request.path
        if path in page.PATHS or permission(request.method if resource else "GET", path)[0] is Role.ANYONE:
            return
        request[_PERSON] = person = await self._person(request.headers)
        if resource:
            await authorize(self._transactions, person, request.method, path, request.match_info.get("id", ""))

    async def _person(self, headers: Mapping[str, str]) -> Person:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = (headers.get(OWN_HEADER) or (bearer if scheme.lower() == "bearer" else "")).strip()
        if is_token(given, self._runtime.config.settings.admin_token or self._token):  # a reload may have changed it
            return Person()
        if given.startswith(PREFIX):
            return Person.holding(await self._runtime.doorkeeper.reread(digest_of(given)))
        raise ProxyError(401, "", "send admin_token, or a viewer's or an approver's key, as `Authorization: Bearer`")

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _ready(self, request: web.Request) -> web.Response:
        if self._runtime.closing:
            return web.Response(status=503, text="shutting down\n")
        if self._runtime.config.settings.enforcing and not self._transactions.healthy:
            return web.Response(status=503, text="the store is out of reach\n")
        return web.Response(text="ready\n")

    async def _scrape(self, request: web.Request) -> web.Response:
        window = None
        with contextlib.suppress(StoreError, TimeoutError):  # the other metrics matter most when the store is down
            async with asyncio.timeout(0.5):
                window = await self._transactions.run(views.window_usages, writes=False)
        budgets = await self._fullest.usages()
        return web.Response(body=self._metrics.render(window, budgets), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _serve(self, route: Route, request: web.Request) -> web.Response:
        view = await route(self._transactions, await self._call(request))
        if request.method in ("POST", "PUT"):
            await self._runtime.apply_control_changes()
        return _json(view)

    async def _call(self, request: web.Request) -> Call:
        person = request[_PERSON]
        teams = person.teams(self._transactions.settings)
        return Call(request.match_info.get("id", ""), request.query, await request.read(), person.actor, teams)

    async def _me(self, request: web.Request) -> web.Response:
        return _json(request[_PERSON].view())

    async def _overview(self, request: web.Request) -> web.Response:
        view = await self._transactions.run(partial(views.overview, busy=self._runtime.busy_runs()), writes=False)
        view = dated(view) | {key: [dated(each) for each in view[key]] for key in ("runs", "teams")}
        call = await self._call(request)
        return _json(view if call.teams is None else await narrowed_overview(self._transactions, call, view))

    async def _status(self, request: web.Request) -> web.Response:
        ids = ExplicitIds(read_hints(request.headers).session)
        return _json(await status(self._runtime, ids, of_everyone=True))

    async def _read_settings_again(self, request: web.Request) -> web.Response:
        if not self._reload:
            raise SetupError("this proxy has no settings to read again")
        return _json(await self._reload(ADMIN))


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(
        status=status, body=msgspec.json.encode(content), content_type="application/json", headers=headers
    )


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return _json({"error": {"message": printable(message, 2000)}}, status, headers)
