"""Under `hard_limits`, a true bill passes no limit of any scope, and greedy agents still get most of one."""

import asyncio
import os
import random

import pytest

from tests.support.billing import MODEL, PRICES, BillingProvider, cap_field
from tests.support.provider import ALL_APIS

SEEDS = range(int(os.environ.get("HARD_LIMITS_SEEDS", 6)))
LIMITS = [
    ("max_total_tokens", "run"),
    ("session_max_cost_usd", "session"),
    ("window_max_tokens", "window"),
    ("max_cost_usd", "run"),
    ("session_max_total_tokens", "session"),
    ("window_max_cost_usd", "window"),
]


@pytest.fixture
async def provider():
    async with BillingProvider() as provider:
        yield provider


def unit_and_size(key, chance):
    tokens = chance.randrange(100_000, 400_000)
    return ("dollars", tokens / 100_000) if "cost" in key else ("tokens", tokens)


def random_agent(rig, chance, at, payer):
    api = chance.choice(ALL_APIS)
    return rig.agent(
        api,
        at,
        model=MODEL,
        stream=chance.random() < 0.5,
        prompt=f"Task {chance.random()}. " + "x " * chance.choice([0, 200, 4000]),
        headers={"x-payer": payer},
        result=lambda number: "y " * chance.choice([1, 100, 2000]),
        **cap_field(api, chance.choice([None, 500, 4096, 32_000, 128_000])),
    )


async def work_until_stopped(agent):
    """It retries what is to be retried."""
    for _ in range(500):
        answer = await agent.turn()
        if not answer.ok and "try again" not in answer.error:
            assert "turnstop: run " in answer.error
            return
    raise AssertionError("never stopped")


@pytest.mark.parametrize("seed", SEEDS)
async def test_parallel_agents_never_pass_a_limit(start, provider, seed, request):
    """Two groups share a window. Each group is one run or one session; other runs are named or not."""
    chance = random.Random(seed)
    key, scope = LIMITS[seed % len(LIMITS)]
    unit, limit = unit_and_size(key, chance)
    provider.bytes_per_token = chance.choice([1, 3, 4])
    provider.wants = lambda seen: chance.choice([20, 300, 3000, 12_000, 128_000])
    provider.shown = chance.choice([0, 0.9])
    provider.delay = lambda: chance.random() / 100
    store = [None, "sqlite", None, "redis"][seed % 4]
    shared = request.getfixturevalue(store) if store else "memory"
    settings = {"hard_limits": True, "prices": PRICES, "max_turns": "off", "window": "365d", key: limit}
    replicas = [await start(store=getattr(shared, "url", shared), **settings) for _ in range(2 if store else 1)]

    def place(group, number):
        named = f"/r/{number}" * (chance.random() < 0.5)
        return {"run": f"/r/{group}", "session": f"/s/{group}{named}", "window": named}[scope]

    groups = ["ab"[number % 2] for number in range(50 if seed % 3 == 0 else chance.randint(2, 50))]
    agents = [random_agent(chance.choice(replicas), chance, place(each, n), each) for n, each in enumerate(groups)]
    await asyncio.gather(*map(work_until_stopped, agents))
    for payer in [""] if scope == "window" else "ab":
        assert 0.6 * limit <= provider.billed(unit, payer) <= limit


@pytest.mark.parametrize("seed", SEEDS)
async def test_one_greedy_agent_gets_most_of_its_limit(start, provider, seed):
    chance = random.Random(seed)
    key = chance.choice(["max_total_tokens", "max_cost_usd"])
    unit, limit = unit_and_size(key, chance)
    provider.wants = lambda seen: chance.choice([300, 3000, 12_000, 128_000])
    provider.shown = chance.choice([0, 0.9])
    rig = await start(hard_limits=True, prices=PRICES, max_turns="off", **{key: limit})
    await work_until_stopped(random_agent(rig, chance, "/r/job" * (seed % 2), ""))
    assert 0.6 * limit <= provider.billed(unit) <= limit
    [run] = await rig.runs()
    assert (run["state"], run["tokens"]["total"]) == ("stopped", provider.billed("tokens"))


@pytest.mark.parametrize("bytes_per_token", [1, 4])
@pytest.mark.parametrize("limit", [20_000, 50_000, 100_000, 200_000])
@pytest.mark.parametrize("api", ["chat", "ollama"])
async def test_long_replies_leave_little_unspent_where_no_route_counts(start, provider, api, limit, bytes_per_token):
    provider.wants, provider.shown, provider.bytes_per_token = lambda seen: 8000, 1, bytes_per_token
    rig = await start(hard_limits=True, max_total_tokens=limit)
    await work_until_stopped(rig.agent(api, model=MODEL))
    assert 0.6 * limit <= provider.billed("tokens") <= limit


@pytest.mark.parametrize("limit", [30_000, 60_000, 100_000])
async def test_a_reply_that_costs_more_as_a_prompt_passes_no_limit(start, provider, limit):
    provider.wants, provider.shown, provider.bytes_per_token = lambda seen: 4000, 4, 1
    rig = await start(hard_limits=True, max_total_tokens=limit)
    await work_until_stopped(rig.agent(model=MODEL))
    assert 0 < provider.billed("tokens") <= limit


async def test_another_text_in_the_place_of_a_reply_is_bounded_by_its_bytes(start, provider):
    provider.wants, provider.shown = lambda seen: 8000, 1
    rig = await start(hard_limits=True, max_total_tokens=30_000)
    agent = rig.agent(at="/r/job", model=MODEL)
    await agent.turns(1)
    agent.history[1]["content"] = "~" * len(agent.history[1]["content"])
    assert (await agent.turn()).reason == "max_total_tokens"
