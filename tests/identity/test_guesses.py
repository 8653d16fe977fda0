"""What the corpus cannot show: pauses, teams, helper runs, and the words of a refusal."""

import asyncio

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, eventually

CLAUDE = {"x-claude-code-session-id": "one", "user-agent": "claude-cli/2"}


async def paused(rig, agent):
    turn = asyncio.create_task(agent.turn())
    await eventually(lambda: turn.done() or rig.proxy.runtime.paused.runs())
    assert not turn.done()
    return turn


async def abandon(rig, turn):
    turn.cancel()
    await eventually(lambda: not rig.proxy.runtime.paused.runs())
    await rig.proxy.settled()


@pytest.mark.parametrize(
    ("seconds", "texts"), [(5, ["Next."]), (0, ["[Request interrupted by user]", "Next."])], ids=["quit", "Esc"]
)
async def test_a_prompt_after_an_abandoned_pause_starts_a_run(start, provider, clock, seconds, texts):
    provider.script = busy()
    rig = await start(max_turns=2, pause_for="20m")
    agent = rig.agent("messages", headers=CLAUDE)
    first, _ = await agent.turns(2)
    await abandon(rig, await paused(rig, agent))
    clock.skip(seconds)
    for text in texts:
        agent.say(text)
    assert first.run not in {answer.run for answer in await asyncio.wait_for(agent.turns(2), 10)}
    assert (await rig.run(first.run))["state"] != "paused"


async def test_words_that_come_at_once_after_an_abandoned_pause_wait_in_it(start, provider):
    provider.script = busy()
    rig = await start(max_turns=1, pause_for="20m")
    agent = rig.agent()
    await agent.turns(1)
    await abandon(rig, await paused(rig, agent))
    await abandon(rig, await paused(rig, agent.say("The request timed out. Try again.")))
    assert len(provider.turns) == 1


@pytest.mark.parametrize("before", ["nothing", "an answer", "a stop"])
async def test_a_prompt_in_place_of_one_that_was_cancelled_has_its_whole_budget(start, provider, clock, before):
    rig = await start(max_turns=2)
    agent = rig.agent("messages", headers=CLAUDE, stream=True)
    if before != "nothing":
        provider.script = busy() if before == "a stop" else provider.script
        await (agent.until_stopped() if before == "a stop" else agent.turns(1))
        clock.skip(3)
        agent.say("A slip.")
    turns = len(provider.turns)
    provider.script = lambda seen: Say("Well.", before=asyncio.Event())
    turn = asyncio.create_task(agent.turn())
    await eventually(lambda: provider.open_streams)
    await abandon(rig, turn)
    await eventually(lambda: len(rig.logged("turn")) == turns + 1)
    agent.history.pop()
    provider.script = busy()
    await agent.say("What I meant.").turns(2)


async def test_words_after_a_grant_go_on_with_the_run_that_was_granted(start, provider, clock):
    provider.script = busy()
    rig = await start(max_turns=1)
    agent = rig.agent()
    stop = await agent.until_stopped()
    await rig.control("POST", f"/runs/{stop.run}/resume", json={"turns": 5})
    clock.skip(10)
    assert (await agent.say("Go on.").turn()).run == stop.run


async def test_no_prompt_or_mark_lifts_an_operators_stop(start, provider, clock):
    provider.script = busy()
    rig = await start()
    agent = rig.agent("messages", headers=CLAUDE)
    [first] = await agent.turns(1)
    await rig.control("POST", f"/runs/{first.run}/stop")
    for text in ("Go on.", "[Request interrupted by user]", "Please."):
        clock.skip(100)
        assert (await agent.say(text).turn()).reason == "operator"


async def test_a_team_has_its_own_prompt_gap(start):
    rig = await start(teams={"chat": {"prompt_gap": 0}, "agents": {}})
    runs = {}
    for team in ("chat", "agents"):
        agent = rig.agent(at=f"/t/{team}", tools=False)
        runs[team] = len({(await agent.say(f"Question {number}").turn()).run for number in range(3)})
    assert runs == {"chat": 3, "agents": 1}


async def test_only_an_agent_programs_lone_calls_are_helpers(start):
    rig = await start()
    for headers, tools in ((CLAUDE, False), (CLAUDE, True), ({"user-agent": "pydantic-ai/2"}, False)):
        await rig.agent(headers=headers, tools=tools).turns(1)
    assert [run["helper"] for run in await rig.runs()] == [True, False, False]


async def test_a_prompt_that_is_too_soon_is_told_what_works_and_that_does(start, provider, clock):
    provider.script = busy()
    agent = (await start(max_turns=1)).agent()
    await agent.until_stopped()
    refusal = (await agent.say("Try again.").turn()).error
    assert "by a guess (too_soon)" in refusal
    assert "wait a few seconds and send other words" in refusal
    clock.skip(3)
    await agent.say("Try another way.").turns(1)


async def test_a_refusal_names_the_guess_that_brought_its_conversation_into_the_run(start, provider):
    rig = await start(max_turns=3)
    provider.script = lambda seen: Say("The committee found that the bridge had been inspected twice.")
    writer = rig.agent(tools=False)
    await writer.turns(1)
    provider.script = busy()
    stop = await rig.agent(prompt=f"Check this: {writer.history[-1]['content']}").until_stopped()
    assert "by a guess (quotation)" in stop.error


async def test_a_wider_scopes_refusal_rests_on_no_guess(start, provider):
    provider.script = busy()
    agent = (await start(session_max_turns=1)).agent()
    await agent.until_stopped()
    assert "guess" not in (await agent.say("Try again.").turn()).error


async def test_forks_of_one_answer_count_as_unlinked(start, provider):
    provider.script = lambda seen: Say(f"Answer {len(provider.turns)}")
    rig = await start()
    agent = rig.agent(tools=False)
    await agent.turns(1)
    for number in range(11):
        await agent.say(f"Question {number}").turns(1)
        del agent.history[2:]
    assert [event["unlinked"] for event in rig.logged("turn")] == [False] * 2 + [True] * 10
    assert len(rig.logged("unlinked")) == 1


@pytest.mark.parametrize(("calls", "notes", "warned"), [(6, True, False), (1, False, False), (1, True, True)])
async def test_a_loop_stop_speaks_of_a_warning_only_if_one_was_sent(start, provider, calls, notes, warned):
    provider.script = lambda seen: Say(calls=[("ls", {})] * calls)
    error = (await (await start(notes=notes)).agent().until_stopped()).error
    assert ("after a warning" in error, "twice over (6 identical calls" in error) == (warned, not warned)
