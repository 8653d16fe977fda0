"""Each turn says which rule put it in its run."""

from tests.support.rig import busy
from turnstop.cli.timeline import sections


async def test_the_rule_is_in_the_log_the_timeline_and_a_refusal_that_rests_on_a_guess(start, provider):
    provider.script = busy()
    rig = await start(max_turns=3)
    stop = await rig.agent().until_stopped()
    turns = (await rig.control("GET", f"/runs/{stop.run}/turns"))["turns"]
    for records in (turns, rig.logged("turn")):
        assert [each["placed_by"] for each in records] == ["new_prompt", "same_prompt", "same_prompt"]
    assert "same_prompt, 2 turns from 2 to 3" in sections(turns)[1]
    assert "guess" not in stop.error
    assert "by a guess (restart)" in (await rig.agent().turn()).error
