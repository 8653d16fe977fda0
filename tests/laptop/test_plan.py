"""What setup would change. Nothing here starts a service; tests/real does that."""

import json
import math
import os
import plistlib
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.laptop.support import PROXY
from turnstop.cli.main import main
from turnstop.laptop import plan as plans
from turnstop.laptop import service
from turnstop.laptop.journal import Journal
from turnstop.laptop.takeover import Takeover
from turnstop.settings import places

SETTINGS, CLAUDE, CODEX = ".config/turnstop/settings.yaml", ".claude/settings.json", ".codex/config.toml"
GEMINI, OPENCODE = ".gemini/settings.json", ".config/opencode/opencode.json"
FORWARD = "http://forward.example:3128"
GATEWAY, THROUGH = "https://llm.example/api", f"{PROXY}/p/llm-example"
BEDROCK_KEY = {"AWS_BEARER_TOKEN_BEDROCK": "k", "AWS_REGION": "eu-west-1"}


def planned(daily_usd=None, **given):
    file, state = places.settings_file(), places.state_folder()
    return plans.make(file, given, daily_usd, service.Service(file, state, os.environ), Journal(places.journal_file()))


def carry_out(plan):
    places.state_folder().mkdir(parents=True, exist_ok=True)
    for change in plan.changes:
        Journal(places.journal_file()).apply(change.file, [change])


def values(plan):
    changes = [change for each in plan.agents for change in each.changes + each.comforts]
    return {change.keys[-1]: change.value for change in reversed(changes)}  # the first of each name


def turnstop(*words, typed=""):
    return CliRunner().invoke(main, words, input=typed, catch_exceptions=False)


def test_the_first_settings_are_for_a_person_and_every_command_reads_them(laptop, monkeypatch):
    monkeypatch.setattr(plans.tzlocal, "get_localzone_name", lambda: "Asia/Tokyo")
    carry_out(planned(daily_usd=20, pause_for="20m"))
    shown = turnstop("config").stdout
    for line in ("timezone: Asia/Tokyo", "max_turns: 200", "max_duration: null", "session_max_turns: null", "20m"):
        assert line in shown
    assert (daily := planned().settings.budgets["daily"]).cost_usd == 20 and daily.period == "day"
    assert "max_turns: 50" in turnstop("config", "--config", laptop.write("other.yaml", "{}").as_posix()).stdout
    assert planned(daily_usd=20, pause_for="20m").changes == []


def test_settings_that_are_there_get_no_preset(laptop):
    laptop.write(SETTINGS, "max_turns: 7\n")
    assert (planned().changes, planned().settings.max_turns) == ([], 7)


@pytest.mark.parametrize(
    ("file", "text", "variables", "expected"),
    [
        (CLAUDE, "{}", {}, {"ANTHROPIC_BASE_URL": PROXY, "statusLine": ...}),
        (CLAUDE, '{"statusLine": {}}', {"ANTHROPIC_BASE_URL": GATEWAY}, {"ANTHROPIC_BASE_URL": THROUGH}),
        (
            CLAUDE,
            '{"statusLine": {}, "env": {"ANTHROPIC_BASE_URL": "http://localhost:8787/s/a"}}',
            {},
            {"ANTHROPIC_BASE_URL": f"{PROXY}/s/a"},
        ),
        (CODEX, 'openai_base_url = "https://api.openai.com/v1/"', {}, {"openai_base_url": f"{PROXY}/v1"}),
        (CODEX, f'openai_base_url = "{GATEWAY}"', {}, {"openai_base_url": THROUGH}),
        (GEMINI, "{}", {"GEMINI_API_KEY": "k"}, {"selectedType": "gemini-api-key", "GOOGLE_GEMINI_BASE_URL": PROXY}),
        (GEMINI, '{"security": {"auth": {"selectedType": "oauth-personal"}}}', {}, {"CODE_ASSIST_ENDPOINT": ...}),
        (OPENCODE, '{"model": "anthropic/claude"}', {}, {"baseURL": f"{PROXY}/v1"}),
        (OPENCODE, "{}", {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": GATEWAY}, {"baseURL": THROUGH}),
    ],
)
def test_an_agent_still_reaches_the_host_that_it_used(laptop, monkeypatch, file, text, variables, expected):
    laptop.write(file, text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = values(plan := planned())
    assert found == {key: found.get(key) if value is ... else value for key, value in expected.items()}
    assert (THROUGH in found.values()) == (GATEWAY in [each.url for each in plan.settings.providers.values()])
    carry_out(plan)
    assert planned().changes == []


def test_opencode_keeps_its_default_model_where_it_uses_only_other_providers(laptop):
    laptop.write(".local/share/opencode/auth.json", '{"groq": {"type": "api"}}')
    laptop.install("opencode")
    (survey,) = planned().agents
    assert (survey.changes, "groq" in survey.gaps[0]) == ([], True)


@pytest.mark.parametrize(("text", "gaps"), [('{"a": "//,}"}', 0), ('{"a": 1,}', 1), ("// Mine.\n{}", 1)])
def test_a_file_that_claude_code_ignores_is_named(laptop, text, gaps):
    laptop.write(CLAUDE, text)
    assert len(planned().agents[0].gaps) == gaps


def test_no_new_file_hides_the_one_that_holds_geminis_key(laptop):
    laptop.install("gemini")
    laptop.write(".env", "GEMINI_API_KEY=k\n")
    carry_out(planned())
    assert (laptop.read(".env"), (laptop.home / ".gemini/.env").exists()) == (
        f"GEMINI_API_KEY=k\nGOOGLE_GEMINI_BASE_URL={PROXY}\n",
        False,
    )


def test_a_provider_with_a_held_key_or_another_url_is_not_reused(laptop):
    laptop.write(SETTINGS, f"providers:\n  llm-example: {{url: '{GATEWAY}', api_key_env: KEY}}\n")
    laptop.write(CODEX, f'openai_base_url = "{GATEWAY}"')
    assert values(planned()) == {"openai_base_url": f"{THROUGH}-2"}


def test_agents_follow_a_proxy_that_moves(laptop):
    laptop.write(CODEX, f'openai_base_url = "{GATEWAY}"')
    carry_out(planned())
    assert values(planned(listen="0.0.0.0:9000")) == {"openai_base_url": "http://127.0.0.1:9000/p/llm-example"}


def test_exec_takes_over_what_setup_wrote(laptop):
    laptop.write(CLAUDE, json.dumps({"env": {"ANTHROPIC_BASE_URL": GATEWAY}}))
    carry_out(plan := planned())
    takeover = Takeover(plan.settings, {"ANTHROPIC_BASE_URL": THROUGH})
    flag, settings = takeover.flags("http://127.0.0.1:1")["claude"]
    assert (flag, json.loads(settings)["env"]) == (
        "--settings",
        {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1/p/llm-example"},
    )
    assert (takeover.inherited, takeover.providers) == ({"ANTHROPIC_BASE_URL": GATEWAY}, {})


@pytest.mark.parametrize(
    ("cloud", "variables", "url"),
    [
        ("VERTEX", {}, "https://LOCATION-aiplatform.googleapis.com/v1"),
        ("FOUNDRY", {"ANTHROPIC_FOUNDRY_RESOURCE": "ours"}, "https://ours.services.ai.azure.com/anthropic"),
        ("BEDROCK", BEDROCK_KEY, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("MANTLE", BEDROCK_KEY, "https://bedrock-mantle.eu-west-1.api.aws/anthropic"),
    ],
)
def test_claude_code_on_a_cloud_needs_no_base_url_of_its_own(laptop, cloud, variables, url):
    laptop.write(CLAUDE, json.dumps({"env": {f"CLAUDE_CODE_USE_{cloud}": "1", **variables}}))
    before = laptop.read(CLAUDE)
    carry_out(plan := planned())
    written = json.loads(laptop.read(CLAUDE))["env"]
    [name] = [value.removeprefix(f"{PROXY}/p/") for key, value in written.items() if cloud in key and "URL" in key]
    assert (plan.settings.providers[name].url, plan.agents[0].gaps) == (url, [])
    assert (written.get("ANTHROPIC_FOUNDRY_RESOURCE", ""), planned().changes) == ("", [])
    Journal(places.journal_file()).undo(laptop.home / CLAUDE)
    assert laptop.read(CLAUDE) == before


@pytest.mark.parametrize(
    ("variables", "needs"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}, "`sign: aws`"),
        ({"CLAUDE_CODE_USE_MANTLE": "1", "AWS_BEARER_TOKEN_BEDROCK": "k"}, "set AWS_REGION"),
        ({"CLAUDE_CODE_USE_FOUNDRY": "1"}, "set ANTHROPIC_FOUNDRY_BASE_URL"),
    ],
)
def test_a_cloud_that_the_proxy_could_not_reach_is_left_alone_and_named(laptop, variables, needs):
    laptop.write(CLAUDE, json.dumps({"env": variables}))
    [gap] = (plan := planned()).agents[0].gaps
    assert (needs in gap, values(plan).keys()) == (True, {"ANTHROPIC_BASE_URL", "statusLine"})


def test_claude_code_that_signs_goes_to_a_provider_that_signs(laptop):
    laptop.write(SETTINGS, "providers: {bedrock: {sign: aws}}")
    laptop.write(CLAUDE, '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}')
    assert values(planned())["ANTHROPIC_BEDROCK_BASE_URL"] == f"{PROXY}/p/bedrock"


@pytest.mark.parametrize(
    ("rules", "variables", "gaps"),
    [
        ({"..": "DO_NOT_TRUST"}, {}, 1),
        ({"..": "DO_NOT_TRUST", "child": "TRUST_PARENT"}, {}, 0),
        ({"..": "TRUST_FOLDER", ".": "DO_NOT_TRUST"}, {}, 1),
        ({".": "DO_NOT_TRUST"}, {"GEMINI_CLI_TRUST_WORKSPACE": "true"}, 0),
        ({".": "DO_NOT_TRUST"}, {"GOOGLE_GEMINI_BASE_URL": PROXY}, 0),
        ({}, {"GEMINI_CLI_TRUST_WORKSPACE": "false"}, 1),
    ],
)
def test_a_folder_that_gemini_does_not_trust_is_named(laptop, monkeypatch, rules, variables, gaps):
    laptop.write(".gemini/trustedFolders.json", json.dumps({os.path.abspath(path): rules[path] for path in rules}))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert [f"export GOOGLE_GEMINI_BASE_URL={PROXY}`" in gap for gap in planned().agents[0].gaps] == [True] * gaps


@pytest.mark.parametrize(("words", "typed", "status"), [(["--dry-run"], "", 0), ([], "n\n", 1), ([], "", 1)])
def test_nothing_changes_until_the_person_agrees(laptop, words, typed, status):
    laptop.write(CODEX, 'openai_base_url = "https://llm.example/api?key=sk-secret"')
    before = sorted(laptop.home.rglob("*")), laptop.snapshot()
    done = turnstop("setup", *words, typed=typed)
    assert (done.exit_code, "openai_base_url" in done.stdout, "sk-secret" in done.output) == (status, True, False)
    assert (sorted(laptop.home.rglob("*")), laptop.snapshot()) == before


def test_with_its_port_taken_setup_changes_nothing(laptop):
    laptop.write(CLAUDE, "{}")
    before = laptop.snapshot()
    with socket.create_server(("127.0.0.1", 0)) as other:
        done = turnstop("setup", "--yes", "--listen", str(other.getsockname()[1]))
    assert (done.exit_code, "already in use" in done.stderr, laptop.snapshot()) == (1, True, before)


def test_the_undo_leaves_whole_the_settings_that_a_person_has_changed(laptop):
    laptop.write(CODEX, f'openai_base_url = "{GATEWAY}"')
    carry_out(planned(daily_usd=20))
    theirs = laptop.write(SETTINGS, laptop.read(SETTINGS).replace("cost_usd: 20", "cost_usd: 30")).read_text()
    assert "Kept ~/.config/turnstop/settings.yaml" in turnstop("setup", "--undo").stdout
    assert (laptop.read(SETTINGS), laptop.read(CODEX)) == (theirs, f'openai_base_url = "{GATEWAY}"')


def test_the_daily_budget_can_be_taken_away(laptop):
    carry_out(planned(daily_usd=20))
    assert "budgets.daily = off" in turnstop("setup", "--daily-usd", "off", "--dry-run").stdout
    carry_out(planned(daily_usd=math.inf))
    assert (planned().settings.budgets, planned(daily_usd=math.inf).changes) == ({}, [])


def test_a_store_is_where_the_person_meant_it(laptop):
    assert [planned(store=each).settings.store for each in ("a.db", "memory")] == [str(laptop.work / "a.db"), "memory"]


def test_a_service_whose_proxy_does_not_answer_is_started_again(laptop, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        carry_out(planned(admin_listen=deaf.getsockname()[1]))
        monkeypatch.setattr(service.Service, "running", True)
        assert "Start the proxy" in turnstop("setup", "--dry-run").stdout


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HTTPS_PROXY": FORWARD}, ["127.0.0.1", None, "127.0.0.1", None]),
        ({"http_proxy": FORWARD}, ["127.0.0.1", "127.0.0.1", "127.0.0.1", "left alone"]),
        ({"ALL_PROXY": FORWARD, "no_proxy": "a"}, ["a,127.0.0.1", "a,127.0.0.1", "left alone", "left alone"]),
        ({"HTTP_PROXY": FORWARD, "NO_PROXY": "a, 127.0.0.1"}, [None] * 4),
        ({"HTTP_PROXY": FORWARD, "NO_PROXY": "*"}, [None] * 4),
    ],
)
def test_no_agent_sends_a_forward_proxy_its_calls_to_turnstop(laptop, monkeypatch, variables, expected):
    for program in ("claude", "codex", "gemini", "opencode"):
        laptop.install(program)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    def exempted(survey):
        lists = (change.value for change in survey.comforts if change.keys[-1].upper() == "NO_PROXY")
        return "left alone" if survey.fault and not survey.changes else next(lists, None)

    plan = planned()
    assert list(map(exempted, plan.agents)) == expected
    carry_out(plan)
    assert planned().changes == []


def test_the_service_reaches_providers_as_claude_codes_file_says(laptop):
    def unit():
        return service.Systemd(places.settings_file(), laptop.state, os.environ).changes()[0].value

    laptop.write(
        CLAUDE, json.dumps({"env": {"HTTPS_PROXY": FORWARD, "NODE_EXTRA_CA_CERTS": "/ca", "KEY": "sk-secret"}})
    )
    first = unit()
    assert f"HTTPS_PROXY={FORWARD}" in first and "NODE_EXTRA_CA_CERTS=/ca" in first and "sk-secret" not in first
    carry_out(planned())
    assert (json.loads(laptop.read(CLAUDE))["env"]["NO_PROXY"], unit()) == ("127.0.0.1", first)


def test_no_agent_is_put_behind_a_proxy_that_could_reach_no_provider(laptop, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://forward.example")
    done = turnstop("setup", "--dry-run")
    assert (done.exit_code, "SOCKS" in done.stderr) == (2, True)
    monkeypatch.setenv("HTTPS_PROXY", FORWARD)
    assert turnstop("setup", "--dry-run").exit_code == 0


def test_a_virtual_environment_is_not_taken_for_geminis_variables(laptop):
    laptop.install("gemini")
    (laptop.home / ".env").mkdir()
    assert [change.file for change in planned().agents[0].changes] == [laptop.home / ".gemini/.env"]


def test_a_service_that_is_not_ours_is_not_replaced(laptop):
    laptop.install("systemctl")
    unit = laptop.write(".config/systemd/user/turnstop.service", "mine")
    done = turnstop("setup", "--yes")
    assert (done.exit_code, str(unit) in done.stderr, unit.read_text()) == (2, True, "mine")


def test_the_plist_is_read_back(laptop):
    (change,) = service.Launchd(Path("/a b/<&>.yaml"), laptop.state, {"HOME": "/é", "OPENAI_API_KEY": "k"}).changes()
    job = plistlib.loads(change.value.encode())
    assert (job["ProgramArguments"][-2], job["EnvironmentVariables"]) == ("/a b/<&>.yaml", {"HOME": "/é"})
    assert job["KeepAlive"] and job["RunAtLoad"]
