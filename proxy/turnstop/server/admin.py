"""The admin listener: health and metrics for anyone, and control for whoever has the token."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import msgspec
import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from turnstop.digest import printable
from turnstop.errors import SetupError, StoreError
from turnstop.limits import control, views
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View
from turnstop.server.routing.credentials import is_token
from turnstop.server.runtime.services import Runtime
from turnstop.settings.load import validate
from turnstop.settings.schema import RunLimits
from turnstop.settings.values import ID, ID_RULE
from turnstop.telemetry.metrics import Metrics

PAGE, LARGEST_PAGE = 100, 1000
_OPEN_PATHS = ("/healthz", "/readyz", "/metrics")
_SCOPES: dict[control.Target, str] = {"run": "/runs/{run}", "session": "/sessions/{session}", "all": ""}
_RUN_ID = re.compile(f"{ID.pattern}(:{ID.pattern})?")
_CURSOR = re.compile(rf"[0-9.]{{17}}:{_RUN_ID.pattern}")


class Admin:
    def __init__(self, runtime: Runtime, metrics: Metrics, token: str) -> None:
        self._runtime = runtime
        self._transactions = runtime.transactions
        self._metrics = metrics
        self._token = token

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard])
        app.add_routes(
            [
                web.get("/healthz", self._health),
                web.get("/readyz", self._ready),
                web.get("/metrics", self._scrape),
                web.get("/runs", self._list_runs),
                web.get("/runs/{run}", self._on("run", views.show_run, writes=False)),
                web.put("/runs/{run}", self._set_limits),
                web.get("/sessions/{session}", self._on("session", views.show_session, writes=False)),
            ]
        )
        for kind, path in _SCOPES.items():
            app.router.add_post(f"{path}/stop", self._on(kind, partial(control.stop, kind)))
            app.router.add_post(f"{path}/resume", self._on(kind, partial(control.resume, kind)))
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if request.path not in _OPEN_PATHS and not (
            scheme.lower() == "bearer" and is_token(given.strip(), self._token)
        ):
            return _error(401, "send admin_token as `Authorization: Bearer`", {"WWW-Authenticate": "Bearer"})
        try:
            return await handler(request)
        except SetupError as error:
            return _error(400, str(error))
        except StoreError as error:
            return _error(503, str(error), {"Retry-After": "1"})
        except web.RequestPayloadError:
            return _error(400, "the request body cannot be read")
        except web.HTTPError as error:
            allow = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
            return _error(error.status, error.text or error.reason, allow)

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
        return web.Response(body=self._metrics.render(window), headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _on(self, kind: str, rule: Callable[[Repository, str], View | None], *, writes: bool = True) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            name = _id(request, kind) if kind != "all" else ""
            view = await self._transactions.run(lambda repo: rule(repo, name), writes=writes)
            if view is None:
                return _error(404, f"there is no {kind} {name}")
            if writes:
                await self._runtime.apply_control_changes()
            return _json(dated(view) | ({"mode": self._runtime.config.settings.mode} if writes else {}))

        return handle

    async def _set_limits(self, request: web.Request) -> web.StreamResponse:
        try:
            given = msgspec.json.decode(await request.read(), type=dict)
        except (ValueError, RecursionError) as error:
            raise SetupError(f"the body must be a JSON object of limits: {error}") from None
        limits = validate(RunLimits, given).model_dump(include=set(given))
        return await self._on("run", lambda repo, run: control.set_limits(repo, run, limits))(request)

    async def _list_runs(self, request: web.Request) -> web.Response:
        query = {key: value for key, value in request.query.items() if value}
        state, session, cursor = (query.pop(key, None) for key in ("state", "session", "cursor"))
        limit = query.pop("limit", str(PAGE))
        if query:
            raise SetupError(f"unknown parameter '{printable(next(iter(query)))}'; use state, session, limit or cursor")
        if state and state not in views.STATES:
            raise SetupError(f"state: expected one of {', '.join(views.STATES)}")
        if not re.fullmatch("[0-9]{1,4}", limit) or not 1 <= int(limit) <= LARGEST_PAGE:
            raise SetupError(f"limit: expected a number from 1 to {LARGEST_PAGE}")
        if cursor and not _CURSOR.fullmatch(cursor):
            raise SetupError("cursor: expected the `next` of an earlier page")
        runs: list[View] = []
        while True:  # in short transactions, so that a long search holds up no turn
            page = partial(
                views.list_runs, wanted=views.RunFilter(state, session), cursor=cursor, most=int(limit) - len(runs)
            )
            found, cursor = await self._transactions.run(page, writes=False)
            runs += found
            if cursor is None or len(runs) == int(limit):
                return _json({"runs": [dated(run) for run in runs], "next": cursor})


def dated(view: View) -> View:
    """The rules count in seconds since 1970. The control API and the report of `exec` give dates."""
    if "started_at" not in view:
        return view
    return view | {"started_at": msgspec.to_builtins(datetime.fromtimestamp(view["started_at"], UTC))}


def _id(request: web.Request, kind: str) -> str:
    name = request.match_info[kind]
    if not (_RUN_ID if kind == "run" else ID).fullmatch(name):
        raise SetupError(f"the {kind} id is malformed: {ID_RULE}")
    return name


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(content), content_type="application/json", headers=headers)


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return _json({"error": {"message": printable(message, 2000)}}, status, headers)
