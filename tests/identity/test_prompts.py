"""Requests that look like a new prompt and are none, and the other way round."""

import pytest

from tests.support.provider import Say
from tests.support.rig import all_apis, busy


def editing(provider):
    """A turn of an agent that takes its actions from text, and keeps each reply in its own words."""
    provider.script = lambda seen: Say(f"<think>Hm.</think> ls {len(provider.turns)}")

    async def turn(agent):
        if (answer := await agent.ask()).ok:
            agent.say(f"ls {len(provider.turns)} Calling tools", "assistant").say("Observation: ok")
        return answer

    return turn


@all_apis
@pytest.mark.parametrize("at", ["", "/s/night"])
async def test_an_agent_that_edits_its_replies_is_one_run_and_its_retries_are_refused(start, provider, api, at):
    agent, turn = (await start(max_turns=3)).agent(api, at, tools=False), editing(provider)
    assert [(await turn(agent)).reason for _ in range(6)] == [None] * 3 + ["max_turns"] * 3


async def test_in_a_session_a_retry_is_known_even_if_no_reply_is(start, provider, clock):
    agent, turn = (await start(max_turns=2, max_duration="off")).agent(at="/s/night", tools=False), editing(provider)
    reasons = []
    for _ in range(4):
        reasons.append((await turn(agent)).reason)
        clock.skip(700)
    assert reasons == [None, None, "max_turns", "max_turns"]


@all_apis
async def test_a_finishing_tool_closes_the_run(start, provider, api):
    provider.script = lambda seen: Say(calls=[("final_result", {"answer": 42})])
    rig = await start(max_turns=2)
    agent = rig.agent(api)
    for number in range(5):
        await agent.turns(1)
        agent.say(f"Question {number}")
    assert [(run["state"], run["turns"]) for run in await rig.runs()] == [("closed", 1)] * 5


@pytest.mark.parametrize(("result", "text"), [("Error: wrong", "Try again."), ("ok", "Error: the check failed")])
async def test_a_final_answer_that_is_turned_down_starts_no_run(start, provider, result, text):
    provider.script = lambda seen: Say(calls=[("final_answer", {"answer": len(provider.turns)})])
    agent = (await start(max_turns=3)).agent(result=lambda number: result)
    assert [(await agent.say(text).turn()).reason for _ in range(4)] == [None, None, None, "max_turns"]


@all_apis
async def test_the_same_prompt_after_the_same_answer_is_a_new_one(start, provider, clock, api):
    provider.script = lambda seen: Say("Still running.")
    rig = await start(max_turns=1)
    agent = rig.agent(api)
    for _ in range(4):
        await agent.say("Status?").turns(1)
        clock.skip(3)  # as long as a person takes
    assert len(await rig.runs()) == 4


async def test_an_image_alone_is_a_prompt(start, provider):
    provider.script = lambda seen: Say("Done.")
    agent = (await start(max_turns=1)).agent()
    await agent.turns(1)
    assert (await agent.say([{"type": "image_url", "image_url": {"url": "data:,"}}]).turn()).ok


@all_apis
@pytest.mark.parametrize(("seconds", "runs"), [(3, 2), (0, 1)], ids=["a person", "a program's nudge"])
async def test_the_prompt_after_an_answer_to_a_resumed_run_starts_at_zero(start, provider, clock, api, seconds, runs):
    """Words beside a result could ask for a summary, so their answer closes no run. But the history was kept."""
    provider.script = busy()
    rig = await start(max_turns=2)
    agent = rig.agent(api)
    stop = await agent.until_stopped()
    await rig.control("POST", f"/runs/{stop.run}/resume", json={"turns": 1})
    provider.script = lambda seen: Say("The bug is fixed.")
    assert (await agent.say("Go on.").turn()).run == stop.run
    clock.skip(seconds)
    assert ((await agent.say("Now write the docs.").turn()).ok, len(await rig.runs())) == (runs == 2, runs)


async def test_a_slow_restart_from_an_unmarked_summary_is_no_new_prompt(start, provider, clock):
    provider.script = busy()
    rig = await start(max_turns=4)
    agent = rig.agent(at="/s/night")
    await agent.turns(3)
    provider.script = lambda seen: Say("Three pages were read.")
    await agent.say("Sum it up.").turns(1)
    del agent.history[1:-1]
    clock.skip(3)
    assert (await agent.say("Go on from there.").turn()).reason == "max_turns"
