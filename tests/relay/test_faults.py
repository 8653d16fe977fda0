"""Providers and clients that fail."""

import asyncio
import json
import os

import aiohttp
import pytest

from tests.support.provider import Say, reply_events, reply_json
from tests.support.redis import free_port
from tests.support.rig import eventually, every_api, streamed_or_not

BODY = json.dumps(reply_json("chat", Say("Hello."))).encode()
WHOLE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(BODY), BODY)


@pytest.fixture
async def behind_bytes(start):
    """Each request gets the next of these replies. After one that is not WHOLE, the connection is dropped."""
    servers = []

    async def start_behind(*replies, **settings):
        remaining = list(replies)

        async def serve(reader, writer):
            while await reader.read(1 << 16):
                writer.write(reply := remaining.pop(0))
                if reply != WHOLE:
                    break
            writer.close()

        servers.append(await asyncio.start_server(serve, "127.0.0.1"))
        return await start(
            upstream=f"http://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}", **settings
        ), remaining

    yield start_behind
    for server in servers:
        server.close()


@every_api
async def test_a_provider_out_of_reach_gives_502_and_uses_no_turn(start, api):
    rig = await start(upstream=f"http://127.0.0.1:{free_port()}")
    answer = await rig.agent(api, "/r/job").turn()
    assert (answer.status, answer.error[:9]) == (502, "turnstop:")
    assert (await rig.run("job"))["turns"] == 0
    assert await rig.metric("upstream_errors_total", kind="connect") == 2


async def test_a_reused_connection_dropped_unanswered_is_tried_once_more(behind_bytes):
    rig, remaining = await behind_bytes(WHOLE, b"", WHOLE)
    await rig.agent(at="/r/job").turns(2)
    assert (remaining, (await rig.run("job"))["turns"]) == ([], 2)


@pytest.mark.parametrize("retries", [0, 1, 3])
async def test_upstream_retries_is_all_that_is_tried(behind_bytes, retries):
    rig, remaining = await behind_bytes(WHOLE, *[b""] * 9, upstream_retries=retries)
    await rig.agent().turns(1)
    assert (await rig.agent().turn()).status == 502
    assert len(remaining) == 9 - 1 - retries


@pytest.mark.parametrize("sent", [1, 12, 17, 30, len(WHOLE) - 20])
async def test_nothing_is_tried_again_once_a_byte_has_come(behind_bytes, sent):
    rig, remaining = await behind_bytes(WHOLE, WHOLE[:sent], WHOLE)
    await rig.agent().turns(1)
    assert (await rig.agent().turn()).status == 502
    assert remaining == [WHOLE]


@every_api
async def test_a_stream_that_breaks_off_is_not_given_a_proper_ending(behind_bytes, api):
    part = b"".join(reply_events(api, Say("Hello there."))[:1])
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    rig, _ = await behind_bytes(head + b"%x\r\n%b\r\n" % (len(part), part))
    with pytest.raises(aiohttp.ClientPayloadError):
        await rig.agent(api, "/r/job", stream=True).turn()
    run = await rig.run("job")
    assert (run["turns"], run["estimated_turns"]) == (1, 1)


@pytest.mark.parametrize(
    "reply",
    [
        b"SSH-2.0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 5\r\n\r\nplain",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n",
    ],
    ids=["not HTTP", "not gzip", "not chunks"],
)
async def test_a_reply_that_breaks_http_gives_502(behind_bytes, reply):
    rig, _ = await behind_bytes(reply)
    assert (await rig.agent().ask()).status == 502


@streamed_or_not
async def test_200_disconnects_leave_nothing_behind(start, provider, store, stream):
    never = asyncio.Event()
    rig = await start(store=store, max_turns=201, max_total_tokens="off")
    await rig.metric("turns_in_flight")
    tasks, files = len(asyncio.all_tasks()), len(os.listdir("/dev/fd"))

    provider.script = lambda seen: Say("A long reply.", **{("before", "midway")[len(provider.turns) % 2]: never})
    turns = [asyncio.create_task(rig.agent(at="/r/job", stream=stream).turn()) for _ in range(200)]
    await eventually(lambda: provider.open_streams == 200)
    for turn in turns:
        turn.cancel()
    await eventually(lambda: not provider.open_streams and len(rig.logged("turn")) == 200)
    await eventually(lambda: len(asyncio.all_tasks()) <= tasks and len(os.listdir("/dev/fd")) <= files)

    provider.script = lambda seen: Say("Hello.")
    assert await rig.metric("turns_in_flight") == 0
    assert (await rig.agent(at="/r/job").turn()).headers["x-turnstop-turns-left"] == "0"


async def test_malformed_http_is_answered_and_not_logged(start):
    rig = await start()
    for request in (
        b"NOT HTTP\r\n\r\n",
        b"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n",
    ):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(rig.url.rpartition(":")[2]))
        writer.write(request)
        assert b" 400 " in await reader.readline()
        writer.close()
