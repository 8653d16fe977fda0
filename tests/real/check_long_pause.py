"""`make long-pause`: each real agent is held for 20 minutes, and the proxy restarts half way."""

import pytest

from tests.real.pauses import PROGRAMS, PausedTrial

HALF = 600


@pytest.mark.timeout(3 * HALF)
@pytest.mark.parametrize("name", PROGRAMS)
async def test_an_agent_finishes_after_twenty_minutes_and_a_restart(name, tmp_path):
    async with PausedTrial(name, tmp_path, "30m").paused(timeout=2.5 * HALF) as trial:
        await trial.wait(HALF)
        await trial.restart_proxy()
        await trial.wait(HALF)
        await trial.grant(turns=10)

    trial.assert_finished(granted=10)
