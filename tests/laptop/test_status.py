"""`turnstop status`, its line, and what else a proxy that is always on must do."""

import asyncio
import json
import socket
import sys
import time

import pytest
from aiohttp import web

from tests.control.test_start_up import imported_by
from tests.support.commands import turnstop
from tests.support.needs import ROOT
from tests.support.provider import Say, reply_events
from tests.support.redis import free_port
from tests.support.rig import TOKEN, busy, command, eventually, in_order

SESSION = {"x-claude-code-session-id": "one"}


async def line(home, env, stdin=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    words = sys.executable, "-m", "turnstop", "status", "--line"
    process = await asyncio.create_subprocess_exec(*words, env={"HOME": str(home), **env}, **pipes)
    output, errors = await process.communicate(stdin or json.dumps({"session_id": "one"}).encode())
    assert (process.returncode, errors, output.count(b"\n")) == (0, b"", 1)
    return output.decode().strip()


async def test_the_line_follows_one_prompt_into_a_pause_that_its_command_ends(start, provider, laptop):
    provider.script = busy()
    rig = await start(max_turns=2, max_cost_usd=5, pause_for="1m", budgets={"daily": {"period": "day", "cost_usd": 20}})
    as_agent = {"ANTHROPIC_BASE_URL": rig.url}
    await rig.agent("messages", headers={"x-claude-code-session-id": "another"}).turns(1)
    assert (await line(laptop.home, as_agent)).startswith("turnstop: no turn yet | today $0.000")
    await (agent := rig.agent("messages", headers=SESSION)).turns(2)
    laptop.write(".config/turnstop/settings.yaml", f"admin_listen: {rig.admin_url[7:]}\nadmin_token: {TOKEN}")
    shown = await line(laptop.home, {})
    assert shown == await line(laptop.home, as_agent)
    assert (
        shown.startswith("turnstop: 2/2 turns | $0.00") and "of $5.00 | today" in shown and shown.endswith("of $20.00")
    )

    waiting = asyncio.create_task(agent.turn())
    await eventually(lambda: rig.logged("pause"))
    alert, _, remedy = (await line(laptop.home, as_agent)).partition(" | ")[0].partition(" To go on: turnstop ")
    assert alert == "turnstop: PAUSED by max_turns."
    assert remedy in (await turnstop(rig, "status")).stdout
    await turnstop(rig, *remedy.split())
    assert (await waiting).status == 200


async def test_a_spent_day_is_shown_to_a_prompt_that_never_began(start, laptop):
    rig = await start(window="day", window_max_cost_usd=0)
    assert (await rig.agent("messages", headers=SESSION).turn()).status == 402
    alert, _, remedy = (await line(laptop.home, {"ANTHROPIC_BASE_URL": rig.url})).partition(" To go on: turnstop ")
    assert alert.startswith("turnstop: STOPPED by ")
    assert (await turnstop(rig, *remedy.partition(" | ")[0].split())).exit_code == 0
    assert (await rig.agent("messages", headers=SESSION).turn()).status == 200


async def test_the_line_says_that_the_proxy_is_down_or_hangs(laptop):
    down = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{free_port()}"}
    assert "the proxy is down" in await line(laptop.home, down, b"\xff{")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hung = {"TURNSTOP_ADMIN_LISTEN": str(silent.getsockname()[1])}
        assert "does not answer" in await line(laptop.home, hung, b'{"session_id": "a\\r\\nEvil: 1"}')
        with silent.accept()[0] as asked:
            assert b"\nEvil" not in asked.recv(4096)


def test_the_line_imports_nothing_heavy(laptop):
    found = imported_by(laptop.home, "status", "--line", ANTHROPIC_BASE_URL=f"http://127.0.0.1:{free_port()}")
    assert not found & {"asyncio", "click", "http", "ssl", "pydantic", "ruamel", "platformdirs", "msgspec"}


async def test_a_subscription_is_at_list_price_and_shows_its_own_usage(start, provider, laptop, clock):
    unified, soon = "anthropic-ratelimit-unified", str(int(time.time()) + 7200)
    said = {f"{unified}-5h-utilization": "0.42", f"{unified}-5h-reset": soon, f"{unified}-7d-utilization": "nan"}
    body = b"".join(reply_events("messages", Say("Hi.")))
    provider.script = in_order(Say("Hi."), web.Response(body=body, headers=said, content_type="text/event-stream"))
    rig = await start()
    await rig.agent("messages").turns(1)
    assert "list price" not in (await turnstop(rig, "status")).stdout
    await rig.agent("messages", stream=True).turns(1)
    shown = (await turnstop(rig, "status")).stdout
    assert "at list price, in 2 turns" in shown and "42% of the 5h limit, which starts again in 2h" in shown
    assert "7d" not in shown
    clock.skip(7201)
    assert "42%" not in (await turnstop(rig, "status")).stdout


async def test_an_agent_of_a_team_is_not_told_what_all_have_spent(start):
    rig = await start(teams={"ads": {}})
    view = json.loads((await rig.send("/t/ads/turnstop/status", "GET")).body)
    assert (view["today"], "waiting" in view) == (None, False)
    assert (await rig.admin("GET", "/status", token="wrong")).status == 401


async def test_status_finds_what_is_wrong(start, laptop):
    rig = await start()
    laptop.write(".config/turnstop/settings.yaml", "max_turns: 5")
    laptop.write(".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": rig.url}}))
    laptop.write(".gemini/.env", f"GOOGLE_GEMINI_BASE_URL={rig.url}")
    laptop.write(".codex/config.toml", "")
    laptop.write(".config/opencode/opencode.json", "{")
    done = await turnstop(rig, "status", GOOGLE_GEMINI_BASE_URL="https://a:secret@b.example", TURNSTOP_MAX_TURNS="9")
    said = " ".join(done.stdout.split())
    assert (done.exit_code, "secret" in said) == (0, False)
    assert "Claude Code points at the proxy Codex goes around the proxy: openai_base_url in ~/.codex/" in said
    assert "Gemini CLI goes around the proxy: the variable GOOGLE_GEMINI_BASE_URL overrides" in said
    assert "opencode.json: it is not valid JSON" in said and "TURNSTOP_MAX_TURNS overrides" in said

    laptop.write("../work/.env", "A=b")
    laptop.write("../work/.claude/settings.local.json", '{"env": {"ANTHROPIC_BASE_URL": "https://b.example"}}')
    assert (await turnstop(rig, "status")).stdout.count("goes around the proxy: in this folder") == 2
    for direct, warned in (("a.example", True), ("a.example, 127.0.0.1", False)):
        done = await turnstop(rig, "status", HTTPS_PROXY="http://a.example", no_proxy=direct)
        assert ("NO_PROXY" in done.stdout) == warned
    done = await turnstop(None, "status")
    assert (done.exit_code, "not running" in done.stdout, "turnstop setup" in done.stdout) == (1, True, True)


@pytest.mark.parametrize("finished", [True, False])
async def test_a_night_of_sleep_stops_no_run(start, provider, clock, finished):
    provider.script = (lambda seen: Say("Done.")) if finished else busy()
    rig = await start(preset="interactive")
    await (agent := rig.agent("messages", headers=SESSION)).turns(1)
    clock.skip(10 * 3600)
    assert [run["stop_reason"] for run in await rig.runs()] == [None]
    if finished:
        agent.say("Good morning.")
    await agent.turns(1)
    assert rig.logged("stop") == []


async def test_exec_reads_the_users_file_without_its_preset(provider, laptop):
    laptop.write(".config/turnstop/settings.yaml", f"preset: interactive\nmax_cost_usd: 3\nupstream: {provider.url}")
    process = await command(laptop.home, "exec", "--report", "report.json", "--", "/bin/true")
    await process.communicate()
    limits = json.loads((laptop.work / "report.json").read_text())["invocations"][0]["run"]["limits"]
    assert (limits["max_turns"], limits["max_cost_usd"]) == (50, 3)


async def test_codex_with_a_chatgpt_login_reaches_its_plan_at_the_url_that_setup_writes(start, provider, laptop):
    said = {"x-codex-primary-used-percent": "12.0", "x-codex-primary-window-minutes": "300"}
    login = {"authorization": "Bearer a-login", "chatgpt-account-id": "a"}
    body = b"".join(reply_events("responses", Say("Hi.")))
    provider.script = lambda seen: web.Response(body=body, headers=said, content_type="text/event-stream")
    rig = await start(providers={"chatgpt": {"url": f"{provider.url}/backend-api/codex"}})
    await rig.agent("responses", stream=True, headers=login).turns(1)
    assert provider.turns[0].path == "/backend-api/codex/responses"
    assert "ChatGPT plan 12% of the 5h limit" in " ".join((await turnstop(rig, "status")).stdout.split())


async def test_under_exec_the_line_shows_the_private_proxys_run(provider, laptop):
    script = f"{sys.executable} {ROOT}/tests/exec/turn.py 2; {sys.executable} -m turnstop status --line"
    process = await command(laptop.home, "exec", "--upstream", provider.url, "--", "/bin/sh", "-c", script)
    assert (await process.communicate())[0].startswith(b"turnstop: 2/50 turns | ")
