"""A store of each released format opens whole. The fixtures are never written again.

To keep a new format N: FORMAT_FIXTURE=tests/fixtures/store-format-N.db pytest -k a_store_made_now
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.provider import Say
from tests.support.releases import FIXTURES, copy_to_server, rows_of
from tests.support.rig import Clock, busy, in_process, stuck

RELEASED = [1, 2]
THEN = 1_798_000_000
SETTINGS = {"preset": "coding", "window_max_tokens": 2000, "max_turns": 20, "max_stale_turns": 9}


async def fill(provider, file):
    """Returns what an agent and an operator had seen of it."""
    async with in_process(provider.url, Clock(THEN), store=str(file), **SETTINGS) as rig:
        await rig.agent("gemini", prompt="A finished task.").turns(1)
        provider.script = busy(cache_read=60)
        await rig.control("PUT", "/runs/night:spent", json={"max_turns": 2})
        await rig.agent(at="/s/night/r/spent").until_stopped()
        await rig.agent("responses", "/s/halted").turns(1)
        await rig.control("POST", "/sessions/halted/stop")
        provider.script = stuck()
        looping = rig.agent("messages")
        await looping.turns(5)
        return {"runs": await rig.runs(), "history": looping.history}


async def assert_whole(provider, file, seen):
    async with in_process(provider.url, Clock(THEN + 60), store=str(file), **SETTINGS) as rig:
        for run, was in zip(await rig.runs(), seen["runs"], strict=True):
            # The preset gains the waiting tools of each client that becomes known.
            assert set(run["limits"].pop("ignore_tools")) >= set(was["limits"].pop("ignore_tools"))
            assert run["limits"].items() >= was["limits"].items()
            assert {key: run[key] for key in was.keys() - {"limits", "used"}}.items() <= was.items()
        assert await rig.metric("window_budget_used_ratio") == 9 * 110 / 2000
        assert (await rig.agent(at="/s/night/r/spent").turn()).reason == "max_turns"
        assert (await rig.agent(at="/s/halted/r/new").turn()).reason == "operator"
        provider.script, looping = stuck(), rig.agent("messages")
        looping.history = seen["history"]
        answer = await looping.turn()
    assert (answer.run, answer.reason) == (seen["runs"][-1]["id"], "max_consecutive_identical_tool_calls")
    assert provider.turns[-1].body.count(b"[turnstop]") == 1


@pytest.mark.parametrize("version", RELEASED)
async def test_a_store_from_an_earlier_release_opens_whole(provider, tmp_path, version):
    kept = FIXTURES / f"store-format-{version}.db"
    file = shutil.copy(kept, tmp_path)
    with closing(sqlite3.connect(file)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (version,)
    await assert_whole(provider, file, json.loads(kept.with_suffix(".json").read_text()))


@pytest.mark.parametrize("version", RELEASED)
async def test_the_records_of_an_earlier_release_open_whole_on_a_server(provider, redis, version):
    kept = FIXTURES / f"store-format-{version}.db"
    await assert_whole(
        provider, copy_to_server(rows_of(kept), redis, version), json.loads(kept.with_suffix(".json").read_text())
    )


async def test_a_store_made_now_opens_whole(provider, tmp_path):
    provider.script = lambda seen: Say("Done.")
    seen = await fill(provider, file := tmp_path / "store.db")
    if fixture := os.environ.get("FORMAT_FIXTURE"):
        shutil.copy(file, fixture)
        Path(fixture).with_suffix(".json").write_text(json.dumps(seen, indent=1) + "\n")
    await assert_whole(provider, file, seen)
