"""What is particular to Gemini Interactions."""

import pytest

from tests.support.provider import Say
from tests.support.rig import stuck

TEXT = {"type": "text", "text": "Hi"}


@pytest.mark.parametrize("body", [{"model": "m", "background": True}, {"agent": "deep-research"}])
async def test_work_out_of_sight_is_unmetered(start, provider, body):
    rig = await start()
    assert ((await rig.send("/v1beta/interactions", json=body)).reason, provider.requests) == ("unmetered", [])
    assert (await rig.send("/v1beta/interactions", json={"model": "m", "background": False, "input": "Hi"})).run
    rig = await start(unmetered="pass")
    assert ((await rig.send("/v1beta/interactions", json=body)).status, await rig.runs()) == (200, [])


async def test_a_loop_in_a_stored_history_gains_one_note_and_is_stopped(start, provider):
    provider.script = stuck()
    agent = (await start()).agent("interactions")
    while (answer := await agent.turn()).ok and len(provider.turns) < 9:
        agent.history, agent.extra = agent.history[-1:], {"previous_interaction_id": answer.events[0]["id"]}
    assert answer.reason == "max_consecutive_identical_tool_calls"
    assert [seen.body.count(b"[turnstop]") for seen in provider.turns] == [0, 0, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("given", "kinds"),
    [("Hi", ["text"] * 2), (TEXT, ["text"] * 2), ([{"type": "user_input", "content": [TEXT]}], ["user_input"] * 2)],
)
async def test_a_note_takes_the_form_of_the_input(start, provider, given, kinds):
    provider.script = lambda seen: Say("Done.")
    rig = await start(max_turns=1, final_answer=True)
    await rig.send("/r/job/v1/interactions", json={"model": "m", "input": given})
    first, note = provider.turns[0].json["input"]
    assert ([first["type"], note["type"]], "Hi" in str(first), "[turnstop]" in str(note)) == (kinds, True, True)
