"""The waste is shown wherever people look, in one sentence, and nothing is said of a healthy run."""

import pytest

from tests.cache.support import RULES, Worker
from tests.exec.harness import Bench
from tests.support.commands import turnstop
from tests.support.provider import Say
from tests.support.rig import in_order

REMEDY = "because the system prompt changed between turns: move what varies, such as the time, into the newest message."


async def test_a_healthy_run_says_nothing(start):
    rig = await start()
    await Worker(rig, "messages", "/r/job").turns(3)
    for words in (["runs", "job"], ["report"], ["suggest"]):
        assert "miss" not in (await turnstop(rig, *words)).output.lower()
    assert await rig.metric("cache_wasted_usd_total") == 0


async def test_every_view_agrees_and_names_the_dearest_cause(start, clock, store):
    rig = await start(store=store)
    worker = Worker(rig, "messages", "/r/job")
    for number in range(4):
        worker.system = f"It is 12:0{number}. {RULES}"
        await worker.turns(1)
    clock.skip(400)
    await worker.turns(2)

    run, turns = await rig.run("job"), (await rig.control("GET", "/runs/job/turns"))["turns"]
    assert [turn["cache_miss"] for turn in turns] == [turn["cache_miss"] for turn in rig.logged("turn")]
    system, expired = sum(turn["cache_miss"]["cost_usd"] for turn in turns[1:4]), turns[4]["cache_miss"]["cost_usd"]
    assert run["wasted_usd"] == pytest.approx(system + expired)
    assert await rig.metric("cache_wasted_usd_total", cause="system") == pytest.approx(system)
    rows = (await rig.control("GET", "/report?by=cache_miss"))["rows"]
    assert [(row["cache_miss"], row["turns"], row["wasted_usd"]) for row in rows] == [
        (None, 2, 0),
        ("expired", 1, expired),
        ("system", 3, pytest.approx(system)),
    ]
    assert run["cache_advice"] == f"Cache misses cost ${system + expired:.4f}, ${system:.4f} of it {REMEDY}"
    for words in (["runs", "job"], ["report"], *([["suggest"]] if store == "memory" else [])):
        assert (await turnstop(rig, *words)).output.count(run["cache_advice"]) == 1


async def test_exec_says_it_before_its_closing_line_and_in_its_summaries(provider, tmp_path):
    call = [("ls", {})]
    provider.script = in_order(Say(calls=call, prompt=200_000, cache_read=1), Say("Done.", prompt=200_000))
    bench = Bench(tmp_path, provider)
    bench.env["GITHUB_STEP_SUMMARY"] = "summary.md"
    done = await bench.task(["chat Go"])
    assert done.report["wasted_usd"] == 0.25
    assert done.report["cache_advice"].startswith("Cache misses cost $0.25 because the provider missed")
    assert done.stderr.splitlines()[-2].endswith(done.report["cache_advice"])
    assert "Cache misses cost" in bench.read("summary.md")
