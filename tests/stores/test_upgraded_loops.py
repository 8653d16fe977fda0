"""Loops that commit f66a4a1 stored in mid-course go on with their streaks and their notes.

The fixture holds that commit's store, each agent's history, and what that commit itself went on to do.
To make it again: OLD_PROXY=<its proxy/ directory> pytest -k make_the_fixture
"""

import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.provider import APIS, Say
from tests.support.rig import Clock, as_process, in_process

FIXTURE = Path(__file__).parents[1] / "fixtures" / "loops-f66a4a1.db"
SETTINGS = {"max_stale_turns": 3}
MASKED = "job 5f3a9c0d17be took 12 ms"  # that commit stored digests of results with nothing masked
# By name: the path of each call, its result, and the turns before the upgrade.
LOOPS = {
    "identical-before-its-note": (lambda number: "a", "ok", 2),
    "identical-after-its-note": (lambda number: "a", "ok", 5),
    "stale-before-its-note": (lambda number: "ab"[number % 2], MASKED, 5),
    "stale-after-its-note": (lambda number: "ab"[number % 2], MASKED, 7),
    "the-same-error": (str, f"Error: {MASKED}", 6),
}


def agent_in(rig, provider, api, loop, history=None):
    path, result, turns = LOOPS[loop]
    agent = rig.agent(api, prompt=f"{api} {loop}", result=lambda number: result)
    agent.history, done = history or agent.history, turns if history else 0
    provider.script = lambda seen: Say(calls=[("ls", {"path": path(done + len(agent.ran))})])
    return agent


async def rest_of(agent, provider):
    """The stop, and for each turn before it the items that hold a note, by position."""
    provider.requests.clear()
    stop = await agent.until_stopped()
    histories = [
        seen.json.get("messages") or seen.json.get("input") or seen.json["contents"] for seen in provider.turns
    ]
    notes = [[at for at, item in enumerate(history) if "[turnstop]" in str(item)] for history in histories]
    return {"run": stop.run, "reason": stop.reason, "notes": notes}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("loop", LOOPS)
async def test_a_loop_ends_where_it_would_have_without_the_upgrade(provider, tmp_path, api, loop):
    kept = json.loads(FIXTURE.with_suffix(".json").read_text())
    history, expected = kept[f"{api} {loop}"]
    async with in_process(provider.url, Clock(kept["at"]), store=shutil.copy(FIXTURE, tmp_path), **SETTINGS) as rig:
        assert await rest_of(agent_in(rig, provider, api, loop, history), provider) == expected


if old_proxy := os.environ.get("OLD_PROXY"):

    async def test_make_the_fixture(provider, tmp_path):
        store, histories = str(tmp_path / "store.db"), {}
        async with as_process(provider.url, tmp_path, {"PYTHONPATH": old_proxy}, store=store, **SETTINGS) as rig:
            assert (await rig.admin("GET", "/teams")).status == 404  # which came later
            for api, loop in ((api, loop) for api in APIS for loop in LOOPS):
                await (agent := agent_in(rig, provider, api, loop)).turns(LOOPS[loop][2])
                histories[api, loop] = agent.history
            FIXTURE.unlink(missing_ok=True)
            with closing(sqlite3.connect(store)) as db:
                db.execute("VACUUM INTO ?", [str(FIXTURE)])
            kept = {"at": time.time()}
            for (api, loop), history in histories.items():
                agent = agent_in(rig, provider, api, loop, list(history))
                kept[f"{api} {loop}"] = [history, await rest_of(agent, provider)]
        FIXTURE.with_suffix(".json").write_text(json.dumps(kept) + "\n")
