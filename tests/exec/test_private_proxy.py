"""Runs and sessions, where traffic goes, and what the agent may see."""

import asyncio
import json
import os
import shlex
from datetime import UTC, datetime

import pytest

from tests.exec.harness import EXEC, FIX, FIXED, IDLE
from tests.support.provider import Say
from turnstop.errors import SetupError
from turnstop.settings.schema import Settings
from turnstop.supervisor.environment import private_settings

EVERY_API = (
    'turn && turn 1 "$ANTHROPIC_BASE_URL/v1/messages" && '
    'turn 1 "$GOOGLE_GEMINI_BASE_URL/v1beta/models/g:generateContent"'
)
NO_TURN = "sent no turn"


def paths(bench):
    return [seen.path for seen in bench.provider.turns]


async def test_each_invocation_is_one_run_and_all_share_a_new_session(bench):
    done = await bench.task(["turn 9", "turn 2", f"turn; {FIX}"], *FIXED, "--max-turns", "3")
    assert [(run["turns"], run["stop_reason"]) for run in done.runs] == [(3, "max_turns"), (2, None), (1, None)]
    assert [run["state"] for run in done.runs] == ["stopped", "closed", "closed"]
    assert len({run["id"] for run in done.runs}) == 3
    assert {run["session"] for run in done.runs} == {done.report["session"]}
    assert done.runs[0]["limits"]["max_duration"] is None
    assert done.stdout == "" and NO_TURN not in done.stderr
    assert "6 turns, 660 tokens" in done.stderr.splitlines()[-1]
    assert (await bench.task([IDLE])).report["session"] != done.report["session"]


async def test_a_named_session_shares_its_budget_through_the_usual_store(bench):
    flags = "--force-session", "nightly", "--force-run", "fix", "--session-max-turns", "3"
    first, second = [await bench.task(["turn 2"], *flags) for _ in range(2)]
    assert (first.status, second.status) == (0, 3)
    assert [run["turns"] for run in first.runs + second.runs] == [2, 1]
    assert first.runs[0]["id"].startswith("nightly:fix-")


async def test_an_agent_that_never_calls_the_proxy_gives_a_warning_and_an_empty_run(bench):
    done = await bench.task(["turn", FIX], *FIXED)
    assert done.stderr.count(f"WARNING: agent {NO_TURN}") == 1
    came, never = done.runs
    assert (never["turns"], never["tokens"]["total"]) == (0, 0)
    assert never.keys() == came.keys() and never["limits"] == came["limits"]


async def test_an_agent_that_was_refused_did_not_run_without_limits(bench):
    done = await bench.task(["turn"], "--max-turns", "0")
    assert done.status == 3 and NO_TURN not in done.stderr


@pytest.mark.parametrize("step", ["turn", IDLE])
async def test_the_report_dates_a_run_as_the_control_api_does(bench, step):
    before = datetime.now(UTC)
    done = await bench.task([step])
    assert before <= datetime.fromisoformat(done.runs[0]["started_at"]) <= datetime.now(UTC)


async def test_observe_mode_says_what_it_would_have_done(bench):
    done = await bench.task(["turn 3"], "--max-turns", "1", "--mode", "observe")
    assert (done.status, done.runs[0]["turns"]) == (0, 3)
    assert "agent would have been stopped by max_turns" in done.stderr


@pytest.mark.parametrize(("models", "cost"), [(["odd"], "cost unknown"), (["odd", "gpt-5"], "at least $0.0002")])
async def test_a_model_with_no_price_is_not_shown_as_free(bench, models, cost):
    bench.provider.script = lambda seen: Say("Hi", model=models[len(bench.provider.turns) - 1])
    assert f"tokens, {cost}, " in (await bench.task([f"turn {len(models)}"], "--model", "odd")).stderr


async def test_the_model_pin_reaches_every_invocation_and_fallback(bench):
    bench.provider.script = lambda seen: Say("Hi", model=f"{seen.model}-2026")
    done = await bench.task(["turn"], *FIXED, "--repair-invokes", "1", "--model", "pinned", "--fallback", "turn")
    assert [seen.model for seen in bench.provider.turns] == ["pinned"] * 4
    assert [run["models"] for run in done.runs] == [["pinned-2026"]] * 4


@pytest.mark.parametrize("path", ["", "/api/v1/", "/api/paas/v4", "/v1beta/openai"])
async def test_a_base_url_that_was_set_is_reached_as_it_would_have_been(bench, path):
    url = bench.provider.url
    bench.env |= {"OPENAI_BASE_URL": url + path, "ANTHROPIC_BASE_URL": f"{url}/a", "GOOGLE_GEMINI_BASE_URL": f"{url}/g"}
    await bench.task([EVERY_API])
    expected = [f"{path.rstrip('/')}/chat/completions", "/a/v1/messages", "/g/v1beta/models/g:generateContent"]
    assert paths(bench) == expected


async def test_the_clients_of_bedrock_and_ollama_are_pointed_at_the_proxy(bench):
    bench.env["OLLAMA_HOST"] = bench.provider.url.removeprefix("http://")
    bench.env["ANTHROPIC_BEDROCK_BASE_URL"] = f"{bench.provider.url}/b"
    variables = "OLLAMA_HOST", "ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    done = await bench.task([" && ".join(f'turn 1 "${name}/v1/chat/completions"' for name in variables)])
    assert paths(bench) == ["/v1/chat/completions", "/b/v1/chat/completions", "/b/v1/chat/completions"]
    assert done.runs[0]["turns"] == 3


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://0.0.0.0:11434"),
        (":8000", "http://127.0.0.1:8000"),
        ("box/ollama", "http://box:11434/ollama"),
        ("::1", "http://[::1]:11434"),
        ("[::1]:8000", "http://[::1]:8000"),
        ("https://box", "https://box"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(host, url):
    assert private_settings(Settings(), {"OLLAMA_HOST": host}).providers["ollama"].url == url


def test_two_urls_for_one_provider_are_refused():
    inherited = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "http://one", "ANTHROPIC_BEDROCK_BASE_URL": "http://two"}
    with pytest.raises(SetupError, match="different URL for bedrock"):
        private_settings(Settings(), inherited)


async def test_upstream_is_never_bypassed(bench):
    await bench.task([EVERY_API], "--upstream", f"{bench.provider.url}/up")
    assert paths(bench) == ["/up/v1/chat/completions", "/up/v1/messages", "/up/v1beta/models/g:generateContent"]


async def test_an_upstream_keeps_its_own_version_in_the_path(bench):
    await bench.task(["turn"], "--upstream", f"{bench.provider.url}/api/paas/v4")
    assert paths(bench) == ["/api/paas/v4/chat/completions"]


async def test_the_base_url_placeholder_and_variable_both_lead_to_the_proxy(bench):
    script = 'test "$1" = "url=$TURNSTOP_BASE_URL" && turn 1 "${1#url=}/v1/chat/completions"'
    done = await bench.exec("--", "sh", "-c", script, "sh", "url={base_url}")
    assert (done.status, done.runs[0]["turns"]) == (0, 1)


async def test_a_company_proxy_is_not_asked_for_loopback(bench, closed_port):
    bench.env |= {"http_proxy": f"http://127.0.0.1:{closed_port}", "no_proxy": "localhost"}
    done = await bench.task(
        ['echo "$no_proxy"; turn'], "--upstream", bench.provider.url.replace("127.0.0.1", "localhost")
    )
    assert (done.status, done.stdout) == (0, "localhost,127.0.0.1\n")


async def test_held_keys_and_tokens_stay_with_the_proxy(bench):
    bench.env |= {"HELD": "secret-key", "COPY": "secret-key", "OWN_KEY": "mine", "TURNSTOP_ADMIN_TOKEN": "secret-admin"}
    bench.env |= {"TURNSTOP_CLIENT_TOKEN": "secret-client", "ALSO_IN_A_FILE": "secret-filed"}
    bench.env |= {"TURNSTOP_STORE": "redis://:secret-password@127.0.0.1"}
    providers = {"openai": {"api_key_env": "HELD"}, "gemini": {"api_key_file": bench.write("key", "secret-filed\n")}}
    flags = "--config", bench.write("config.json", json.dumps({"providers": providers})), "--store", "memory"
    done = await bench.task(["env > agent.env; turn"], *flags, "--check", "env > check.env")
    assert [seen.headers["authorization"] for seen in bench.provider.turns] == ["Bearer secret-key"]
    for seen in bench.read("agent.env"), bench.read("check.env"):
        assert "secret-" not in seen and "OWN_KEY=mine" in seen
    assert f"OPENAI_BASE_URL={bench.provider.url}/v1" in bench.read("check.env")
    assert "secret-" not in done.stderr + bench.read("report.json")


async def test_a_long_secret_is_known_inside_a_value_and_a_short_one_is_not(bench):
    key, password = "secret-0123456789abcdef", "secret-fedcba9876543210"
    bench.env |= {"HELD": key, "HEADERS": f"Authorization: Bearer {key}", "SHORT": "ollama", "MODELS": "/srv/ollama"}
    bench.env |= {"TURNSTOP_STORE": f"redis://:{password}@127.0.0.1", "REDISCLI_AUTH": password}
    providers = {"openai": {"api_key_env": "HELD"}, "gemini": {"api_key_env": "SHORT"}}
    flags = "--config", bench.write("config.json", json.dumps({"providers": providers})), "--store", "memory"
    done = await bench.task(["env"], *flags)
    assert "secret-" not in done.stdout and "MODELS=/srv/ollama" in done.stdout


async def test_the_report_is_not_there_for_the_agent_to_commit_or_to_forge(bench):
    done = await bench.task(["test ! -e report.json || exit 0; echo '{}' > report.json; exit 1"])
    assert done.verdict == (1, "failed")


async def test_a_report_to_standard_output_keeps_the_log_behind_it(bench):
    bench.write("job.log", "earlier\n")
    inner = shlex.join([*EXEC, "--report", "/dev/stdout", "--", "echo", "working"])
    await bench.exec("--", "sh", "-c", f"{inner} >> job.log")
    earlier, working, report = bench.read("job.log").split("\n", 2)
    assert (earlier, working, json.loads(report)["outcome"]) == ("earlier", "working", "passed")


async def test_a_report_can_go_to_a_named_pipe(bench):
    os.mkfifo(pipe := bench.folder / "pipe")
    _, report = await asyncio.gather(bench.exec("--report", "pipe", "--", "true"), asyncio.to_thread(pipe.read_text))
    assert json.loads(report)["outcome"] == "passed"
