"""A whole proxy: its parts put together, its listeners, and an orderly end."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from turnstop.apis.routes import APIS
from turnstop.errors import SetupError
from turnstop.events import Event, StoreErrorEvent
from turnstop.limits.identity.resolve import ExplicitIds
from turnstop.prices import Prices
from turnstop.server.admin import Admin
from turnstop.server.handler import Gateway
from turnstop.server.http.client import HEADER_BYTES, Upstream
from turnstop.server.routing.credentials import Credentials
from turnstop.server.routing.providers import Providers
from turnstop.server.runtime.in_flight import Watch
from turnstop.server.runtime.reservations import Desk
from turnstop.server.runtime.transactions import Transactions
from turnstop.server.services import Services
from turnstop.settings import state
from turnstop.settings.schema import Settings
from turnstop.settings.values import ListenAddress
from turnstop.stores.opening import open_store
from turnstop.telemetry.live import LiveRuns
from turnstop.telemetry.metrics import Metrics

DRAIN_SECONDS = 21.0  # with what follows it, the exit comes within 25 s

# aiohttp would log a malformed request with a traceback that quotes it, keys and all.
_LOGGER = logging.getLogger("turnstop.server")
_LOGGER.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class App:
    url: str
    admin_url: str
    transactions: Transactions

    def __init__(
        self,
        settings: Settings,
        sinks: Sequence[Callable[[Event], None]] = (),
        *,
        admin: bool = True,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.keys = Credentials(settings)
        self.drain_seconds = DRAIN_SECONDS
        self._settings = settings
        self._sinks = list(sinks)
        self._has_admin = admin
        self._clock = clock

    def force(self, session: str, run: str) -> None:
        """Put all later traffic in this run."""
        self._gateway.forced = ExplicitIds(session, run)

    def _emit(self, event: Event) -> None:
        for sink in self._sinks:
            sink(event)

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        settings, clock = self._settings, self._clock
        providers = Providers(settings)
        self.transactions = Transactions(open_store(state.store_location(settings)), settings, clock, self._emit)
        stack.push_async_callback(self.transactions.close)
        upstream = Upstream(settings.upstream_retries, self._emit)
        stack.push_async_callback(upstream.close)
        self._live = LiveRuns(clock)
        self._sinks.append(self._live)
        self._desk = Desk(self.transactions, self._live)
        self._watch = Watch(self.transactions, self._desk, self._live)
        stack.callback(asyncio.create_task(self._watch.run()).cancel)
        prices = Prices(settings.prices)
        services = Services(settings, clock, self._emit, self.transactions, self._desk, self._watch, upstream, prices)
        self._gateway = gateway = Gateway(services, providers, self.keys)

        options: dict[str, Any] = {"logger": _LOGGER, "access_log": None}
        server = web.Server(
            gateway.handle,
            handler_cancellation=True,
            auto_decompress=False,
            max_field_size=HEADER_BYTES,
            max_line_size=1 << 16,
            **options,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        stack.push_async_callback(self._runner.cleanup)
        self.url = await _listen(self._runner, "listen", settings.listen)
        if self._has_admin:
            metrics = Metrics([api.name for api in APIS], providers.names, self._live, self._watch.turns.__len__)
            self._sinks.append(metrics)
            admin = Admin(services, metrics, state.admin_token(settings, generate=True), lambda: self._desk.closing)
            runner = web.AppRunner(admin.application(), shutdown_timeout=0.1, **options)
            stack.push_async_callback(runner.cleanup)
            self.admin_url = await _listen(runner, "admin_listen", settings.admin_listen)

    async def __aexit__(self, *exception: object) -> None:
        async with self._stack:
            await self._drain()

    async def _drain(self) -> None:
        self._desk.closing = True
        for site in self._runner.sites:
            await site.stop()
        await self._until_quiet(lambda: self.drain_seconds)
        for turn in list(self._watch.turns):
            turn.abandon()
        await self._until_quiet(lambda: 0.3)
        await self._runner.cleanup()
        if self.transactions.unsettled:
            self._desk.catch_up()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1.5):
                await self.transactions.idle()
                await self._watch.report_ended_runs(list(self._live), only_idle=False)
        if lost := len(self.transactions.unsettled):
            self._emit(StoreErrorEvent(message=f"the proxy exits with turns that the store never took: {lost}"))

    async def _until_quiet(self, seconds: Callable[[], float]) -> None:
        """The limit is asked for again and again, since a second Ctrl-C shortens it."""
        since = time.monotonic()
        while (self._gateway.requests_open or self.transactions.unsettled) and time.monotonic() - since < seconds():
            await asyncio.sleep(0.02)


async def _listen(runner: web.BaseRunner, key: str, address: ListenAddress) -> str:
    await runner.setup()
    try:
        await web.TCPSite(runner, address.host, address.port, backlog=4096).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise SetupError(f"{key}: cannot listen on {address}: {cause}") from None
    return f"http://{ListenAddress(address.host, runner.addresses[0][1])}"
