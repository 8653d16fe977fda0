"""Pauses under `exec`, `--interactive`, and who may grant more."""

import asyncio
import json
import re
import shlex
import sys

import pytest

from tests.exec.harness import FIX, FIXED, IDLE
from tests.support.provider import Say
from tests.support.rig import TOKEN, in_process
from turnstop.settings.schema import Settings
from turnstop.supervisor import grants

# Runs the command that the last refusal named, from another folder.
AS_TYPED = 'command=$(sed -n \'s/.*To go on: \\([^"]*\\)".*/\\1/p\' refusal); (cd / && eval "${command:?}")'


@pytest.fixture(autouse=True)
def no_other_proxy(bench, closed_port):
    bench.env["TURNSTOP_ADMIN_LISTEN"] = f"127.0.0.1:{closed_port}"


def config(bench, **settings):
    return "--config", bench.write("config.json", json.dumps(settings))


async def interactive(bench, script, *flags):
    return await bench.exec("--interactive", *flags, "--", bench.agent(script)[0])


async def in_another_terminal(bench, command):
    words = shlex.split(command)
    streams = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", *words, env=bench.env, cwd="/", **streams)
    output, errors = await process.communicate()
    assert process.returncode == 0, errors
    return output.decode()


async def pause_command(process):
    line = (await process.stderr.readline()).decode()
    assert re.match(r"turnstop: run \S+ is paused for ", line), line
    return line.partition("To go on: ")[2]


async def test_each_prompt_is_a_run_of_one_session_with_no_default_time_limit(bench):
    bench.provider.script = lambda seen: Say(calls=[("ls", {})]) if len(bench.provider.turns) % 2 else Say("Done.")
    done = await interactive(bench, "chat one two", "--max-turns", "2")
    [invocation] = done.report["invocations"]
    runs = [*invocation["earlier_runs"], invocation["run"]]
    assert [(run["turns"], run["state"]) for run in runs] == [(2, "closed")] * 2
    assert {run["session"] for run in runs} == {done.report["session"]}
    assert (done.status, invocation["timeout_secs"]) == (0, None)
    assert "passed: 4 turns, 440 tokens" in done.stderr


@pytest.mark.parametrize(
    ("script", "flags", "status"),
    [
        ("kill -KILL $$", (), 4),
        ("exit 7", (), 1),
        ("sleep 300", ("--timeout", "0.2s"), 3),
        ("sleep 300", ("--session-deadline", "1s"), 3),
        ("turn 3", ("--session-max-turns", "2"), 3),
    ],
)
async def test_an_interactive_agent_runs_once_within_the_limits_given(bench, script, flags, status):
    done = await interactive(bench, script, *flags)
    assert (done.status, done.kinds) == (status, ["first"])
    assert "WARNING" not in done.stderr


async def test_an_interactive_timeout_is_not_clamped(bench):
    done = await interactive(bench, IDLE, "--timeout", "3h", "--transient-retries", "2")
    assert done.report["invocations"][0]["timeout_secs"] == 3 * 3600
    assert "--transient-retries has no effect" in done.stderr


@pytest.mark.parametrize("flag", ["--task", "--check", "--fallback", "--force-run"])
async def test_interactive_refuses_what_is_for_a_job(bench, flag):
    done = await interactive(bench, IDLE, flag, "true")
    assert (done.status, bench.prompts()) == (2, [])
    assert flag[2:].replace("-", "_") in done.stderr


@pytest.mark.parametrize(
    ("flags", "grant"),
    [
        (("--max-turns", "1"), AS_TYPED),
        (("--session-max-turns", "1", "--store", "my store.db"), AS_TYPED),
        (("--window-max-tokens", "100", "--window", "month"), "turnstop resume --all --tokens 100"),
        (("--team", "search"), "turnstop resume --team search --tokens 100"),
    ],
)
async def test_a_person_can_grant_more_from_inside_an_interactive_agent(bench, flags, grant):
    teams = config(bench, teams={"search": {"token_env": "SEARCH", "window_max_tokens": 100, "window": "month"}})
    bench.env["SEARCH"] = "secret-token"
    done = await interactive(bench, f"turn; turn && exit 9; {grant} && turn", *flags, *teams * ("--team" in flags))
    assert (done.status, len(bench.provider.turns)) == (0, 2), done.stderr


@pytest.mark.parametrize(("store", "named"), [("redis://db/1", True), ("redis://:pw@db/1", False), ("memory", False)])
def test_a_store_is_named_only_if_it_can_be_reached_and_has_no_password(store, named):
    settings = Settings(store=store)
    assert grants.resume_variables(settings, None, {}).get("TURNSTOP_STORE") == (store if named else None)
    assert grants.resume_flags(settings, None) == (f" --direct --store {store}" if named else "")


async def test_neither_an_unattended_agent_nor_its_check_can_grant_more(bench):
    bench.write("bin/turnstop", f'#!/bin/sh\nexec {sys.executable} -m turnstop "$@"\n')
    check = "--check", f"test -e refusal && {{ {AS_TYPED}; }}", "--repair-invokes", "0"
    done = await bench.task([f"turn 2; {AS_TYPED}; echo status $?; turn"], "--max-turns", "1", *check)
    assert (done.status, len(bench.provider.turns)) == (3, 1)
    assert re.fullmatch(r"status [12]\n", done.stdout) and done.runs[0]["stop_reason"] == "max_turns"
    # The same command works for a person, after `exec` has ended.
    await in_another_terminal(bench, f"turnstop resume {done.runs[0]['id']}")
    assert json.loads(await in_another_terminal(bench, "turnstop runs last --json"))["stop_reason"] is None


async def test_a_pause_names_a_command_for_another_terminal_and_does_not_spend_the_timeout(bench):
    flags = "--max-turns", "1", "--pause-for", "1m", "--timeout", "3s", "--store", "my store.db"
    process = await bench.start(*flags, "--", "turn", "2")
    command = await pause_command(process)
    await asyncio.sleep(3)
    await in_another_terminal(bench, command)
    done = await bench.finish(process)
    assert (done.status, done.kinds, done.runs[0]["turns"]) == (0, ["first"], 2)


@pytest.mark.parametrize(
    "flags",
    [
        ("--max-turns", "1"),
        ("--session-max-turns", "1", "--store", "my store.db"),
        ("--window-max-tokens", "100", "--window", "month"),
        ("--team", "search"),
    ],
)
async def test_the_command_of_a_pause_passes_by_some_other_proxy(bench, flags):
    limits = {"window_max_tokens": 100, "window": "month"}
    settings = {"teams": {"search": limits}}
    async with in_process(bench.provider.url, **settings, **limits) as other:
        bench.env |= {"TURNSTOP_ADMIN_LISTEN": other.admin_url.removeprefix("http://"), "TURNSTOP_ADMIN_TOKEN": TOKEN}
        teams = config(bench, **settings) * ("--team" in flags)
        process = await bench.start(*flags, *teams, "--pause-for", "1m", "--", "turn", "2")
        assert "Now allowed" in await in_another_terminal(bench, await pause_command(process))
        overview = await other.control("GET", "/overview")
        assert [each["limits"]["window_max_tokens"] for each in (overview["window"], *overview["teams"])] == [100, 100]
        assert (await bench.finish(process)).status == 0


@pytest.mark.parametrize("store", [(), ("--store", "my store.db")])
async def test_the_command_of_a_stop_works_in_another_terminal_during_and_after(bench, store):
    def named():
        return json.loads(bench.read("refusal"))["error"]["message"].partition("To go on: ")[2]

    async with in_process(bench.provider.url) as other:  # whose token this user does not have
        bench.env["TURNSTOP_ADMIN_LISTEN"] = other.admin_url.removeprefix("http://")
        script = "turn 2; touch stopped; until test -e granted; do sleep 0.05; done; turn 2"
        process = await bench.start("--max-turns", "1", *store, "--", "sh", "-c", script)
        await bench.appears("stopped")
        await in_another_terminal(bench, named())
        bench.write("granted", "")
        done = await bench.finish(process)
        assert (done.status, done.runs[0]["turns"]) == (3, 2)
        assert f"Resumed run {done.runs[0]['id']}" in await in_another_terminal(bench, named())


async def test_a_run_whose_agent_ended_during_a_pause_is_stopped_and_asks_for_no_grant(bench):
    script = "turn 2 & until test -e leave; do sleep 0.05; done"
    process = await bench.start("--max-turns", "1", "--pause-for", "1m", "--", "sh", "-c", script)
    await pause_command(process)
    bench.write("leave", "")
    done = await bench.finish(process)
    assert (done.status, done.runs[0]["state"], done.runs[0]["stop_reason"]) == (3, "stopped", "max_turns")


async def test_the_timeout_holds_where_pauses_are_on(bench):
    done = await bench.task(["sleep 300"], "--pause-for", "1m", "--timeout", "0.3s", "--transient-retries", "0")
    assert (done.status, done.report["invocations"][0]["cut_by"]) == (4, "timeout")


async def test_a_team_has_its_own_ids_and_limits_and_its_secrets_stay_with_the_proxy(bench, closed_port):
    hook = f"http://127.0.0.1:{closed_port}/secret-"
    bench.env |= {
        "SEARCH": "secret-token",
        "FILED": "secret-filed",
        "TEAM_HOOK": f"{hook}team",
        "SIGN": "secret-signs-for-the-other-team",
    }
    bench.env |= {"TURNSTOP_WEBHOOK_URL": f"{hook}top", "TURNSTOP_WEBHOOK_SECRET": "secret-signs-at-the-top-level"}
    search = {"token_env": "SEARCH", "max_turns": 7, "session_deadline": "5m", "webhook_url": f"{hook}team"}
    other = {"token_file": bench.write("token", "secret-filed\n"), "webhook_secret": "secret-signs-for-the-other-team"}
    flags = (
        "--team",
        "search",
        *config(bench, teams={"search": search, "other": other}),
        *FIXED,
        "--check",
        "env >> all",
    )
    done = await bench.task(["env >> all; turn 2", FIX], *flags)
    session = done.report["session"]
    assert session.startswith("search~exec-") and [run["id"] for run in done.runs] == [f"{session}:1", f"{session}:2"]
    assert [(run["turns"], run["team"], run["limits"]["max_turns"]) for run in done.runs] == [
        (2, "search", 7),
        (0, "search", 7),
    ]
    assert done.report["invocations"][0]["timeout_secs"] <= 300
    assert "secret-" not in bench.read("all") + done.stderr


async def test_a_repair_hears_of_the_limit_and_the_summary_which_is_kept_nowhere(bench):
    summary = "Renamed the parser. " + "And more. " * 600 + "\0 The lexer remains."
    bench.provider.script = lambda seen: Say(summary) if b"last turn" in seen.body else Say(calls=[("ls", {})])
    done = await bench.task(["chat one", IDLE, FIX], *FIXED, "--max-turns", "2", "--final-answer", "true")
    _, stopped, finished = bench.prompts()
    assert "max_turns reached (2 of 2 turns used)" in stopped and "resume" not in stopped
    assert "Renamed the parser." in stopped and "The lexer remains." in stopped
    assert "max_turns" not in finished and "Renamed" not in finished
    kept = [bench.folder / "report.json", *(bench.folder / "home").rglob("store.db*")]
    assert len(kept) > 1 and not any(b"Renamed" in file.read_bytes() for file in kept) and "Renamed" not in done.stderr


async def test_a_repair_names_a_spent_window_and_no_command(bench):
    await bench.task(["turn 2", FIX], *FIXED, "--window-max-tokens", "100", "--window", "month")
    assert "window_max_tokens reached" in bench.prompts()[1] and "resume" not in bench.prompts()[1]
