"""What the proxy keeps in memory while a stream is open."""

import asyncio
import gc
import io
import json
import tracemalloc

import pytest
from aiohttp import web

from tests.support.agent import path_of
from tests.support.provider import Say, reply_events

BODY_BYTES = 4 << 20


@pytest.fixture
def traced():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


@pytest.mark.parametrize("api", ["chat", "messages"], ids=["edited", "unedited"])
async def test_the_request_body_is_freed_while_its_reply_streams(behind, request, api):
    go_on = asyncio.Event()

    async def handler(request):
        while await request.content.readany():
            pass
        first, *rest = reply_events(api, Say("Hello."))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(first)
        await go_on.wait()
        await response.write(b"".join(rest))
        return response

    rig = await behind(handler, max_total_tokens="off")
    body = io.BytesIO(json.dumps(rig.agent(api, stream=True, prompt="x" * BODY_BYTES).body()).encode())
    gc.collect()
    allocated = request.getfixturevalue("traced")  # from here on, so that the client's copy is left out
    async with rig.http.post(rig.url + path_of(api), data=body) as reply:
        assert reply.status == 200
        await reply.content.readuntil(b"\n\n")
        kept = allocated()
        go_on.set()
        assert b"lo." in await reply.read()
    assert kept < BODY_BYTES / 2
