"""A budget of a minute or less delays requests, in order, and stops nothing."""

import asyncio
import json

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, eventually

BURST = {"burst": {"per": "user", "period": "1m", "turns": 2}}


class StillClock:
    def __init__(self):
        self.now = 1_800_000_030.0  # half a minute into a period

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return StillClock()


@pytest.fixture(autouse=True)
def working(provider):
    provider.script = busy()


async def held_up(rig, agent):
    """Its request, once that waits. A run is stored as its first request begins to wait."""
    known = len(await rig.runs())
    request = asyncio.create_task(agent.turn())
    while len(await rig.runs()) == known:
        assert not request.done(), request.result()
    await rig.catch_up()
    return request


async def test_requests_wait_for_the_next_period_in_order_and_after_a_minute_get_429(start, provider, clock):
    rig = await start(budgets=BURST)
    await rig.agent().turns(2)
    waiting = [await held_up(rig, rig.agent(prompt=f"Item {number}")) for number in range(4)]
    assert (await rig.agent(headers={"x-turnstop-user": "other"}).turn()).ok
    clock.now += 30
    late = await held_up(rig, rig.agent(prompt="Late"))  # it may not pass those who waited
    assert [(await request).ok for request in waiting[:2]] == [True, True]
    assert ["Item 0" in json.dumps(provider.turns[3].json), "Item 1" in json.dumps(provider.turns[4].json)] == [
        True
    ] * 2
    clock.now += 35
    for request in waiting[2:]:
        answer = await request
        assert (answer.status, answer.reason, answer.headers["retry-after"]) == (429, "budget", "25")
        assert (answer.headers["x-turnstop-budget"], answer.headers["x-should-retry"]) == ("burst", "true")
    clock.now += 25
    assert (await late).ok
    assert not rig.logged("stop") and not rig.logged("pause")


async def test_a_runs_clock_stands_still_while_it_waits(start, clock):
    rig = await start(budgets=BURST, max_duration="20s", pause_for="1h", final_answer=True)
    first, _ = await (agent := rig.agent()).turns(2)
    assert first.headers["x-turnstop-turns-left"] == "49"
    clock.now += 5
    waiting = asyncio.create_task(agent.turn())
    await eventually(lambda: rig.proxy.runtime.rates.is_behind(float("inf"), "burst@"))
    clock.now += 25
    answer = await waiting
    assert (answer.ok, answer.run, answer.headers["x-turnstop-seconds-left"]) == (True, first.run, "15")


async def test_the_retry_of_a_request_that_gave_up_takes_its_place(start, clock):
    rig = await start(budgets=BURST)
    await rig.agent().turns(2)
    request = await held_up(rig, agent := rig.agent(prompt="Next"))
    request.cancel()
    await eventually(lambda: not rig.proxy.runtime.rates.is_behind(float("inf"), "burst@"))
    await rig.proxy.settled()
    clock.now += 30
    assert (await agent.turn()).ok
    assert [run["turns"] for run in await rig.runs()] == [2, 1]


@pytest.mark.parametrize("limit", [{"tokens": 500}, {"cost_usd": 0.001}], ids=str)
async def test_a_rate_of_tokens_or_dollars_caps_no_reply(start, provider, clock, limit):
    provider.script = lambda seen: Say("Done.", output=5000)
    rig = await start(budgets={"flow": {"period": "10s", **limit}}, hard_limits=True, max_total_tokens="off")
    agent = rig.agent(max_tokens=64000)
    sent = agent.body() | {"messages": list(agent.history)}
    assert (await agent.turn()).ok and provider.turns[0].json == sent
    waiting = await held_up(rig, rig.agent(prompt="Next"))
    clock.now += 10
    assert (await waiting).ok


async def test_observe_delays_nothing(start):
    rig = await start(budgets=BURST, mode="observe")
    assert all(answer.ok for answer in await rig.agent().turns(4))


@pytest.mark.parametrize("settings", [{}, {"hard_limits": True}], ids=str)
async def test_parallel_turns_pass_a_rate_of_dollars_no_further_than_serial_ones(start, provider, settings):
    provider.script = lambda seen: Say("Done.", output=1000)  # a cent each
    rig = await start(budgets={"flow": {"period": "1m", "cost_usd": 0.015}}, **settings)
    turns = [asyncio.create_task(rig.agent(prompt=f"Item {n}", max_tokens=1000).turn()) for n in range(8)]
    await eventually(lambda: len(rig.logged("turn")) >= 2)
    await rig.catch_up()
    assert len(provider.turns) == 2
    for turn in turns:
        turn.cancel()


async def test_a_rate_of_dollars_refuses_what_has_no_price_and_lets_what_is_free_pass(start):
    prices = {"gift": {"input": 0, "output": 0}}
    rig = await start(budgets={"flow": {"period": "1m", "cost_usd": 0}}, prices=prices)
    async with asyncio.timeout(5):
        assert (await rig.agent(model="gift").turn()).ok
        refusal = await rig.agent(model="unheard-of").turn()
        call = await rig.send("/v1/embeddings", json={"model": "unheard-of", "input": "text"})
    assert (refusal.reason, call.reason, "the budget flow" in refusal.error) == ("unpriced", "unpriced", True)


@pytest.mark.parametrize(
    ("route", "body", "reason"), [("/budgets/burst/resume", {"turns": 1}, None), ("/runs/job/stop", {}, "operator")]
)
async def test_a_decision_on_any_replica_reaches_a_request_that_waits(start, sqlite, route, body, reason):
    rig, other = [await start(budgets=BURST, store=sqlite) for _ in range(2)]
    await rig.agent().turns(2)
    waiting = await held_up(rig, rig.agent(at="/r/job"))
    await other.control("POST", route, json=body)
    assert (await asyncio.wait_for(waiting, 5)).reason == reason
