"""What leaves a store, and who may read its files."""

import asyncio
import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from tests.support.provider import Say
from tests.support.releases import FIXTURES
from tests.support.rig import in_order
from turnstop.limits.signatures import signature
from turnstop.model import ToolCall


async def signatures(rig, run="job"):
    turns = (await rig.control("GET", f"/runs/{run}/turns"))["turns"]
    return [call["signature"] for turn in turns for call in turn["calls"]]


async def enter_pins(rig, provider):
    provider.script = in_order(*(Say(calls=[("ls", {"pin": pin})]) for pin in (4821, 4822, 4821)))
    await rig.agent(at="/r/job").turns(3)


async def test_a_signature_repeats_with_its_call_and_tells_nothing_of_it(start, provider, shared_store):
    one, replica, stranger = await start(store=shared_store), await start(store=shared_store), await start()
    await enter_pins(one, provider)
    await enter_pins(stranger, provider)
    shown, on_replica = await asyncio.gather(signatures(one), signatures(replica))
    assert shown == on_replica and shown[0] == shown[2] != shown[1]
    assert shown[0] != signature(ToolCall(id="", name="ls", arguments={"pin": 4821}))[:8]
    assert set(shown).isdisjoint(await signatures(stranger))


async def test_the_signatures_of_a_migrated_timeline_are_keyed_too(start, provider, clock, tmp_path):
    kept = json.loads((FIXTURES / "store-368f963.json").read_text())
    before = [turn["calls"][0]["signature"] for turn in kept["views"]["/runs/stale/turns"]["turns"]]
    clock.skip(kept["at"] - clock())
    shown = await signatures(await start(store=shutil.copy(FIXTURES / "store-368f963.db", tmp_path)), "stale")
    assert set(shown).isdisjoint(before)
    assert list(map(shown.index, shown)) == list(map(before.index, before))


@pytest.mark.parametrize("earlier", [False, True], ids=["new", "from an earlier release"])
async def test_only_their_owner_may_read_the_files_of_a_store(start, sqlite, earlier):
    if earlier:
        os.chmod(shutil.copy(FIXTURES / "store-368f963.db", sqlite), 0o644)
    await (await start(store=sqlite)).agent().turns(1)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in Path(sqlite).parent.glob("store.db*")}
    assert modes == dict.fromkeys(("store.db", "store.db-wal", "store.db-shm"), 0o600)
