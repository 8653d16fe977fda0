"""Stores that hang, lose their state or fail over; large backlogs; and clients that never read."""

import asyncio
import contextlib
import gzip
import io
import itertools
import json
import socket
import sqlite3
import threading
import time

import psutil
import pytest
import trustme
from aiohttp import WSMessage, WSMsgType, web
from valkey import Valkey

from tests.support.provider import Say, reply_json
from tests.support.redis import PASSWORD, RedisServer
from tests.support.rig import eventually
from tests.support.sockets import SocketProvider, events_of
from turnstop.errors import StoreError
from turnstop.server.control import lists
from turnstop.server.http import exchange
from turnstop.server.runtime import services, transactions
from turnstop.server.websocket.sockets import Socket
from turnstop.stores import base, worker
from turnstop.stores.opening import open_store
from turnstop.stores.sqlite import SqliteStore


@pytest.fixture(autouse=True)
def often_tidied(monkeypatch):
    monkeypatch.setattr(services, "TIDY_SECONDS", 0.05)


def fill(file, rows, expires):
    open_store(file).close()
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        db.executemany(
            "INSERT INTO records VALUES (?, ?, NULL, ?, 2)", ((f"x:{n}", expires, b"v" * 99) for n in range(rows))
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


async def test_retries_leave_no_growing_backlog_while_a_server_takes_no_writes(start, redis, monkeypatch):
    def refuse(*_):
        raise ConnectionResetError

    rig = await start(store=redis.url)
    reservations = rig.proxy.runtime.reservations
    with monkeypatch.context() as broken:
        broken.setattr(Valkey, "evalsha", refuse)
        for _ in range(20):
            answers = await asyncio.gather(*(rig.agent(prompt=f"Task {n}").turn() for n in range(20)))
            assert {answer.status for answer in answers} == {503}
        assert len(reservations.unsettled) < 120
    await eventually(lambda: not reservations.unsettled)
    await rig.agent().turns(1)
    assert [run["turns"] for run in await rig.runs()] == [1]


async def test_the_queue_of_a_store_that_never_answers_is_bounded(sqlite, monkeypatch):
    monkeypatch.setattr(worker, "MAX_QUEUED", 10)
    begun, thawed, jobs = threading.Event(), threading.Event(), worker.Worker(open_store(sqlite), time.time, print)
    hung = asyncio.create_task(jobs.run(lambda _: begun.set() or thawed.wait(10), writes=False))
    await eventually(begun.is_set)
    queued = asyncio.gather(*(jobs.run(lambda _: "done", writes=False) for _ in range(12)))
    await asyncio.sleep(0)
    thawed.set()
    assert [type(outcome) for outcome in await queued] == [str] * 10 + [StoreError] * 2
    await hung
    await jobs.close(1)


async def test_a_turn_is_stored_ahead_of_a_backlog_of_admissions(start, provider, sqlite):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("A long reply.", midway=go_on)
    rig = await start(store=sqlite)
    first, store = asyncio.create_task(rig.agent(at="/r/job").turn()), rig.proxy.runtime.transactions
    await eventually(lambda: provider.open_streams)
    thawed = threading.Event()
    hung = asyncio.create_task(store.run(lambda _: thawed.wait(10)))
    await rig.catch_up()
    backlog = asyncio.gather(*(store.run(lambda repo: repo.run("job").counters.turns) for _ in range(200)))
    go_on.set()
    await eventually(lambda: not rig.proxy.runtime.in_flight)
    await rig.catch_up()
    thawed.set()
    assert (await backlog)[-1] == 1
    await asyncio.gather(first, hung)
    assert len(rig.logged("turn")) == 1


async def test_a_listing_passes_expired_runs_a_stretch_at_a_time(start, shared_store, clock, monkeypatch):
    monkeypatch.setattr(services, "TIDY_SECONDS", 1000)
    monkeypatch.setattr(base, "MAX_PASSED", 2)
    monkeypatch.setattr(lists, "_SECONDS_PER_PAGE", 0)
    await (await start(store=shared_store)).agent(at="/r/lasting").turns(1)
    rig = await start(store=shared_store, retention="1h")
    for number in range(60):
        await rig.agent(at=f"/r/brief-{number}").turns(1)
    clock.skip(7200)
    first = await rig.control("GET", "/runs?limit=1")
    assert (first["runs"], bool(first["next"])) == ([], True)
    second = await rig.control("GET", f"/runs?limit=1&cursor={first['next']}")
    assert [run["id"] for run in second["runs"]] == ["lasting"]
    await rig.control("GET", "/overview")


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


@pytest.fixture
def damaged(monkeypatch):
    """Reading a key that is in this set fails as it does on a bad page."""
    keys, read = set(), SqliteStore.read

    def read_unless_damaged(store, wanted, now):
        if keys.isdisjoint(wanted):
            return read(store, wanted, now)
        error = sqlite3.DatabaseError("database disk image is malformed")
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise error

    monkeypatch.setattr(SqliteStore, "read", read_unless_damaged)
    return keys


async def test_a_bad_page_fails_no_other_turn_of_its_transaction(start, sqlite, damaged):
    rig = await start(store=sqlite)
    damaged.add("run:job-7")
    answers = await asyncio.gather(*(rig.agent(at=f"/r/job-{number}").turn() for number in range(30)))
    assert [answer.status for answer in answers] == [200] * 7 + [503] + [200] * 22


async def test_a_settlement_that_meets_a_bad_page_is_not_tried_for_ever(start, provider, sqlite, damaged):
    rig = await start(store=sqlite)
    provider.script = lambda seen: damaged.add("run:job") or Say("Done.")
    await rig.agent(at="/r/job").turns(1)
    await rig.agent(at="/r/other").turns(1)
    assert not rig.proxy.runtime.reservations.unsettled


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


async def test_an_idle_proxy_notices_a_lost_server(start, redis):
    rig = await start(store=redis.url)
    redis.client.shutdown(nosave=True)
    await eventually(lambda: not rig.proxy.runtime.transactions.healthy)
    assert (await rig.admin("GET", "/readyz")).status == 503


async def test_a_full_server_is_not_ready_until_it_takes_a_write(start, redis):
    rig = await start(store=redis.url)
    redis.client.config_set("maxmemory", 1)
    assert (await rig.agent().turn()).status == 503
    await eventually(lambda: not rig.proxy.runtime.reservations.unsettled)  # its roll-back has nothing to write
    assert (await rig.admin("GET", "/readyz")).status == 503
    redis.client.config_set("maxmemory", 0)
    await eventually(lambda: rig.proxy.runtime.transactions.healthy)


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
            pipes.extend(map(asyncio.create_task, (pipe(reader, to_server), pipe(from_server, writer))))

        def serve_front(ready):
            loop = asyncio.new_event_loop()
            server = loop.run_until_complete(asyncio.start_server(front, "127.0.0.1"))
            ready.append((loop, server.sockets[0].getsockname()[1]))
            loop.run_forever()
            server.close()
            for task in (tasks := asyncio.all_tasks(loop)):
                task.cancel()
            loop.run_until_complete(asyncio.wait([*tasks, loop.create_task(asyncio.sleep(0))]))
            loop.close()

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


async def test_a_body_that_is_slow_to_decompress_holds_up_no_other_turn(start, monkeypatch):
    rig, begun, other_served, waits = await start(), threading.Event(), threading.Event(), []

    class SlowFile(gzip.GzipFile):
        def read(self, size):
            begun.set()
            waits.append(other_served.wait(5))
            return super().read(size)

    body = gzip.compress(b'{"model":"m","messages":[{"role":"user","content":"a"}]}')
    monkeypatch.setattr(gzip, "GzipFile", SlowFile)
    slow = asyncio.create_task(rig.send("/v1/messages", data=body, headers={"content-encoding": "gzip"}))
    await asyncio.to_thread(begun.wait, 5)
    await rig.agent().turns(1)
    other_served.set()
    assert ((await slow).status, waits) == (200, [True])


async def test_a_long_path_is_refused_before_it_is_classified(start, provider):
    rig, began = await start(), time.process_time()
    assert (await rig.send("/model" * 5000, json={})).status == 414
    assert (time.process_time() - began < 1, provider.requests) == (True, [])


@pytest.mark.parametrize("body", [b'{"model":"m","messages":[%b0]}', b'{"model":"m","messages":[{"content":[%b0]}]}'])
async def test_a_body_of_too_many_values_is_refused_before_it_is_parsed(start, provider, body):
    answer = await (await start()).send("/v1/messages", data=io.BytesIO(body % (b'"\\"",[],' * 400_000)))
    assert (answer.status, "1000000 JSON values" in answer.error, provider.requests) == (413, True, [])


async def test_punctuation_in_a_text_counts_as_no_value(start):
    await (await start(max_total_tokens=None)).agent(prompt='",[{\\' * 400_000).turns(1)


async def test_a_body_of_too_many_values_does_not_pass_uncounted_on_an_unknown_route(start, provider):
    rig, body = await start(), b'{"model":"m","messages":[%b0]}' % (b"0," * 1_000_000)
    answer = await rig.send("/v1/novel", data=io.BytesIO(body))
    assert (answer.status, provider.requests) == (413, [])


def is_connected_to(port):
    return any(each.laddr.port == port and each.raddr for each in psutil.Process().net_connections())


@pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "whole"])
async def test_a_client_that_never_reads_is_disconnected_at_the_deadline(behind, monkeypatch, streamed):
    async def flood(request):
        if not streamed:
            return web.json_response(reply_json("messages", Say("x" * 20_000_000), "m"))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while True:
                await response.write(b": " + b"x" * 60_000 + b"\n\n")
        return response

    monkeypatch.setattr(exchange, "LINGER_SECONDS", 0.05)
    rig = await behind(flood, max_duration=0.5 if streamed else 2)
    port = int(rig.url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n{}")
        await eventually(lambda: rig.logged("turn"))
        await eventually(lambda: not is_connected_to(port))


@pytest.mark.parametrize("flooded", ["text", "last event"])
async def test_a_websocket_that_is_never_read_is_closed_at_the_deadline(behind, monkeypatch, flooded):
    events = events_of(Say("Hi."))
    delta = json.dumps({"type": "response.output_text.delta", "delta": "x" * 60_000})
    last = json.dumps(json.loads(events[-1]) | {"padding": "x" * 20_000_000})
    host = SocketProvider(lambda _: itertools.repeat(delta) if flooded == "text" else [*events[:-1], last])
    monkeypatch.setattr(exchange, "LINGER_SECONDS", 0.05)
    rig = await behind(host.handle, max_duration=1)
    port, message = int(rig.url.rpartition(":")[2]), b'{"type": "response.create", "model": "m", "input": "Hi"}'
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(
            b"GET /v1/responses HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
            b"sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        assert b" 101 " in await asyncio.to_thread(client.recv, 4096)
        client.sendall(bytes([0x81, 0x80 | len(message), 0, 0, 0, 0]) + message)
        await eventually(lambda: rig.logged("turn"))
        await eventually(lambda: not is_connected_to(port))


async def test_a_websocket_to_a_provider_has_tcp_keepalive(behind, monkeypatch):
    connected, connect = [], socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda sock, to: connected.append(sock) or connect(sock, to))
    rig = await behind(SocketProvider().handle)
    async with rig.http.ws_connect(f"{rig.url}/v1/responses"):
        assert connected[-1].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


async def test_empty_messages_do_not_pile_up_on_a_websocket():
    class Flood:
        received = 0

        async def receive(self):
            self.received += 1
            return WSMessage(WSMsgType.TEXT if self.received < 100_000 else WSMsgType.CLOSED, b"", None)

    end = Socket(Flood(), news := asyncio.Event())
    await news.wait()
    end.reading.cancel()
    assert len(end.messages) < 5000
