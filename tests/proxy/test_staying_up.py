"""Stores that hang, lose their state or fail over; large backlogs; and clients that never read."""

import asyncio
import contextlib
import gzip
import json
import socket
import sqlite3

import psutil
import pytest
import trustme
from aiohttp import web

from tests.support.redis import PASSWORD, RedisServer
from tests.support.rig import eventually
from turnstop.errors import StoreError
from turnstop.server.http import exchange
from turnstop.server.runtime import services, transactions
from turnstop.stores.opening import open_store


@pytest.fixture(autouse=True)
def often_tidied(monkeypatch):
    monkeypatch.setattr(services, "TIDY_SECONDS", 0.05)


def fill(file, rows, expires):
    open_store(file).close()
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        db.executemany(
            "INSERT INTO records VALUES (?, ?, NULL, ?)", ((f"x:{n}", expires, b"v" * 99) for n in range(rows))
        )


def rows_in(file):
    with contextlib.closing(sqlite3.connect(file)) as db:
        return db.execute("SELECT count(*) FROM records").fetchone()[0]


async def test_requests_that_gave_up_on_a_hung_store_leave_no_runs(start, sqlite, monkeypatch):
    monkeypatch.setattr(transactions, "ANSWER_SECONDS", 0.1)
    rig = await start(store=sqlite)
    with contextlib.closing(sqlite3.connect(sqlite, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(3):
            answers = await asyncio.gather(*(rig.agent(prompt=f"Task {n}").turn() for n in range(30)))
            assert {answer.status for answer in answers} == {503}
    monkeypatch.setattr(transactions, "ANSWER_SECONDS", 7)
    await rig.agent().turns(1)
    assert [run["turns"] for run in await rig.runs()] == [1]


async def test_a_backlog_of_expired_rows_is_swept_without_a_wait_between_stretches(start, sqlite, monkeypatch):
    fill(sqlite, 20_000, expires=1)
    rig = await start(store=sqlite)
    await eventually(lambda: rows_in(sqlite) < 20_000)
    monkeypatch.setattr(services, "TIDY_SECONDS", 1000)
    await rig.agent().turns(1)
    await eventually(lambda: rows_in(sqlite) < 100)


async def test_a_bad_page_is_reported_and_healthy_turns_go_on(start, sqlite, monkeypatch):
    fill(sqlite, 5000, expires=2e9)
    with contextlib.closing(sqlite3.connect(sqlite)) as db:
        [page_size] = db.execute("PRAGMA page_size").fetchone()
    with open(sqlite, "r+b") as file:
        file.seek(file.read().index(b"v" * 99, 200_000) // page_size * page_size)
        file.write(b"\xff" * page_size)
    monkeypatch.setattr("turnstop.stores.sqlite.CHECKED_UP_TO_BYTES", 0)
    rig = await start(store=sqlite)
    while len(rig.logged("store_error")) < 2:
        await rig.agent().turns(1)
    assert ("malformed" in rig.logged("store_error")[0]["message"], (await rig.admin("GET", "/readyz")).status) == (
        True,
        200,
    )


async def test_a_server_that_may_evict_earns_a_warning(start, redis, caplog):
    await start(store=redis.url)
    assert "maxmemory-policy" not in caplog.text
    redis.client.config_set("maxmemory-policy", "allkeys-lru")
    await start(store=redis.url)
    assert ("maxmemory-policy allkeys-lru" in caplog.text, PASSWORD in caplog.text) == (True, False)


async def test_the_metrics_say_how_full_the_server_is(start, redis):
    redis.client.config_set("maxmemory", 10 * redis.client.info()["used_memory"])
    rig = await start(store=redis.url)
    assert 0.05 < await rig.metric("store_memory_used_ratio") < 0.5


@pytest.mark.parametrize("loss", ["found empty", "evicted"])
async def test_a_store_that_has_lost_state_is_reported(start, redis, loss):
    rig = await start(store=redis.url)
    await rig.agent().turns(1)
    if loss == "evicted":
        redis.client.config_set("maxmemory-policy", "volatile-lru")
        redis.client.config_set("maxmemory", 1)
        redis.client.config_set("maxmemory", 0)
    else:
        redis.client.flushall()
    await eventually(lambda: any(loss in event["message"] for event in rig.logged("store_error")))
    await rig.agent().turns(1)


async def test_a_failover_behind_one_address_is_followed(start, redis, tmp_path):
    (tmp_path / "second").mkdir()
    with RedisServer(tmp_path / "second") as second:
        primary, pipes = [redis.port], []

        async def pipe(reader, writer):
            with contextlib.suppress(ConnectionError), contextlib.closing(writer):
                while data := await reader.read(1 << 16):
                    writer.write(data)

        async def front(reader, writer):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", primary[0])
            pipes.append(asyncio.gather(pipe(reader, to_server), pipe(from_server, writer)))

        def serve_front(ready):
            loop = asyncio.new_event_loop()
            server = loop.run_until_complete(asyncio.start_server(front, "127.0.0.1"))
            ready.append((loop, server.sockets[0].getsockname()[1]))
            loop.run_forever()

        ready = []  # on a thread of its own, since the proxy opens its store on this loop
        serving = asyncio.create_task(asyncio.to_thread(serve_front, ready))
        await eventually(lambda: ready)
        loop, port = ready[0]
        try:
            rig = await start(store=redis.url.replace(str(redis.port), str(port)))
            await rig.agent().turns(1)
            redis.client.replicaof("127.0.0.1", second.port)
            primary[0] = second.port
            assert [(await rig.agent().turn()).status for _ in range(3)][-1] == 200
            assert second.client.dbsize() > 1
        finally:
            loop.call_soon_threadsafe(loop.stop)
            await serving


@pytest.mark.parametrize(("name", "refused"), [("localhost", False), ("other.example", True)])
def test_the_stores_certificate_must_be_for_its_host(tmp_path, name, refused):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    with RedisServer(tmp_path) as server, socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        free.close()
        settings = {"tls-cert-file": pem, "tls-key-file": pem, "tls-auth-clients": "no", "tls-port": port}
        server.client.execute_command("CONFIG", "SET", *(str(word) for pair in settings.items() for word in pair))
        with pytest.raises(StoreError, match="mismatch") if refused else contextlib.nullcontext():
            open_store(f"rediss://:{PASSWORD}@localhost:{port}/0?ssl_ca_certs={ca}").close()


async def test_a_history_of_too_many_items_is_refused(start, provider):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "a"}] * 50_001}).encode()
    answer = await (await start()).send("/v1/messages", data=gzip.compress(body), headers={"content-encoding": "gzip"})
    assert (answer.status, "50000 items" in answer.error, provider.requests) == (413, True, [])


async def test_a_client_that_never_reads_is_disconnected_at_the_deadline(behind, monkeypatch):
    async def flood(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(b": " + b"x" * 60_000 + b"\n\n")
        return response

    monkeypatch.setattr(exchange, "LINGER_SECONDS", 0.05)
    rig = await behind(flood, max_duration=0.5)
    port = int(rig.url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: x\r\ncontent-length: 2\r\n\r\n{}")
        await eventually(lambda: rig.logged("turn"))
        await eventually(lambda: not any(c.laddr.port == port and c.raddr for c in psutil.Process().net_connections()))
