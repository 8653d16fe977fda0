"""A proxy of the demo's own, on free loopback ports, in front of the scripted provider."""

import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from turnstop.demo.agent import Target
from turnstop.demo.provider import scripted_provider
from turnstop.server.app import App
from turnstop.settings.load import load_settings
from turnstop.settings.values import ListenAddress
from turnstop.telemetry.dispatch import Sink

SETTINGS = Path(__file__).with_name("settings.yaml")
_FREE_PORT = ListenAddress("127.0.0.1", 0)


@contextlib.asynccontextmanager
async def private_proxy(
    file: Path, pace: float, sinks: Sequence[Sink] = (), clock: Callable[[], float] = time.time, **settings: object
) -> AsyncIterator[tuple[App, Target]]:
    token = secrets.token_urlsafe()
    async with scripted_provider(_FREE_PORT, pace) as upstream:
        given = {"upstream": upstream, "listen": _FREE_PORT, "admin_listen": _FREE_PORT, "admin_token": token}
        async with App(load_settings(settings | given, file), sinks, clock=clock) as proxy:
            proxy.drain_seconds = 0
            yield proxy, Target(proxy.url, proxy.admin_url, token)
