"""Keep a private proxy busy with live, paused and stopped runs, for a person to try the page on."""

import asyncio
import itertools
from collections.abc import Callable
from pathlib import Path

from aiohttp import ClientSession, ClientTimeout

from turnstop.demo.agent import Target, run_agent
from turnstop.demo.private import SETTINGS, private_proxy
from turnstop.demo.scripts import HELD, ROUTINE, Script
from turnstop.settings.load import load_settings

_PAGE_SETTINGS = Path(__file__).with_name("page.yaml")
_PACE = 2.0


async def run_for_page(show_link: Callable[[str], None]) -> None:
    """Runs until it is cancelled."""
    prices = load_settings({}, SETTINGS).prices
    async with (
        private_proxy(_PAGE_SETTINGS, _PACE, prices=prices) as (_, target),
        ClientSession(timeout=ClientTimeout()) as http,  # a paused agent waits for as long as it takes
        asyncio.TaskGroup() as agents,
    ):
        for team, script in HELD:
            agents.create_task(run_agent(http, target, script, f"/t/{team}/r/{script.name}", _PACE))
        for team, script in ROUTINE:
            agents.create_task(_repeat(http, target, team, script))
        show_link(f"{target.admin_url}/#token={target.admin_token}")


async def _repeat(http: ClientSession, target: Target, team: str, script: Script) -> None:
    for number in itertools.count(1):
        await run_agent(http, target, script, f"/t/{team}/r/{script.name}-{number}", _PACE)
        await asyncio.sleep(2 * _PACE)
