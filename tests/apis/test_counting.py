"""Usage: exact where the provider gives it, estimated and marked where it does not, and charged once."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.provider import Say, reply_json
from tests.support.rig import eventually, every_api, streamed_or_not


def stream_of(*events):
    lines = (f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text="".join(lines), content_type="text/event-stream")


@pytest.mark.parametrize(
    ("early", "late", "total"),
    [
        (
            {"input_tokens": 9, "cache_read_input_tokens": 1},
            {"input_tokens": 9, "cache_read_input_tokens": 1, "output_tokens": 16},
            26,
        ),
        (
            {"input_tokens": 0, "output_tokens": 0},
            {"input_tokens": 4522, "cache_creation_input_tokens": 4511, "output_tokens": 5},
            9038,
        ),
        ({"input_tokens": 8834}, {"input_tokens": 18, "cache_read_input_tokens": 8831, "output_tokens": 426}, 9275),
        ({"input_tokens": 30, "output_tokens": 1}, {"input_tokens": None, "output_tokens": 7}, 37),
    ],
)
async def test_the_last_value_of_each_field_wins(start, provider, early, late, total):
    events = [{"type": "message_start", "message": {"usage": early}}, {"type": "message_delta", "usage": late}]
    provider.script = lambda seen: stream_of(*events, {"type": "message_stop"})
    rig = await start()
    await rig.agent("messages", "/r/job", stream=True).ask()
    run = await rig.run("job")
    assert (run["tokens"]["total"], run["estimated_turns"]) == (total, 0)


async def test_a_chat_stream_is_asked_for_its_usage_and_the_client_does_not_see_it(start, provider):
    rig = await start()
    [unasked] = await rig.agent(at="/r/job", stream=True).turns(1)
    [asked] = await rig.agent(at="/r/job", stream=True, stream_options={"include_usage": True}).turns(1)
    assert all(event["choices"] for event in unasked.events)
    assert asked.events[-1]["usage"]["total_tokens"] == 110
    assert (await rig.run("job"))["tokens"]["total"] == 220


@pytest.mark.parametrize(
    ("status", "complaint"), [(422, "Not permitted"), (400, "Unknown parameter: 'stream_options'")]
)
async def test_a_host_that_rejects_stream_options_is_not_sent_them_again(start, provider, status, complaint):
    provider.script = lambda seen: Say(complaint, status=status) if "stream_options" in seen.json else Say("Hello.")
    rig = await start()
    await rig.agent(at="/r/job", stream=True).turns(2)
    assert ["stream_options" in seen.json for seen in provider.turns] == [True, False, False]
    assert (await rig.run("job"))["turns"] == 2


async def test_an_unrelated_400_is_passed_on_and_not_resent(start, provider):
    provider.script = lambda seen: Say("The context is too long", status=400)
    answer = await (await start()).agent(stream=True).turn()
    assert (answer.status, answer.error, len(provider.turns)) == (400, "The context is too long", 1)


@every_api
@streamed_or_not
async def test_zero_usage_is_exact_and_missing_usage_is_estimated(start, provider, api, stream):
    rig = await start()
    provider.script = lambda seen: Say("Hello.", prompt=0, output=0)
    await rig.agent(api, "/r/zero", stream=stream).turns(1)
    provider.script = lambda seen: Say("word " * 80, usage=False)
    await rig.agent(api, "/r/none", stream=stream, prompt="word " * 800).turns(1)
    zero, none = await rig.run("zero"), await rig.run("none")
    # Only hosts of Chat Completions are known to report zeros for want of a count.
    assert (zero["tokens"]["output"], zero["estimated_turns"]) == ((2, 1) if api == "chat" else (0, 0))
    assert (none["tokens"]["output"], none["estimated_turns"]) == (100, 1)
    assert 1000 <= none["tokens"]["input"] < 1100


async def test_a_client_that_leaves_is_charged_once_for_what_was_made(behind):
    async def fifty_deltas(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        opening = {"type": "message_start", "message": {"usage": {"input_tokens": 1000, "output_tokens": 1}}}
        delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word"}}
        await response.write(stream_of(opening, *[delta] * 50).body)
        await asyncio.Event().wait()

    rig = await behind(fifty_deltas)
    async with rig.agent("messages", "/r/job", stream=True).request() as reply:
        for _ in range(51):
            await reply.content.readuntil(b"\n\n")
    await eventually(lambda: rig.logged("turn"))
    run = await rig.run("job")
    assert (run["turns"], run["estimated_turns"], run["tokens"]["input"], run["tokens"]["output"]) == (1, 1, 1000, 50)
    assert [(event["outcome"], event["estimated"]) for event in rig.logged("turn")] == [("disconnected", True)]


@every_api
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>Hello</html>",
        b"[1, 2",
        b'{"usage": "lots", "choices": 3}',
        b"\xff\xfe\x00",
        b"data: 5\n\ndata: [",
        b"{" * 5000,
    ],
    ids=range(7),
)
async def test_a_reply_that_makes_no_sense_is_relayed_and_estimated(start, provider, api, body):
    provider.script = lambda seen: web.Response(body=body)
    rig = await start()
    answer = await rig.agent(api, "/r/job").ask()
    run = await rig.run("job")
    assert (answer.status, answer.body) == (200, body)
    assert (run["turns"], run["estimated_turns"]) == (1, 1)
    assert run["tokens"]["input"] > 0


async def test_a_background_response_is_counted_once(behind):
    finished = reply_json("responses", Say(calls=[("ls", {})], prompt=700, output=70)) | {"id": "resp_1"}
    queued = finished | {"status": "queued", "output": [], "usage": None}
    replies = iter([queued, queued, finished, finished])

    async def handler(request):
        return web.json_response(next(replies))

    rig = await behind(handler)
    await rig.agent("responses", "/r/job", background=True).ask()
    assert (await rig.run("job"))["estimated_turns"] == 1
    polls = [await rig.send("/v1/responses/resp_1", "GET") for _ in range(3)]
    assert [json.loads(poll.body) for poll in polls] == [queued, finished, finished]
    run = await rig.run("job")
    assert (run["turns"], run["estimated_turns"], run["tokens"]["total"], run["tool_calls"]) == (1, 0, 770, 1)
    assert await rig.metric("tokens_total") == 770
