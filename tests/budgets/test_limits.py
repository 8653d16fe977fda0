"""Turns, tokens and time of a run, and what a client sees of them."""

import asyncio
import json

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, eventually, every_api, in_order, streamed_or_not

REFUSAL_STATUS = {"chat": 402, "messages": 402, "responses": 400, "gemini": 400}


@every_api
@streamed_or_not
async def test_max_turns_lets_exactly_that_many_through(start, provider, api, stream):
    provider.script = busy()
    rig = await start(max_turns=3)
    agent = rig.agent(api, "/r/job", stream=stream)
    answers = await agent.turns(3)
    refusal = await agent.turn()

    assert [answer.headers["x-turnstop-turns-left"] for answer in answers] == ["2", "1", "0"]
    assert [answer.headers["x-turnstop-tokens-left"] for answer in answers] == ["1000000", "999890", "999780"]
    assert 540 < int(answers[0].headers["x-turnstop-seconds-left"]) <= 600
    assert (refusal.status, refusal.reason, refusal.run) == (REFUSAL_STATUS[api], "max_turns", "job")
    assert refusal.headers["x-should-retry"] == "false"
    assert (
        refusal.error
        == "turnstop: run job is stopped: max_turns reached (3 of 3 turns used). To go on: turnstop resume job"
    )
    assert len(provider.turns) == 3


@pytest.mark.parametrize(
    ("api", "shape"),
    [
        ("chat", {"message", "type", "param", "code"}),
        ("responses", {"message", "type", "param", "code"}),
        ("messages", {"type", "message"}),
        ("gemini", {"code", "message", "status"}),
    ],
)
async def test_zero_lets_none_through_and_the_refusal_has_the_apis_shape(start, provider, api, shape):
    refusal = await (await start(max_turns=0, refusal_status=403)).agent(api).turn()
    assert refusal.status == 403
    assert json.loads(refusal.body)["error"].keys() == shape
    assert not provider.requests


@every_api
@streamed_or_not
async def test_tokens_count_the_whole_prompt_and_pass_the_limit_by_one_turn(start, provider, api, stream):
    provider.script = busy(prompt=60_000, cache_read=59_000, output=100)
    rig = await start()
    refusal = await rig.agent(api, "/r/job", stream=stream).until_stopped()
    assert (refusal.reason, len(provider.turns)) == ("max_total_tokens", 17)
    tokens = {"input": 17_000, "cache_read": 1_003_000, "cache_write": 0, "output": 1700, "total": 1_021_700}
    assert (await rig.run("job"))["tokens"] == tokens


@pytest.mark.parametrize("first", range(4))
async def test_limits_are_checked_in_order(start, provider, clock, first):
    limits = [("max_turns", 1), ("max_total_tokens", 1), ("max_cost_usd", 0.00035), ("max_duration", 30)][first:]
    agent = (await start(**dict(limits))).agent(at="/r/job")
    await agent.turns(1)
    clock.skip(30)
    assert (await agent.turn()).reason == limits[0][0]


async def test_off_lifts_a_limit_and_its_header(start, provider):
    provider.script = busy(prompt=10**7)
    rig = await start(max_turns="off", max_total_tokens=None, max_duration=False)
    *_, last = await rig.agent().turns(55)
    assert not [name for name in last.headers if name.endswith("-left")]


async def test_the_largest_limits_work(start, provider):
    most = 2**64 - 1
    rig = await start(max_turns=most, max_total_tokens=most, max_duration={"secs": most, "nanos": 0})
    [answer] = await rig.agent(at="/r/job").turns(1)
    assert answer.headers["x-turnstop-turns-left"] == str(most - 1)
    assert (await rig.run("job"))["limits"]["max_turns"] == most


async def test_a_request_that_is_not_a_turn_uses_no_turn(start, provider):
    rig = await start(max_turns=3)
    others = [
        ("GET", "/v1/models"),
        ("HEAD", "/api/hello"),
        ("POST", "/v1/messages/count_tokens?beta=true"),
        ("POST", "/v1/responses/input_tokens"),
        ("POST", "/v1beta/models/m:countTokens"),
        ("POST", "/v1/embeddings"),
    ]

    async def statuses():
        return {(await rig.send(f"/r/job{path}", method)).status for method, path in others}

    assert await statuses() == {200}
    await rig.agent(at="/r/job").turns(3)
    assert (await rig.agent(at="/r/job").turn()).reason == "max_turns"
    assert await statuses() == {200}


@every_api
async def test_a_providers_error_uses_no_turn_and_starts_no_clock(start, provider, clock, api):
    provider.script = in_order(Say("Slow down", status=429), Say("Oops", status=500), Say("Done."))
    rig = await start(max_turns=1)
    agent = rig.agent(api, "/r/job")
    assert [((a := await agent.turn()).status, a.error) for _ in range(2)] == [(429, "Slow down"), (500, "Oops")]
    clock.skip(601)
    await agent.turns(1)
    assert (await rig.run("job"))["tokens"]["total"] == 110
    assert await rig.metric("upstream_errors_total") == 2


@every_api
@streamed_or_not
@pytest.mark.parametrize("silent", ["before", "midway"])
async def test_time_cuts_a_silent_provider(start, provider, api, stream, silent):
    provider.script = lambda seen: Say("Thinking it over.", **{silent: asyncio.Event()})
    rig = await start(max_duration=0.3)
    answer = await rig.agent(api, "/r/job", stream=stream).turn()

    assert "max_duration reached (0.3s of 0.3s used)" in answer.error
    assert answer.status == (200 if stream and silent == "midway" else REFUSAL_STATUS[api])
    assert not any(ending in answer.body for ending in (b"[DONE]", b"message_stop", b".completed", b"finishReason"))
    await eventually(lambda: not provider.open_streams)
    run = await rig.run("job")
    assert (run["state"], run["stop_reason"], run["turns"], run["estimated_turns"]) == ("stopped", "max_duration", 1, 1)
    assert run["tokens"]["total"] > 0


async def test_each_api_is_cut_in_the_form_that_its_clients_heed(start, provider):
    provider.script = lambda seen: Say("Thinking it over.", midway=asyncio.Event())
    rig = await start(max_duration=0.3)
    array = rig.send("/v1beta/models/m:streamGenerateContent", json={"contents": []})
    turns = (rig.agent(api, stream=True).turn() for api in ("messages", "responses", "gemini"))
    messages, responses, gemini, array = await asyncio.gather(*turns, array)
    assert messages.body.splitlines()[-3] == b"event: error"
    assert responses.events[-1]["type"] == "response.failed"
    assert responses.events[-1]["response"]["error"]["code"] == "invalid_prompt"
    assert gemini.body.splitlines()[-1].startswith(b'{"error"')
    assert "max_duration" in json.loads(array.body)[-1]["error"]["message"]


async def test_without_cut_in_flight_time_is_checked_between_turns(start, provider):
    go_on = asyncio.Event()
    provider.script = busy(before=go_on)
    agent = (await start(max_duration=0.05, cut_in_flight=False)).agent()
    asyncio.get_running_loop().call_later(0.3, go_on.set)
    await agent.turns(1)
    assert (await agent.turn()).reason == "max_duration"


async def test_a_named_run_never_starts_again(start, provider, clock):
    rig = await start(max_turns=2, max_duration="off")
    by_path, by_header = rig.agent(at="/r/job"), rig.agent(headers={"x-turnstop-run": "job"}, prompt="Another task.")
    await by_path.turns(1)
    clock.skip(7200)
    await by_header.turns(1)
    clock.skip(7200)
    assert (await by_path.say("A new prompt.").turn()).reason == "max_turns"
    assert (await rig.agent(at="/r/other").turn()).ok


async def test_one_session_has_one_clock_whatever_its_runs(start, provider, clock):
    rig = await start(session_deadline="15m")
    await rig.agent(at="/s/night/r/one").turns(1)
    clock.skip(800)
    [second] = await rig.agent(at="/s/night/r/two").turns(1)
    assert (second.run, second.session) == ("night:two", "night")
    assert int(second.headers["x-turnstop-seconds-left"]) <= 100
    clock.skip(100)
    refusal = await rig.agent(at="/s/night/r/three").turn()
    assert refusal.reason == "session_deadline"
    assert refusal.error.endswith("turnstop resume --session night")
    assert (await rig.agent(at="/s/day/r/three").turn()).ok


async def test_the_sessions_deadline_cuts_a_turn(start, provider):
    provider.script = lambda seen: Say("Thinking it over.", midway=asyncio.Event())
    answer = await (await start(session_deadline=0.3)).agent(stream=True).turn()
    assert "session_deadline" in answer.error


@pytest.mark.parametrize(
    "limit", [("session_max_turns", 3), ("session_max_total_tokens", 330), ("session_max_cost_usd", 0.0012)]
)
async def test_a_sessions_budget_spans_its_prompts(start, provider, limit):
    agent = (await start(**dict([limit]))).agent()
    runs = {(await agent.say(f"Prompt {number}").turns(1))[0].run for number in range(3)}
    assert len(runs) == 3
    assert (await agent.say("One more").turn()).reason == limit[0]
