"""Real Claude Code and real Codex under `turnstop exec`, against the mock provider."""

import json
import re
import sys
import time
from dataclasses import replace

import pytest

from tests.support.agents import AGENTS, loopback_only, run
from tests.support.needs import ROOT
from tests.support.provider import Provider, Say

# The command's own text does not hold the words that it prints, so only its output can bring them to the model.
CHECK = "grep -qx right answer || { echo expected right, found $(cat answer); exit 1; }"
COMPLAINT = b"expected right, found wrong"
PLACEHOLDERS = {"claude": None, "codex": "{base_url}"}


def limits_of_the_documented_job():
    return re.search(r"run: >\s+turnstop exec (.*?) --report", (ROOT / "docs/exec.md").read_text(), re.S)[1].split()


async def supervised(name, folder, script, *flags):
    with loopback_only():
        async with Provider(script) as provider:
            launch = AGENTS[name].launch(folder, "{prompt}", PLACEHOLDERS[name])
            # Codex would wait 5 s at each exit for its analytics to be sent.
            quick = ["-c", "analytics.enabled=false"] if name == "codex" else []
            report = folder / "report.json"
            flags = "--upstream", provider.url, "--task", "Write the answer", "--report", str(report), *flags
            argv = [sys.executable, "-m", "turnstop", "exec", *flags, "--", *launch.argv, *quick]
            result = await run(replace(launch, argv=argv))
    return result, json.loads(report.read_text()), provider


@pytest.mark.parametrize("name", PLACEHOLDERS)
async def test_an_agent_that_fails_a_check_gets_its_output_and_passes_on_the_repair(name, tmp_path):
    written = []

    def model(seen):
        answer = "right" if COMPLAINT in seen.body else "wrong"
        if answer in written or not seen.json.get("tools"):
            return Say("Done.")
        written.append(answer)
        return Say(calls=[AGENTS[name].shell(f"echo {answer} > answer")])

    flags = *limits_of_the_documented_job(), "--check", CHECK, "--model", "pinned"
    result, report, provider = await supervised(name, tmp_path, model, *flags)
    assert (result.status, report["outcome"]) == (0, "passed"), result.output
    first, repair = report["invocations"]
    assert (first["kind"], first["checks"][0]["output"]) == ("first", COMPLAINT.decode())
    assert (repair["kind"], repair["checks"][0]["passed"]) == ("repair", True)
    assert first["run"]["turns"] + repair["run"]["turns"] == len(provider.turns)
    assert {seen.model for seen in provider.turns} == {"pinned"}
    assert first["run"]["models"] == repair["run"]["models"] == ["pinned"]
    assert "turnstop: WARNING" not in result.output


@pytest.mark.parametrize("name", PLACEHOLDERS)
async def test_a_runaway_is_stopped(name, tmp_path):
    def model(seen):
        return Say(calls=[AGENTS[name].shell(f"echo {time.time()}")])

    result, report, provider = await supervised(name, tmp_path, model, "--max-turns", "2")
    assert (result.status, len(provider.turns)) == (3, 2), result.output
    assert [invocation["run"]["stop_reason"] for invocation in report["invocations"]] == ["max_turns"]
