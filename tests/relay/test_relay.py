"""What passes through passes unchanged, at once, and whatever its size."""

import asyncio
import gzip
import json
import os
import zlib

import aiohttp
import brotli
import pytest
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from tests.support.agent import HISTORY_KEYS, path_of, send
from tests.support.provider import Say, reply_events, reply_json
from tests.support.rig import eventually, every_api, streamed_or_not
from turnstop.server.http.body import zstd

PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}
SSE = {"content-type": "text/event-stream"}


async def test_a_request_arrives_as_it_was_sent(start, provider):
    rig = await start()
    body = b'{ "model":"m",\n "novel": [1.50, 1e3, "\\u00e9"], "messages":[{"role":"user","content":"hi"}] }'
    path = "/a%2Fb%20c/v1/messages?beta=true&x=%7e+y&x=2"
    ours = [("x-turnstop-session", "night"), ("X-Turnstop-Anything", "1")]
    theirs = [("anthropic-beta", "novel-2031,other"), ("x-twice", "1"), ("X-Twice", "2"), ("x-api-key", "dummy")]
    url, unsent = URL(f"{rig.url}/r/job{path}", encoded=True), ["User-Agent", "Accept", "Content-Type"]
    await send(
        rig.http,
        "POST",
        url,
        data=body,
        headers=CIMultiDict(ours + theirs[:2] + [("x-twice", "2"), theirs[3]]),
        skip_auto_headers=unsent,
    )
    [seen] = provider.requests
    assert (seen.path, seen.body) == (path, body)
    arrived = [(name.lower(), value) for name, value in seen.headers.items()]
    framing = ("host", "content-length", "accept-encoding")
    assert [header for header in arrived if header[0] not in framing] == [(n.lower(), v) for n, v in theirs]


async def test_a_replys_headers_pass_and_nothing_of_them_is_kept(behind):
    cookies = []

    async def handler(request):
        cookies.append(request.headers.get("cookie"))
        headers = CIMultiDict([("set-cookie", "who=a"), ("set-cookie", "what=b"), ("location", "/elsewhere")])
        return web.Response(headers=headers)

    rig = await behind(handler, host="localhost")
    first = await rig.agent().ask()
    second = await rig.send("/v1/messages", json={})
    assert first.headers.getall("set-cookie") == ["who=a", "what=b"]
    assert (second.status, cookies) == (200, [None, None])


@every_api
async def test_a_ping_and_a_comment_arrive_before_the_next_byte_is_sent(behind, api):
    pieces, sent_on = [b'event: ping\ndata: {"type": "ping"}\n\n', b": still here\n", b"\n"], asyncio.Queue()

    async def handler(request):
        response = web.StreamResponse(headers=SSE)
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
            await sent_on.get()
        return response

    async with (await behind(handler)).agent(api, stream=True).request() as reply:
        for piece in pieces:
            assert await asyncio.wait_for(reply.content.readexactly(len(piece)), 10) == piece
            sent_on.put_nowait(None)


@every_api
async def test_a_huge_line_split_inside_a_character_passes_unchanged(behind, api):
    events = b"".join(reply_events(api, Say("@" * 2, prompt=5, output=6))).replace(
        b'"@"', ('"' + "é" * 2**20 + '"').encode(), 1
    )
    middle = events.index("é".encode()) + 2**20 + 1

    async def handler(request):
        response = web.StreamResponse(headers=SSE)
        await response.prepare(request)
        await response.write(events[:middle])
        await asyncio.sleep(0.05)
        await response.write(events[middle:])
        return response

    rig = await behind(handler)
    answer = await rig.agent(api, "/r/job", stream=True, stream_options={"include_usage": True}).ask()
    assert answer.body == events
    assert (await rig.run("job"))["tokens"]["total"] == 11


@pytest.mark.parametrize("encoding", PACKERS)
async def test_a_compressed_request_is_counted(start, provider, encoding):
    rig = await start(max_turns=1)
    body = json.dumps(rig.agent().body()).encode()
    options = {"data": PACKERS[encoding](body), "headers": {"content-encoding": encoding}}
    assert [(await rig.send("/r/job/v1/chat/completions", **options)).status for _ in range(2)] == [200, 402]
    [seen] = provider.turns
    assert (seen.body, seen.headers["content-length"]) == (body, str(len(body)))
    assert "content-encoding" not in seen.headers


@streamed_or_not
@pytest.mark.parametrize(("encoding", "pack"), [*PACKERS.items(), ("br", brotli.compress)], ids=[*PACKERS, "br"])
async def test_a_compressed_reply_is_counted(start, provider, stream, encoding, pack):
    body = (
        b"".join(reply_events("messages", Say("Hi.")))
        if stream
        else json.dumps(reply_json("messages", Say("Hi."))).encode()
    )
    provider.script = lambda seen: web.Response(body=pack(body), headers={"content-encoding": encoding})
    rig = await start()
    answer = await rig.agent("messages", "/r/job", stream=stream).ask()
    assert (answer.body, answer.headers.get("content-encoding")) == (body, None)
    assert answer.headers.get("content-length", str(len(body))) == str(len(body))
    assert (await rig.run("job"))["tokens"]["total"] == 110


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_a_long_stream_waits_for_a_slow_client_and_then_goes_on(behind, encoding):
    body = (b": " + b"x" * 1000 + b"\n\n") * 20_000 + b"".join(reply_events("messages", Say("Hi.")))

    async def handler(request):
        sent = gzip.compress(body) if encoding == "gzip" else body
        return web.Response(body=sent, headers=SSE | {"content-encoding": encoding})

    rig = await behind(handler)
    for _ in range(2):  # the second time on the connection that was paused
        async with rig.agent("messages", "/r/job", stream=True).request() as reply:
            await asyncio.sleep(0.3)
            assert await asyncio.wait_for(reply.read(), 30) == body
    assert (await rig.run("job"))["tokens"]["total"] == 220


async def test_other_routes_pass_with_their_encoding(behind):
    packed = gzip.compress(os.urandom(3 << 20))

    async def echo(request):
        return web.Response(body=packed, headers={"content-encoding": "gzip", "x-size": str(request.content_length)})

    rig = await behind(echo, max_request_bytes=1000)
    answer = await rig.send("/v1/files", data=b"x" * 5000, auto_decompress=False)
    assert (answer.body, answer.headers["content-encoding"], answer.headers["x-size"]) == (packed, "gzip", "5000")


@every_api
@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (b"", ""),
        (b"{", ""),
        (b"[]", ""),
        (b"\xff{}", ""),
        (b"[" * 100_000, ""),
        (b"{}", "gzip"),
        (b"{}", "zstd"),
        (b"{}", "lzma"),
    ],
    ids=range(8),
)
async def test_an_unreadable_turn_is_refused(start, provider, api, body, encoding):
    rig = await start()
    answer = await rig.send(path_of(api), data=body, headers={"content-encoding": encoding} if encoding else {})
    assert (answer.status, answer.error[:9]) == (400, "turnstop:")
    assert (provider.requests, await rig.runs()) == ([], [])


async def test_a_turn_that_cannot_be_edited_is_refused_and_reserves_nothing(start):
    rig = await start(max_turns=1)
    body = b'{"\xff": 1, "stream": true, "messages": [{"role": "user", "content": "Hi"}]}'
    assert (await rig.send("/r/job/v1/chat/completions", data=body)).status == 400
    assert (await asyncio.wait_for(rig.agent(at="/r/job").turn(), 5)).ok


@every_api
async def test_odd_but_legal_requests_are_relayed(behind, api):
    bodies, key = [], HISTORY_KEYS[api]

    async def handler(request):
        bodies.append(await request.read())
        return web.json_response(reply_json(api, Say(calls=[("\ud800\n", {"\udc00": 10**400})], model="\ud800\n")))

    call = {
        "id": 5,
        "type": "function_call",
        "name": "\ud800",
        "arguments": "{oops",
        "function": {"name": "f", "arguments": "{oops"},
    }
    odd = [None, 7, "text", [], {}, {"role": None}, {"role": "user", "content": None, "parts": None}]
    odd += [
        {"role": "assistant", "tool_calls": [call, None], "content": [call, 1]},
        call,
        {"role": "tool", "content": 10**400},
    ]
    odd += [{"role": "user", "content": "\ud800", "parts": [{"text": "\ud800"}, {"functionResponse": 3}]}]
    requests = [{}, {key: None, "model": None, "tools": None}, {key: "hi", "model": 5, "max_tokens": 10**400}]
    requests += [
        {key: {"role": "user"}, "model": "\ud800", "max_tokens": -1.5, "n": "two"},
        {key: odd},
        *({key: [item]} for item in odd),
    ]
    sent = [json.dumps(request).encode() for request in requests] + [b'{"seed": ' + b"9" * 5000 + b', "top_p": 1e999}']
    rig = await behind(handler, preset="coding", max_consecutive_identical_tool_calls=0)
    assert [(await rig.send(path_of(api), data=body)).status for body in sent] == [200] * len(sent)
    assert bodies == sent
    assert await rig.metric("turns_total") == len(sent) == sum(run["turns"] for run in await rig.runs())


@every_api
async def test_a_large_request_passes_and_one_past_the_cap_does_not(start, provider, api):
    rig = await start(max_request_bytes="6MiB")
    await rig.agent(api, "/r/job", prompt="x" * (5 << 20)).turns(1)
    too_large = json.dumps(rig.agent(api, prompt="x" * (6 << 20)).body()).encode()

    async def chunked():
        yield too_large

    ways = [{"data": chunked()}, {"data": aiohttp.BytesPayload(too_large, content_type="application/json")}]
    ways += [{"data": pack(too_large), "headers": {"content-encoding": name}} for name, pack in PACKERS.items()]
    for way in ways:
        answer = await rig.send(f"/r/job{path_of(api)}", **way)
        assert (answer.status, "max_request_bytes" in answer.error) == (413, True)
    assert (len(provider.requests), (await rig.run("job"))["turns"]) == (1, 1)


async def test_150_streams_at_once_and_none_times_out(start, provider, monkeypatch):
    go_on, loop = asyncio.Event(), asyncio.get_running_loop()
    provider.script = lambda seen: Say("A long reply.", midway=go_on)
    rig = await start()
    turns = asyncio.gather(*(rig.agent(stream=True).turn() for _ in range(150)))
    await eventually(lambda: provider.open_streams == 150)
    await asyncio.sleep(0.2)
    real_time = loop.time
    monkeypatch.setattr(loop, "time", lambda: real_time() + 400)
    await asyncio.sleep(0.1)
    go_on.set()
    assert all(answer.ok for answer in await turns)
