"""Run each scripted agent once through a private proxy, and gather what the proxy and the agents saw."""

import asyncio
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import ClientSession

from turnstop.demo.agent import Target, run_agent
from turnstop.demo.provider import scripted_provider
from turnstop.demo.scripts import SCRIPTS, Script
from turnstop.events import Event, StopEvent
from turnstop.server.app import App
from turnstop.settings.load import load_settings
from turnstop.settings.values import ListenAddress

_SETTINGS = Path(__file__).with_name("settings.yaml")
_FREE_PORT = ListenAddress("127.0.0.1", 0)


@dataclass(frozen=True)
class Result:
    script: Script
    run: dict[str, Any]
    stop: StopEvent | None
    error: str | None


async def run_once() -> list[Result]:
    events: list[Event] = []
    token = secrets.token_urlsafe()
    async with scripted_provider(_FREE_PORT, pace=0) as upstream:
        given = {"upstream": upstream, "listen": _FREE_PORT, "admin_listen": _FREE_PORT, "admin_token": token}
        async with App(load_settings(given, _SETTINGS), sinks=[events.append]) as proxy, ClientSession() as http:
            target = Target(proxy.url, proxy.admin_url, token)
            agents = (run_agent(http, target, script, f"/r/{script.name}", 0) for script in SCRIPTS)
            errors = await asyncio.gather(*agents)
            await proxy.settled()
            runs = [await proxy.show_run(script.name) or {} for script in SCRIPTS]
    stops = {event.run: event for event in events if isinstance(event, StopEvent)}
    return [
        Result(script, run, stops.get(script.name), error)
        for script, run, error in zip(SCRIPTS, runs, errors, strict=True)
    ]
