"""Timeouts, the deadline and signals, and that nothing is left running."""

import asyncio
import contextlib
import signal
import sys
from subprocess import DEVNULL

import pytest

from tests.exec.harness import CHILDREN, DAEMON, EXEC, FIX, FIXED, IDLE, STUBBORN, until
from tests.support.provider import Say

HANG = f"{CHILDREN}\ntouch ready; wait"
NO_DISK = "--store", "memory"  # a slow disk must not eat a short deadline
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to adopt orphans")


async def test_a_timeout_ends_the_whole_group_and_is_a_death(bench):
    done = await bench.task([f"{STUBBORN} trap 'touch asked; exit 0' TERM; {HANG}", FIX], *FIXED, "--timeout", "2")
    assert (done.kinds, done.status) == (["first", "transient"], 0)
    assert done.report["invocations"][0]["cut_by"] == "timeout"
    assert (bench.folder / "asked").exists()
    assert bench.survivors() == []


async def test_a_turn_in_flight_at_the_end_is_counted_and_closed_upstream(bench):
    bench.provider.script = lambda seen: Say("Hi", before=asyncio.Event())
    process = await bench.start("--", "turn")
    await until(lambda: bench.provider.open_streams)
    process.terminate()
    (run,) = (await bench.finish(process)).runs
    assert (run["turns"], run["estimated_turns"]) == (1, 1)
    await until(lambda: not bench.provider.open_streams)


async def test_a_turn_that_max_duration_cuts_is_a_stop_and_no_provider_fault(bench):
    bench.provider.script = lambda seen: Say("Hi", before=asyncio.Event())
    done = await bench.task(["turn"], "--max-duration", "0.2")
    assert (done.kinds, done.status, done.runs[0]["stop_reason"]) == (["first"], 3, "max_duration")


async def test_status_0_at_the_timeout_is_no_success(bench):
    done = await bench.task(["trap 'exit 0' TERM; kill -STOP $$"], "--timeout", "1", "--transient-retries", "0")
    assert done.verdict == (4, "unavailable")


@pytest.mark.parametrize(("flags", "seconds"), [((), 1800), (("--timeout", "5h"), 3600), (("--timeout", "off"), 3600)])
async def test_the_timeout_is_an_hour_at_most(bench, flags, seconds):
    done = await bench.task([IDLE], *flags)
    assert done.report["invocations"][0]["timeout_secs"] == seconds


async def test_one_clock_covers_repairs_and_fallbacks_and_no_check_runs_after_it(bench):
    bench.agent(f"{FIX}; sleep 300", name="second")
    flags = "--session-deadline", "5", "--repair-invokes", "1", "--fallback", "second", "--fallback", "touch third"
    done = await bench.task(["sleep 0.1"], *FIXED, *flags, *NO_DISK)
    assert (done.kinds, done.verdict) == (["first", "repair", "first"], (3, "stopped"))
    assert done.report["invocations"][-1]["timeout_secs"] <= 4.8
    assert done.checks() == {}
    assert done.runs[-1]["stop_reason"] == "session_deadline"
    assert not (bench.folder / "third").exists()


async def test_the_deadline_cuts_a_check(bench):
    checks = "--check", "test -e fixed && sleep 300", "--check", "touch late"
    done = await bench.task([FIX], *checks, "--session-deadline", "3", *NO_DISK)
    assert done.verdict == (3, "stopped")
    assert [check["cut_by"] for check in done.checks().values()] == ["deadline"]
    assert not (bench.folder / "late").exists()


async def test_the_deadline_cuts_a_baseline(bench):
    contract = bench.contract({"name": "a", "command": "sleep 300", "baseline": True}, {"name": "b", "command": "true"})
    done = await bench.task([IDLE], *contract, "--session-deadline", "1")
    assert (done.verdict, bench.prompts()) == ((3, "stopped"), [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_a_signal_ends_everything_and_the_report_is_written(bench, number):
    agent = bench.agent(f"turn; {HANG}")
    process = await bench.start("--task", "x", *FIXED, "--fallback", "touch fixed", "--", *agent)
    await bench.appears("ready")
    process.send_signal(number)
    done = await bench.finish(process)
    assert (done.verdict, done.report["interrupted_by"]) == ((128 + number, "stopped"), number.name)
    assert [run["turns"] for run in done.runs] == [1]
    assert bench.survivors() == []


async def test_a_signal_during_a_check_ends_the_check_and_its_children(bench):
    process = await bench.start("--check", f"test -e fixed || exit; {HANG}", "--", "touch", "fixed")
    await bench.appears("ready")
    process.terminate()
    done = await bench.finish(process)
    assert (done.kinds, done.verdict) == (["first"], (143, "stopped"))
    assert bench.survivors() == []


async def survivors_once_reaped(bench):
    """An orphan that has ended keeps its pid until init reaps it."""
    with contextlib.suppress(AssertionError):
        await until(lambda: not bench.survivors(), 10)
    return bench.survivors()


async def test_the_agent_does_not_outlive_a_turnstop_that_is_killed_outright(bench):
    process = await bench.start("--", "sh", "-c", HANG)
    await bench.appears("ready")
    process.kill()
    await bench.finish(process)  # the pipes close when the last child has gone
    assert await survivors_once_reaped(bench) == []


async def test_the_agent_does_not_outlive_a_turnstop_that_is_killed_while_waiting_for_it(bench):
    process = await bench.start("--", "sh", "-c", f"{STUBBORN} trap 'touch asked' TERM; touch ready; wait")
    await bench.appears("ready")
    process.terminate()
    await bench.appears("asked")
    process.kill()
    await bench.finish(process)
    assert await survivors_once_reaped(bench) == []


async def test_a_background_child_of_a_check_delays_nothing(bench):
    done = await bench.task([FIX], "--check", "sleep 300 & echo $! >> pids; echo said; test -e fixed")
    assert done.status == 0
    assert [check["output"] for check in done.checks().values()] == ["said"]
    assert bench.survivors() == []


@linux_only
async def test_a_daemon_is_gone_before_the_checks_run(bench):
    done = await bench.task([DAEMON], "--check", "test -s pids && ! kill -0 $(cat pids)")
    assert (done.kinds, done.status) == (["first"], 0)


@linux_only
async def test_a_child_that_turnstop_inherited_is_left_alone(bench):
    script = 'setsid sh -c "until test -e over; do sleep 0.1; done; touch lived" & exec "$@"'
    shell = await asyncio.create_subprocess_exec(
        "sh", "-c", script, "sh", *EXEC, "--", "true", cwd=bench.folder, env=bench.env, stdin=DEVNULL
    )
    status = await shell.wait()
    bench.write("over", "")
    assert status == 0
    await until((bench.folder / "lived").exists, 10)
