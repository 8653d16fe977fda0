"""Parallel agents, disconnects, provider faults, `kill -9` and a store outage, against the provider's own counts."""

import asyncio
import contextlib
import random
import sqlite3
from collections import Counter

import aiohttp
import pytest

from tests.support.agent import Agent
from tests.support.provider import APIS, Say
from tests.support.redis import free_port
from tests.support.rig import as_process, client, eventually

RUNS, AGENTS_PER_RUN, MAX_TURNS, MAX_TOKENS = 6, 3, 30, 25_000_000
# No estimate comes near this, so a run's tokens show how many finished turns were counted.
TURN_TOKENS = 1_000_000


@pytest.mark.parametrize("seed", [1])
async def test_counts_match_the_providers_through_disconnects_crashes_and_an_outage(
    request, start, provider, shared_store, clock, tmp_path, seed
):
    chance = random.Random(seed)
    taken_on, finished, delivered, abandoned, stops = Counter(), Counter(), Counter(), Counter(), {}

    async def script(seen):
        run, luck = seen.json["run"], chance.random()
        if luck < 0.1:
            return Say(status=chance.choice([429, 500, 529]))
        taken_on[run] += 1
        if seen.json["leaves"]:
            await asyncio.Event().wait()
        await asyncio.sleep(chance.random() / 10)
        finished[run] += 1
        return Say("Working.", [("ls", {"n": chance.random()})], prompt=10, output=TURN_TOKENS - 10)

    async def work(http, run, url):
        agent = Agent(
            http, f"{url}/r/{run}", chance.choice(APIS), stream=chance.random() < 0.5, prompt=str(chance.random())
        )
        while True:
            leaves = chance.random() < 0.1
            agent.extra = {"run": run, "leaves": leaves, "max_tokens": TURN_TOKENS, "max_output_tokens": TURN_TOKENS}
            agent.extra["generationConfig"] = {"maxOutputTokens": TURN_TOKENS}
            try:
                answer = await asyncio.wait_for(agent.turn(), 0.2 if leaves else None)
            except (TimeoutError, aiohttp.ClientError) as error:
                abandoned[run] += not isinstance(error, aiohttp.ClientConnectorError)
                await asyncio.sleep(0.1)
                continue
            delivered[run] += answer.ok
            if answer.reason:
                stops[run] = answer.reason
                return

    async def progress(total):
        await eventually(lambda: taken_on.total() >= total, 60)

    async def store_outage():
        if "://" in shared_store:
            request.getfixturevalue("redis").stop()
            await asyncio.sleep(1)
            return request.getfixturevalue("redis").start()
        with contextlib.closing(sqlite3.connect(shared_store, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            return await asyncio.sleep(3.5)

    provider.script = script
    limits = {"store": shared_store, "max_turns": MAX_TURNS, "max_total_tokens": MAX_TOKENS}
    steady, address = await start(**limits), f"127.0.0.1:{free_port()}"
    async with client() as http, asyncio.TaskGroup() as group:
        async with as_process(provider.url, tmp_path, listen=address, **limits) as doomed:
            urls = [steady.url, *[doomed.url] * (AGENTS_PER_RUN - 1)]
            agents = [group.create_task(work(http, f"run-{number}", url)) for number in range(RUNS) for url in urls]
            await progress(30)
            doomed.process.kill()
        async with as_process(provider.url, tmp_path, listen=address, **limits):
            await progress(90)
            await store_outage()
            await asyncio.gather(*agents)
            await asyncio.sleep(0.6)

    clock.skip(15)  # the dead proxy's reservations expire
    runs = await steady.runs()
    assert len(runs) == len(stops) == RUNS
    for run in runs:
        name, counted = run["id"], run["tokens"]["total"] // TURN_TOKENS
        assert taken_on[name] <= MAX_TURNS
        assert delivered[name] <= counted <= finished[name]
        # The killed proxy takes with it the usage of its turns in flight, and of no others.
        assert finished[name] - counted <= AGENTS_PER_RUN - 1
        assert counted * TURN_TOKENS <= MAX_TOKENS + TURN_TOKENS
        assert run["turns"] - run["estimated_turns"] == counted
        assert taken_on[name] <= run["turns"] <= delivered[name] + abandoned[name]
