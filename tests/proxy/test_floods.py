"""A provider that writes faster than the proxy reads. The proxy pauses its reading then, and must lose nothing."""

import asyncio
import gzip
import socket
import time

import pytest
from aiohttp import web

from tests.support.provider import Say, reply_events
from tests.support.rig import as_process
from tests.support.tls import tls_for_localhost

PING = b": " + b"x" * 1000 + b"\n\n"
REPLY = b"".join(reply_events("messages", Say("Hi.")))


async def test_a_chunk_after_a_flood_waits_for_no_other(behind):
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


def answer_and_hang_up(listener, writes):
    connection, _ = listener.accept()
    with connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        request = b""
        while not request.endswith(b"}"):
            request += connection.recv(1 << 16)
        for data in writes:
            connection.sendall(data)
            time.sleep(0.1)


@pytest.mark.parametrize("late_bytes", [0, 100], ids=["yet to parse", "yet to decrypt"])
async def test_the_end_of_a_reply_outlives_its_tls_connection(tmp_path, late_bytes):
    """The reply fits in one TLS record, and is too large to be unpacked before the client reads."""
    body = (b": " + b"x" * 100_000 + b"\n\n") * 130 + REPLY
    packed = gzip.compress(body)
    head = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\ncontent-encoding: gzip\r\n\r\n"
    wire = b"%b%x\r\n%b\r\n0\r\n\r\n" % (head, len(packed), packed)
    early = len(wire) - late_bytes
    context = tls_for_localhost(ca := tmp_path / "ca.pem")
    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as listener:
        listener.settimeout(30)
        url = f"https://localhost:{listener.getsockname()[1]}"
        async with as_process(url, tmp_path, {"SSL_CERT_FILE": str(ca)}) as rig:  # a process has uvloop
            served = asyncio.create_task(asyncio.to_thread(answer_and_hang_up, listener, [wire[:early], wire[early:]]))
            async with rig.agent("messages", "/r/job", stream=True).request() as reply:
                await served
                await asyncio.sleep(0.1)
                assert await reply.read() == body
            assert (await rig.run("job"))["tokens"]["total"] == 110
