"""Real agents wait out a pause. `make long-pause` does the same for 20 minutes."""

import pytest

from tests.real.pauses import PROGRAMS, PausedTrial

KEEP_ALIVE = 0.1


@pytest.mark.parametrize("name", PROGRAMS)
async def test_an_agent_waits_through_a_restart_for_a_grant_and_finishes(name, tmp_path):
    async with PausedTrial(name, tmp_path, "5m", KEEP_ALIVE).paused() as trial:
        await trial.wait(10 * KEEP_ALIVE)
        await trial.restart_proxy()
        await trial.wait(10 * KEEP_ALIVE)
        await trial.grant(turns=10)

    trial.assert_finished(granted=10)


@pytest.mark.parametrize("name", PROGRAMS)
async def test_an_agent_goes_on_in_the_stream_that_was_kept_alive(name, tmp_path):
    async with PausedTrial(name, tmp_path, "5m", KEEP_ALIVE).paused() as trial:
        await trial.wait(10 * KEEP_ALIVE)
        await trial.grant(turns=10)

    trial.assert_finished(granted=10)
    # A client that disliked a keep-alive would have asked again, and its wait would be shorter.
    assert max(turn["paused_seconds"] for turn in trial.logged("turn")) >= 10 * KEEP_ALIVE


@pytest.mark.parametrize("name", PROGRAMS)
async def test_a_pause_that_runs_out_ends_the_agent_with_our_message(name, tmp_path):
    async with PausedTrial(name, tmp_path, "2s", KEEP_ALIVE).paused() as trial:
        pass

    [pause], [stop] = trial.logged("pause"), trial.logged("stop")
    assert (stop["run"], stop["reason"]) == (pause["run"], "max_turns")
    assert trial.result.status != 0, trial.result.output
    shown = trial.result.output.replace("\N{WORD JOINER}", "")
    assert f"turnstop: run {stop['run']} is stopped: max_turns " in shown, shown
    assert shown.count(" is stopped: ") == {"codex": 2, "gemini": 2}.get(name, 1)  # these two print any error twice
    # After any error in a stream, Claude Code asks once more without a stream, and shows only that answer.
    assert len(trial.logged("refusal")) == (2 if name == "claude" else 1), shown
