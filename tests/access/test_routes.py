"""No spelling, unknown route or redirect takes a turn out of sight, and what is no turn passes unharmed."""

import asyncio
import gzip
import json
import os
import socket

import pytest
from aiohttp import web
from yarl import URL

from tests.support.provider import Say, reply_json
from tests.support.rig import eventually
from turnstop.server.routing import peek

NOVEL = "/r/job/v1/novel"
ASKS = b'{ "input": "Hi.",  "model": "m", "stream": true }'


def answering(body, seen=None, **options):
    async def handler(request):
        read = await request.content.read()
        if seen is not None:
            seen.append((read, request.headers))
        return web.Response(body=body, **options)

    return handler


async def status_of(rig, target):
    """Sends the target as it is, which no HTTP client would."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    writer.write(f"POST {target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{{}}".encode())
    status = int((await reader.readline()).split()[1])
    writer.close()
    return status


@pytest.mark.parametrize(
    "end", ["#", "#/embeddings", "#?a", "?a#b", "%23/embeddings", "%3F/embeddings", ";/embeddings", "%00", "\t"]
)
async def test_nothing_after_a_turns_path_hides_it(start, provider, end):
    assert await status_of(await start(max_turns=0), f"/v1/chat/completions{end}") == (400 if end == "\t" else 402)
    assert not provider.requests


@pytest.mark.parametrize(
    ("base", "path", "reason"),
    [
        ("/v1/threads/t", "/runs", "unmetered"),
        ("/model/m", "/invoke-with-bidirectional-stream", "unmetered"),
    ],
)
async def test_the_providers_base_path_is_part_of_the_route(start, provider, base, path, reason):
    rig = await start(upstream=provider.url + base, max_turns=0)
    assert ((await rig.send(path, json={})).reason, provider.requests) == (reason, [])


@pytest.mark.parametrize(
    ("path", "events", "passes"),
    [
        ("/v1/sessions", [], False),
        ("/v1/agents/automations/a/invocations", [], False),
        ("/v1/uploads/u/complete", [], True),
        ("/v1/realtime/calls/c/hangup", [], True),
        ("/v1/sessions/s/events", ["user.interrupt"], True),
        ("/v1/agents/sessions/s/events", ["agent.session.input.cancel"], True),
        ("/v1/sessions/s/events", ["user.interrupt", "user.message"], False),
        ("/v1/sessions/s/events", [["user.interrupt"]], False),
        ("/v1/sessions/s/events", [], False),
    ],
)
async def test_hosted_work_can_be_ended_but_not_started(start, provider, path, events, passes):
    body = json.dumps({"events": [{"type": kind} for kind in events]}).encode()
    answer = await (await start(max_turns=0)).send(path, data=body)
    assert (answer.reason, [seen.body for seen in provider.requests]) == (
        (None, [body]) if passes else ("unmetered", [])
    )


@pytest.mark.parametrize(
    "reply",
    [
        b'{"usage": {"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}}',
        b'{\n "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 1, "totalTokenCount": 10}\n}\n',
        b'[{"text": "a"}, {"usage": {"tokens": {"inputTokens": 7, "outputTokens": 3}}}]',
        b'data: {"message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 2, "output_tokens": 1}}}\n\n'
        b'data: {"usage": {"output_tokens": 3}}\n\ndata: [DONE]\n\n',
        b'{"text": "a"}\n\n{"usage": {"input_tokens": 7, "output_tokens": 3}}',
    ],
    ids=["whole", "indented", "array", "events", "lines"],
)
async def test_an_unknown_route_that_reports_usage_is_a_turn(behind, reply):
    seen = []
    rig = await behind(answering(reply, seen), max_turns=2, model="pinned", final_answer=True, warn_at=0.1)
    answers = [await rig.send(NOVEL, data=ASKS) for _ in range(3)]
    assert [answer.body for answer in answers[:2]] == [reply] * 2
    assert (answers[2].reason, [body for body, _ in seen]) == ("max_turns", [ASKS] * 2)
    assert (await rig.run("job"))["tokens"]["total"] == 20
    assert await rig.metric("turns_total", api="other") == 2


async def test_an_unknown_routes_impossible_counts_are_estimated(behind):
    reply = {"choices": [{"text": "x" * 400}], "usage": {"input_tokens": -5, "output_tokens": 10**15}}
    rig = await behind(answering(json.dumps(reply).encode()))
    await rig.send(NOVEL, data=ASKS)
    assert [event["estimated"] for event in rig.logged("turn")] == [True]
    assert 100 < (await rig.run("job"))["tokens"]["total"] < 200


async def test_an_unknown_route_without_usage_uses_no_turn_but_obeys_a_stop(behind):
    rig = await behind(answering(b'{"usage": {"pages": 3}, "input_tokens": 5}'), max_turns=1)
    assert [(await rig.send(NOVEL, data=ASKS)).status for _ in range(3)] == [200] * 3
    assert ((await rig.run("job"))["turns"], rig.logged("turn")) == (0, [])
    await rig.control("POST", "/runs/job/stop")
    assert (await rig.send(NOVEL, data=ASKS)).reason == "operator"
    packed = await rig.send(NOVEL, data=gzip.compress(ASKS), headers={"content-encoding": "gzip"})
    assert packed.reason == "operator"


@pytest.mark.parametrize("piece", [b'{"text": "a"}\n', b"\x00\x01media", b'data: {"text": "a"}\n\n'])
async def test_an_unknown_stream_is_not_held_back(behind, piece):
    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(piece)
        await asyncio.Event().wait()

    rig = await behind(handler)
    async with asyncio.timeout(5), rig.http.post(rig.url + NOVEL, data=ASKS) as reply:
        assert await reply.content.readexactly(len(piece)) == piece


async def test_an_unknown_route_gains_no_held_key(start, provider, monkeypatch):
    monkeypatch.setenv("HELD_KEY", "held-key")
    rig = await start(providers={"openai": {"url": provider.url, "api_key_env": "HELD_KEY"}})
    await rig.send("/p/openai/v1/novel", data=ASKS, headers={"authorization": "Bearer own"})
    assert provider.requests[0].headers["authorization"] == "Bearer own"


async def test_an_unknown_turn_obeys_the_size_limit(start, provider):
    answer = await (await start(max_request_bytes=10)).send(NOVEL, data=ASKS)
    assert (answer.status, provider.requests) == (413, [])


async def test_what_is_no_turn_passes_unchanged_at_a_limit(behind):
    seen = []
    rig = await behind(answering(b"", seen), max_turns=0, max_request_bytes=10)
    bodies = [b"", b"\0" + os.urandom(500_000), b'{"a": {"model": "m"}}', b'{"model": 5}', b"{", ASKS + b"\n" + ASKS]
    sent = [(NOVEL, body) for body in bodies]
    sent += [(f"/v1/{path}", ASKS) for path in ("embeddings", "rerank", "moderations", "audio/speech", "agents")]
    assert [(await rig.send(path, data=body)).status for path, body in sent] == [200] * len(sent)
    assert [(body, int(headers["content-length"])) for body, headers in seen] == [(b, len(b)) for _, b in sent]


@pytest.mark.parametrize("first", [b"\0upload", b'{"data": "x"}\n' * 200], ids=["binary", "lines"])
async def test_an_upload_is_sent_on_before_it_has_ended(behind, monkeypatch, first):
    monkeypatch.setattr(peek, "MAX_PEEKED_BYTES", 1000)
    arrived = asyncio.Event()

    async def handler(request):
        arrived.set()
        return web.Response(body=await request.read())

    async def upload():
        yield first
        await arrived.wait()
        yield b"end"

    rig = await behind(handler, max_request_bytes=1000)
    assert (await asyncio.wait_for(rig.send(NOVEL, data=upload()), 5)).body == first + b"end"


@pytest.mark.parametrize(("status", "absolute"), [(307, False), (308, True)])
async def test_a_redirect_to_the_same_origin_is_followed_and_counted(behind, status, absolute):
    bodies = []

    async def handler(request):
        bodies.append(await request.read())
        if request.raw_path == "/moved?a=%2F":
            return web.json_response(reply_json("chat", Say("Hello.")))
        origin = f"http://{request.host}" if absolute else ""
        return web.Response(status=status, headers={"location": f"{origin}/moved?a=%2F"})

    rig = await behind(handler, max_turns=1)
    assert [(await rig.agent(at="/r/job").turn()).status for _ in range(2)] == [200, 402]
    assert (len(bodies), bodies[0]) == (2, bodies[1])


@pytest.mark.parametrize(
    ("status", "location", "cause"),
    [
        (307, "{elsewhere}/v1/chat/completions?key=secret", "(307) to http://127.0.0.1"),
        (301, "/moved", "(301)"),
        (302, "/moved", "(302)"),
        (303, "/moved", "(303)"),
        (307, "/again", "more than 5"),
        (308, "http://[", "no valid Location"),
    ],
)
async def test_any_other_redirect_is_a_502_and_uses_no_turn(behind, provider, status, location, cause):
    rig = await behind(answering(b"", status=status, headers={"location": location.format(elsewhere=provider.url)}))
    answer = await rig.agent(at="/r/job").turn()
    assert (answer.status, cause in answer.error, "secret" in answer.error) == (502, True, False)
    assert ((await rig.run("job"))["turns"], provider.requests) == (0, [])


async def test_a_redirect_of_a_download_passes(behind):
    rig = await behind(answering(b"", status=302, headers={"location": "/blob"}))
    assert (await rig.send("/v1/files/f/content", "GET", allow_redirects=False)).status == 302


async def test_a_silent_call_has_tcp_keepalive(start, provider, monkeypatch):
    go_on, connected, connect = asyncio.Event(), [], socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda sock, to: connected.append((sock, to)) or connect(sock, to))
    provider.script = lambda seen: Say("Hello.", midway=go_on)
    turn = asyncio.create_task((await start()).agent().turn())
    await eventually(lambda: provider.open_streams)
    [sock] = [sock for sock, to in connected if to[1] == URL(provider.url).port]
    assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 60
    go_on.set()
    await turn


async def test_a_socks_proxy_is_named_and_not_gone_around(start, provider, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", provider.url.replace("http", "socks5"))
    answer = await (await start()).agent().turn()
    assert (answer.status, "not HTTP" in answer.error, provider.requests) == (502, True, [])
