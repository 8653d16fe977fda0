"""Real Claude Code and real Codex under a dollar limit, with `hard_limits` and without."""

import asyncio
import json
import re
import sys
from dataclasses import replace

import pytest

from tests.real.trial import Trial
from tests.support.agents import AGENTS, loopback_only, run
from tests.support.billing import cap_of
from tests.support.provider import Provider, Say
from turnstop.events import StopEvent, TurnEvent

# What each says when it takes a capped reply for its own fault.
SELF_BLAME = re.compile(r"output token maximum|MAX_OUTPUT_TOKENS|Incomplete response|max_output_tokens")


async def supervised(name, folder, say, *flags, options=()):
    """`say` gives the reply to a turn that offers tools, from the request and its number."""
    turns = []

    def script(seen):
        if not seen.json.get("tools"):
            return Say("Done.")
        turns.append(seen)
        return say(seen, len(turns))

    with loopback_only():
        async with Provider(script) as provider:
            launch = AGENTS[name].launch(folder, "{prompt}", "{base_url}" if name == "codex" else None)
            options = ["-c", "analytics.enabled=false"] if name == "codex" else options
            flags = "--upstream", provider.url, "--task", "Write it", "--report", str(folder / "report"), *flags
            argv = [sys.executable, "-m", "turnstop", "exec", *flags, "--", *launch.argv, *options]
            result = await run(replace(launch, argv=argv))
    return result, json.loads((folder / "report").read_text())["invocations"][0]["run"], turns


@pytest.mark.parametrize(
    ("options", "flags"),
    [([], []), (["--model", "claude-opus-5-9"], []), ([], ["--hard-limits=true"])],
    ids=["default", "newer", "hard"],
)
async def test_claude_code_finishes_under_five_dollars(tmp_path, options, flags):
    def say(seen, number):
        calls = [AGENTS["claude"].shell("echo right > answer")] * (number == 1)
        return Say("Done.", calls, prompt=len(seen.body) // 4, output=200)

    flags = "--max-cost-usd", "5", "--check", "grep -qx right answer", *flags
    result, used, turns = await supervised("claude", tmp_path, say, *flags, options=options)
    assert (result.status, len(turns)) == (0, 2), result.output
    assert used["cost_usd"] > 0 and not used["unpriced_turns"]
    assert not options or ("'claude-opus-5-9' has no known price" in result.output and used["estimated_turns"] >= 2)


@pytest.mark.parametrize("name", ["claude", "codex"])
@pytest.mark.parametrize(
    ("dollars", "requests", "cause"),
    [(0.0001, 0, "would be passed"), (0.05, 1, "reached, and a reply cut"), (1, 2, "reached, and a reply cut")],
    ids=["no-turn-fits", "cap-is-all", "share-then-all"],
)
async def test_too_small_a_budget_ends_in_turnstops_message(tmp_path, name, dollars, requests, cause):
    def say(seen, number):
        return Say("On and on", [AGENTS[name].shell("touch ran")], output=cap_of(seen), capped=True)

    result, used, turns = await supervised(name, tmp_path, say, "--hard-limits=true", "--max-cost-usd", str(dollars))
    assert (result.status, used["stop_reason"], len(turns)) == (3, "max_cost_usd", requests), result.output
    assert f"is stopped: max_cost_usd {cause}" in result.output
    assert not SELF_BLAME.search(result.output), result.output
    assert used["cost_usd"] <= dollars and not (tmp_path / "work" / "ran").exists()


DELEGATE = {
    "claude": lambda brief: ("Agent", {"description": "Look", "prompt": brief, "subagent_type": "general-purpose"}),
    "codex": lambda brief: ("multi_agent_v1::spawn_agent", {"message": brief}),
}
PARTS = "ABC"


@pytest.mark.parametrize("name", DELEGATE)
@pytest.mark.parametrize("endless", [False, True], ids=["healthy", "endless"])
async def test_parallel_sub_agents_under_five_dollars(tmp_path, name, endless):
    """The sub-agents' first replies wait for each other, so the test ends only if their turns overlap."""
    trial, begun, done, together = Trial(name, tmp_path), set(), set(), asyncio.Event()

    def say(number):
        seen = trial.turns[number - 1]
        wants, command = 25_000 if endless else 2000, f"sleep 0.3; echo {number}"
        output = min(wants, cap_of(seen) or wants)
        reply = Say("On.", [trial.agent.shell(command)], len(seen.body) // 4, output, capped=output < wants)
        if number == 1:
            return replace(reply, calls=[DELEGATE[name](f"Study part {part} of it.") for part in PARTS])
        if b"Look around." in seen.body:
            return replace(reply, text="All done.", calls=[]) if len(done) == len(PARTS) else reply
        part = re.search(rb"Study part (.)", seen.body)[1]
        if part in begun and not endless:
            done.add(part)
            return replace(reply, calls=[])
        begun.add(part)
        if len(begun) == len(PARTS):
            together.set()
        return replace(reply, before=together)

    await trial.run(say, max_cost_usd=5, max_turns="off", max_total_tokens="off")

    turns, output = trial.reported(TurnEvent), trial.result.output
    assert together.is_set() and not SELF_BLAME.search(output), output
    if endless:
        [stop] = trial.reported(StopEvent)
        assert (trial.result.status != 0, f"run {stop.run} is stopped: max_cost_usd" in output) == (True, True), output
        assert 4 < sum(turn.cost_usd or 0 for turn in turns if turn.run == stop.run) <= 5.05
    else:
        assert (trial.result.status, {turn.outcome for turn in turns}) == (0, {"ok"}), output
