"""`turnstop setup` from an installed wheel, with the real agent programs."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from html import escape
from pathlib import Path

import pytest

from tests.laptop.support import PROXY, Laptop
from tests.support.agents import AGENTS, KEY, NPM_BIN, loopback_only, run
from tests.support.needs import ROOT, need
from tests.support.provider import Provider, Say
from tests.support.rig import on_loopback
from tests.support.terminal import full_screen, in_terminal

FOUR = ("claude", "codex", "gemini", "opencode")
SETTINGS = ".config/turnstop/settings.yaml"
UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    need(UV.exists(), "uv in the environment: run `make test`")
    folder = tmp_path_factory.mktemp("installed")

    def uv(*words):
        subprocess.run([UV, "--quiet", *words], cwd=folder, check=True)

    uv("build", "--wheel", "--out-dir", folder, ROOT)
    uv("export", "--project", ROOT, "--frozen", "--no-emit-project", "--no-hashes", "-o", "locked.txt")
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", "--compile-bytecode", "-c", "locked.txt", *folder.glob("*.whl"))
    return str(folder / "venv/bin/python")


@pytest.fixture
def laptop(python, tmp_path):
    laptop = Laptop(tmp_path, python)
    with loopback_only():
        yield laptop
    laptop.end_service()


def launches(laptop):
    """With no base URL anywhere. The files that tests usually write for them are taken away again."""
    found = {name: AGENTS[name].launch(laptop.folder, "Say hi.") for name in FOUR}
    for name in FOUR:
        (laptop.bin / name).symlink_to(NPM_BIN / name)
    for file in laptop.snapshot():
        file.unlink()
    assert not [name for launch in found.values() for name in launch.env if "URL" in name]
    return found


def point_at(laptop, provider, **settings):
    """The proxy's own settings, with every default provider on the mock."""
    providers = on_loopback(provider.url, {})["providers"]
    laptop.write(SETTINGS, json.dumps({"preset": "interactive", "providers": providers, **settings}))


async def clients_served(laptop):
    return {run["client"] for run in json.loads(await laptop.turnstop("runs", "--json"))["runs"] if run["turns"]}


async def test_all_four_agents_go_behind_the_proxy_in_a_fresh_home(laptop):
    agents = launches(laptop)
    async with Provider() as provider:
        await laptop.turnstop("setup", "--yes", "--upstream", provider.url, GEMINI_API_KEY=KEY)
        written = laptop.snapshot()
        for launch in agents.values():
            result = await run(launch)
            assert (result.status, "All done." in result.output) == (0, True), result.output
        assert await clients_served(laptop) >= set(FOUR)
        assert (await laptop.turnstop("status")).count("points at the proxy") == 4
    await laptop.turnstop("setup", "--undo")
    assert [file for file in written if file.exists() and PROXY in file.read_text()] == []
    assert "not running" in await laptop.turnstop("status", status=1)


async def test_settings_as_people_keep_them_still_reach_their_gateway_and_come_back_whole(laptop):
    laptop.variables["HTTPS_PROXY"] = "http://127.0.0.1:9"  # a company's, which cannot reach this machine
    agents = {name: replace(each, env=each.env | laptop.variables) for name, each in launches(laptop).items()}
    async with Provider() as public, Provider() as gateway:
        point_at(laptop, public)
        claude = f'{{\r\n\t"env": {{\r\n\t\t"ANTHROPIC_BASE_URL": "{gateway.url}/claude/"\r\n\t}}\r\n}}'
        laptop.write("dotfiles/claude.json", claude).chmod(0o640)
        (laptop.home / ".claude").mkdir()
        (laptop.home / ".claude/settings.json").symlink_to("../dotfiles/claude.json")
        laptop.write(
            ".codex/config.toml",
            f'# Ours.\r\nmodel_provider = "work"\r\n\r\n[model_providers.work] # the gateway\r\nname = "Work"\r\n'
            f"base_url = '{gateway.url}/codex/v1'\r\nenv_key = \"CODEX_API_KEY\"\r\n"
            f'\r\n[projects."{laptop.work}"]\r\ntrust_level = "trusted"\r\n',
        )
        laptop.write(".gemini/settings.json", '// Mine.\n{"security": {"auth": {"selectedType": "gemini-api-key"}}}')
        laptop.write(".env", f'# Mine.\r\nexport GOOGLE_GEMINI_BASE_URL="{gateway.url}/gemini" # the gateway\r\nA=b')
        laptop.write(
            ".config/opencode/opencode.jsonc",
            '{\n  "$schema": "https://opencode.ai/config.json",\n  /* Mine. */\n  "provider": {\n'
            f'    "openai": {{"options": {{"baseURL": "{gateway.url}/opencode/v1",}}}}, // the gateway\n  }},\n}}\n',
        )
        before = laptop.snapshot()
        await laptop.turnstop("setup", "--yes")
        after = laptop.snapshot()
        assert "Nothing to change" in await laptop.turnstop("setup")
        assert (laptop.snapshot(), after.keys()) == (after, before.keys())

        for launch in agents.values():
            result = await run(launch)
            assert (result.status, "All done." in result.output) == (0, True), result.output
        assert await clients_served(laptop) >= set(FOUR)
        paths = {seen.path.partition("?")[0].partition("/models/")[0] for seen in gateway.turns}
        assert paths == {"/claude/v1/messages", "/codex/v1/responses", "/gemini/v1beta", "/opencode/v1/responses"}

        # `exec` has a proxy of its own, whose limits must hold although the agents' files name another.
        gateway.requests.clear()
        for name, launch in agents.items():
            words = [laptop.python, "-m", "turnstop", "exec", "--max-turns", "0", "--", *launch.argv]
            result = await run(replace(launch, argv=words))
            assert (name, result.status, gateway.turns) == (name, 3, []), result.output
        assert public.requests == []
    await laptop.turnstop("setup", "--undo")
    now = laptop.snapshot()
    assert {file: now[file] for file in before} == before


async def test_claude_code_needs_no_setting_to_keep_its_cache(laptop):
    """Its manual says that a custom base URL loads MCP tools up front, and leaves added system context unmarked."""
    launch = launches(laptop)["claude"]
    server = {"command": sys.executable, "args": [str(ROOT / "tests/real/programs/mcp_server.py")]}
    launch = replace(launch, argv=[*launch.argv, "--mcp-config", json.dumps({"mcpServers": {"pets": server}})])

    async def sent_by(launch):
        assert (await run(launch)).status == 0
        assert b"mcp__pets__feed" in provider.turns[-1].body
        return provider.turns[-1].json

    async with Provider() as provider:
        await laptop.turnstop("setup", "--yes", "--upstream", provider.url)
        usual = await sent_by(launch)
        turned_off = await sent_by(replace(launch, env=launch.env | {"ENABLE_TOOL_SEARCH": "false"}))
    assert ["pets" in json.dumps(sent["tools"]) for sent in (usual, turned_off)] == [False, True]
    added = usual["messages"][-1]
    assert (added["role"], "cache_control" in json.dumps(added)) == ("system", True)


def picture(screen):
    """The screen from the last prompt on, with turnstop's line in colour."""
    lines = list(filter(None, screen[next(at for at, line in enumerate(screen) if "tidy up" in line) :]))
    rows = (
        f'<text x="12" y="{24 + 19 * at}" fill="{"#fc6" if "turnstop:" in line else "#ddd"}">{escape(line)}</text>\n'
        for at, line in enumerate(lines)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1180 {19 * len(lines) + 20}" xml:space="preserve" '
        f'font-family="monospace" font-size="12">\n'
        f'<rect width="100%" height="100%" fill="#1e1e1e"/>\n{"".join(rows)}</svg>\n'
    )


async def test_claude_codes_status_line_shows_the_count_and_then_a_pause(laptop):
    launches(laptop)
    steps = iter(["ls", "git status", "cat README.md", "ls -a"])

    def script(seen):
        if not seen.json.get("tools") or b"tidy up" not in seen.body:
            return Say("Hello. What shall I do?")
        return Say(calls=[AGENTS["claude"].shell(step)]) if (step := next(steps, None)) else Say("All done.")

    async with Provider(script) as provider:
        point_at(laptop, provider)
        await laptop.turnstop("setup", "--yes", "--max-turns", "3", "--pause-for", "20m", "--daily-usd", "20")
        async with in_terminal(full_screen("claude", laptop.folder)) as terminal:
            await terminal.shows("turnstop: no turn yet")
            await terminal.enter("Good morning.")
            await terminal.shows("turnstop: 1/3 turns | $0.")
            await terminal.enter("Please tidy up this repository.")
            await terminal.shows("turnstop: PAUSED by max_turns. To go on: turnstop resume ")
            assert "3/3 turns" in terminal.text and "of $20.00" in terminal.text
            if folder := os.environ.get("SCREENSHOTS"):
                Path(folder, "status-line.svg").write_text(picture(terminal.lines))
            assert "is paused" in await laptop.turnstop("status")
            command = terminal.text.partition("To go on: turnstop ")[2].partition(" | ")[0]
            await laptop.turnstop(*command.split())
            await terminal.shows("All done.")
            await terminal.shows("turnstop: 5/5 turns")
