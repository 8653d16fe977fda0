"""Run each scripted agent once through a private proxy, and gather what the proxy and the agents saw."""

import asyncio
from dataclasses import dataclass
from typing import Any

from aiohttp import ClientSession

from turnstop.demo.agent import run_agent
from turnstop.demo.private import SETTINGS, private_proxy
from turnstop.demo.scripts import SCRIPTS, Script
from turnstop.events import Event, StopEvent


@dataclass(frozen=True)
class Result:
    script: Script
    run: dict[str, Any]
    stop: StopEvent | None
    error: str | None


async def run_once() -> list[Result]:
    events: list[Event] = []
    async with private_proxy(SETTINGS, 0, [events.append]) as (proxy, target), ClientSession() as http:
        errors = await asyncio.gather(*(run_agent(http, target, script, f"/r/{script.name}", 0) for script in SCRIPTS))
        await proxy.settled()
        runs = [await proxy.show_run(script.name) or {} for script in SCRIPTS]
    stops = {event.run: event for event in events if isinstance(event, StopEvent)}
    return [
        Result(script, run, stops.get(script.name), error)
        for script, run, error in zip(SCRIPTS, runs, errors, strict=True)
    ]
