"""Replicas, retention, and stores that fail."""

import asyncio
import contextlib
import resource
import sqlite3
import sys
from pathlib import Path

import pytest
from valkey import Valkey

from tests.support.provider import Say
from tests.support.redis import PASSWORD, free_port
from tests.support.rig import as_process, busy, eventually, every_api, stuck
from tests.support.sqlite import locked
from turnstop.errors import StoreError


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("turnstop.stores.sqlite.TIMEOUT_SECONDS", 0.3)


@pytest.fixture
def outage(request, shared_store, impatient):
    @contextlib.contextmanager
    def server_lost():
        request.getfixturevalue("redis").stop()
        yield
        request.getfixturevalue("redis").start()

    return server_lost if "://" in shared_store else lambda: locked(shared_store)


@every_api
async def test_a_loop_is_followed_from_one_replica_to_the_next(start, provider, shared_store, api):
    provider.script = stuck()
    rigs = [await start(store=shared_store) for _ in range(2)]
    agent, answers = rigs[0].agent(api, stream=True), []
    for number in range(6):
        agent.url = rigs[number % 2].url
        answers.append(await agent.turn())
    assert [answer.ok for answer in answers] == [True] * 5 + [False]
    assert [seen.body.count(b"[turnstop]") for seen in provider.turns] == [0, 0, 0, 1, 1, 1]


async def test_a_stop_cuts_another_replicas_stream(start, provider, shared_store):
    provider.script = lambda seen: Say("A long reply.", midway=asyncio.Event())
    one, other = await start(store=shared_store), await start(store=shared_store)
    turn = asyncio.create_task(one.agent(at="/r/job", stream=True).turn())
    await eventually(lambda: provider.open_streams)
    await other.control("POST", "/runs/job/stop")
    assert "an operator stopped" in (await asyncio.wait_for(turn, 3)).error


async def test_runs_are_forgotten_after_retention(start, store, clock):
    rig = await start(store=store, max_turns=1, retention="1d")
    await rig.agent(at="/s/night/r/job").until_stopped()
    clock.skip(86_000)
    assert len(await rig.runs()) == 1
    clock.skip(500)
    assert (await rig.runs(), (await rig.admin("GET", "/sessions/night")).status) == ([], 404)
    await rig.agent(at="/s/night/r/job").turns(1)


async def test_in_an_outage_nothing_passes_uncounted_and_the_proxy_recovers(start, provider, shared_store, outage):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("A long reply.", midway=go_on)
    rig = await start(store=shared_store)
    in_flight = asyncio.create_task(rig.agent(at="/r/job", stream=True).turn())
    await eventually(lambda: provider.open_streams)
    with outage():
        refused = await rig.agent(at="/r/job").turn()
        assert (refused.status, refused.headers["x-should-retry"], len(provider.turns)) == (503, "true", 1)
        assert [(await rig.admin("GET", path)).status for path in ("/healthz", "/metrics")] == [200, 200]
        go_on.set()
        assert (await in_flight).body.endswith(b"[DONE]\n\n")

    async def settled():
        return (await rig.admin("GET", "/readyz")).status == 200 and (await rig.run("job"))["turns"] == 1

    await eventually(settled)
    await rig.agent(at="/r/job").turns(1)
    assert (await rig.run("job"))["tokens"]["total"] == 220
    assert await rig.metric("store_errors_total") >= 2
    assert PASSWORD not in str(rig.events)


async def test_observe_forwards_in_an_outage(start, shared_store, outage):
    rig = await start(store=shared_store, mode="observe")
    with outage():
        await rig.agent(stream=True).turns(1)
    assert await rig.metric("tokens_total") == 110


async def test_a_lock_stalls_no_stream(start, provider, sqlite):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("first then second", midway=go_on)
    rig = await start(store=sqlite)
    async with rig.agent(stream=True).request() as reply:
        with locked(sqlite):
            waiting = asyncio.create_task(rig.agent().turn())
            await asyncio.sleep(0.1)
            go_on.set()
            await reply.content.readuntil(b"second")
            assert not waiting.done()
    assert (await waiting).ok


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to limit the file size of another process")
async def test_a_full_disk_gives_503_until_there_is_room(provider, sqlite, tmp_path):
    provider.script = busy()
    async with as_process(provider.url, tmp_path, store=sqlite) as rig:
        usual = resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, (300_000, usual[1]))
        statuses = [(await rig.agent(at=f"/r/r{number}").turn()).status for number in range(60)]
        assert set(statuses) == {200, 503}
        resource.prlimit(rig.process.pid, resource.RLIMIT_FSIZE, usual)
        await rig.agent(at="/r/after").turns(1)
        assert sum(run["turns"] for run in await rig.runs()) == len(provider.turns) == statuses.count(200) + 1


def newer(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


def anothers(path):
    path.unlink()
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE recipes (name)")


def damaged(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + b"\xff" * (len(data) // 2))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (newer, "newer release"),
        (anothers, "another program"),
        (damaged, "corrupt|malformed"),
        (lambda path: path.write_text("Not a database at all."), "not a database"),
        (lambda path: path.chmod(0o444), "read-only"),
    ],
)
async def test_an_unusable_file_is_named_and_left_as_it_was(start, tmp_path, spoil, cause):
    path = tmp_path / "store.db"
    path.write_bytes((Path(__file__).parents[1] / "fixtures/store-format-1.db").read_bytes())
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=f"{path}.*({cause})"):
        await start(store=str(path))
    assert path.read_bytes() == before


async def test_an_unusable_server_is_named_without_its_password(start, redis):
    redis.client.set("turnstop:format", 99)
    unusable = {redis.url: "newer release", redis.url.replace(str(redis.port), str(free_port())): "refused"}
    unusable |= {
        redis.url.replace(PASSWORD, PASSWORD + "x"): "password",
        f"redis://:{PASSWORD}@127.0.0.1:x": "malformed",
    }
    for url, cause in unusable.items():
        with pytest.raises(StoreError, match=rf"redis://\*\*\*@127.0.0.1.*{cause}") as raised:
            await start(store=url)
        assert PASSWORD not in str(raised.value)
    assert redis.client.keys() == [b"turnstop:format"]


async def test_an_admission_whose_answer_was_lost_uses_no_turn(start, provider, redis, monkeypatch):
    rig, write = await start(store=redis.url, max_turns=1), Valkey.evalsha

    def write_and_lose_the_answer(*arguments):
        monkeypatch.setattr(Valkey, "evalsha", write)
        write(*arguments)
        raise ConnectionResetError

    monkeypatch.setattr(Valkey, "evalsha", write_and_lose_the_answer)
    assert [(await rig.agent(at="/r/job").turn()).status for _ in range(3)] == [503, 200, 402]
    assert len(provider.turns) == 1
