"""Keep a private proxy busy with live, paused and stopped runs, for a person to try the page on."""

import asyncio
import itertools
import random
import time
from collections.abc import Callable
from pathlib import Path

from aiohttp import ClientSession, ClientTimeout

from turnstop.demo.agent import Target, run_agent
from turnstop.demo.private import SETTINGS, private_proxy
from turnstop.demo.scripts import HELD, PAST, ROUTINE, Script
from turnstop.settings.load import load_settings

_PAGE_SETTINGS = Path(__file__).with_name("page.yaml")
_PACE = 2.0
_DAYS_OF_HISTORY, _DAY = 29, 86_400
_USERS = {"search": "ci-bot", "billing": "billing-dev", "support": "help-desk"}


class _Clock:
    """It starts in the past, so that the proxy itself counts the spending of earlier days."""

    days_behind = _DAYS_OF_HISTORY

    def __call__(self) -> float:
        return time.time() - self.days_behind * _DAY


async def run_for_page(show_link: Callable[[str], None]) -> None:
    """Runs until it is cancelled."""
    prices, clock = load_settings({}, SETTINGS).prices, _Clock()
    async with (
        private_proxy(_PAGE_SETTINGS, _PACE, clock=clock, prices=prices) as (proxy, target),
        asyncio.TaskGroup() as agents,
    ):
        while clock.days_behind:
            await _live_a_day(target, clock())
            await proxy.settled()
            clock.days_behind -= 1
        for team, script in HELD:
            agents.create_task(_run(target, team, script, script.name))
        for team, script in ROUTINE:
            agents.create_task(_repeat(target, team, script))
        show_link(f"{target.admin_url}/#token={target.admin_token}")


async def _live_a_day(target: Target, now: float) -> None:
    day = time.gmtime(now)
    jobs = random.choices(PAST, k=random.randint(3, 6) if day.tm_wday < 5 else 1)
    names = (f"{script.name}-{time.strftime('%m%d', day)}-{n}" for n, (_, script) in enumerate(jobs, 1))
    await asyncio.gather(*(_run(target, *job, name) for job, name in zip(jobs, names, strict=True)))


async def _repeat(target: Target, team: str, script: Script) -> None:
    for number in itertools.count(1):
        await _run(target, team, script, f"{script.name}-{number}")
        await asyncio.sleep(2 * _PACE)


async def _run(target: Target, team: str, script: Script, name: str) -> None:
    payer = {"x-turnstop-user": _USERS[team], "x-turnstop-labels": f"repo=acme/{team}"}
    async with ClientSession(headers=payer, timeout=ClientTimeout()) as http:  # a paused agent waits for long
        await run_agent(http, target, script, f"/t/{team}/r/{name}", _PACE)
