"""The events about a budget: each is emitted once, and says what really happened."""

import pytest

from tests.support.rig import busy


@pytest.fixture(autouse=True)
def working(provider):
    provider.script = busy()


@pytest.mark.parametrize(
    ("top", "team", "by_operator", "mode"),
    [
        ("observe", "enforce", False, "enforce"),
        ("observe", "enforce", True, "enforce"),
        ("enforce", "observe", False, "observe"),
        ("enforce", "observe", True, "enforce"),
    ],
)
async def test_a_stop_is_reported_in_the_mode_that_holds_for_its_team(start, top, team, by_operator, mode):
    rig = await start(mode=top, teams={"a": {"mode": team, "max_turns": 5 if by_operator else 1}})
    agent = rig.agent(at="/t/a/r/job")
    await agent.turns(1)
    if by_operator:
        await rig.control("POST", "/runs/a~job/stop")
    assert (await agent.turn()).ok == (mode == "observe")
    [row] = (await rig.control("GET", "/report"))["rows"]
    assert (rig.logged("stop")[0]["mode"], row["stops"]) == (mode, mode == "enforce")


async def test_a_grant_of_another_unit_does_not_repeat_a_warning(start, provider):
    rig = await start(max_turns=10, webhook_url=f"{provider.url}/hook")
    agent = rig.agent(at="/r/job")
    await agent.turns(8)
    await rig.control("POST", "/runs/job/resume", json={"tokens": "2M"})
    await agent.turns(1)
    assert len(rig.logged("warn")) == 1
    await agent.until_stopped()
    await rig.control("POST", "/runs/job/resume")
    await agent.turns(8)
    assert len(rig.logged("warn")) == 2


async def test_a_small_grant_on_a_large_window_is_followed_by_a_new_stop_event(start, provider):
    provider.script = busy(prompt=999_990)
    rig = await start(window_max_tokens="1M", window="1000d", max_total_tokens="off")
    agent = rig.agent(at="/r/job")
    await agent.until_stopped()
    await rig.control("POST", "/resume", json={"tokens": 1})
    await agent.until_stopped()
    assert len(rig.logged("stop")) == 2
