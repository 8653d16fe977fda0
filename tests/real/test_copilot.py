"""The real Copilot CLI, with a made-up GitHub login and with a key of the user's own."""

import sys
from dataclasses import replace

from tests.support.agents import AGENTS, KEY, TOOLS, loopback_only, run
from tests.support.provider import NOT_A_TURN, Provider, Say
from tests.support.rig import in_process

MODEL = "gpt-4.1"
DELEGATION = "task", {"description": "Look", "prompt": "Look closer.", "agent_type": "explore", "name": "a"}


def copilot(folder, *before, **variables):
    launch = AGENTS["claude"].launch(folder, "")
    env = {name: launch.env[name] for name in ("HOME", "PATH")} | {
        "COPILOT_MODEL": MODEL,
        "COPILOT_AUTO_UPDATE": "false",
    }
    env["XDG_CACHE_HOME"] = str(TOOLS / "cache")  # it unpacks 230 MB there
    argv = [*before, "copilot", "-p", "Look around.", "--allow-all-tools", "--disable-builtin-mcps"]
    return replace(launch, argv=argv, env=env | variables)


def shell(command):
    return "bash", {"command": command, "description": "Run"}


async def test_with_a_login_its_sub_agent_shares_the_run_and_a_stop_is_shown(tmp_path, monkeypatch):
    features = {
        "family": MODEL,
        "type": "chat",
        "limits": {"max_prompt_tokens": 128_000},
        "supports": {"tool_calls": True},
    }
    models = [{"id": MODEL, "name": MODEL, "model_picker_enabled": True, "capabilities": features}]
    choice = {"selected_model": MODEL, "available_models": [MODEL], "session_token": "made-up", "expires_at": 2**32}
    for key, value in (choice | {"data": models}).items():
        monkeypatch.setitem(NOT_A_TURN, key, value)
    calls = iter([DELEGATION, *(shell(f"echo {number}") for number in range(9))])
    with loopback_only():
        async with (
            Provider(lambda seen: Say(calls=[next(calls)])) as host,
            in_process(host.url, providers={"copilot": {"url": host.url}}, max_turns=3) as rig,
        ):
            login = {"COPILOT_API_URL": f"{rig.url}/p/copilot", "COPILOT_GITHUB_TOKEN": "gho_madeup"}
            result = await run(copilot(tmp_path, **login))
            [work] = await rig.runs()
    assert (result.status, "max_turns reached (3 of 3 turns used)" in result.output) == (1, True), result.output
    assert (work["client"], work["session"].startswith("copilot-"), len(host.turns)) == ("copilot", True, 3)
    assert len({turn["conversation"] for turn in rig.logged("turn")}) == 2


async def test_with_its_own_key_a_loop_is_stopped_though_each_result_has_a_new_shell_id(tmp_path):
    with loopback_only():
        async with Provider(lambda seen: Say(calls=[shell("echo again")])) as host:
            key = {
                "COPILOT_PROVIDER_BASE_URL": f"{host.url}/v1",
                "COPILOT_PROVIDER_API_KEY": KEY,
                "COPILOT_OFFLINE": "true",
            }
            supervisor = sys.executable, "-m", "turnstop", "exec", "--preset", "coding", "--max-turns", "12", "--"
            result = await run(copilot(tmp_path, *supervisor, **key))
    assert (result.status, "is stopped: max_consecutive_identical" in result.output) == (3, True), result.output
    assert len(host.turns) == 6
