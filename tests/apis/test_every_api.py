"""Each kind of rule, on every wire format."""

import asyncio

import pytest

from tests.support.agent import Answer
from tests.support.provider import ALL_APIS, Say
from tests.support.rig import busy, eventually, in_order, streamed_or_not, stuck
from tests.support.wire import STREAM_TYPES
from turnstop.server.turn import admit

pytestmark = pytest.mark.parametrize("api", ALL_APIS)
REPORT = "The parser drops the last line of every file that does not end in a newline."


def notes(provider):
    return [seen.body.count(b"[turnstop]") for seen in provider.turns]


def cap_of(seen):
    places = [seen.json, *(value for value in seen.json.values() if isinstance(value, dict))]
    keys = "max_tokens max_completion_tokens max_output_tokens maxOutputTokens maxTokens num_predict".split()
    [cap] = [place[key] for place in places for key in keys if key in place]
    return cap


@streamed_or_not
async def test_a_loop_is_counted_steered_and_then_stopped(start, provider, api, stream):
    provider.script = stuck(text="Looking.", prompt=100, cache_read=60, output=10)
    rig = await start()
    agent = rig.agent(api, stream=stream)
    stopped = await agent.until_stopped()
    assert "max_consecutive_identical_tool_calls" in stopped.error and "same-place" not in str(stopped.events)
    assert (len(agent.ran), notes(provider)) == (5, [0, 0, 0, 1, 1, 1])
    [run] = await rig.runs()
    assert run["tokens"] == {"input": 240, "cache_read": 360, "cache_write": 0, "output": 60, "total": 660}
    assert (run["estimated_turns"], {event["api"] for event in rig.logged("turn")}) == (0, {api})


async def test_turns_that_bring_nothing_new_are_stopped_and_new_results_are_not(start, provider, api):
    provider.script = lambda seen: Say(calls=[("ls", {"page": str(seen.json).count("'ls'") % 2})])
    rig = await start(max_stale_turns=2, max_consecutive_identical_tool_calls="off")
    await rig.agent(api, "/r/healthy", result=lambda number: "abcdefghij"[number]).turns(9)
    assert (await rig.agent(api, "/r/stale").until_stopped()).reason == "max_stale_turns"


async def test_each_budget_refuses_the_next_turn(start, provider, clock, api):
    provider.script = busy()
    rig = await start(prices={"gpt-4o": {"input": 1000, "output": 1000}})
    for limit, value in {"max_turns": 2, "max_total_tokens": 220, "max_cost_usd": 0.32, "max_duration": 60}.items():
        agent = rig.agent(api, f"/r/{limit}")
        await agent.turns(1)
        await rig.control("PUT", f"/runs/{limit}", json={limit: value})
        await agent.turns(1)
        clock.skip(61)
        assert (refused := await agent.turn()).reason == limit and refused.error.startswith("turnstop: ")
    assert len(provider.turns) == 8


async def test_a_stream_is_cut_at_the_deadline_and_charged(start, provider, api):
    provider.script = lambda seen: Say("Thinking it over.", midway=asyncio.Event())
    rig = await start(max_duration=0.3)
    assert "max_duration" in (await rig.agent(api, stream=True).turn()).error
    await eventually(lambda: rig.logged("turn") and not provider.open_streams)
    assert [(event["outcome"], event["estimated"]) for event in rig.logged("turn")] == [("cut", True)]


async def test_the_last_turn_asks_for_an_answer_from_the_pinned_model(start, provider, api):
    provider.script = in_order(Say(calls=[("ls", {})]), Say("Done."))
    await (await start(max_turns=2, final_answer=True, model="pinned")).agent(api).turns(2)
    assert (notes(provider), [seen.model for seen in provider.turns]) == ([0, 1], ["pinned"] * 2)
    last = provider.turns[-1].body.lower()
    assert (b'"none"' in last or b'"tools"' not in last) == (api != "converse")  # which cannot forbid tools


async def test_starting_again_lifts_no_stop_and_a_stranger_is_unharmed(start, provider, api):
    provider.script = busy()
    rig = await start(max_turns=2)
    stopped = await rig.agent(api).until_stopped()
    assert ((again := await rig.agent(api).turn()).reason, again.run) == ("max_turns", stopped.run)
    await rig.agent(api, prompt="Another task.").turns(2)


async def test_a_call_that_quotes_a_reply_joins_its_run(start, provider, api):
    provider.script = in_order(Say(REPORT), Say("Noted."))
    rig = await start()
    first = await rig.agent(api, tools=False).turn()
    assert (await rig.agent(api, tools=False, prompt=f"Judge this: {REPORT}").turn()).run == first.run


@streamed_or_not
async def test_hard_limits_cap_a_reply_and_keep_a_capped_one_from_the_agent(start, provider, api, stream):
    provider.script = lambda seen: Say("Lo", [("ls", {"path": "unfinished"})], output=cap_of(seen), capped=True)
    rig = await start(hard_limits=True, max_total_tokens=3000)
    answer = await rig.agent(api, stream=stream).turn()
    assert "max_total_tokens" in answer.error and "unfinished" not in str(answer.events)
    assert 1000 < (await rig.runs())[0]["tokens"]["total"] <= 3000


@pytest.mark.parametrize("action", ["resume", "stop"])
async def test_a_paused_stream_is_kept_alive_until_a_person_decides(start, provider, monkeypatch, api, action):
    monkeypatch.setattr(admit, "KEEP_ALIVE_SECONDS", 0.02)
    rig = await start(max_turns=0, pause_for="20m")
    async with rig.agent(api, "/r/job", stream=True).request() as reply:
        assert reply.content_type == STREAM_TYPES.get(api, "text/event-stream")
        kept_alive = await reply.content.readany()
        await rig.control("POST", f"/runs/job/{action}", json={"turns": 1} if action == "resume" else None)
        answer = Answer(reply.status, reply.headers, kept_alive + await reply.read())
    assert (answer.ok, "one." in str(answer.events), len(provider.turns)) == (action == "resume",) * 3
    assert answer.ok or answer.error.startswith("turnstop: ")


async def test_a_held_key_replaces_a_teams_token(start, provider, monkeypatch, api):
    monkeypatch.setenv("HELD", "held-key")
    monkeypatch.setenv("TEAM", "the-token-of-the-search-team")
    held = {"url": provider.url, "api_key_env": "HELD"}
    providers = dict.fromkeys(["openai", "anthropic", "gemini", "bedrock", "ollama"], held)
    rig = await start(providers=providers, teams={"search": {"token_env": "TEAM", "max_turns": 1}})
    provider.script = busy()
    agent = rig.agent(api, headers={"authorization": "Bearer the-token-of-the-search-team"})
    assert (await agent.until_stopped()).reason == "max_turns"
    [seen] = provider.turns
    header = {"messages": "x-api-key", "gemini": "x-goog-api-key", "interactions": "x-goog-api-key"}.get(api)
    assert seen.headers[header or "authorization"] == ("held-key" if header else "Bearer held-key")
    assert "search-team" not in str(seen.headers)


@pytest.mark.parametrize("place", ["text", "arguments"])
async def test_a_stream_that_repeats_itself_is_cut(start, provider, api, place):
    again = "Let me check that once more. " * 400
    provider.script = lambda seen: Say(again) if place == "text" else Say(calls=[("write", {"text": again})])
    answer = await (await start(max_reply_repetition=2000)).agent(api, stream=True).turn()
    assert "max_reply_repetition" in answer.error
