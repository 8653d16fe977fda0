"""A held run gives the version of the scope that holds it, and a grant that is enough."""

import asyncio

import pytest

from tests.support.rig import busy, eventually


@pytest.mark.parametrize(
    ("settings", "scope"),
    [
        ({"max_total_tokens": 100}, "/runs/ads~night:job"),
        ({"session_max_total_tokens": 100}, "/sessions/ads~night"),
        ({"teams": {"ads": {"window_max_tokens": 100}}}, "/teams/ads"),
        ({"window_max_tokens": 100}, ""),
        ({"budgets": {"daily": {"period": "day", "tokens": 100}}}, "/budgets/daily"),
    ],
)
async def test_the_grant_on_offer_frees_the_run_once(start, provider, settings, scope):
    provider.script = busy(prompt=90, output=10)
    rig = await start(pause_for="10m", **{"teams": {"ads": {}}} | settings)
    agent = rig.agent(at="/t/ads/s/night/r/job")
    await agent.turns(1)
    assert (await rig.run("ads~night:job"))["way_on"] is None
    for pauses in (1, 2):  # the second time, the scope has a history
        waiting = asyncio.create_task(agent.turn())
        await eventually(lambda pauses=pauses: len(rig.logged("pause")) == pauses)
        way_on = (await rig.run("ads~night:job"))["way_on"]
        grant = {"json": way_on["amounts"] | {"version": way_on["version"]}}
        assert [(await rig.admin("POST", f"{scope}/resume", **grant)).status for _ in range(2)] == [200, 409]
        assert (await waiting).ok
