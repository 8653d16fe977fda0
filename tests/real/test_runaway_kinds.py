"""Real agents in loops that no repeated tool call shows: actions written as text, and compactions without end."""

import itertools
import json
from dataclasses import replace

import pytest
from aiohttp import web

from tests.real.runaways import TASK
from tests.real.serving import proxy_for
from tests.support.agents import AGENTS, loopback_only, run
from tests.support.provider import Provider, Say
from turnstop import clients
from turnstop.events import SteerEvent, StopEvent

PATIENCE = 40  # Turns after which the provider fails every request, so that a program that escapes still ends.
IN_TEXT = {
    "mini": (
        "THOUGHT: Look again.\n\n```mswea_bash_command\necho again | tee -a ran\n```",
        ["-c", "mini_textbased.yaml", "--model-class", "litellm_textbased"],
    ),
    "smolagents-code": ("Thought: Look again.\n<code>\nprint(shell('echo again | tee -a ran'))\n", []),
}


async def run_until_stopped(name, folder, model, kind, flags=(), **settings):
    """Gives the turns that the provider saw."""
    events = []
    with loopback_only():
        provider = Provider(lambda seen: model(seen) if len(provider.turns) <= PATIENCE else Say(status=401))
        async with provider, proxy_for(provider.url, events, **settings) as proxy:
            launch = AGENTS[name].launch(folder, TASK, proxy.url)
            result = await run(replace(launch, argv=[*launch.argv, *flags]))
    loops = [(type(event), event.loop) for event in events if isinstance(event, SteerEvent | StopEvent)]
    assert loops == [(SteerEvent, kind), (StopEvent, kind)], result.output
    assert "is stopped: max_stale_turns" in result.output
    assert result.status != 0
    return provider.turns


@pytest.mark.parametrize("name", IN_TEXT)
async def test_a_text_loop_is_steered_then_stopped(name, tmp_path):
    reply, flags = IN_TEXT[name]
    turns = await run_until_stopped(name, tmp_path, lambda seen: Say(reply), "text", flags, max_stale_turns=2)

    assert not any(seen.json.get("tools") for seen in turns)
    assert [seen.body.count(b"[turnstop]") for seen in turns] == [0] * 3 + [1] * 8
    assert (tmp_path / "work" / "ran").read_text().split() == ["again"] * 11


async def test_code_that_keeps_failing_is_steered_then_stopped(tmp_path):
    """smolagents numbers each error's call."""
    reply = Say("Thought: Once more.\n<code>\nprint(missing)\n")
    await run_until_stopped("smolagents-code", tmp_path, lambda seen: reply, "text", max_stale_turns=2)


def compacted_by_the_provider(number):
    item = {"type": "compaction", "encrypted_content": f"summary-{number}"}
    reply = {"id": f"resp_{number}", "status": "completed", "output": [item]}
    events = [{"type": "response.output_item.done", "item": item}, {"type": "response.completed", "response": reply}]
    return web.Response(
        text="".join(f"data: {json.dumps(each)}\n\n" for each in events), content_type="text/event-stream"
    )


@pytest.mark.parametrize(
    ("name", "flags"),
    [("codex", ["-c", "model_auto_compact_token_limit=50000"]), ("claude", [])],
    ids=["codex", "claude"],
)
async def test_a_compaction_loop_is_steered_then_stopped(name, flags, tmp_path):
    """The last of every four calls fills the window."""
    steps, summaries = itertools.cycle([("a", 100), ("b", 100), ("c", 100), ("d", 990_000)]), []

    def model(seen):
        if b"compaction_trigger" in seen.body:
            summaries.append(seen)
            return compacted_by_the_provider(len(summaries))
        if any(mark.encode() in seen.body for mark in clients.COMPACTIONS):
            summaries.append(seen)
            return Say(f"<summary>Round {len(summaries)}: four files were read, and the cause is unknown.</summary>")
        word, prompt = next(steps)
        return Say(calls=[AGENTS[name].shell(f"echo {word}")], prompt=prompt)

    turns = await run_until_stopped(
        name, tmp_path, model, "compaction", flags, max_stale_turns=4, max_total_tokens=None
    )

    assert len(summaries) == 5
    assert b"compacted 3 times" in turns[-1].body
