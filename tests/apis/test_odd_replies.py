"""Replies that are rare, mislabelled or broken are still relayed and counted rightly."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.provider import Say, reply_events, reply_json
from tests.support.rig import streamed_or_not, stuck

SAME_CALL = stuck()(None)


async def test_an_unrelated_422_does_not_turn_off_exact_counting(start, provider):
    provider.script = lambda seen: Say("The model is loading", status=422) if len(provider.turns) == 1 else Say("Hi.")
    rig = await start()
    await rig.agent(at="/r/first", stream=True).turn()
    await rig.agent(at="/r/later", stream=True).turns(4)
    run = await rig.run("later")
    assert (run["estimated_turns"], run["tokens"]["total"]) == (0, 440)


@pytest.mark.parametrize("content_type", ["text/plain", "text/event-stream"])
async def test_a_withheld_stream_is_not_sent_with_the_providers_content_length(start, provider, content_type):
    """The reply is only a call, which is withheld once it could stop the run, and a usage chunk, which is removed."""

    def script(seen):
        _role, *call, _finish, usage, done = reply_events("chat", SAME_CALL)
        return web.Response(body=b"".join([*call, usage, done]), content_type=content_type)

    provider.script = script
    agent = (await start()).agent(at="/r/job", stream=True)
    for _ in range(5):
        answer = await asyncio.wait_for(agent.turn(), 8)
        assert answer.body.endswith(b"[DONE]\n\n")
        assert b"usage" not in answer.body
    assert not (await agent.turn()).ok


@pytest.mark.parametrize(("api", "events_lost"), [("messages", 2), ("responses", 1)])
async def test_the_call_of_a_reply_that_breaks_off_is_not_counted_in_the_streak(start, provider, api, events_lost):
    def script(seen):
        if len(provider.turns) > 1:
            return SAME_CALL
        events = reply_events(api, SAME_CALL)[:-events_lost]
        return web.Response(body=b"".join(events), content_type="text/event-stream")

    provider.script = script
    agent = (await start()).agent(api, "/r/job", stream=True)
    assert b"-place" in (await agent.ask()).body
    assert "max_consecutive_identical_tool_calls" in (await agent.until_stopped()).error
    assert len(agent.ran) == 5


@streamed_or_not
async def test_a_one_hour_cache_write_has_its_own_price(start, provider, stream):
    model, say = "claude-sonnet-4-5", Say("Hello.", prompt=10_000, cache_write=9000, output=500)
    total = b'"cache_creation_input_tokens": 9000'
    by_lifetime = b'"cache_creation": {"ephemeral_5m_input_tokens": 2000, "ephemeral_1h_input_tokens": 7000}'
    body = b"".join(reply_events("messages", say, model))
    body = body if stream else json.dumps(reply_json("messages", say, model)).encode()
    provider.script = lambda seen: web.Response(
        body=body.replace(total, total + b", " + by_lifetime, 1),
        content_type="text/event-stream" if stream else "application/json",
    )
    rig = await start()
    await rig.agent("messages", "/r/job", stream=stream, model=model).turns(1)
    assert (await rig.run("job"))["cost_usd"] == pytest.approx((1000 * 3 + 2000 * 3.75 + 7000 * 6 + 500 * 15) / 1e6)
