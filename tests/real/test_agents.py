"""Real agents, with only their base URL changed, are stopped and say why."""

import asyncio

import pytest

from tests.real.trial import Trial
from tests.support.provider import Say
from turnstop.events import RunEndEvent, SteerEvent, StopEvent, TurnEvent

PROGRAMS = ["claude", "codex", "gemini", "opencode"]
DELEGATION = {
    "claude": ("Agent", {"description": "Look", "prompt": "Look closer.", "subagent_type": "general-purpose"}),
    "opencode": ("task", {"description": "Look", "prompt": "Look closer.", "subagent_type": "general"}),
}


@pytest.mark.parametrize("name", PROGRAMS)
async def test_healthy_work_is_one_closed_run(name, tmp_path):
    trial = Trial(name, tmp_path)
    await trial.run(lambda number: trial.numbered_command(number) if number < 3 else Say("All done."))

    assert trial.result.status == 0, trial.result.output
    assert "All done." in trial.result.output
    assert trial.commands_run() == ["1", "2"]
    assert not any(b"[turnstop]" in seen.body for seen in trial.turns)
    # A routing or title call that comes before the work is a run of its own.
    [work] = [run for run in trial.reported(RunEndEvent) if run.turns > 1]
    assert (work.state, work.tool_calls, work.estimated_turns) == ("closed", 2, 0)
    assert work.session.startswith("s-" if name == "gemini" else f"{name}-")


@pytest.mark.parametrize("name", [*PROGRAMS, "openai-agents", "pydantic-ai", "langchain"])
async def test_a_loop_is_steered_then_stopped(name, tmp_path):
    limit = 2 if name == "gemini" else 3  # At 3, Gemini CLI's own detector steps in before the stop.
    trial = Trial(name, tmp_path)
    call = trial.agent.shell("echo again >> ran")
    await trial.run(lambda number: Say(calls=[call]), max_consecutive_identical_tool_calls=limit)

    trial.assert_stopped("max_consecutive_identical_tool_calls")
    assert [steer.tool for steer in trial.reported(SteerEvent)] == [call[0]]
    assert [seen.body.count(b"[turnstop]") for seen in trial.turns] == [0] * limit + [1] * limit
    assert trial.commands_run() == ["again"] * (2 * limit - 1)


@pytest.mark.parametrize("name", PROGRAMS)
async def test_max_turns_ends_the_program(name, tmp_path):
    trial = Trial(name, tmp_path)
    await trial.run(trial.numbered_command, max_turns=3)

    trial.assert_stopped("max_turns")
    [stop] = trial.reported(StopEvent)
    side_calls = [event for event in trial.reported(TurnEvent) if event.run == stop.run and not event.tool_calls]
    assert trial.commands_run() == ["1", "2", "3"][: 3 - len(side_calls)]


@pytest.mark.parametrize("name", PROGRAMS)
async def test_a_deadline_in_mid_stream_ends_the_program(name, tmp_path):
    trial = Trial(name, tmp_path)
    await trial.run(lambda number: Say("Thinking it over.", midway=asyncio.Event()), max_duration=2)

    trial.assert_stopped("max_duration")
    assert len(trial.turns) == 1


@pytest.mark.parametrize("name", DELEGATION)
async def test_a_sub_agent_shares_the_run(name, tmp_path):
    trial = Trial(name, tmp_path)

    def say(number):
        return Say(calls=[DELEGATION[name] if number == 1 else trial.agent.shell(f"sleep 0.2; echo {number}")])

    await trial.run(say, max_turns=6)

    working = [turn for turn in trial.reported(TurnEvent) if turn.tool_calls]
    assert len({turn.run for turn in working}) == 1
    assert len({turn.conversation for turn in working}) == 2
    # Each agent is refused once. Claude Code's sub-agent works in the background, and if it is the second to fail,
    # the notice of that is one more request.
    trial.assert_stopped("max_turns", requests=3 if name == "claude" else 2)


async def test_opencode_does_not_wait_on_a_number_that_looks_like_a_status(tmp_path):
    trial = Trial("opencode", tmp_path)
    await trial.run(lambda number: Say(calls=[trial.agent.shell("true")], prompt=600_000), max_total_tokens=500_000)

    trial.assert_stopped("max_total_tokens")
