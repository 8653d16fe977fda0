"""Gemini behind a Google login: every body is wrapped, and all else is as with a key."""

import json

import pytest
from aiohttp import web

from tests.support.agent import Agent, Answer
from tests.support.provider import Say
from tests.support.rig import busy, streamed_or_not, stuck

MODEL = "gemini-2.5-pro"
OUTSIDE = {"model": MODEL, "project": "mine", "user_prompt_id": "prompt-1"}


class LoggedIn(Agent):
    def __init__(self, rig, stream):
        super().__init__(rig.http, rig.url, "gemini", stream=stream, model=MODEL)

    def request(self):
        method = "streamGenerateContent?alt=sse" if self.stream else "generateContent"
        return self.http.post(f"{self.url}/v1internal:{method}", json=OUTSIDE | {"request": self.body()})

    def take(self, answer):
        inner = [json.dumps(event["response"]) for event in answer.events if "response" in event]
        body = "".join(f"data: {event}\n\n" if self.stream else event for event in inner)
        return super().take(Answer(answer.status, answer.headers, body.encode()) if answer.ok else answer)


@streamed_or_not
@pytest.mark.parametrize(
    ("script", "settings", "reason"),
    [
        (stuck, {}, "max_consecutive_identical_tool_calls"),
        (busy, {"max_turns": 3, "final_answer": True}, "max_turns"),
        (busy, {"max_cost_usd": 0.1}, "max_cost_usd"),
        (busy, {"max_total_tokens": 30_000, "model": "gemini-2.5-flash"}, "max_total_tokens"),
    ],
)
async def test_it_is_counted_edited_and_stopped_as_plain_gemini_is(start, provider, stream, script, settings, reason):
    async def outcome(make_agent):
        provider.requests.clear()
        provider.script = script(prompt=9000, cache_read=4000, output=1500)
        agent = make_agent(rig := await start(**settings))
        while (await agent.turn()).ok:
            pass
        [run] = await rig.runs()
        return {key: run[key] for key in ("turns", "tokens", "cost_usd", "tool_calls", "models", "stop_reason")}

    def sent(body):
        return body.keys(), len(body["contents"]), str(body).count("[turnstop]"), body.get("toolConfig")

    plain = await outcome(lambda rig: rig.agent("gemini", stream=stream, model=MODEL))
    expected = [sent(seen.json) for seen in provider.turns]
    assert await outcome(lambda rig: LoggedIn(rig, stream)) == plain
    assert (plain["stop_reason"], plain["cost_usd"] > 0) == (reason, True)
    assert [sent(seen.json.pop("request")) for seen in provider.turns] == expected
    assert [seen.json for seen in provider.turns] == [OUTSIDE | {"model": settings.get("model", MODEL)}] * len(expected)


async def test_a_cap_stands_inside_the_wrapper_and_leaves_it_if_the_host_objects(start, provider):
    def script(seen):
        if b"maxOutputTokens" in seen.body:
            return web.json_response({"error": {"message": "maxOutputTokens is too large"}}, status=400)
        return Say("All done.")

    provider.script = script
    assert (await LoggedIn(await start(max_cost_usd=0.1), True).turn()).ok
    capped, again = (seen.json["request"] for seen in provider.turns)
    await (await start(max_cost_usd=0.1)).agent("gemini", stream=True, model=MODEL).turn()
    assert capped["generationConfig"] == pytest.approx(provider.turns[2].json["generationConfig"], rel=0.01)
    assert again == capped | {"generationConfig": {}}


async def test_the_model_outside_the_wrapper_is_the_one_that_must_be_allowed(start):
    answers = [await LoggedIn(await start(models=[allowed]), False).turn() for allowed in (MODEL, "other-*")]
    assert [answer.status for answer in answers] == [200, 403]


async def test_account_calls_are_no_turns_and_an_odd_body_is_no_crash(start, provider):
    rig = await start(max_turns=0)
    for method in ("loadCodeAssist", "retrieveUserQuota", "listExperiments", "countTokens", "recordCodeAssistMetrics"):
        assert (await rig.send(f"/v1internal:{method}", json=OUTSIDE)).status == 200
    assert await rig.runs() == []
    assert (await rig.send("/v1internal:generateContent", json={"request": [1]})).status == 400
