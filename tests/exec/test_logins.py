"""Each cloud and login goes through the private proxy, and on to the host that it would have gone to."""

import json

import pytest

from turnstop.settings.schema import Settings
from turnstop.supervisor.environment import pointing_at, private_settings

CLAUDE_ON_VERTEX = "/projects/p/locations/us-east5/publishers/anthropic/models/claude-sonnet-4-5:streamRawPredict"
ROUTES = {
    "ANTHROPIC_VERTEX_BASE_URL": CLAUDE_ON_VERTEX,
    "GOOGLE_VERTEX_BASE_URL": "/v1beta1/publishers/google/models/gemini-2.5-pro:generateContent",
    "CODE_ASSIST_ENDPOINT": "/v1internal:generateContent",
    "ANTHROPIC_FOUNDRY_BASE_URL": "/v1/messages",
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "/v1/messages",
    "AZURE_OPENAI_ENDPOINT": "/openai/deployments/d/chat/completions",
    "COPILOT_API_URL": "/chat/completions",
    "COPILOT_PROVIDER_BASE_URL": "/chat/completions",
}


async def test_every_variable_is_taken_over_and_keeps_its_host(bench):
    bench.env |= {name: f"{bench.provider.url}/{name}" for name in ROUTES}
    turns = " && ".join(f'turn 1 "${name}{route}"' for name, route in ROUTES.items())
    done = await bench.exec("--max-turns", str(len(ROUTES)), "--", "sh", "-c", f"{turns} && {turns}")
    assert (done.verdict, done.runs[0]["turns"]) == ((3, "stopped"), len(ROUTES))
    assert [seen.path for seen in bench.provider.requests] == [f"/{name}{route}" for name, route in ROUTES.items()]


@pytest.mark.parametrize(
    ("variable", "inherited", "url"),
    [
        ("ANTHROPIC_VERTEX_BASE_URL", {}, "https://LOCATION-aiplatform.googleapis.com/v1"),
        ("GOOGLE_VERTEX_BASE_URL", {}, "https://LOCATION-aiplatform.googleapis.com"),
        ("CODE_ASSIST_ENDPOINT", {}, "https://cloudcode-pa.googleapis.com"),
        ("COPILOT_API_URL", {}, "https://api.githubcopilot.com"),
        ("COPILOT_API_URL", {"GH_HOST": "ours.ghe.com"}, "https://copilot-api.ours.ghe.com"),
        (
            "ANTHROPIC_FOUNDRY_BASE_URL",
            {"ANTHROPIC_FOUNDRY_RESOURCE": "a"},
            "https://a.services.ai.azure.com/anthropic",
        ),
        (
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
            {"AWS_REGION": "eu-west-1"},
            "https://bedrock-mantle.eu-west-1.api.aws/anthropic",
        ),
    ],
)
def test_with_its_variable_unset_a_login_goes_to_its_usual_host(variable, inherited, url):
    variables = pointing_at("proxy", Settings(), inherited, inherited)
    assert private_settings(Settings(), inherited).providers[variables[variable].removeprefix("proxy/p/")].url == url
    assert not variables.keys() & {"ANTHROPIC_FOUNDRY_RESOURCE", "COPILOT_PROVIDER_BASE_URL", "AZURE_OPENAI_ENDPOINT"}


def test_a_provider_that_is_turned_off_stays_off():
    settings, inherited = Settings(providers={"openai": "off"}), {"OPENAI_BASE_URL": "https://llm.example"}
    assert "openai" not in private_settings(settings, inherited).providers
    assert pointing_at("proxy", settings, {}, {})["OPENAI_BASE_URL"] == "proxy/p/openai/v1"


async def test_a_program_that_a_script_starts_gets_its_flags_once_even_behind_a_wrapper(bench):
    bench.write("home/x", "")
    bench.write("home/.codex/config.toml", f'openai_base_url = "{bench.provider.url}/gateway"')
    bench.write("bin/codex", '#!/bin/sh\nexec "$(which -a codex | grep -vx "$0" | head -1)" "$@"\n')
    bench.write("real/codex", '#!/bin/sh\necho "$#"; url=${2#*\\"}; turn 3 "${url%\\"}/responses"\n')
    bench.env["PATH"] += f":{bench.folder}/real"
    done = await bench.exec("--max-turns", "2", "--", "sh", "-c", "codex exec")
    assert (done.verdict, done.stdout) == ((3, "stopped"), "3\n")
    assert [seen.path for seen in bench.provider.turns] == ["/gateway/responses"] * 2


async def test_a_pass_says_so_if_turns_may_have_gone_around_the_proxy(bench):
    bench.write(".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": "https://llm.example"}}))
    bench.write("bin/claude", "#!/bin/sh\nturn\n")
    bench.env["AZURE_OPENAI_ENDPOINT"] = "https://llm.example/openai/deployments/d/chat/completions"
    known, unseen = await bench.exec("--", "claude"), await bench.exec("--", "true")
    assert "AZURE_OPENAI_ENDPOINT is no base URL" in known.stderr
    assert "settings.json sets ANTHROPIC_BASE_URL" in known.stderr
    assert "passed (but some turns may have gone around the proxy)" in known.stderr
    assert "passed (but true sent no turn through the proxy)" in unseen.stderr
