"""Grants, short ids, timelines, `ui` and `reload`, with a proxy and on the store alone."""

import asyncio
import json
import re
import shlex
import sys

import pytest

from tests.support.commands import turnstop
from tests.support.provider import Say
from tests.support.redis import free_port
from tests.support.rig import TOKEN, Clock, as_process, busy, command, eventually, in_order, in_process, stuck


@pytest.fixture
def default_store(tmp_path):
    return str(tmp_path / "state" / "turnstop" / "store.db")


@pytest.fixture
async def rig(provider):
    provider.script = busy(prompt=90, output=10)
    async with in_process(
        provider.url, max_turns=2, max_total_tokens=200, teams={"ads": {"window_max_tokens": 100}}
    ) as rig:
        await rig.agent(at="/s/night/r/job").until_stopped()
        yield rig


async def test_resume_says_what_is_allowed_what_is_spent_and_what_has_no_limit(rig):
    said = await turnstop(rig, "resume", "night:job", "--turns", "20", "--cost-usd", "1")
    assert said.stdout == "Resumed run night:job.\nNow allowed: 22 turns, with 2 used (max_turns).\n"
    assert "no limit on cost" in said.stderr
    assert "max_total_tokens is still spent. To allow more: turnstop resume night:job --tokens" in said.stderr
    assert (await turnstop(rig, "resume", "night:job", "--tokens", "1k", "--duration", "1h")).stderr == ""
    await rig.agent(at="/s/night/r/job").turns(3)


async def test_a_grant_to_a_session_tells_of_its_runs_own_stop(provider):
    provider.script = busy()
    async with in_process(provider.url, max_turns=1, session_max_turns=9) as rig:
        run = (await rig.agent(at="/s/night").until_stopped()).run
        assert f"turnstop resume {run}" in (await turnstop(rig, "resume", "--session", "night", "--turns", 5)).stderr


async def test_a_limits_flag_earns_a_warning_and_its_variable_does_not(rig):
    said = await turnstop(rig, "resume", "night:job", "--max-turns", "20")
    assert ("--max-turns is ignored" in said.stderr, "--turns" in said.stderr) == (True, True)
    assert (await turnstop(rig, "runs", TURNSTOP_MAX_TURNS="20", TURNSTOP_EXEC="1")).stderr == ""


async def test_a_refused_grant_changes_nothing(rig):
    await rig.agent(at="/s/night/r/joy").turn()
    before = await rig.runs()
    results = {
        (2, "turns: expected an amount above 0"): await turnstop(rig, "resume", "last", "--turns", "-1"),
        (2, "cost_usd: expected US dollars"): await turnstop(rig, "resume", "last", "--cost-usd", "nan"),
        (2, "duration: expected"): await turnstop(rig, "resume", "last", "--duration", ""),
        (1, "night:joy, night:job"): await turnstop(rig, "resume", "night:jo", "--turns", "1"),
        (1, "no run day"): await turnstop(rig, "resume", "day", "--turns", "1"),
        (1, "no team sales"): await turnstop(rig, "resume", "--team", "sales", "--tokens", "1"),
        (1, "unattended"): await turnstop(rig, "resume", "night:job", TURNSTOP_UNATTENDED="1"),
        (1, "`ui` is refused"): await turnstop(rig, "ui", TURNSTOP_UNATTENDED="1"),
        (2, "give one of"): await turnstop(rig, "resume", TURNSTOP_TEAM="ads"),
    }
    assert [(result.exit_code, said) for (_, said), result in results.items() if said in result.stderr] == list(results)
    assert [(run["state"], run["limits"]) for run in await rig.runs()] == [(r["state"], r["limits"]) for r in before]


async def test_an_id_may_be_a_prefix_or_last_and_an_exact_one_wins(rig):
    for name in ("a", "ab", "abc"):
        await rig.agent(at=f"/r/{name}").turn()
    taken = {"a": "a", "ab": "ab", "last": "abc", "ni": "night:job", "night:": "night:job"}
    assert {typed: (await turnstop(rig, "stop", typed)).stdout.split()[-1][:-1] for typed in taken} == taken
    assert (await turnstop(rig, "stop", "--session", "nig")).stdout == "Stopped session night.\n"
    await rig.agent(at="/r/last").turn()
    await rig.agent(at="/r/newer").turn()
    assert (await turnstop(rig, "stop", "last")).stdout == "Stopped run last.\n"


async def test_a_listed_session_may_be_a_prefix_or_last(rig):
    await rig.agent(at="/s/noon/r/job").turn()
    for typed, wanted in {"night": ["night:job"], "ni": ["night:job"], "last": ["noon:job"], "day": []}.items():
        said = await turnstop(rig, "runs", "--session", typed, "--json")
        assert [run["id"] for run in json.loads(said.stdout)["runs"]] == wanted
    assert "ambiguous" in (await turnstop(rig, "runs", "--session", "n")).stderr


@pytest.mark.parametrize(("spent", "flag"), [("ads.night", "--team ads.night"), ("ads", "--team ads"), ("", "--all")])
async def test_resume_names_the_window_that_is_still_spent(provider, spent, flag):
    provider.script = busy(prompt=90, output=10)
    limits = {name: {"window_max_tokens": 100 if name == spent else 1000} for name in ("", "ads", "ads.night")}
    async with in_process(provider.url, **limits.pop(""), teams=limits) as rig:
        await rig.agent(at="/t/ads.night/r/job").until_stopped()
        for target in (["ads.night~job"], ["--team", "ads.night"]):
            assert f"turnstop resume {flag} --tokens AMOUNT" in (await turnstop(rig, "resume", *target)).stderr


async def test_commands_name_an_admin_listener_that_is_not_the_usual_one(provider):
    provider.script, address = busy(), f"127.0.0.1:{free_port()}"
    async with in_process(provider.url, admin_listen=address, max_turns=1) as rig:
        await rig.control("POST", "/reload")
        agent = rig.agent(at="/r/job")
        for told in (lambda refusal: refusal.error, lambda refusal: rig.logged("stop")[-1]["message"]):
            named = told(await agent.until_stopped()).partition("To go on: turnstop ")[2]
            assert (await turnstop(None, *shlex.split(named))).exit_code == 0
            await agent.turns(1)


async def test_direct_passes_the_proxy_by_and_stays_in_the_commands_that_are_named(rig, provider, sqlite):
    said = await turnstop(rig, "runs", "--direct", "--store", sqlite)
    assert (said.exit_code, "finds no store" in said.stderr) == (1, True)
    async with in_process(provider.url, store=sqlite, max_turns=1, max_total_tokens=100) as other:
        await other.agent(at="/r/own").until_stopped()
    flags = f" --direct --store {sqlite}"
    assert (await turnstop(rig, "runs", "last", *flags.split())).stdout.endswith(f"resume own{flags}\n")
    assert (await turnstop(rig, "resume", "last", "--turns", 1, *flags.split())).stderr.endswith(f"AMOUNT{flags}\n")
    assert "--config" in (await turnstop(rig, "stop", "--team", "ads", *flags.split())).stderr


async def test_a_team_is_listed_stopped_and_topped_up(rig):
    agent = rig.agent(at="/t/ads/r/job")
    await agent.until_stopped()
    _, row = (await turnstop(rig, "runs", "--team", "ads")).stdout.splitlines()
    assert re.fullmatch("ads~job +stopped .* window_max_tokens", row)
    assert "turnstop resume --team ads --tokens" in (await turnstop(rig, "resume", "--team", "ads")).stderr
    assert "600 tokens, with 100 used" in (await turnstop(rig, "resume", "--team", "ads", "--tokens", 500)).stdout
    await agent.turns(1)
    assert (await turnstop(rig, "stop", "--team", "ads")).stdout == "Stopped team ads.\n"
    assert (await agent.turn()).reason == "operator"
    assert "turnstop resume --team ads" in (await turnstop(rig, "resume", "ads~job")).stderr


async def test_a_paused_run_says_why_and_the_command_that_it_names_works(provider):
    provider.script = busy()
    async with in_process(provider.url, max_turns=1, pause_for="5m") as rig:
        await rig.agent().turn()
        await (agent := rig.agent()).turn()
        waiting = asyncio.create_task(agent.turn())
        await eventually(lambda: rig.logged("pause"))
        _, row = (await turnstop(rig, "runs", "--state", "paused")).stdout.splitlines()
        assert (row.split()[1], row.split()[-1]) == ("paused", "max_turns")
        named = (await turnstop(rig, "runs", "last")).stdout.partition("To go on: turnstop ")[2]
        assert (await turnstop(rig, *named.split())).exit_code == 0
        assert (await waiting).ok


async def test_a_run_shows_the_time_that_stopped_it(provider):
    provider.script, clock = busy(), Clock()
    async with in_process(provider.url, clock) as rig:
        await (agent := rig.agent()).turn()
        clock.skip(900)
        await agent.until_stopped()
        clock.skip(9000)
        assert re.search(r" 15m\S*/10m ", (await turnstop(rig, "runs")).stdout)


async def test_the_timeline_shows_the_repeated_tool_and_where_the_tokens_went(provider):
    work = [Say(calls=[("read", {"page": n})], prompt=1000 * n + 1000, cache_read=1000 * n) for n in range(44)]
    loop = stuck(prompt=45_000, cache_read=44_000)
    provider.script = in_order(*work, *map(loop, range(6)))
    async with in_process(provider.url, preset="coding", max_stale_turns="off") as rig:
        await rig.agent().until_stopped(60)
        said = (await turnstop(rig, "runs", "last")).stdout
    assert re.search(r"^ *1-3 .* read x3$", said, re.MULTILINE)
    assert re.search(r"^ *50 .* 45k +#{16} .* ls \(same call #6\) \[blocked\]$", said, re.MULTILINE)
    assert re.search(r"^ *48 .*\[note: ", said, re.MULTILINE)
    assert re.search(r"tokens went to +cache read 96%, input 4%", said)
    assert "ls, 6 times with the same arguments, from turn 45 to 50" in said
    assert "max_consecutive_identical_tool_calls" in said.splitlines()[-1]


async def test_with_no_proxy_the_commands_use_the_store_and_each_runs_own_limits(provider, shared_store):
    provider.script, at = busy(), {"TURNSTOP_STORE": shared_store}
    async with in_process(provider.url, store=shared_store, max_turns=2) as rig:
        agent = rig.agent(at="/r/job")
        await agent.until_stopped()
        listed = await turnstop(None, "runs", **at)
        assert "using the store" in listed.stderr
        assert re.search("job +stopped +2/2 ", listed.stdout)
        assert (await turnstop(None, "runs", "j", **at)).stdout == (await turnstop(rig, "runs", "job")).stdout
        assert "5 turns, with 2 used" in (await turnstop(None, "resume", "last", "--turns", 3, **at)).stdout
        await agent.turns(3)
        assert (await agent.turn()).reason == "max_turns"
        await turnstop(None, "stop", "--all", **at)
        assert (await rig.agent().turn()).reason == "operator"


async def test_the_default_store_is_never_created_nor_stopped_as_a_whole(provider, default_store, tmp_path):
    assert (await turnstop(None, "stop", "job")).exit_code == 1
    assert not (tmp_path / "state").exists()
    async with in_process(provider.url, store=default_store) as rig:
        said = await turnstop(None, "stop", "--all")
        assert (said.exit_code, "--store" in said.stderr) == (1, True)
        await rig.agent().turns(1)


async def test_a_run_that_the_proxy_does_not_know_is_sought_in_the_store(rig, provider, default_store):
    async with in_process(provider.url, store=default_store, max_turns=1) as other:
        agent = other.agent(at="/r/night")  # also the prefix of a run that the proxy knows
        await agent.until_stopped()
        said = await turnstop(rig, "resume", "night", "--turns", 1)
        assert ("Resumed run night." in said.stdout, default_store in said.stderr) == (True, True)
        await agent.turns(1)
        await agent.until_stopped()
        assert (await turnstop(rig, "resume", "night", TURNSTOP_ADMIN_TOKEN="wrong")).exit_code == 1
        assert (await turnstop(rig, "resume", "night", TURNSTOP_ADMIN_TOKEN=None, TURNSTOP_EXEC="1")).exit_code == 0
        await agent.turns(1)
    assert (await rig.run("night:job"))["state"] == "stopped"


async def test_json_is_one_document_whatever_the_number_of_pages(rig):
    for number in range(260):
        await rig.control("PUT", f"/runs/r{number}", json={})
    said = (await turnstop(rig, "runs", "--json")).stdout
    assert said == json.dumps({"runs": (await rig.runs())[::-1], "next": None}, indent=2) + "\n"


async def test_ui_prints_a_link_with_the_token_in_its_fragment(rig):
    assert (await turnstop(rig, "ui")).stdout == f"{rig.admin_url}/#token={TOKEN}\n"
    assert (await turnstop(None, "ui", TURNSTOP_ADMIN_TOKEN="a&b#%")).stdout.endswith("/#token=a%26b%23%25\n")
    assert (await turnstop(rig, "ui", TURNSTOP_ADMIN_TOKEN="wrong")).exit_code == 1


async def test_reload_lets_the_proxy_judge_the_file(provider, tmp_path):
    async with as_process(provider.url, tmp_path) as rig:
        (file,) = tmp_path.glob("settings-*.json")
        kept = json.loads(file.read_text()) | {"admin_listen": rig.admin_url.removeprefix("http://")}

        async def reload(line, *words):
            file.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in kept.items()) + line)
            unset = {"TURNSTOP_ADMIN_LISTEN": None, "TURNSTOP_ADMIN_TOKEN": None}
            return await turnstop(None, "reload", "--config", file, *words, **unset)

        said = await reload("max_turns: [1")
        assert (said.exit_code, "line" in said.stderr) == (2, True)  # the file no longer says where the proxy is
        named = ("--admin-listen", kept["admin_listen"], "--admin-token", TOKEN)
        for line, words, cause in (("max_turn: 1", (), "max_turn"), ("max_turns: [1", named, "line")):
            said = await reload(line, *words)
            assert (said.exit_code, "keeps its old settings" in said.stderr, cause in said.stderr) == (1, True, True)
        said = await reload("max_turns: 1")
        assert (said.exit_code, "need a restart: admin_listen" in said.stderr) == (0, True)
        assert (await rig.run((await rig.agent().turn()).run))["limits"]["max_turns"] == 1
        kept["admin_token"] = "rotated"
        assert (await reload("", "--admin-token", TOKEN)).exit_code == 0
        assert [(await rig.admin("GET", "/runs", token=token)).status for token in (TOKEN, "rotated")] == [401, 200]
    assert (await turnstop(None, "reload")).exit_code == 1


async def test_the_run_of_an_exec_that_has_ended_is_listed_and_resumed(provider, tmp_path):
    provider.script = busy()
    agent = (
        "import json, os, urllib.request as r\n"
        "body = json.dumps({'model': 'gpt-4o', 'messages': [{'role': 'user', 'content': 'Go.'}]}).encode()\n"
        "while True: r.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', body).read()"
    )
    words = ["--upstream", provider.url, "--max-turns", 2, "--", sys.executable, "-c", agent]
    process = await command(tmp_path, "exec", *words, env={"XDG_STATE_HOME": str(tmp_path / "state")})
    await process.communicate()
    assert re.search(" stopped +2/2 ", (await turnstop(None, "runs")).stdout)
    assert "3 turns, with 2 used" in (await turnstop(None, "resume", "last", "--turns", 1)).stdout
