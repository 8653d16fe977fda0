"""Real Claude Code and real Codex under `turnstop exec`, against the mock provider."""

import json
import sys
from dataclasses import replace

import pytest

from tests.support.agents import AGENTS, loopback_only, run
from tests.support.provider import Provider, Say

# The command's own text does not hold the words that it prints, so only its output can bring them to the model.
CHECK = "grep -qx right answer || { echo expected right, found $(cat answer); exit 1; }"
COMPLAINT = b"expected right, found wrong"
PLACEHOLDERS = {"claude": None, "codex": "{base_url}"}


async def supervised(name, folder, script, *flags):
    with loopback_only():
        async with Provider(script) as provider:
            launch = AGENTS[name].launch(folder, "{prompt}", PLACEHOLDERS[name])
            report = folder / "report.json"
            flags = "--upstream", provider.url, "--task", "Write the answer", "--report", str(report), *flags
            argv = [sys.executable, "-m", "turnstop", "exec", *flags, "--", *launch.argv]
            result = await run(replace(launch, argv=argv))
    return result, json.loads(report.read_text()), provider


@pytest.mark.parametrize("name", PLACEHOLDERS)
async def test_fails_a_check_is_given_its_output_and_passes_on_the_repair(name, tmp_path):
    written = []

    def model(seen):
        answer = "right" if COMPLAINT in seen.body else "wrong"
        if answer in written or not seen.json.get("tools"):
            return Say("Done.")
        written.append(answer)
        return Say(calls=[AGENTS[name].shell(f"echo {answer} > answer")])

    result, report, provider = await supervised(name, tmp_path, model, "--check", CHECK, "--model", "pinned")
    assert (result.status, report["outcome"]) == (0, "passed"), result.output
    first, repair = report["invocations"]
    assert (first["kind"], first["checks"][0]["output"]) == ("first", COMPLAINT.decode())
    assert (repair["kind"], repair["checks"][0]["passed"]) == ("repair", True)
    assert first["run"]["turns"] + repair["run"]["turns"] == len(provider.turns)
    assert {seen.model for seen in provider.turns} == {"pinned"}
    assert first["run"]["models"] == repair["run"]["models"] == ["pinned"]
    assert "WARNING" not in "".join(line for line in result.output.splitlines() if line.startswith("turnstop:"))
