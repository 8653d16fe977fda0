"""Real providers' replies, cut at random bytes, come out unchanged and are counted exactly."""

import asyncio
import json
import random

import pytest
from aiohttp import web
from yarl import URL

from tests.support.agent import send
from tests.support.recordings import recorded
from turnstop.apis.meter import Meter
from turnstop.apis.routes import find_route

APIS = ("openai-chat", "openai-responses", "anthropic", "gemini")
ONLY_AN_ERROR = ("resp-011",)  # with the status 200


def exchanges(api):
    return [exchange for exchange in recorded("wire/exchanges.jsonl") if exchange["api"] == api]


def pieces(exchange):
    data, chance = exchange["response"].encode(), random.Random(exchange["id"])
    cuts = sorted(chance.sample(range(len(data)), min(len(data), 25)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True) if start < end]


def request_of(exchange):
    """A Chat stream asks for its usage itself, so that no chunk of the recording is hidden."""
    request = exchange["request"]
    if exchange["api"] == "openai-chat" and request and request.get("stream"):
        request = request | {"stream_options": {"include_usage": True}}
    return request and json.dumps(request).encode()


def counted(exchange):
    expect = exchange["expect"]
    prompt, read, write, output = (
        expect[f"{kind}_tokens"] for kind in ("prompt", "cache_read", "cache_write", "output")
    )
    uncached = max(0, prompt - read - write)
    return {"input": uncached, "cache_read": read, "cache_write": write, "output": output, "total": prompt + output}


@pytest.mark.parametrize("api", APIS)
async def test_a_recorded_reply_passes_unchanged_and_is_counted_exactly(behind, api):
    received = []

    async def replay(request):
        received.append((request.method, request.raw_path, await request.read() or None))
        response = web.StreamResponse(status=exchange["status"], headers={"content-type": exchange["content_type"]})
        await response.prepare(request)
        for piece in pieces(exchange):
            await response.write(piece)
            await asyncio.sleep(0.0005)
        return response

    rig = await behind(replay)
    for exchange in exchanges(api):
        name, method, path, body = exchange["id"], exchange["method"], exchange["path"], request_of(exchange)
        answer = await send(rig.http, method, URL(f"{rig.url}/r/{name}{path}", encoded=True), data=body)
        assert received.pop() == (method, path, body), name
        assert (answer.status, answer.body) == (exchange["status"], exchange["response"].encode()), name
        if method == "GET":  # of a response that was not made through this proxy
            assert (await rig.admin("GET", f"/runs/{name}")).status == 404, name
            continue
        run = await rig.run(name)
        if name in ONLY_AN_ERROR:
            assert (run["turns"], run["tokens"]["total"]) == (0, 0), name
            continue
        assert run["turns"] == (exchange["status"] == 200), name
        assert run["estimated_turns"] == (exchange["expect"]["prompt_tokens"] is None), name
        assert run["tool_calls"] == len(exchange["expect"]["tool_calls"]), name
        if not run["estimated_turns"]:
            assert run["tokens"] == counted(exchange), name


@pytest.mark.parametrize("api", APIS)
def test_the_names_and_arguments_of_recorded_calls_are_read(api):
    """The proxy keeps only their digests, so these are seen where it reads them."""
    for exchange in (exchange for exchange in exchanges(api) if exchange["status"] == 200):
        meter = Meter(find_route(exchange["method"], exchange["path"].partition("?")[0]).api)
        for piece in pieces(exchange):
            meter.feed(piece)
        meter.end()
        calls = [{"name": call.name, "arguments": call.arguments} for call in meter.reader.calls()]
        assert calls == exchange["expect"]["tool_calls"], exchange["id"]
