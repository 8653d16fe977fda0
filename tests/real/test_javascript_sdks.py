"""The official JavaScript SDKs of OpenAI and Anthropic, with their default retries and no id."""

import pytest

from tests.real.runaways import LIMIT, Runaway, runs_commands
from tests.real.workloads import TASKS, Workload, finishes_at_the_limit
from tests.support.agents import framework
from tests.support.provider import Say
from tests.support.rig import streamed_or_not

PROGRAMS = {
    "chat": ["with_openai.cjs"],
    "responses": ["with_openai.cjs", "--responses"],
    "messages": ["with_anthropic.cjs"],
}
pytestmark = [streamed_or_not, pytest.mark.parametrize("api", PROGRAMS)]


@pytest.fixture
def program(api, stream):
    return framework(api, *PROGRAMS[api], *["--stream"] * stream)


async def test_each_prompt_of_a_conversation_may_use_the_whole_limit(program, stream, tmp_path):
    workload = await Workload(finishes_at_the_limit).run(program, tmp_path)

    workload.assert_left_alone([LIMIT] * len(TASKS))
    assert workload.result.output.count("Finished:") == len(TASKS)
    assert {(seen.api, seen.streamed) for seen in workload.turns} == {(program.api, stream)}


async def test_a_runaway_gets_our_message_and_asks_once(program, tmp_path):
    runaway = await Runaway(runs_commands).run(program, tmp_path)

    runaway.assert_stopped(refusals=1)
    assert runaway.result.status != 0


async def test_a_loop_is_steered_then_stopped(program, tmp_path):
    runaway = await Runaway(lambda *_: Say(calls=[program.shell("echo again >> ran")])).run(program, tmp_path)

    assert [b"[turnstop]" in seen.body for seen in runaway.turns[:4]] == [False, False, False, True]
    assert len(runaway.turns) == 6
    assert "is stopped: max_consecutive_identical_tool_calls" in runaway.result.output
    assert (tmp_path / "work" / "ran").read_text().split() == ["again"] * 5
