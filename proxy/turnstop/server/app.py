"""A whole proxy: it builds the parts, listens, reloads, and drains at the end."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from turnstop.apis.other import Other
from turnstop.apis.routes import APIS
from turnstop.errors import SetupError, StoreError
from turnstop.events import BudgetEvent, Event, StopEvent, StoreErrorEvent, UnlinkedEvent
from turnstop.limits import views
from turnstop.limits.access.keys import digest_of
from turnstop.limits.audit import ADMIN
from turnstop.limits.budgets.payer import Payer
from turnstop.limits.control import record_reload
from turnstop.limits.messages import with_flags
from turnstop.limits.request import ExplicitIds
from turnstop.prices import keep_prices_fresh
from turnstop.server.admin import Admin
from turnstop.server.config import Config
from turnstop.server.handler import RequestHandler
from turnstop.server.runtime.services import Runtime
from turnstop.server.runtime.transactions import ANSWER_SECONDS
from turnstop.server.upstream import HEADER_BYTES
from turnstop.settings import state
from turnstop.settings.flags import as_flags
from turnstop.settings.schema import Settings
from turnstop.settings.values import ListenAddress
from turnstop.stores.opening import open_store
from turnstop.telemetry.dispatch import Dispatcher, Sink
from turnstop.telemetry.metrics import Metrics
from turnstop.telemetry.traces import open_traces
from turnstop.telemetry.webhooks import Webhooks

DRAIN_SECONDS = 21.0  # with what follows it, the exit comes within 25 s
NEED_RESTART = ("listen", "admin_listen", "store")

# aiohttp would log a malformed request with a traceback that quotes it, keys and all.
_LOGGER = logging.getLogger("turnstop.server")
_LOGGER.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))
_OPTIONS: dict[str, Any] = {"logger": _LOGGER, "access_log": None}


class App:
    url: str
    admin_url: str
    runtime: Runtime

    def __init__(
        self,
        settings: Settings,
        sinks: Sequence[Sink] = (),
        *,
        admin: bool = True,
        clock: Callable[[], float] = time.time,
        read_settings: Callable[[], Settings] | None = None,
        command_flags: str = "",
    ) -> None:
        """A reload calls `read_settings`. Without it, a reload reads only the key files again.

        `command_flags` lead a command to a proxy that has no admin listener.
        """
        self.config = Config.of(settings, _listener_flag(settings.admin_listen) if admin else command_flags)
        self._read_settings = read_settings or (lambda: settings)
        self._reloading = asyncio.Lock()
        self._price_refresh: asyncio.Task[None] | None = None
        self._drain_seconds, self._progress = DRAIN_SECONDS, asyncio.Event()
        self._emit = Dispatcher(
            [*[self._add_command_flags] * bool(self.config.command_flags), *sinks, _warn_of_unlinked]
        )
        self._has_admin = admin
        self._clock = clock

    def force(self, session: str, run: str) -> None:
        """Put all later traffic in this run."""
        self._handler.forced = ExplicitIds(session, run)

    async def charge_to(self, payer: Payer) -> None:
        """Give all later traffic this user and these labels. A turnstop upstream is told them, and no provider."""
        self._handler.payer, others = payer, self.config.providers.not_public()
        found = await asyncio.gather(*map(self.runtime.client.is_turnstop, others))
        self.runtime.turnstops = {provider.name for provider in compress(others, found)}

    async def reload(self, actor: str = ADMIN) -> dict[str, list[str]]:
        """Put the settings and key files in force as they are now. Raises SetupError, and then changes nothing."""
        async with self._reloading:
            try:
                config, needs_restart = await asyncio.to_thread(self._read_config)
                await self._check_someone_gets_in(config)
            except SetupError as error:
                self._metrics.set_reload_success(False)
                _LOGGER.warning("turnstop: the reload failed, so the old settings stay: %s", error)
                raise
            await self._apply(config, actor)
        waiting = f"; these need a restart: {', '.join(needs_restart)}" if needs_restart else ""
        _LOGGER.warning("turnstop: reloaded the settings%s", waiting)
        return {"needs_restart": needs_restart}

    async def _check_someone_gets_in(self, config: Config) -> None:
        """Beyond loopback a held key is only for those with a token or a key, so there must be some."""
        if config.credentials.admits_only_keys:
            await self.runtime.transactions.run((access := self.runtime.doorkeeper.access).refresh, writes=False)
            if not access.known.keyed_teams:
                raise SetupError(
                    f"listen: a proxy that holds a key needs client_token, teams' tokens, or a key from "
                    f"`turnstop keys add`, to listen on {config.settings.listen}"
                )

    def _read_config(self) -> tuple[Config, list[str]]:
        """Keys that need a restart keep their values, so that the rest is checked against what is really in force."""
        old, new = self.config.settings, self._read_settings()
        keys = NEED_RESTART if new.admin_token else (*NEED_RESTART, "admin_token")
        kept = {key: getattr(old, key) for key in keys if getattr(old, key) != getattr(new, key)}
        return Config.of(new.model_copy(update=kept), self.config.command_flags, self.config), list(kept)

    async def _apply(self, config: Config, actor: str) -> None:
        runtime, old, new = self.runtime, self.config.settings, config.settings
        self.config = runtime.config = config
        runtime.transactions.settings = new
        self._metrics.add_providers(config.providers.names)
        self._metrics.set_reload_success(True)
        await self._remember_tokens()
        runtime.paused.wake_all()
        if new.prices_url != old.prices_url:
            await self._refresh_prices_from(new.prices_url)
        with contextlib.suppress(StoreError):  # then it is not recorded, and turns in flight keep their deadlines
            await runtime.transactions.run(lambda repo: record_reload(repo, actor))

    async def _remember_tokens(self) -> None:
        """A generated token is not stored, or those of many short-lived pods would push out the withdrawn ones."""
        given = map(digest_of, filter(None, [self.config.settings.admin_token]))
        digests = self.config.credentials.digests.union(given)
        await self.runtime.doorkeeper.remember(digests, only_here=[digest_of(self._admin_token)])

    async def _refresh_prices_from(self, url: str | None) -> None:
        if self._price_refresh:
            self._price_refresh.cancel()
            await asyncio.wait([self._price_refresh])
        self._price_refresh = asyncio.create_task(keep_prices_fresh(url)) if url else None

    async def show_run(self, run_id: str) -> views.View | None:
        return await self.runtime.transactions.run(lambda repo: views.show_run(repo, run_id), writes=False)

    async def settled(self, seconds: float = ANSWER_SECONDS) -> None:
        """Wait, for at most this long, until every turn has been settled."""
        await self._wait_while(lambda: self.runtime.reservations.unsettled, lambda: seconds)

    @property
    def drain_seconds(self) -> float:
        """How long the turns in flight get at the exit. A second Ctrl-C shortens it while they are waited for."""
        return self._drain_seconds

    @drain_seconds.setter
    def drain_seconds(self, seconds: float) -> None:
        self._drain_seconds = seconds
        self._progress.set()

    async def _wait_while(self, busy: Callable[[], object], seconds: Callable[[], float]) -> None:
        progress, since = self._progress, time.monotonic()
        with contextlib.suppress(TimeoutError):
            while busy() and (left := since + seconds() - time.monotonic()) > 0:
                progress.clear()
                await asyncio.wait_for(progress.wait(), left)

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        settings = self.config.settings
        webhooks = Webhooks.as_set_in(lambda: self.config.settings)
        self._emit.sinks.append(webhooks)
        stack.push_async_callback(webhooks.close)  # after the runtime, which emits to the last
        if spans := open_traces():
            self._emit.sinks.append(spans)
            stack.push_async_callback(spans.close)
        await self._refresh_prices_from(settings.prices_url)
        stack.push_async_callback(self._refresh_prices_from, None)
        self.runtime = runtime = Runtime(
            self.config, open_store(state.store_location(settings)), self._clock, self._emit, self._progress
        )
        stack.push_async_callback(runtime.close)
        runtime.private = not self._has_admin
        if self._has_admin:
            self._admin_token = state.admin_token(settings, generate=True)
            await self._remember_tokens()
        await self._check_someone_gets_in(self.config)
        self._handler = RequestHandler(runtime)
        limits: dict[str, Any] = {"max_field_size": HEADER_BYTES, "max_line_size": 1 << 16}
        server = web.Server(
            self._handler.handle, handler_cancellation=True, auto_decompress=False, **limits, **_OPTIONS
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        stack.push_async_callback(self._runner.cleanup)
        self.url = await _listen(self._runner, "listen", settings.listen)
        runtime.listen = self.url.removeprefix("http://")
        if self._has_admin:
            apis = [api.name for api in (*APIS, Other)]
            self._metrics = metrics = Metrics(
                apis,
                self.config.providers.names,
                runtime.live,
                runtime.in_flight.__len__,
                paused=runtime.paused.runs,
                store_used=lambda: runtime.transactions.store_used_ratio,
                clock=self._clock,
            )
            webhooks.on_failure = metrics.count_webhook_failure
            self._emit.sinks.append(metrics)
            admin = Admin(runtime, metrics, self._admin_token, self.reload)
            runner = web.AppRunner(admin.application(), shutdown_timeout=0.1, **_OPTIONS)
            stack.push_async_callback(runner.cleanup)
            self.admin_url = runtime.page_origin = await _listen(runner, "admin_listen", settings.admin_listen)

    def _add_command_flags(self, event: Event) -> None:
        """The first sink, so that all others see the whole command."""
        if isinstance(event, BudgetEvent | StopEvent):
            event.message = with_flags(event.message, self.config.command_flags)

    async def __aexit__(self, *exception: object) -> None:
        async with self._stack:
            await self._drain()

    async def _drain(self) -> None:
        runtime, unsettled = self.runtime, self.runtime.reservations.unsettled
        runtime.closing = True
        runtime.paused.wake_all()
        for site in self._runner.sites:
            await site.stop()
        await self._wait_while(lambda: self._handler.requests_open or unsettled, lambda: self.drain_seconds)
        runtime.in_flight.cancel_for_shutdown()
        await self._wait_while(lambda: self._handler.requests_open or unsettled, lambda: 0.3)
        await self._runner.cleanup()
        if unsettled:
            runtime.reservations.catch_up()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1.5):
                await self.settled()
                await runtime.report_ended_runs(list(runtime.live), only_idle=False)
                await runtime.reservations.sign_off()
        if unsettled:
            self._emit(
                StoreErrorEvent(message=f"the proxy exits with turns that the store never took: {len(unsettled)}")
            )


def _listener_flag(address: ListenAddress) -> str:
    """Empty where a command looks by default, and for a port that the system picks.

    The store is never named, since with it an agent would need no admin token.
    """
    usual = Settings().admin_listen
    found = not address.port or (address.port == usual.port and address.host in (usual.host, "0.0.0.0", "localhost"))
    return "" if found else as_flags({"admin_listen": address})


def _warn_of_unlinked(event: Event) -> None:
    if isinstance(event, UnlinkedEvent):
        _LOGGER.warning(event.message)


async def _listen(runner: web.BaseRunner, key: str, address: ListenAddress) -> str:
    await runner.setup()
    try:
        await web.TCPSite(runner, address.host, address.port, backlog=4096).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise SetupError(f"{key}: cannot listen on {address}: {cause}") from None
    return f"http://{ListenAddress(address.host, runner.addresses[0][1])}"
