"""Budgets under fan-out, in dollars and in windows, on every store."""

import asyncio
from collections import Counter

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, eventually, every_api, in_order, stuck

PRICES = {"own-model": {"input": 1000, "output": 2000}}


def slow(**fields):
    async def script(seen):
        await asyncio.sleep(0.02)
        return Say("Hello.", **fields)

    return script


@pytest.mark.parametrize(
    ("limit", "value", "at"),
    [
        ("max_turns", 10, "/r/job"),
        ("max_total_tokens", 1100, "/r/job"),
        ("max_cost_usd", 1.2, "/r/job"),
        ("session_max_turns", 10, "/s/night/r/{}"),
        ("session_max_cost_usd", 1.2, "/s/night/r/{}"),
        ("window_max_tokens", 1100, "/s/{}"),
        ("window_max_cost_usd", 1.2, ""),
    ],
)
async def test_of_50_calls_at_once_a_budget_for_10_admits_exactly_10(start, provider, store, limit, value, at):
    provider.script = slow()
    rigs = [await start(store=store, prices=PRICES, **{limit: value}) for _ in range(1 if store == "memory" else 2)]
    agents = [rigs[number % len(rigs)].agent(at=at.format(number), model="own-model") for number in range(50)]
    answers = await asyncio.gather(*(agent.turn() for agent in agents))
    assert Counter(answer.reason for answer in answers) == {None: 10, limit: 40}
    assert len(provider.turns) == 10


async def test_a_request_blocked_only_by_a_reservation_waits_and_gets_its_turn(start, provider, store):
    go_on = asyncio.Event()
    provider.script = in_order(Say(status=500, before=go_on), Say("Hello."))
    rig = await start(store=store, max_turns=1)
    turns = asyncio.gather(*(rig.agent(at="/r/job").turn() for _ in range(2)))
    await eventually(lambda: provider.turns)
    await asyncio.sleep(0.2)
    assert len(provider.turns) == 1
    go_on.set()
    assert sorted(answer.status for answer in await turns) == [200, 500]


async def test_a_reservation_is_the_prompt_and_the_output_cap(start, provider):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("Hello.", before=go_on)
    rig = await start(max_total_tokens=20_000)
    agents = [rig.agent(at="/r/uncapped") for _ in range(8)] + [
        rig.agent(at="/r/capped", max_tokens=4000) for _ in range(8)
    ]
    turns = asyncio.gather(*(agent.turn() for agent in agents))
    await eventually(lambda: len(provider.turns) >= 8)
    await asyncio.sleep(0.2)
    assert Counter("max_tokens" in seen.json for seen in provider.turns) == {False: 3, True: 5}
    go_on.set()
    assert all(answer.ok for answer in await turns)


async def test_a_waiting_request_meets_the_deadline_too(start, provider):
    provider.script = lambda seen: Say("Hello.", before=asyncio.Event())
    rig = await start(max_total_tokens=100, max_duration=0.3)
    answers = await asyncio.gather(*(rig.agent(at="/r/job").turn() for _ in range(3)))
    assert (len(provider.turns), {answer.reason for answer in answers}) == (1, {"max_duration"})


@pytest.mark.parametrize(
    ("api", "model", "dollars"),
    [
        ("messages", "claude-sonnet-4-5", (1000 * 3 + 8000 * 0.3 + 1000 * 3.75 + 500 * 15) / 1e6),
        ("chat", "gpt-4o-2024-08-06", (2000 * 2.5 + 8000 * 1.25 + 500 * 10) / 1e6),
        ("chat", "openai/gpt-4o", (2000 * 2.5 + 8000 * 1.25 + 500 * 10) / 1e6),
        ("responses", "own-model", (1000 * 1 + 8000 * 2 + 1000 * 3 + 500 * 4) / 1e6),
        ("gemini", "gemini-2.5-flash", (2000 * 0.3 + 8000 * 0.03 + 500 * 2.5) / 1e6),
    ],
)
async def test_each_kind_of_token_has_its_rate(start, provider, api, model, dollars):
    provider.script = busy(prompt=10_000, cache_read=8000, cache_write=1000, output=500)
    prices = {"own-model": {"input": 1, "cache_read": 2, "cache_write": 3, "output": 4}}
    rig = await start(max_cost_usd=10, max_turns=3, prices=prices)
    assert (await rig.agent(api, "/r/job", model=model).until_stopped()).reason == "max_turns"
    assert (await rig.run("job"))["cost_usd"] == pytest.approx(3 * dollars) == await rig.metric("cost_usd_total")


@every_api
@pytest.mark.parametrize("limit", ["max_cost_usd", "session_max_cost_usd", "window_max_cost_usd"])
async def test_a_model_with_no_price_is_refused_alone(start, provider, api, limit):
    rig = await start(**{limit: 5})
    refusal = await rig.agent(api, "/r/job", model="home-made").turn()
    assert (refusal.reason, "home-made" in refusal.error, provider.requests) == ("unpriced", True, [])
    await rig.agent(api, "/r/job").turns(1)


async def test_with_no_dollar_limit_an_unpriced_model_passes_and_is_not_shown_as_free(start):
    rig = await start()
    await rig.agent(at="/r/job", model="home-made").turns(1)
    assert (await rig.run("job"))["cost_usd"] is None


async def test_new_ids_do_not_escape_a_window_and_the_next_one_is_fresh(start, clock, store):
    clock.skip(3600 - clock() % 3600 + 3000)
    rig = await start(store=store, window="1h", window_max_tokens=300, max_duration="off")
    answers = [await rig.agent(at=f"/s/s{number}/r/r").turn() for number in range(5)]
    assert [answer.reason for answer in answers] == [None] * 3 + ["window_max_tokens"] * 2
    assert [run["stop_reason"] for run in await rig.runs()] == [answer.reason for answer in answers]
    assert [(stop["reason"], stop["scope"]) for stop in rig.logged("stop")] == [("window_max_tokens", "window")]
    assert await rig.metric("window_budget_used_ratio", limit="window_max_tokens") == 1.1
    clock.skip(600)
    assert "stopped" not in {run["state"] for run in await rig.runs()}
    await rig.agent(at="/s/s4/r/r").turns(1)


@every_api
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"max_turns": 2, "final_answer": True, "warn_at": 0.5}, "max_turns"),
        ({}, "max_consecutive_identical_tool_calls"),
        ({"window_max_tokens": 200}, "window_max_tokens"),
        ({"max_cost_usd": 1}, "unpriced"),
    ],
)
async def test_observe_changes_nothing_and_reports_the_first_reason(start, provider, api, settings, reason):
    provider.script = stuck()
    rig = await start(mode="observe", **settings)
    agent = rig.agent(api, "/r/job", model="home-made")
    for _ in range(9):
        sent = agent.body() | {key: list(value) for key, value in agent.body().items() if value is agent.history}
        await agent.turns(1)
        assert provider.turns[-1].json == sent
    run = await rig.run("job")
    assert (run["state"], run["stop_reason"], run["would_stop"], run["turns"]) == ("open", None, reason, 9)
    assert await rig.metric("stops_total") == await rig.metric("stops_total", reason=reason, mode="observe") == 1


async def test_observe_cuts_nothing(start, provider):
    provider.script = slow()
    rig = await start(mode="observe", max_duration=0.001)
    await rig.agent(at="/r/job", stream=True).turns(1)
    assert (await rig.run("job"))["would_stop"] == "max_duration"


async def test_a_reservation_is_at_least_the_runs_average_turn(start, provider):
    provider.script = slow(prompt=10_000, output=0)  # far more than the request's size suggests
    rig = await start(max_total_tokens=50_000)
    await rig.agent(at="/r/job", max_tokens=10).turns(1)
    await asyncio.gather(*(rig.agent(at="/r/job", max_tokens=10).turn() for _ in range(20)))
    assert len(provider.turns) == 5


async def test_a_request_that_waits_for_its_own_run_delays_no_other(start, provider):
    gates = {"crowd": asyncio.Event(), "long": asyncio.Event()}
    provider.script = lambda seen: Say("Hello.", before=gates.get(seen.json["messages"][0]["content"]))
    rig, turns = await start(window_max_tokens=100_000, max_total_tokens=20_000), []
    for run, prompt, cap in [("x", "crowd", 200_000), ("a", "long", 30_000), ("a", "next", 10), ("b", "quick", 10)]:
        turns.append(asyncio.create_task(rig.agent(at=f"/r/{run}", prompt=prompt, max_tokens=cap).turn()))
        await asyncio.sleep(0.1)
    gates["crowd"].set()
    assert (await asyncio.wait_for(turns[-1], 10)).ok
    gates["long"].set()
    assert all(answer.ok for answer in await asyncio.gather(*turns))
