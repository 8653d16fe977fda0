"""With their defaults and no id, frameworks stop at exactly `max_turns` and show why."""

import asyncio
import re
from collections import Counter

import pytest

from tests.real.runaways import LIMIT, TASK, Runaway, runs_commands, uses_the_shell_tool, writes_code
from tests.real.serving import proxy_for
from tests.support.agents import AGENTS, loopback_only, run
from tests.support.provider import Provider, Say
from turnstop.events import RefusalEvent, TurnEvent


def commands_run(folder):
    return len((folder / "work" / "ran").read_text().splitlines())


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("smolagents", runs_commands),
        ("smolagents-code", writes_code),
        ("adk", runs_commands),
        ("strands", runs_commands),
    ],
)
async def test_an_agent_stops_at_the_limit(name, model, tmp_path):
    runaway = await Runaway(model).run(AGENTS[name], tmp_path)

    runaway.assert_stopped()
    assert commands_run(tmp_path) == LIMIT


@pytest.mark.parametrize("name", ["tool-runner", "tool-runner-streamed"])
async def test_a_message_thread_stops_at_the_limit(name, tmp_path):
    runaway = await Runaway(runs_commands).run(AGENTS[name], tmp_path)

    runaway.assert_stopped()
    sent = [(seen.json["thread"]["type"], len(seen.json["messages"])) for seen in runaway.turns]
    assert sent == [("create", 1)] + [("continue", 1)] * (LIMIT - 1)
    assert {seen.streamed for seen in runaway.turns} == {name.endswith("streamed")}


async def test_a_loop_on_a_message_thread_is_steered_then_stopped(tmp_path):
    runaway = await Runaway(lambda *_: Say(calls=[("shell", {"command": "echo again >> ran"})])).run(
        AGENTS["tool-runner"], tmp_path
    )

    # The provider keeps the note with the thread, so it is sent once.
    assert [seen.body.count(b"[turnstop]") for seen in runaway.turns] == [0, 0, 0, 1, 0, 0]
    assert "is stopped: max_consecutive_identical_tool_calls" in runaway.result.output
    assert commands_run(tmp_path) == 5


async def test_calls_sent_back_as_item_references_stop_at_the_limit(tmp_path):
    runaway = await Runaway(uses_the_shell_tool).run(AGENTS["vercel"], tmp_path)

    runaway.assert_stopped()
    assert [seen.body.count(b'"item_reference"') for seen in runaway.turns] == list(range(LIMIT))


async def test_crewai_gains_nothing_by_starting_its_task_again(tmp_path):
    runaway = await Runaway(runs_commands).run(AGENTS["crewai"], tmp_path)

    runaway.assert_stopped(refusals=3)
    assert commands_run(tmp_path) == LIMIT


async def test_codex_gains_nothing_by_prompting_itself_towards_a_goal(tmp_path):
    runaway = await Runaway(lambda *_: Say("Still waiting.")).run(AGENTS["codex-goal"], tmp_path)

    runaway.assert_stopped()


async def test_codex_and_mini_swe_agent_both_stop_at_once_behind_one_proxy(tmp_path):
    runaways = {name: Runaway(runs_commands) for name in ("codex", "mini")}
    by_api, events = {AGENTS[name].api: runaway for name, runaway in runaways.items()}, []

    async def start(name, url):
        (tmp_path / name).mkdir()
        runaways[name].agent = AGENTS[name]
        return await run(AGENTS[name].launch(tmp_path / name, TASK, url), timeout=90)

    with loopback_only():
        provider = Provider(lambda seen: by_api[seen.api].answer(seen))
        async with provider, proxy_for(provider.url, events, max_turns=LIMIT) as proxy:
            results = await asyncio.gather(*(start(name, proxy.url) for name in runaways))

    assert [len(runaway.turns) for runaway in runaways.values()] == [LIMIT, LIMIT], results
    assert all(result.status != 0 and "is stopped: max_turns" in result.output for result in results), results
    assert sum(isinstance(event, RefusalEvent) for event in events) == 2


@pytest.mark.parametrize("name", ["smolagents", "adk"])
async def test_copies_of_one_program_that_do_the_same_work_keep_their_own_runs(name, tmp_path):
    """Neither sends call ids back as such. Each copy needs all 8 turns, and the copies take them in step."""
    agent, copies, events = AGENTS[name], 2, []
    in_step = asyncio.Barrier(copies)

    async def model(seen):
        await in_step.wait()
        step = max(map(int, re.findall(rb"step (\d)", seen.body)), default=0) + 1
        if step < LIMIT:
            return Say(calls=[agent.shell(f"echo this is step {step} of the search for the fault | tee -a ran")])
        answer = "The nightly build fails because its certificate has expired."
        return Say(calls=[("final_answer", {"answer": answer})]) if name == "smolagents" else Say(answer)

    async def start(folder, url):
        folder.mkdir()
        return await run(agent.launch(folder, TASK, url), timeout=60)

    with loopback_only():
        async with Provider(model) as provider, proxy_for(provider.url, events, max_turns=LIMIT) as proxy:
            results = await asyncio.gather(*(start(tmp_path / str(copy), proxy.url) for copy in range(copies)))

    assert all(result.status == 0 for result in results), results
    turns = Counter(event.run for event in events if isinstance(event, TurnEvent))
    assert list(turns.values()) == [LIMIT] * copies
