"""Where a note goes, that it stays there, and the notes of `warn_at` and `final_answer`."""

import asyncio
import json
from itertools import pairwise

import pytest

from tests.support.agent import HISTORY_KEYS, TOOLS
from tests.support.provider import Say
from tests.support.rig import busy, eventually, every_api, in_process, streamed_or_not, stuck

FORBIDDEN = {
    "chat": ("tool_choice", "none"),
    "responses": ("tool_choice", "none"),
    "messages": ("tool_choice", {"type": "none"}),
    "gemini": ("toolConfig", {"functionCallingConfig": {"mode": "NONE"}}),
}


def history(seen):
    return seen.json[HISTORY_KEYS[seen.api]]


def assert_each_extends_the_last(turns):
    for earlier, later in pairwise(turns):
        assert history(later)[: len(history(earlier))] == history(earlier)


async def steered(rig, provider, api, **options):
    provider.script = stuck()
    agent = rig.agent(api, **options)
    await agent.turns(3)
    provider.script = busy()
    await agent.turns(1)
    return agent


@every_api
async def test_a_note_follows_the_newest_results_and_nothing_else_changes(start, provider, api):
    agent = await steered(await start(), provider, api, temperature=0.5)
    arrived = provider.turns[3].json
    items = arrived[HISTORY_KEYS[api]]
    note = items[-1]["content"].pop() if api == "messages" else items.pop()
    assert '"[turnstop] ' in json.dumps(note)
    del agent.history[-2:]
    assert arrived == agent.body()


@every_api
async def test_a_note_stays_through_later_runs_a_resume_and_a_restart(provider, clock, shared_store, api):
    async with in_process(provider.url, clock, store=shared_store) as rig:
        agent = await steered(rig, provider, api)
        provider.script = lambda seen: Say("Done.")
        [first] = await agent.turns(1)
        await rig.control("POST", f"/runs/{first.run}/resume")
        [second] = await agent.say("Now the tests.").turns(1)
        assert second.run != first.run
    clock.skip(89 * 86400)  # the run and the conversation are forgotten by now
    async with in_process(provider.url, clock, store=shared_store, notes=False) as rig:
        assert await rig.runs() == []
        agent.http, agent.url = rig.http, rig.url + "/s/another"
        await agent.say("And the docs.").turns(1)
    assert_each_extends_the_last(provider.turns)
    assert provider.turns[-1].body.count(b"[turnstop]") == 1


@every_api
async def test_a_retried_request_has_the_same_note_once(start, provider, api):
    provider.script = stuck()
    agent = (await start()).agent(api)
    await agent.turns(3)
    provider.script = lambda seen: Say(status=529)
    await agent.turn()
    provider.script = busy()
    await agent.turns(1)
    assert provider.turns[3].body == provider.turns[4].body
    assert provider.turns[4].body.count(b"[turnstop]") == 1


@every_api
async def test_an_identical_agent_does_not_get_anothers_note(start, provider, api):
    rig = await start()
    await steered(rig, provider, api)
    await rig.agent(api).turns(5)
    assert not any(b"[turnstop]" in seen.body for seen in provider.turns[4:])


async def test_mistral_gets_its_note_inside_the_tool_message(start, provider):
    await steered(await start(), provider, "chat", model="mistral-large")
    last = history(provider.turns[3])[-1]
    assert (last["role"], last["content"][:14]) == ("tool", "ok\n\n[turnstop]")


async def test_with_history_on_the_server_a_note_is_sent_once(start, provider):
    provider.script = stuck()
    agent = (await start()).agent("responses")
    while (answer := await agent.turn()).ok:
        agent.history, agent.extra = agent.history[-1:], {"previous_response_id": answer.events[0]["id"]}
    assert [seen.body.count(b"[turnstop]") for seen in provider.turns] == [0, 0, 0, 1, 0, 0]


@every_api
@pytest.mark.parametrize(
    ("limit", "left"), [({"max_turns": 8}, b"2 turns"), ({"max_total_tokens": 880}, b"220 tokens")]
)
async def test_warn_at_tells_the_model_once_what_is_left(start, provider, api, limit, left):
    provider.script = busy()
    await (await start(warn_at=0.75, **limit)).agent(api).until_stopped()
    assert [seen.body.count(b"[turnstop]") for seen in provider.turns] == [0] * 6 + [1, 1]
    assert left in provider.turns[6].body
    assert_each_extends_the_last(provider.turns)


async def test_warn_at_watches_the_clock(start, provider, clock):
    provider.script = busy()
    agent = (await start(warn_at="80%")).agent()
    await agent.turns(1)
    clock.skip(500)
    await agent.turns(1)
    assert b"1m40s" in provider.turns[1].body or b"1m3" in provider.turns[1].body


@every_api
@streamed_or_not
@pytest.mark.parametrize("limit", [("max_turns", 4), ("max_total_tokens", 4000), ("session_max_turns", 4)])
async def test_final_answer_makes_the_last_turn_a_summary(start, provider, api, stream, limit):
    key, forbidden = FORBIDDEN[api]
    work = busy(prompt=1000)
    provider.script = lambda seen: Say("Here is what I did.", prompt=1000) if key in seen.json else work(seen)
    rig = await start(final_answer=True, **dict([limit]))
    agent = rig.agent(api, stream=stream)
    *_, summary = await agent.turns(4)

    assert [seen.json.get(key) for seen in provider.turns] == [None, None, None, forbidden]
    assert [seen.body.count(b"[turnstop]") for seen in provider.turns] == [0, 0, 0, 1]
    assert provider.turns[3].json["tools"] == TOOLS[api]
    assert "Here is what I did." in json.dumps(agent.history[-1])
    run = await rig.run(summary.run)
    assert (run["state"], run["stop_reason"]) == ("stopped", limit[0])
    assert (await agent.turn()).reason == limit[0]


@every_api
async def test_an_agent_that_finishes_early_gets_no_warning_and_no_final_answer_note(start, provider, api):
    rig = await start(final_answer=True, warn_at=0.8, max_turns=5)
    [answer] = await rig.agent(api).turns(1)
    assert b"[turnstop]" not in provider.turns[0].body
    assert (await rig.run(answer.run))["state"] == "closed"


async def test_a_one_shot_call_is_not_asked_for_a_summary(start, provider):
    rig = await start(final_answer=True, max_turns=1)
    await rig.agent(tools=False).turns(1)
    assert (b"[turnstop]" in provider.turns[0].body, rig.logged("stop")) == (False, [])


async def test_of_parallel_turns_the_last_is_the_final_answer(start, provider):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("Hello.", before=go_on)
    rig = await start(final_answer=True, max_turns=3)
    turns = asyncio.gather(*(rig.agent(at="/r/job").turn() for _ in range(3)))
    await eventually(lambda: len(provider.turns) == 2)
    go_on.set()
    await turns
    assert [b"[turnstop]" in seen.body for seen in provider.turns] == [False, False, True]
