"""Real programs on clouds and made-up logins, mostly under `exec`, against the mock provider."""

import asyncio
import itertools
import json
import sys
from dataclasses import replace

import pytest

from tests.real.trial import SIDE_ANSWER
from tests.support.agents import AGENTS, KEY, TOOLS, Launch, loopback_only, run
from tests.support.needs import need
from tests.support.provider import NOT_A_TURN, ROUTES, Provider, Say
from tests.support.rig import in_process
from tests.support.terminal import READY, full_screen, in_terminal

EXEC = [sys.executable, "-m", "turnstop", "exec"]
OLLAMA = TOOLS.parent / "ollama/bin/ollama"


def endless(name):
    numbers = itertools.count()

    def script(seen):
        has_tools = seen.json.get("request", seen.json).get("tools")
        return Say(calls=[AGENTS[name].shell(f"echo {next(numbers)}")]) if has_tools else Say(SIDE_ANSWER)

    return script


def under_exec(launch, *flags, **variables):
    env = {name: value for name, value in (launch.env | variables).items() if value}
    return replace(launch, argv=[*EXEC, *flags, "--", *launch.argv], env=env)


@pytest.mark.parametrize(
    ("cloud", "variable", "variables", "path"),
    [
        (
            "VERTEX",
            "ANTHROPIC_VERTEX_BASE_URL",
            {"CLOUD_ML_REGION": "us-east5", "ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1"},
            "/cloud/projects/p/locations/us-east5/publishers/anthropic/",
        ),
        ("FOUNDRY", "ANTHROPIC_FOUNDRY_BASE_URL", {"ANTHROPIC_FOUNDRY_API_KEY": KEY}, "/cloud/v1/messages"),
        (
            "MANTLE",
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
            {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1", "AWS_EC2_METADATA_DISABLED": "true"},
            "/cloud/v1/messages",
        ),
    ],
    ids=["Vertex", "Foundry", "Mantle"],
)
async def test_claude_code_on_a_cloud_is_stopped(tmp_path, cloud, variable, variables, path):
    with loopback_only():
        async with Provider(endless("claude")) as provider:
            variables = variables | {f"CLAUDE_CODE_USE_{cloud}": "1", variable: f"{provider.url}/cloud"}
            launch = AGENTS["claude"].launch(tmp_path, "Look around.")
            result = await run(under_exec(launch, "--max-turns", "2", ANTHROPIC_API_KEY=None, **variables))
    assert (result.status, "(2 of 2 turns used)" in result.output) == (3, True), result.output
    assert [seen.path.startswith(path) for seen in provider.turns] == [True] * 2


async def test_a_foundry_resource_in_its_settings_gives_way_to_the_base_url(tmp_path):
    launch = AGENTS["claude"].launch(tmp_path, "Look around.")
    env = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "ours", "ANTHROPIC_FOUNDRY_API_KEY": KEY}
    (tmp_path / "home/.claude").mkdir()
    (tmp_path / "home/.claude/settings.json").write_text(json.dumps({"env": env}))
    with loopback_only():  # no turn is let through, so that host is never asked
        result = await run(under_exec(launch, "--max-turns", "0", ANTHROPIC_API_KEY=None))
    assert (result.status, "max_turns reached" in result.output) == (3, True), result.output


@pytest.mark.parametrize("name", ["claude", "codex"])
async def test_a_program_that_a_script_starts_is_bound_whatever_its_settings_name(tmp_path, name):
    launch = AGENTS[name].launch(tmp_path, "Look around.")
    (folder := tmp_path / "home" / f".{name}").mkdir()
    with loopback_only():
        async with Provider(endless(name)) as gateway:
            (folder / "settings.json").write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": gateway.url}}))
            (folder / "config.toml").write_text(f'openai_base_url = "{gateway.url}/v1"')
            own_flags = ["-c", "analytics.enabled=false"] if name == "codex" else []
            script = replace(launch, argv=["sh", "-c", '"$@"', "sh", *launch.argv, *own_flags])
            result = await run(under_exec(script, "--max-turns", "2"), timeout=60)
    assert (result.status, len(gateway.turns)) == (3, 2), result.output


def with_a_google_login(folder, monkeypatch, **variables):
    monkeypatch.setitem(NOT_A_TURN, "currentTier", {"id": "standard-tier"})
    monkeypatch.setitem(NOT_A_TURN, "cloudaicompanionProject", "p")
    launch = AGENTS["gemini"].launch(folder, "Look around.")
    settings = folder / "home/.gemini/settings.json"
    settings.write_text(settings.read_text().replace("gemini-api-key", "oauth-personal"))
    del launch.env["GEMINI_API_KEY"]
    launch.env.update(variables, GOOGLE_GENAI_USE_GCA="true", GOOGLE_CLOUD_ACCESS_TOKEN="ya29.made-up")
    return replace(launch, argv=[*launch.argv, "-m", "gemini-2.5-pro"])


async def test_gemini_with_a_google_login_is_steered_and_stopped(tmp_path, monkeypatch):
    call = AGENTS["gemini"].shell("echo again")
    with loopback_only():
        async with Provider(lambda seen: Say(calls=[call])) as provider:
            launch = with_a_google_login(tmp_path, monkeypatch, CODE_ASSIST_ENDPOINT=provider.url)
            limits = "--max-consecutive-identical-tool-calls", "2", "--max-cost-usd", "5"
            result = await run(under_exec(launch, *limits))
    assert (result.status, "4 turns, 440 tokens, $0.0" in result.output) == (3, True), result.output
    assert "is stopped: max_consecutive_identical_tool_calls" in result.output
    assert [str(seen.json["request"]).count("[turnstop]") for seen in provider.turns] == [0, 0, 1, 1]


async def test_gemini_with_a_google_login_shows_a_cut_that_follows_a_tool_call(tmp_path, monkeypatch):
    replies = iter([Say(calls=[AGENTS["gemini"].shell("true")]), Say("Thinking it over.", midway=asyncio.Event())])
    with loopback_only():
        async with Provider(lambda seen: next(replies)) as provider, in_process(provider.url, max_duration=4) as rig:
            result = await run(with_a_google_login(tmp_path, monkeypatch, CODE_ASSIST_ENDPOINT=rig.url))
    assert (result.status != 0, "is stopped: max_duration" in result.output) == (True, True), result.output
    assert len(provider.turns) == 2


async def test_google_genai_on_vertex_keeps_its_project(tmp_path):
    program = (
        "from google import genai; from google.oauth2.credentials import Credentials;"
        "client = genai.Client(credentials=Credentials('ya29.made-up'));"
        "client.models.generate_content(model='gemini-2.5-pro', contents='Hello')"
    )
    launch = AGENTS["adk"].launch(tmp_path, "")
    launch = replace(launch, argv=[launch.argv[0], "-c", program])
    vertex = {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "us-east5"}
    with loopback_only():
        async with Provider() as provider:
            (tmp_path / "settings.yaml").write_text(f"providers: {{gemini: {{url: '{provider.url}/elsewhere'}}}}")
            vertex |= {"GOOGLE_VERTEX_BASE_URL": provider.url, "GEMINI_API_KEY": None}
            result = await run(under_exec(launch, "--config", str(tmp_path / "settings.yaml"), **vertex))
    assert "passed: 1 turn, 110 tokens" in result.output, result.output
    [seen] = provider.turns
    assert seen.path.startswith("/v1beta1/projects/p/locations/us-east5/")
    assert seen.headers["authorization"] == "Bearer ya29.made-up"


async def test_the_ollama_command_works_on_the_proxys_bare_url(tmp_path, monkeypatch):
    need(OLLAMA.exists(), "the ollama command (make test-real)")
    monkeypatch.setitem(ROUTES, "/api/generate", "ollama")
    with loopback_only():
        async with Provider() as provider, in_process(provider.url, providers={}, force_run="a", max_turns=1) as rig:
            launch = Launch(
                [OLLAMA, "run", "small", "Hello"], {"HOME": str(tmp_path), "OLLAMA_HOST": rig.url}, tmp_path
            )
            first, second = await run(launch), await run(launch)
    assert (first.status, rig.logged("turn")[0]["provider"]) == (0, "ollama"), first.output
    assert (second.status, "max_turns reached" in second.output) == (1, True), second.output


async def test_a_pause_leaves_the_full_screen_agents_screen_alone(tmp_path):
    """The model has no price, so the proxy also has a warning to give, which must wait for the agent's end."""
    replies = iter([Say(calls=[AGENTS["claude"].shell("true")], model="claude-sonnet-9"), Say("All done.")])

    async def turnstop(*words):
        return (await run(replace(launch, argv=[*EXEC[:-1], *words, "--direct"]))).output

    with loopback_only():
        async with Provider(lambda seen: next(replies) if seen.json.get("tools") else Say("A title.")) as provider:
            flags = "--interactive", "--upstream", provider.url, "--max-turns", "1", "--pause-for", "5m"
            launch = under_exec(full_screen("claude", tmp_path), *flags)
            async with in_terminal(launch) as terminal:
                await terminal.shows(READY["claude"])
                await terminal.enter("Look around.")
                async with asyncio.timeout(60):
                    while not (paused := json.loads(await turnstop("runs", "--json", "--state", "paused"))["runs"]):
                        pass
                await turnstop("resume", paused[0]["id"], "--turns", "5")
                await terminal.shows("All done.")
                assert b"turnstop:" not in terminal.written
                await terminal.enter("/exit")
                await terminal.shows("turnstop: passed")
                assert ("has no known price" in terminal.text, "is paused" in terminal.text) == (True, False)
