"""What setup would change. Nothing here starts a service; tests/real does that."""

import json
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
from turnstop.laptop.takeover import as_before_setup, take_over
from turnstop.settings import places

SETTINGS, CLAUDE, CODEX = ".config/turnstop/settings.yaml", ".claude/settings.json", ".codex/config.toml"
GEMINI, OPENCODE = ".gemini/settings.json", ".config/opencode/opencode.json"
GATEWAY, THROUGH = "https://llm.example/api", f"{PROXY}/p/llm-example"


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
    words, _ = take_over([b"/bin/claude", b"-p"], {}, "http://127.0.0.1:1")
    assert (words[1], words[3]) == (b"--settings", b"-p")
    assert json.loads(words[2]) == {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1/p/llm-example"}}
    assert take_over([b"make"], {}, "http://127.0.0.1:1") == ([b"make"], {})
    assert as_before_setup({"ANTHROPIC_BASE_URL": THROUGH}, plan.settings) == {"ANTHROPIC_BASE_URL": GATEWAY}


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
