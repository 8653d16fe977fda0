"""Usage reports that are partial, absurd or spelt in a host's own way, and replies that are only an error."""

import asyncio
import base64
import json
import random

import pytest
from aiohttp import web

from tests.support.provider import Say, reply_events, reply_json
from tests.support.rig import eventually, every_api, streamed_or_not

LONG = Say("word " * 8000, prompt=1000, output=9000)  # estimated at 10,000 tokens
NAMES = {
    "chat": ("prompt_tokens", "completion_tokens", "total_tokens"),
    "responses": ("input_tokens", "output_tokens", "total_tokens"),
    "messages": ("input_tokens", "output_tokens", None),
    "gemini": ("promptTokenCount", "candidatesTokenCount", "totalTokenCount"),
}


def sse(*events):
    body = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)
    return web.Response(body=body, content_type="text/event-stream")


def events_of(api, say):
    lines = (event.partition(b"data: ")[2] for event in reply_events(api, say))
    return [json.loads(line) for line in lines if line.startswith(b"{")]


def with_usage(api, stream, usage, say=LONG):
    """A reply whose last report is `usage`. A Messages stream opens with the same prompt count and an output of 1."""
    key = "usageMetadata" if api == "gemini" else "usage"
    if not stream:
        return web.json_response(reply_json(api, say) | {key: usage})
    events = events_of(api, say)
    if api == "messages":
        events[0]["message"]["usage"] = usage | {"output_tokens": 1}
    last = events[-2] if api == "messages" else events[-1]
    last.get("response", last)[key] = usage
    return sse(*events)


async def charged(rig, provider, api, reply, **options):
    provider.script = lambda seen: reply
    assert (await rig.agent(api, "/r/job", **options).ask()).status == 200
    run = await rig.run("job")
    return run["tokens"], run["estimated_turns"]


@every_api
@streamed_or_not
@pytest.mark.parametrize("output", [None, -1, 4294967295])
async def test_an_output_count_that_is_missing_or_absurd_is_estimated(start, provider, api, stream, output):
    usage = {NAMES[api][0]: 1000} | ({} if output is None else {NAMES[api][1]: output})
    tokens, estimated = await charged(await start(), provider, api, with_usage(api, stream, usage))
    assert (tokens["input"], tokens["output"], estimated) == (1000, 10_000, 1)


@every_api
@pytest.mark.parametrize("prompt", [-5, 4294967295])
async def test_an_absurd_prompt_count_is_estimated_and_spends_no_window(start, provider, api, prompt):
    rig = await start(window="1h", window_max_tokens=100_000)
    usage = dict(zip(filter(None, NAMES[api]), (prompt, 9000, prompt + 9000 if prompt > 0 else -1), strict=False))
    tokens, estimated = await charged(rig, provider, api, with_usage(api, False, usage), prompt="word " * 800)
    assert (tokens["input"] // 100, tokens["output"], estimated) == (10, 9000, 1)
    provider.script = lambda seen: Say("Hello.")
    await rig.agent(api, "/r/other").turns(1)


@pytest.mark.parametrize("api", ["chat", "responses", "gemini"])
@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((1000, None, 13_000), (1000, 12_000, 0)),
        ((1000, -1, 13_000), (1000, 12_000, 0)),
        ((None, 12_000, 13_000), (1000, 12_000, 0)),
        ((None, None, 13_000), (3000, 10_000, 1)),
    ],
)
async def test_a_missing_count_is_taken_from_the_total(start, provider, api, counts, expected):
    usage = {name: count for name, count in zip(NAMES[api], counts, strict=True) if count is not None}
    tokens, estimated = await charged(await start(), provider, api, with_usage(api, True, usage))
    assert (tokens["input"], tokens["output"], estimated) == expected


@every_api
async def test_a_later_zero_erases_no_count(start, provider, api):
    events = events_of(api, Say("Hello.", prompt=60_000, output=50, cache_read=500))
    zeros = dict.fromkeys(filter(None, NAMES[api]), 0)
    if api == "messages":
        events[-2]["usage"] |= {"input_tokens": 0, "cache_read_input_tokens": 0}
    elif api == "responses":
        events[0]["response"]["usage"], events[-1]["response"]["usage"] = events[-1]["response"]["usage"], zeros
    else:
        events.append({"usageMetadata": zeros} if api == "gemini" else {"choices": [], "usage": zeros})
    tokens, estimated = await charged(await start(), provider, api, sse(*events))
    assert (tokens["total"], tokens["cache_read"], estimated) == (60_050, 500, 0)


async def test_a_prompt_that_turns_out_to_be_cached_is_not_counted_twice(start, provider):
    events = events_of("messages", Say("Hello.", prompt=8000))
    events[-2]["usage"] |= {"input_tokens": 0, "cache_read_input_tokens": 8000}
    tokens, _ = await charged(await start(), provider, "messages", sse(*events))
    assert (tokens["total"], tokens["cache_read"]) == (8010, 8000)


@pytest.mark.parametrize(
    ("usage", "kind"),
    [
        ({"prompt_tokens": 1000, "cached_tokens": 950}, "cache_read"),
        ({"prompt_tokens": 1000, "cache_read_input_tokens": 950}, "cache_read"),
        ({"prompt_tokens": 1000, "cache_creation_input_tokens": 950}, "cache_write"),
        ({"prompt_tokens": 1000, "prompt_tokens_details": {"cache_creation_tokens": 950}}, "cache_write"),
        ({"prompt_tokens": 50, "cache_read_input_tokens": 950, "total_tokens": 57}, "cache_read"),
        ({"prompt_tokens": 50, "cache_read_input_tokens": 950, "total_tokens": 1007}, "cache_read"),
        ({"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 950}}, "cache_read"),
    ],
)
async def test_the_names_of_other_chat_hosts_are_read(start, provider, usage, kind):
    usage = usage | {"output_tokens" if "input_tokens" in usage else "completion_tokens": 7}
    tokens, estimated = await charged(await start(), provider, "chat", with_usage("chat", True, usage, Say("Hi.")))
    assert (tokens["input"], tokens[kind], tokens["output"], estimated) == (50, 950, 7, 0)


async def test_usage_inside_a_choice_is_read(start, provider):
    *events, last = events_of("chat", Say("Hello."))
    events[-1]["choices"][0]["usage"] = last["usage"]
    tokens, estimated = await charged(await start(), provider, "chat", sse(*events))
    assert (tokens["total"], estimated) == (110, 0)


@pytest.mark.parametrize(
    ("reported", "dollars"),
    [
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"estimated_cost": 0.25}, 0.25),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.25),
        ({"cost": 0, "is_byok": True}, 0.0125),
        ({"cost": -1}, 0.0125),
        ({"cost": 1e300}, 0.0125),
    ],
)
async def test_a_reported_cost_counts_only_if_it_can_be_true(start, provider, reported, dollars):
    rig, usage = await start(), {"prompt_tokens": 1000, "completion_tokens": 1000} | reported
    await charged(rig, provider, "chat", with_usage("chat", False, usage, Say("Hi.", model="gpt-4o")))
    assert (await rig.run("job"))["cost_usd"] == pytest.approx(dollars)


@every_api
@streamed_or_not
async def test_a_reply_that_is_only_an_error_is_not_charged(start, provider, api, stream):
    error = {"error": {"message": "The upstream is busy", "code": 502}}
    provider.script = lambda seen: sse(error) if stream else web.json_response(error)
    rig = await start(max_total_tokens=2000)
    agent = rig.agent(api, "/r/job", stream=stream, prompt="word " * 4000)
    assert [(await agent.ask()).error for _ in range(3)] == ["The upstream is busy"] * 3
    run = await rig.run("job")
    assert (run["turns"], run["tokens"]["total"]) == (0, 0)


@every_api
async def test_an_error_after_output_is_charged(start, provider, api):
    early = events_of(api, Say("word " * 80, usage=False))[: {"chat": 2, "gemini": 1}.get(api, 4)]
    tokens, estimated = await charged(await start(), provider, api, sse(*early, {"error": {"message": "Lost"}}))
    assert (tokens["output"], estimated) == (50, 1)


@pytest.mark.parametrize(
    ("encode", "is_image"),
    [
        (lambda text: text.replace("/", "\\/"), True),
        (lambda text: text.replace("+", "\\u002B"), True),
        (lambda text: "\\n".join(text[at : at + 76] for at in range(0, len(text), 76)), True),
        (lambda text: "\\r\\n".join(text[at : at + 64] for at in range(0, len(text), 64)), True),
        (lambda text: "\\n".join(text[at : at + 20] for at in range(0, len(text), 20)), False),
    ],
)
async def test_an_interrupted_turn_counts_an_image_alike_however_it_is_escaped(start, provider, encode, is_image):
    provider.script = lambda seen: Say("Hello there.", midway=asyncio.Event())
    rig = await start()
    data = encode(base64.b64encode(random.Random(1).randbytes(600_000)).decode())
    body = json.dumps(rig.agent(stream=True, prompt="DATA").body()).replace("DATA", data)
    async with rig.http.post(f"{rig.url}/r/job/v1/chat/completions", data=body) as reply:
        await reply.content.readany()
    await eventually(lambda: rig.logged("turn"))
    estimate = (await rig.run("job"))["tokens"]["input"]
    assert 8000 < estimate < 13_000 if is_image else estimate > 200_000
