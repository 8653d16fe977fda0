"""A migration may be killed or run twice at once, and shuts out a proxy of the earlier release."""

import asyncio
import itertools
import json
import shutil
import signal
import sqlite3
import sys
from contextlib import closing

import msgspec
import pytest

from tests.support.provider import Say
from tests.support.releases import FIXTURES, copy_to_server, environment_of, rows_of
from tests.support.rig import as_process, busy, command, eventually
from turnstop.limits.state import format1
from turnstop.limits.state.conversations import Conversation
from turnstop.limits.state.records import Counters
from turnstop.limits.state.runs import Control, Run, Session
from turnstop.limits.state.turns import Background
from turnstop.stores.base import FORMAT
from turnstop.stores.migration import migrate
from turnstop.stores.opening import open_store

FIXTURE = FIXTURES / "store-368f963.db"
THEN = json.loads(FIXTURE.with_suffix(".json").read_text())["at"]
# It kills itself as it is about to convert row number N, once it has been told to start.
MIGRATE = """
import itertools, os, sys
from turnstop.limits.state import format1
from turnstop.stores.migration import migrate
from turnstop.stores.opening import open_store

convert, rows = format1.convert, itertools.count()
format1.convert = lambda *row: os.kill(os.getpid(), 9) if next(rows) == int(sys.argv[2]) else convert(*row)
print(flush=True), input()
migrate(open_store(sys.argv[1]), format1, float(sys.argv[3]))
"""


class Server:
    def __init__(self, redis):
        self._redis, self.location = redis, redis.url

    def load(self):
        self._redis.client.flushall()
        copy_to_server(rows_of(FIXTURE), self._redis)

    def rows(self):
        keys = list({*self._redis.client.keys()} - {b"turnstop:format", b"turnstop:ranks"})
        stored = zip(keys, self._redis.client.mget(keys), strict=True)
        parts = {key.decode(): row.replace(b"\n", b" ", 1).split(b" ", 3) for key, row in stored if row}
        return {
            key.removeprefix("turnstop:"): (float(expires), rank.decode() or None, value)
            for key, (_, expires, rank, value) in parts.items()
            if value
        }

    def format(self):
        return int(self._redis.client.get("turnstop:format"))

    def set_format(self, number):
        self._redis.client.set("turnstop:format", number)


class File:
    def __init__(self, location):
        self.location = location

    def _execute(self, statement):
        with closing(sqlite3.connect(self.location)) as db:
            return db.execute(statement).fetchall()

    def load(self):
        shutil.copy(FIXTURE, self.location)

    def rows(self):
        return {
            key: tuple(row) for key, *row in self._execute("SELECT key, expires, rank, value FROM records") if row[2]
        }

    def format(self):
        return self._execute("PRAGMA user_version")[0][0]

    def set_format(self, number):
        self._execute(f"PRAGMA user_version = {number}")


@pytest.fixture
def kept(request, shared_store):
    return Server(request.getfixturevalue("redis")) if "://" in shared_store else File(shared_store)


@pytest.fixture
def undisturbed(kept):
    """The rows after a migration that nothing disturbed. The store is then put back."""
    kept.load()
    with closing(open_store(kept.location)) as store:
        migrate(store, format1, THEN)
    rows = kept.rows()
    kept.load()
    return rows


async def migrate_in_processes(kept, *deaths):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    words = [[sys.executable, "-c", MIGRATE, kept.location, str(row), str(THEN)] for row in deaths]
    processes = [await asyncio.create_subprocess_exec(*each, **pipes) for each in words]
    await asyncio.gather(*(process.stdout.readline() for process in processes))
    await asyncio.gather(*(process.communicate(b"\n") for process in processes))
    return [process.returncode for process in processes]


def test_each_row_keeps_its_expiry_and_its_rank(undisturbed):
    for key, expires, rank, value in rows_of(FIXTURE):
        if expires > THEN:
            new_keys = list(format1.convert(key, value) or [key])
            assert undisturbed[new_keys[0]][:2] == (expires, rank)


@pytest.mark.parametrize("commit", ["f66a4a1", "368f963"])
def test_a_converted_record_has_no_field_that_would_be_dropped(commit):
    kinds = {"run": Run, "session": Session, "control": Control, "account": Counters, "background": Background}
    for key, _, _, value in rows_of(FIXTURES / f"store-{commit}.db"):
        for new_key, record in list((format1.convert(key, value) or {}).items())[:1]:
            if isinstance(fields := json.loads(record), dict):
                kind = kinds.get(new_key.partition(":")[0], Conversation)
                assert list(unknown_fields(fields, msgspec.json.decode(record, type=kind))) == [], new_key


def unknown_fields(fields, record):
    for name in fields.keys() - {"type"} if isinstance(record, msgspec.Struct) and isinstance(fields, dict) else ():
        yield from unknown_fields(fields[name], getattr(record, name)) if name in record.__struct_fields__ else [name]


async def test_a_migration_that_is_killed_again_and_again_ends_as_any_other(kept, undisturbed):
    before = kept.rows()
    for row, fenced in ((0, False), (1, True), (600, True)):
        assert await migrate_in_processes(kept, row) == [-signal.SIGKILL]
        assert (kept.format(), kept.rows()["control"] != before["control"]) == (1, fenced)
    assert kept.rows() not in (before, undisturbed)
    assert await migrate_in_processes(kept, -1) == [0]
    assert (kept.format(), kept.rows()) == (FORMAT, undisturbed)


async def test_two_migrations_at_once_convert_each_row_once(kept, undisturbed):
    assert await migrate_in_processes(kept, -1, -1) == [0, 0]
    assert (kept.format(), kept.rows()) == (FORMAT, undisturbed)


async def test_a_migration_that_comes_late_leaves_what_was_written_since(start, provider, kept, clock):
    kept.load()
    clock.skip(THEN - clock())
    with closing(open_store(kept.location)) as late:
        rig = await start(store=kept.location)
        await rig.control("POST", "/runs/own-limit/stop")
        rows = kept.rows()
        migrate(late, format1, THEN)
    assert kept.rows() == rows


def test_a_migration_waits_for_another_that_keeps_the_lock(sqlite, monkeypatch):
    monkeypatch.setattr("turnstop.stores.sqlite.TIMEOUT_SECONDS", 0.01)
    (file := File(sqlite)).load()
    connect, commits = sqlite3.connect, itertools.count()
    with closing(open_store(sqlite)), closing(connect(sqlite, isolation_level=None)) as other:

        class Outrun(sqlite3.Connection):
            def execute(self, statement, *values):
                if statement == "BEGIN IMMEDIATE" and (number := next(commits)) in range(1, 5):
                    other.executescript(f"REPLACE INTO sweep VALUES (1, {number}); {'BEGIN IMMEDIATE' * (number < 4)}")
                return super().execute(statement, *values)

        monkeypatch.setattr(sqlite3, "connect", lambda *given, **more: connect(*given, **more, factory=Outrun))
        with closing(open_store(sqlite)) as store:
            migrate(store, format1, THEN)
    assert file.format() == FORMAT


async def test_a_strangers_key_on_the_server_is_left_alone(start, redis):
    Server(redis).load()
    redis.client.set("turnstop:maintenance", "on Friday")
    await (await start(store=redis.url)).agent().turns(1)
    assert redis.client.get("turnstop:maintenance") == b"on Friday"


async def test_a_runs_own_limit_that_is_now_too_large_to_be_set_becomes_none(start, sqlite, clock):
    File(sqlite).load()
    with closing(sqlite3.connect(sqlite)) as db, db:
        run = json.loads(db.execute("SELECT value FROM records WHERE key = 'run:own-limit'").fetchone()[0])
        run["limits"] |= {"max_cost_usd": 1e20, "max_duration": 1e99}
        db.execute("UPDATE records SET value = ? WHERE key = 'run:own-limit'", [json.dumps(run).encode()])
    clock.skip(THEN - clock())
    rig = await start(store=sqlite)
    assert (await rig.agent(at="/r/own-limit").turn()).status == 200
    limits = (await rig.run("own-limit"))["limits"]
    assert (limits["max_cost_usd"], limits["max_duration"]) == (None, None)
    assert limits["max_turns"] == run["limits"]["max_turns"]


async def test_a_damaged_record_harms_only_its_own_run(start, sqlite, clock):
    File(sqlite).load()
    with closing(sqlite3.connect(sqlite)) as db, db:
        db.execute("UPDATE records SET value = x'7b' WHERE key = 'run:halted'")
    clock.skip(THEN - clock())
    rig = await start(store=sqlite)
    assert [(await rig.agent(at=f"/r/{run}").turn()).status for run in ("halted", "own-limit")] == [503, 200]


@pytest.mark.parametrize("stopped", [False, True], ids=["no control record", "all stopped"])
async def test_the_released_proxy_admits_nothing_once_its_store_is_migrated(start, provider, kept, tmp_path, stopped):
    provider.script, go_on = busy(), asyncio.Event()
    async with as_process(provider.url, tmp_path, environment_of("368f963", tmp_path), store=kept.location) as old:
        await (agent := old.agent(at="/r/job")).turns(2)
        provider.script = lambda seen: Say("A long reply.", midway=go_on)
        in_flight = asyncio.create_task(old.agent(at="/r/other", stream=True).turn())
        await eventually(lambda: provider.open_streams)
        if stopped:
            await old.control("POST", "/stop")
            await in_flight
        new = await start(store=kept.location)
        go_on.set()
        await in_flight
        assert [(await each.turn()).status for each in (agent, old.agent(), old.agent(tools=False))] == [503] * 3
        assert [(await old.admin("POST", path)).status for path in ("/resume", "/runs/job/stop")] == [503] * 2
    assert (len(provider.turns), (await new.run("job"))["turns"]) == (3, 2)
    assert (await new.agent(at="/r/job").turn()).reason == ("operator" if stopped else None)


async def test_a_command_that_works_on_the_store_alone_migrates_it(provider, sqlite, tmp_path):
    async with as_process(provider.url, tmp_path, environment_of("368f963", tmp_path), store=sqlite) as old:
        await old.agent(at="/r/job").turns(1)
    listing = await command(tmp_path, "runs", "job", "--json", "--store", sqlite, "--admin-listen", old.admin_url[7:])
    output, errors = await listing.communicate()
    assert (listing.returncode, File(sqlite).format()) == (0, FORMAT), errors
    assert json.loads(output)["turns"] == 1


@pytest.mark.parametrize(("number", "cause"), [(FORMAT + 1, "from a newer release"), (1, "start turnstop again")])
async def test_a_proxy_admits_nothing_once_its_store_has_another_format(start, provider, kept, number, cause):
    rig = await start(store=kept.location)
    await rig.agent().turns(1)
    kept.set_format(number)
    assert ((await rig.agent().turn()).status, len(provider.turns), kept.format()) == (503, 1, number)
    assert cause in rig.logged("store_error")[0]["message"]
