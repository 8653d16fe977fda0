"""The real Claude Code and Codex, with made-up logins and with issued keys, set up as the manual says."""

import contextlib
import json
import re
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from aiohttp.test_utils import RawTestServer

from tests.access.support import CHATGPT_LOGIN, CLAUDE_LOGIN, HELD, holding, issue, jwt
from tests.support.agents import AGENTS, loopback_only, run
from tests.support.needs import ROOT
from tests.support.provider import Provider, Say
from tests.support.rig import in_process
from tests.support.sockets import SocketProvider

MANUAL = (ROOT / "docs/clients.md").read_text()


def from_the_manual(holding_text):
    return next(block for block in re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL) if holding_text in block)


def script_for(name, answers_after=99):
    numbers = iter(range(1, 99))

    def script(asked):
        if name == "claude" and not asked.json.get("tools"):
            return Say("A title.")
        number = next(numbers)
        return Say("All done.") if number > answers_after else Say(calls=[AGENTS[name].shell(f"echo {number} >> ran")])

    return script


def codex(folder, rig, recipe, *, logged_in, **variables):
    launch = AGENTS["codex"].launch(folder, "Look around.")
    (home := folder / "home/.codex").mkdir()
    (home / "config.toml").write_text(recipe.replace("http://127.0.0.1:8787", rig.url))
    if logged_in:
        launch.argv[2:2] = ["--disable", "apps"]  # or it waits for ChatGPT's own servers before each turn
        identity = jwt({"email": "someone@example.com", "https://api.openai.com/auth": {"chatgpt_plan_type": "plus"}})
        tokens = {
            "id_token": identity,
            "access_token": CHATGPT_LOGIN,
            "refresh_token": "made-up",
            "account_id": "account-1",
        }
        (home / "auth.json").write_text(json.dumps({"tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()}))
    return replace(
        launch, env={name: value for name, value in launch.env.items() if name != "CODEX_API_KEY"} | variables
    )


def claude(folder, rig, **variables):
    launch = AGENTS["claude"].launch(folder, "Look around.", rig.url)
    return replace(
        launch, env={name: value for name, value in launch.env.items() if name != "ANTHROPIC_API_KEY"} | variables
    )


@contextlib.asynccontextmanager
async def company(folder, script, **settings):
    """A proxy that holds every key. `rig.hosts` has the mocks that stand in for the three providers."""
    hosts = {"openai": SocketProvider(script), "chatgpt": SocketProvider(script)}
    with loopback_only():
        async with (
            Provider(script) as anthropic,
            RawTestServer(hosts["openai"].handle) as openai,
            RawTestServer(hosts["chatgpt"].handle) as chatgpt,
        ):
            providers = holding(anthropic.url, folder) | {
                "chatgpt": {"url": str(chatgpt.make_url("/backend-api/codex"))}
            }
            providers["openai"]["url"] = str(openai.make_url("/v1"))
            async with in_process(anthropic.url, providers=providers, **settings) as rig:
                rig.hosts = hosts | {"anthropic": anthropic}
                yield rig


async def test_codex_with_a_chatgpt_login_is_counted_and_stopped_at_its_own_host(tmp_path):
    async with company(tmp_path, script_for("codex"), max_turns=3) as rig:
        result = await run(codex(tmp_path, rig, from_the_manual("openai_base_url ="), logged_in=True))
    assert "max_turns reached (3 of 3 turns used)" in result.output, result.output
    assert [event["provider"] for event in rig.logged("turn")] == ["chatgpt"] * 3
    assert {each["authorization"] for each in rig.hosts["chatgpt"].upgrades} == {f"Bearer {CHATGPT_LOGIN}"}
    assert (rig.hosts["openai"].upgrades, rig.hosts["anthropic"].requests) == ([], [])


@pytest.mark.parametrize("logged_in", [False, True], ids=["as its API key", "beside a login"])
@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_an_issued_key_names_the_user_whose_budget_stops_it(tmp_path, name, logged_in):
    budgets = {"daily": {"per": "user", "period": "day", "turns": 3}}
    async with company(tmp_path, script_for(name), budgets=budgets, teams={"ads": {}}) as rig:
        key = (await issue(rig, team="ads", user="ada"))["key"]
        if name == "codex":
            recipe = from_the_manual("env_http_headers" if logged_in else "openai_base_url =")
            launch = codex(
                tmp_path, rig, recipe, logged_in=logged_in, **{"TURNSTOP_KEY" if logged_in else "CODEX_API_KEY": key}
            )
        else:
            beside = {"CLAUDE_CODE_OAUTH_TOKEN": CLAUDE_LOGIN, "ANTHROPIC_CUSTOM_HEADERS": f"x-turnstop-key: {key}"}
            launch = claude(tmp_path, rig, **beside if logged_in else {"ANTHROPIC_API_KEY": key})
        result = await run(launch)
    assert (result.status != 0, "daily" in result.output, "refill" in result.output) == (True, True, True), (
        result.output
    )
    assert [(event["team"], event["user"]) for event in rig.logged("turn")] == [("ads", "ada")] * 3
    hosts = rig.hosts
    sent = [*hosts["openai"].upgrades, *hosts["chatgpt"].upgrades, *(seen.headers for seen in hosts["anthropic"].turns)]
    paying = {"claude": CLAUDE_LOGIN, "codex": CHATGPT_LOGIN}[name] if logged_in else HELD
    assert {(each.get("authorization") or each["x-api-key"]).split()[-1] for each in sent} == {paying}
    assert key not in str([list(each.values()) for each in sent])


def with_key(name, folder, rig, key):
    if name == "claude":
        return claude(folder, rig, ANTHROPIC_API_KEY=key)
    return codex(folder, rig, from_the_manual("openai_base_url ="), logged_in=False, CODEX_API_KEY=key)


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_a_rate_slows_a_keys_user_without_an_error(tmp_path, name):
    budgets, times = {"burst": {"per": "user", "period": "2s", "turns": 1}}, []
    sinks = [lambda event: event["event"] == "turn" and times.append(time.monotonic())]
    async with company(tmp_path, script_for(name, answers_after=3), budgets=budgets, sinks=sinks) as rig:
        result = await run(with_key(name, tmp_path, rig, (await issue(rig, user="ada"))["key"]))
    assert (result.status, "All done." in result.output, rig.logged("refusal")) == (0, True, []), result.output
    assert (len(times), times[-1] - times[0] > 3.5) == (4, True)


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_a_rate_slows_it_without_an_error(tmp_path, name):
    budgets = {"burst": {"per": "user", "period": "3s", "turns": 1}}
    async with company(tmp_path, script_for(name, answers_after=2), budgets=budgets) as rig:
        key = (await issue(rig, user="ada"))["key"]
        recipe = from_the_manual("openai_base_url =")
        launch = {
            "claude": lambda: claude(tmp_path, rig, ANTHROPIC_API_KEY=key),
            "codex": lambda: codex(tmp_path, rig, recipe, logged_in=False, CODEX_API_KEY=key),
        }
        result = await run(launch[name]())
        admitted = [
            datetime.fromisoformat(turn["at"])
            for turn in (await rig.control("GET", f"/runs/{(await rig.runs())[-1]['id']}/turns"))["turns"]
        ]
    assert (result.status, "All done." in result.output, rig.logged("refusal")) == (0, True, []), result.output
    assert len({at.timestamp() // 3 for at in admitted}) == len(admitted) == 3


@pytest.mark.parametrize("name", ["claude", "codex"])
@pytest.mark.parametrize(("fault", "said"), [("revoked", "unknown, expired or revoked"), ("model", "allows: other-*")])
async def test_a_refusal_of_its_key_or_model_is_shown(tmp_path, name, fault, said):
    async with company(tmp_path, script_for(name), models=["other-*"]) as rig:
        issued = await issue(rig)
        if fault == "revoked":
            await rig.control("DELETE", f"/keys/{issued['id']}")
        result = await run(with_key(name, tmp_path, rig, issued["key"]), timeout=60)
    assert (result.status != 0, said in result.output) == (True, True), result.output
