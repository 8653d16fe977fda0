"""When a run is stored, stopped, reopened and reported as ended."""

import asyncio

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, eventually, in_process, stuck


@pytest.mark.parametrize(
    ("settings", "at", "stop", "reason"),
    [
        ({}, "", "/stop", "operator"),
        ({}, "/s/night", "/sessions/night/stop", "operator"),
        ({"window_max_tokens": 100, "window": "365d"}, "", None, "window_max_tokens"),
        ({"session_max_turns": 1}, "/s/night", None, "session_max_turns"),
    ],
    ids=["all stopped", "session stopped", "window spent", "session spent"],
)
async def test_a_new_request_that_a_wider_scope_refuses_stores_no_run(start, settings, at, stop, reason):
    rig = await start(**settings)
    agent = rig.agent(at=at)
    [first] = await agent.turns(1)
    if stop:
        await rig.control("POST", stop)
    newcomer = agent.say("Another task.") if at else rig.agent(prompt="Another task.")
    assert [(await newcomer.turn()).reason for _ in range(5)] == [reason] * 5
    assert [run["id"] for run in await rig.runs()] == [first.run]


@pytest.mark.parametrize("at", ["", "/s/night"])
async def test_after_a_closed_run_is_stopped_and_resumed_the_next_prompt_starts_a_new_run(start, at):
    rig = await start()
    agent = rig.agent(at=at)
    [first] = await agent.turns(1)
    await rig.control("POST", f"/runs/{first.run}/stop")
    assert (await agent.say("Another task.").turn()).reason == "operator"
    await rig.control("POST", f"/runs/{first.run}/resume")
    [second] = await agent.turns(1)
    assert second.run != first.run
    assert [(run["state"], run["turns"]) for run in await rig.runs()] == [("closed", 1)] * 2
    assert [event["run"] for event in rig.logged("run_end")] == [first.run, second.run]


@pytest.mark.parametrize(("limit", "low", "high"), [("max_turns", 3, 100), ("max_total_tokens", 3000, 10**6)])
async def test_a_limit_raised_during_the_final_answer_lets_the_run_go_on(start, provider, limit, low, high):
    go_on, work = asyncio.Event(), busy(prompt=1000)
    summary = Say("Here is what I did.", prompt=1000, before=go_on)
    provider.script = lambda seen: summary if "tool_choice" in seen.json else work(seen)
    rig = await start(final_answer=True, **{limit: low})
    agent = rig.agent(at="/r/job")
    await agent.turns(2)
    last = asyncio.create_task(agent.turn())
    await eventually(lambda: "tool_choice" in provider.turns[-1].json)
    await rig.control("PUT", "/runs/job", json={limit: high})
    go_on.set()
    assert (await last).ok
    assert ((await rig.run("job"))["state"], rig.logged("stop")) == ("open", [])
    await agent.say("Go on.").turns(2)


@pytest.mark.parametrize(
    "settings", [{"max_turns": 2, "max_duration": "off"}, {"max_duration": "10m"}], ids=["turns", "time"]
)
async def test_a_run_that_idles_and_is_then_refused_is_reported_as_ended_once(start, provider, sqlite, clock, settings):
    provider.script = busy()
    rig = await start(store=sqlite, **settings)
    async with in_process(provider.url, clock, store=sqlite, **settings) as earlier:  # reports idle runs as it exits
        agent = earlier.agent(at="/r/job")
        await agent.turns(2)
        clock.skip(3700)
    assert [event["turns"] for event in earlier.logged("run_end")] == [2]
    agent.http, agent.url = rig.http, f"{rig.url}/r/job"
    assert (await agent.turn()).reason == next(iter(settings))
    assert await rig.metric("run_turns_count") == 0


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, "max_consecutive_identical_tool_calls"),
        ({"max_consecutive_identical_tool_calls": "off", "max_stale_turns": 2}, "max_stale_turns"),
    ],
    ids=["identical calls", "stale turns"],
)
async def test_a_loop_stop_cuts_a_sub_agents_stream(start, provider, settings, reason):
    loop, endless = stuck(), Say("A long reply.", midway=asyncio.Event())
    provider.script = lambda seen: endless if seen.streamed else loop(seen)
    rig = await start(**settings)
    main = rig.agent(at="/r/job")
    await main.turns(1)
    sub_agent = asyncio.create_task(rig.agent(at="/r/job", stream=True, prompt="Search the docs.").turn())
    await eventually(lambda: len(provider.turns) == 2)
    assert (await main.until_stopped()).reason == reason
    assert reason in (await asyncio.wait_for(sub_agent, 8)).error
    await eventually(lambda: not provider.open_streams)
