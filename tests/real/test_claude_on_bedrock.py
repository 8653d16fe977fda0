"""The real Claude Code, on Bedrock."""

import asyncio

import pytest

from tests.real.trial import Trial
from tests.support import aws
from tests.support.provider import Say
from turnstop.events import SteerEvent, TurnEvent


@pytest.fixture
def trial(tmp_path, monkeypatch):
    aws.use_dummy_keys(monkeypatch, tmp_path)
    return Trial("claude-bedrock", tmp_path)


async def test_a_loop_is_steered_then_stopped(trial):
    await trial.run(lambda number: Say(calls=[trial.agent.shell("echo again >> ran")]))

    trial.assert_stopped("max_consecutive_identical_tool_calls", requests=2)
    assert [steer.tool for steer in trial.reported(SteerEvent)] == ["Bash"]
    assert [seen.body.count(b"[turnstop]") for seen in trial.turns] == [0, 0, 0, 1, 1, 1]
    assert trial.commands_run() == ["again"] * 5
    assert [turn.api for turn in trial.reported(TurnEvent)] == ["invoke"] * 6  # its probes are no turns


async def test_a_deadline_in_mid_stream_ends_the_program(trial):
    await trial.run(lambda number: Say("Thinking it over.", midway=asyncio.Event()), max_duration=2)

    trial.assert_stopped("max_duration", requests=2)
    assert len(trial.turns) == 1
