"""A store that an earlier release wrote opens whole, and its agents go on as they would have without the upgrade.

Each fixture holds a store that the release's own code wrote before it was killed, and what that code showed and did
when it was started again. To make them anew: MAKE_FIXTURES=1 pytest -k make_the_fixture
"""

import asyncio
import json
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from tests.stores import scenes
from tests.support.releases import FIXTURES, copy_to_server, environment_of, rows_of
from tests.support.rig import Clock, as_process, in_process

# These move with the clock, are wording, or are keyed with a secret of the store.
UNSTEADY = {"signature", "seconds_left", "stop_message", "since", "until"}
UNSTEADY_USE = {"max_duration", "session_deadline"}


@pytest.fixture
async def provider():
    async with scenes.ProviderWithBackground() as provider:
        yield provider


def differences(was, now, place=""):
    """A later release may show more."""
    if isinstance(was, dict) and isinstance(now, dict):
        ticking = UNSTEADY_USE if place.endswith(" used") else {"seconds"} if was.get("state") == "paused" else set()
        for key in was.keys() - UNSTEADY - ticking:
            yield from differences(was[key], now.get(key, "absent"), f"{place} {key}")
    elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        for number, pair in enumerate(zip(was, now, strict=True)):
            yield from differences(*pair, f"{place} {number}")
    elif was != now:
        yield f"{place}: was {was}, is {now}"


def kept_of(commit):
    return json.loads((FIXTURES / f"store-{commit}.json").read_text())


async def assert_whole(provider, commit, store):
    kept = kept_of(commit)
    async with in_process(provider.url, Clock(kept["at"]), store=store, **scenes.SETTINGS[commit]) as rig:
        shown = await scenes.views_of(rig, [path for path in kept["views"] if path.startswith("/")])
        went = await scenes.all_go_on(rig, provider, kept["scenes"])
        assert sorted([*differences(kept["views"], shown), *differences(kept["went"], went)]) == []
        assert rig.logged("store_error") == []


@pytest.mark.parametrize("commit", scenes.SETTINGS)
async def test_a_file_of_an_earlier_release_opens_whole(provider, tmp_path, commit):
    await assert_whole(provider, commit, shutil.copy(FIXTURES / f"store-{commit}.db", tmp_path))


@pytest.mark.parametrize("commit", scenes.SETTINGS)
async def test_a_server_of_an_earlier_release_opens_whole(provider, redis, commit):
    await assert_whole(provider, commit, copy_to_server(rows_of(FIXTURES / f"store-{commit}.db"), redis))


if os.environ.get("MAKE_FIXTURES"):

    @pytest.mark.parametrize("commit", scenes.SETTINGS)
    async def test_make_the_fixture(provider, tmp_path, commit):
        old, settings = environment_of(commit, tmp_path), scenes.SETTINGS[commit] | {"store": str(tmp_path / "s.db")}
        async with as_process(provider.url, tmp_path, old, **settings) as rig:
            await scenes.play_first_scenes(stage := scenes.Stage(rig, provider))
            if "teams" in settings:
                await scenes.play_later_scenes(stage)
            await asyncio.sleep(0.5)
            rig.process.kill()
            await asyncio.gather(*stage.hanging, return_exceptions=True)
        (fixture := FIXTURES / f"store-{commit}.db").unlink(missing_ok=True)
        with closing(sqlite3.connect(settings["store"])) as db:
            db.execute("VACUUM INTO ?", [str(fixture)])
        await asyncio.sleep(11)  # the dead proxy's lease lapses
        async with as_process(provider.url, tmp_path, old, **settings) as rig:
            kept = {"at": time.time(), "scenes": stage.kept, "views": await scenes.views_of(rig)}
            kept["went"] = await scenes.all_go_on(rig, provider, stage.kept)
        fixture.with_suffix(".json").write_text(json.dumps(kept, separators=(",", ":")) + "\n")
