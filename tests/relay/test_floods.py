"""A provider that writes faster than the proxy reads. The proxy pauses its reading then, and must lose nothing."""

import asyncio
import contextlib
import gzip
import random
import socket
import ssl

import aiohttp
import pytest
from aiohttp import web

from tests.support.provider import Say, reply_events
from tests.support.rig import as_process
from tests.support.tls import tls_for_localhost

PING = b": " + b"x" * 1000 + b"\n\n"
REPLY = b"".join(reply_events("messages", Say("Hi.")))


async def test_a_chunk_after_a_burst_is_relayed_without_waiting_for_another(behind):
    read = asyncio.Event()

    async def handler(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for piece in ([PING] * 50, [b": last\n\n"]):
            read.clear()
            for chunk in piece:
                await response.write(chunk)
            await read.wait()
        await response.write(REPLY)
        return response

    async with (await behind(handler)).agent("messages", stream=True).request() as reply, asyncio.timeout(10):
        for expected in (PING * 50, b": last\n\n", REPLY):
            assert await reply.content.readexactly(len(expected)) == expected
            read.set()


@pytest.fixture
async def over_tls(tmp_path):
    """`turnstop serve`, and the socket on which its provider listens."""
    context = tls_for_localhost(ca := tmp_path / "ca.pem")
    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as listener:
        listener.settimeout(30)
        url = f"https://localhost:{listener.getsockname()[1]}"
        async with as_process(url, tmp_path, {"SSL_CERT_FILE": str(ca)}) as rig:
            yield rig, listener


def accept_and_send(listener, data):
    connection, _ = listener.accept()
    connection.settimeout(30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    request = b""
    while not request.endswith(b"}"):
        request += connection.recv(1 << 16)
    connection.sendall(data)
    return connection


def close(connection, notify):
    """With TLS's close_notify alert or without it. The proxy's own alert is not waited for."""
    with connection, contextlib.suppress(ssl.SSLError, ConnectionError):
        if notify:
            connection.setblocking(False)
            connection.unwrap()


def http_reply(body, framing, compressed):
    body = gzip.compress(body) if compressed else body
    head = b"HTTP/1.1 200 OK\r\n" + (b"content-encoding: gzip\r\n" if compressed else b"")
    return (
        head
        + {
            "chunked": b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body),
            "length": b"content-length: %d\r\n\r\n%b" % (len(body), body),
            "close": b"connection: close\r\n\r\n" + body,
        }[framing]
    )


@pytest.mark.parametrize("late_bytes", [0, 100], ids=["yet to parse", "yet to decrypt"])
async def test_the_end_of_a_reply_outlives_its_tls_connection(over_tls, late_bytes):
    """The reply fits in one TLS record, and is too large to be unpacked before the client reads."""
    rig, listener = over_tls
    body = (b": " + b"x" * 100_000 + b"\n\n") * 130 + REPLY
    wire = http_reply(body, "chunked", compressed=True)
    early = len(wire) - late_bytes
    for run, notify in (("abrupt", False), ("orderly", True)):
        accepted = asyncio.create_task(asyncio.to_thread(accept_and_send, listener, wire[:early]))
        async with rig.agent("messages", f"/r/{run}", stream=True).request() as reply:
            connection = await accepted
            await rig.catch_up()
            connection.sendall(wire[early:])
            await rig.catch_up()
            close(connection, notify)
            await rig.catch_up()  # the proxy has now seen the close, and the client has read nothing
            assert await reply.read() == body
        assert (await rig.run(run))["tokens"]["total"] == 110


@pytest.mark.parametrize("compressed", [False, True], ids=["plain", "gzip"])
async def test_a_slow_client_gets_all_of_a_large_reply_whose_tls_connection_closes(over_tls, compressed):
    rig, listener = over_tls
    body = (b": " + random.Random(0).randbytes(50_000).hex().encode() + b"\n\n") * 80 + REPLY

    async def bytes_lost(framing, notify):
        wire, received = http_reply(body, framing, compressed), bytearray()
        served = asyncio.create_task(asyncio.to_thread(lambda: close(accept_and_send(listener, wire), notify)))
        async with rig.agent("messages", f"/r/{framing}-{notify}", stream=True).request() as reply:
            with contextlib.suppress(aiohttp.ClientPayloadError):
                while piece := await reply.content.read(1 << 16):
                    received += piece
                    await rig.admin("GET", "/healthz")  # the proxy gets ahead, and so has to pause its reading
        await served
        assert body.startswith(received)
        return len(body) - len(received)

    endings = [("chunked", False), ("chunked", True), ("length", False), ("close", True)]
    assert {ending: await bytes_lost(*ending) for ending in endings} == dict.fromkeys(endings, 0)
    assert [run["tokens"]["total"] for run in await rig.runs()] == [110] * len(endings)
