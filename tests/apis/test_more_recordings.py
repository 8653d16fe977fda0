"""Real replies of Bedrock, Ollama and Interactions, cut at random bytes, pass unchanged and are counted exactly."""

import asyncio
import base64
import json
import random

import pytest
from aiohttp import web
from yarl import URL

from tests.support.agent import send
from tests.support.recordings import recorded
from turnstop.apis.meter import Meter
from turnstop.apis.routes import find_route

EMBEDDINGS = ("oth-004", "oth-005")


def pieces(data, seed):
    cuts = sorted(random.Random(seed).sample(range(len(data)), min(len(data), 12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True) if start < end]


def calls_read(path, body, reply):
    """The proxy keeps only their digests, so these are seen where it reads them."""
    meter = Meter(find_route("POST", path).api.for_body(body, path))
    for piece in reply:
        meter.feed(piece)
    meter.end()
    return [{"name": call.name, "arguments": call.arguments} for call in meter.reader.calls()]


@pytest.mark.parametrize("api", ["bedrock-converse", "bedrock-invoke", "ollama", "gemini-interactions"])
async def test_a_recorded_reply_passes_unchanged_and_is_counted_exactly(behind, api):
    everything = recorded("wire/exchanges.jsonl") + recorded("wire/more_exchanges.jsonl")
    exchanges, received = [exchange for exchange in everything if exchange["api"].startswith(api)], []

    async def replay(request):
        received.append((request.raw_path, await request.read()))
        headers = {"content-type": exchange["content_type"]} | exchange.get("headers", {})
        response = web.StreamResponse(status=exchange["status"], headers=headers)
        await response.prepare(request)
        for piece in pieces(reply, name):
            await response.write(piece)
            await asyncio.sleep(0.0005)
        return response

    rig = await behind(replay)
    assert len(exchanges) >= 20
    for exchange in exchanges:
        name, path, expect = exchange["id"], exchange["path"], exchange["expect"]
        body, binary = json.dumps(exchange["request"]).encode(), exchange.get("response_b64")
        reply = base64.b64decode(binary) if binary else exchange["response"].encode()
        answer = await send(rig.http, "POST", URL(f"{rig.url}/r/{name}{path}", encoded=True), data=body)
        assert (received.pop(), answer.status, answer.body) == ((path, body), exchange["status"], reply), name
        if name in EMBEDDINGS:
            assert not [run for run in await rig.runs() if run["id"] == name and run["turns"]], name
            continue
        run = await rig.run(name)
        prompt, read, write, output = (
            expect[f"{kind}_tokens"] for kind in ("prompt", "cache_read", "cache_write", "output")
        )
        tokens = {"input": prompt - read - write, "cache_read": read, "cache_write": write, "output": output}
        assert run["tokens"] == tokens | {"total": prompt + output}, name
        assert (run["turns"], run["tool_calls"]) == (answer.status == 200, len(expect["tool_calls"])), name
        assert not run["estimated_turns"], name
        assert calls_read(path.partition("?")[0], body, pieces(reply, name)) == expect["tool_calls"], name
