"""Repairs, transient retries, fallbacks and the outcome that they lead to."""

import asyncio

import pytest
from aiohttp import web

from tests.exec.harness import DIE, FIX, FIXED, IDLE, until
from tests.support.provider import Say
from tests.support.redis import RedisServer

FIRST, REPAIR, TRANSIENT = "first", "repair", "transient"
PASSED, FAILED, STOPPED, UNAVAILABLE = (0, "passed"), (1, "failed"), (3, "stopped"), (4, "unavailable")
RUNAWAY = "turn 5; exit 0"
CASES = {
    "green at once": ([FIX], FIXED, [FIRST], PASSED),
    "two repairs by default": ([IDLE], FIXED, [FIRST, REPAIR, REPAIR], FAILED),
    "no repairs": ([IDLE], (*FIXED, "--repair-invokes", "0"), [FIRST], FAILED),
    "one retry by default": ([DIE], FIXED, [FIRST, TRANSIENT], UNAVAILABLE),
    "more retries": ([DIE, DIE, FIX], (*FIXED, "--transient-retries", "2"), [FIRST, TRANSIENT, TRANSIENT], PASSED),
    "a death spends no repair": ([DIE, IDLE], FIXED, [FIRST, TRANSIENT, REPAIR, REPAIR], FAILED),
    "repairs spend no retry": ([IDLE, IDLE, DIE, FIX], FIXED, [FIRST, REPAIR, REPAIR, TRANSIENT], PASSED),
    "a repair refills no retry": ([DIE, IDLE, DIE], FIXED, [FIRST, TRANSIENT, REPAIR], UNAVAILABLE),
    "a failing status is no death": (["exit 7", FIX], FIXED, [FIRST, REPAIR], PASSED),
    "a broken pipe is": (["sh -c 'kill -PIPE $$'; exit", FIX], FIXED, [FIRST, TRANSIENT], PASSED),
    "so is a kill behind a wrapper": (["sh -c 'kill -KILL $$'; exit", FIX], FIXED, [FIRST, TRANSIENT], PASSED),
    "but not an agent that its user quit": (["exit 130"], (), [FIRST], FAILED),
    "green wins after a death": ([f"{FIX}; {DIE}"], FIXED, [FIRST], PASSED),
    "green wins after a stop": ([f"turn 5; {FIX}"], (*FIXED, "--max-turns", "1"), [FIRST], PASSED),
    "a stop is a used attempt": ([f"turn 5; {DIE}"], (*FIXED, "--max-turns", "1"), [FIRST, REPAIR, REPAIR], STOPPED),
    "only the last stop counts": ([RUNAWAY, IDLE], (*FIXED, "--max-turns", "1"), [FIRST, REPAIR, REPAIR], FAILED),
    "a spent session ends it": ([RUNAWAY], (*FIXED, "--session-max-turns", "2"), [FIRST], STOPPED),
    "no checks: status 0": (["turn"], (), [FIRST], PASSED),
    "no checks: a failing status": (["exit 3"], (), [FIRST], FAILED),
    "no checks: a death": ([DIE, IDLE], (), [FIRST, TRANSIENT], PASSED),
    "no checks: stopped, status 0": ([RUNAWAY], ("--max-turns", "2"), [FIRST], STOPPED),
    "no checks: exactly at the limit": (["turn 2"], ("--max-turns", "2"), [FIRST], PASSED),
    "no checks: a spent window": ([RUNAWAY], ("--window-max-tokens", "1"), [FIRST], STOPPED),
    "no checks: too large": ([RUNAWAY], ("--max-request-bytes", "10"), [FIRST], STOPPED),
    "no checks: never served": ([RUNAWAY], ("--max-cost-usd", "1", "--model", "unpriced"), [FIRST], STOPPED),
}


def wait_for(file):
    return f"until test -e {file}; do sleep 0.05; done"


@pytest.mark.parametrize(("steps", "flags", "kinds", "verdict"), CASES.values(), ids=CASES)
async def test_the_repair_and_retry_counters_decide_the_invocations_and_the_outcome(
    bench, steps, flags, kinds, verdict
):
    done = await bench.task(steps, *flags)
    assert (done.kinds, done.verdict) == (kinds, verdict)
    assert len(bench.prompts()) == len(kinds)


@pytest.mark.parametrize(
    ("statuses", "step", "next_kind"),
    [
        ([529], "turn", TRANSIENT),
        ([200, 429], "turn 2", TRANSIENT),
        ([500, 200], "turn; turn; exit 1", REPAIR),
        ([500], "turn; exit 0", REPAIR),
        ([400], "turn", REPAIR),
    ],
)
async def test_a_failing_status_just_after_a_provider_fault_is_a_death(bench, statuses, step, next_kind):
    bench.provider.script = lambda seen: Say("Hi", status=statuses[len(bench.provider.turns) - 1])
    done = await bench.task([step, "exit 1", FIX], *FIXED)
    assert done.kinds == [FIRST, next_kind, REPAIR]


async def test_a_reply_that_breaks_off_is_a_provider_fault(bench):
    cut_short = {"content-type": "text/event-stream"}
    bench.provider.script = lambda seen: web.Response(body=b'data: {"choices": []}\n\n', headers=cut_short)
    assert (await bench.task(["turn; exit 1"])).verdict == UNAVAILABLE


async def test_an_unreachable_provider_is_retried_and_then_reported_as_unavailable(bench, closed_port):
    done = await bench.task(["turn"], "--upstream", f"http://127.0.0.1:{closed_port}")
    assert (done.kinds, done.verdict) == ([FIRST, TRANSIENT], UNAVAILABLE)
    assert "no limits" not in done.stderr


async def test_each_fallback_has_its_own_counters(bench):
    bench.agent(DIE, name="second")
    bench.agent(DIE, IDLE, IDLE, FIX, name="third")
    ladder = ["--fallback", "second {prompt}", "--fallback", "missing", "--fallback", "third 'Say: {prompt}'"]
    done = await bench.task([IDLE], *FIXED, *ladder)
    assert done.verdict == PASSED
    assert done.kinds == [FIRST, REPAIR, REPAIR, FIRST, TRANSIENT, FIRST, TRANSIENT, REPAIR, REPAIR]
    assert [invocation["agent"] for invocation in done.report["invocations"]] == [0, 0, 0, 1, 1, 3, 3, 3, 3]
    assert [agent["program"] for agent in done.report["not_started"]] == ["missing"]
    assert bench.prompts("third")[0] == "Say: Fix it"
    assert ["same failure" in prompt for prompt in bench.prompts("third")] == [False, False, False, True]


async def test_the_outcome_is_unavailable_when_no_agent_can_start(bench):
    (bench.folder / "plain").write_text("not a program")
    done = await bench.exec("--check", "true", "--fallback", "./plain", "--fallback", "''", "--", "missing")
    assert (done.kinds, done.verdict) == ([], UNAVAILABLE)
    assert "missing cannot start (No such file or directory)" in done.stderr
    assert "./plain cannot start (Permission denied)" in done.stderr


async def test_a_missing_fallback_does_not_hide_a_failure(bench):
    done = await bench.task([IDLE], "--check", "echo wrong; exit 1", "--fallback", "missing")
    assert done.verdict == FAILED and "  | wrong" in done.stderr


async def test_a_loop_that_is_stopped_is_a_used_attempt(bench):
    bench.provider.script = lambda seen: Say(calls=[("ls", {})])
    done = await bench.task(["turn 9; exit 0", FIX], *FIXED)
    assert (done.kinds, done.verdict) == ([FIRST, REPAIR], PASSED)
    assert (done.runs[0]["turns"], done.runs[0]["stop_reason"]) == (6, "max_consecutive_identical_tool_calls")


async def test_a_store_that_is_lost_midway_is_no_verdict_on_the_work(bench):
    with RedisServer(bench.folder) as redis:
        agent = bench.agent(f"touch ready; {wait_for('lost')}; turn")
        process = await bench.start("--task", "x", *FIXED, "--store", redis.url, "--", *agent)
        await bench.appears("ready")
        redis.stop()
        bench.write("lost", "")
        done = await bench.finish(process)
    assert (done.kinds, done.verdict) == ([FIRST, TRANSIENT], UNAVAILABLE)
    assert "while the store was out of reach" in done.stderr and "no limits" not in done.stderr


@pytest.mark.parametrize(
    ("then", "mode", "next_kind"),
    [(IDLE, "enforce", TRANSIENT), ("turn", "enforce", REPAIR), (IDLE, "observe", REPAIR)],
)
async def test_a_store_outage_is_transient_only_if_it_refused_the_agents_last_turn(bench, then, mode, next_kind):
    outage = f"touch ready; {wait_for('lost')}; turn; touch asked; {wait_for('back')}; {then}; exit 1"
    with RedisServer(bench.folder) as redis:
        flags = "--task", "x", *FIXED, "--store", redis.url, "--mode", mode
        process = await bench.start(*flags, "--", *bench.agent(outage, f"turn; {FIX}"))
        await bench.appears("ready")
        redis.stop()
        bench.write("lost", "")
        await bench.appears("asked")
        redis.start()
        bench.write("back", "")
        done = await bench.finish(process)
    assert done.kinds == [FIRST, next_kind]
    assert "no limits" not in done.stderr


async def test_a_slow_turn_does_not_hide_a_refusal_that_came_after_it_began(bench):
    slow = asyncio.Event()
    bench.provider.script = lambda seen: Say("Hi", before=slow) if len(bench.provider.turns) == 1 else Say("Hi")
    agent = bench.agent(f"turn & {wait_for('begun')}; turn 99; touch refused; wait")
    process = await bench.start("--task", "x", "--window-max-tokens", "100", "--", *agent)
    await until(lambda: bench.provider.open_streams)
    bench.write("begun", "")
    await bench.appears("refused")
    slow.set()
    assert (await bench.finish(process)).verdict == STOPPED
