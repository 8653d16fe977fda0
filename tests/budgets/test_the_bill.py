"""Under the default settings, a true bill keeps to a dollar limit, whatever the agents, the provider and the proxy do.

`BILL_SEEDS=100 pytest tests/budgets/test_the_bill.py` tries more mixes.
"""

import asyncio
import contextlib
import itertools
import os
import random
from dataclasses import dataclass, field

import aiohttp
import pytest
from aiohttp import web

from tests.support.agent import send
from tests.support.billing import MODEL, PRICES, BillingProvider, Item, cap_field, cap_of
from tests.support.provider import ALL_APIS, Say
from tests.support.rig import as_process, eventually

SEEDS = range(int(os.environ.get("BILL_SEEDS", 4)))
SCOPES = {
    "run": lambda dollars: {"max_cost_usd": dollars},
    "session": lambda dollars: {"session_max_cost_usd": dollars},
    "team": lambda dollars: {"team": "all", "teams": {"all": {"window": "365d", "window_max_cost_usd": dollars}}},
    "window": lambda dollars: {"window": "365d", "window_max_cost_usd": dollars},
}
PICTURE_DOLLARS = 0.04
ALL_PRICES = PRICES | {"painter": {"per_request": PICTURE_DOLLARS}, "embedder": {"input": 4, "output": 0}}
FATES = {"served": 12, "refused": 1, "broken": 1, "left": 2}


@dataclass
class Plan:
    fate: str
    wants: int
    begun: asyncio.Event = field(default_factory=asyncio.Event)


class Pause:
    """Where a reply stops midway: for good, for a moment, or to break off."""

    def __init__(self, plan, streamed):
        self.plan, self.streamed = plan, streamed

    async def wait(self):
        await asyncio.sleep(0.02)
        self.plan.begun.set()
        if self.plan.fate == "broken":
            raise asyncio.CancelledError  # on which aiohttp closes the connection
        await (asyncio.Event().wait() if self.streamed or self.plan.fate == "killed" else asyncio.sleep(0.05))


class TrueBill(BillingProvider):
    """It stops writing a stream whose reader has gone, and writes any other reply to its end."""

    def __init__(self):
        super().__init__()
        self.script, self.plans, self._turns = self._reply, {}, itertools.count()

    def planned(self, plan):
        self.plans[number := str(next(self._turns))] = plan
        return {"x-plan": number}

    async def _handle(self, request):
        if request.path.endswith("/images/generations"):
            self.bill.append(Item("", round(PICTURE_DOLLARS / 4e-6), 0))
            await asyncio.sleep(0.01)
            return web.json_response({"created": 1, "data": [{"b64_json": "QUJD"}]})
        if request.path.endswith("/embeddings"):
            self.bill.append(Item("", tokens := self.prompt_of(await request.json()), 0))
            return web.json_response({"data": [], "usage": {"prompt_tokens": tokens, "total_tokens": tokens}})
        return await super()._handle(request)

    def _reply(self, seen):
        plan, prompt = self.plans[seen.headers["x-plan"]], self.prompt_of(seen.json)
        if plan.fate == "refused":
            return Say(status=529)
        output = min(plan.wants, cap_of(seen) or plan.wants)
        say = Say("On " * 200, [("ls", {"page": next(self._turns)})], prompt, output, capped=output < plan.wants)
        if plan.fate != "served":
            say.midway = Pause(plan, seen.streamed)
        ends_early = plan.fate in ("broken", "killed") or (plan.fate == "left" and seen.streamed)
        self.bill.append(Item("", prompt, min(output, 75) if ends_early else output))
        return say


@pytest.fixture
async def provider():
    async with TrueBill() as provider:
        yield provider


def random_agent(rig, chance, at):
    api = chance.choice(ALL_APIS)
    options = {
        "model": MODEL,
        "stream": chance.random() < 0.5,
        "result": lambda _: "y " * chance.choice([1, 100, 3000]),
    }
    prompt = f"Task {chance.random()}. " + "x " * chance.choice([0, 200, 8000])
    return rig.agent(api, at, prompt=prompt, **options, **cap_field(api, chance.choice([None, 500, 32_000, 128_000])))


async def take_turn(agent, provider, plan):
    """Gives the answer, if the agent stayed for one and got it."""
    agent.headers = provider.planned(plan)
    asking, begun = asyncio.create_task(agent.turn()), asyncio.create_task(plan.begun.wait())
    await asyncio.wait([asking, begun] if plan.fate == "left" else [asking], return_when=asyncio.FIRST_COMPLETED)
    asking.cancel()
    begun.cancel()
    with contextlib.suppress(aiohttp.ClientError):
        return asking.result() if asking.done() else None


async def make_paid_call(agent, chance):
    picture, text = (
        {"model": "painter", "prompt": "A cat"},
        {"model": "embedder", "input": "word " * chance.randrange(1, 8000)},
    )
    path, body = chance.choice([("/v1/images/generations", picture), ("/v1/embeddings", text)])
    assert (await send(agent.http, "POST", agent.url + path, json=body)).status in (200, 402)


async def work_until_refused(agent, provider, chance):
    for _ in range(500):
        if chance.random() < 0.2:
            await make_paid_call(agent, chance)
        [fate] = chance.choices(list(FATES), list(FATES.values()))
        answer = await take_turn(agent, provider, Plan(fate, chance.choice([20, 300, 300, 3000, 12_000, 128_000])))
        if answer and answer.reason:
            return answer.reason
    raise AssertionError("never refused")


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_bill_keeps_to_the_limit_and_the_report_to_the_bill(start, provider, clock, tmp_path, request, seed):
    chance, scope = random.Random(seed), list(SCOPES)[seed % len(SCOPES)]
    limit, provider.bytes_per_token = chance.uniform(1, 4), chance.choice([3, 4, 5])
    store = ["memory", "sqlite", "memory", "memory", "redis"][seed % 5]
    shared = store != "memory" and request.getfixturevalue(store)
    settings = {"prices": ALL_PRICES, "max_turns": "off", "max_total_tokens": "off", **SCOPES[scope](limit)}
    settings["store"] = getattr(shared, "url", shared) or store

    def place():
        return {"run": "/r/job", "session": "/s/night"}.get(scope, "")

    if shared:
        async with as_process(provider.url, tmp_path, **settings) as doomed:
            plans = [Plan("killed", 300) for _ in range(3)]
            lost = asyncio.gather(*(take_turn(random_agent(doomed, chance, place()), provider, plan) for plan in plans))
            await eventually(lambda: all(plan.begun.is_set() for plan in plans))
            doomed.process.kill()
            await lost
        clock.skip(15)
    replicas = [await start(**settings) for _ in range(2 if shared else 1)]
    agents = [random_agent(chance.choice(replicas), chance, place()) for _ in range(chance.choice([1, 5, 30]))]
    reasons = await asyncio.gather(*(work_until_refused(agent, provider, chance) for agent in agents))
    for replica in replicas:
        await replica.proxy.settled()
    bill, report = provider.billed("dollars"), await replicas[0].control("GET", "/report")
    assert all("max_cost_usd" in reason for reason in reasons)
    assert 0.6 * limit <= bill <= 1.05 * limit
    assert sum(row["cost_usd"] for row in report["rows"]) == pytest.approx(bill, 0.1)
