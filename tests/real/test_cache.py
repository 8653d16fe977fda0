"""Which real clients ask for caching, and which lose it, against a provider that simulates the documented rules.

docs/clients.md has the table that these results make.
"""

import itertools
import json
from dataclasses import replace

import pytest

from tests.real.runaways import TASK
from tests.real.trial import SIDE_ANSWER
from tests.support.agents import AGENTS, framework, loopback_only, run
from tests.support.caching import CachingProvider
from tests.support.provider import Say
from tests.support.rig import on_loopback
from turnstop.events import TurnEvent
from turnstop.server.app import App
from turnstop.settings.load import load_settings

COMMANDS = 4
CLAUDE = "anthropic/claude-sonnet-4-6"
ENDINGS = {
    "smolagents": ("final_answer", {"answer": "Done."}),
    "mini": ("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}),
}


def on_claude(name):
    """For a program that takes its model on the command line."""

    def configure(home, prompt, base_url):
        argv, env = AGENTS[name].configure(home, prompt, base_url)
        if name == "opencode":
            providers = {"provider": {"anthropic": {"options": {"baseURL": f"{base_url}/v1"}}}}
            (home / ".config" / "opencode" / "opencode.json").write_text(json.dumps(providers))
        return [CLAUDE if word == "openai/gpt-4o" else word for word in argv], env | {"ANTHROPIC_API_KEY": "dummy-key"}

    return replace(AGENTS[name], api="messages", configure=configure)


CLIENTS = AGENTS | {f"{name} on Claude": on_claude(name) for name in ("opencode", "mini")}
CLIENTS |= {f"{name} on Claude": framework("messages", "on_claude.py", name) for name in ("pydantic-ai", "strands")}
ASK = ["claude", "claude-bedrock", "opencode on Claude", "mini on Claude"]
NEED_NOT_ASK = "codex gemini opencode mini openai-agents pydantic-ai langchain smolagents crewai adk strands".split()
NEVER_ASK = ["tool-runner", "pydantic-ai on Claude", "strands on Claude"]


async def work(name, folder, auto_cache_after=None):
    """The provider's bill of the turns with tools, and the cause of each miss. Starting a client is what takes long."""
    agent, numbers, own, events, settings = CLIENTS[name], itertools.count(1), [], [], {}

    def says(seen):
        if not (seen.json.get("tools") or "thread" in seen.json):
            return Say(SIDE_ANSWER)
        own.append(len(provider.bill))
        if (number := next(numbers)) <= COMMANDS:
            return Say(calls=[agent.shell(f"seq {number}00000 {number}01100")])
        ending = ENDINGS.get(name.split()[0])
        return Say(calls=[ending]) if ending else Say("Done.")

    async def answer(seen):
        reply = caching(seen)
        if len(own) == auto_cache_after:
            settings["auto_cache"] = True
            await proxy.reload()
        return reply

    def read_settings():
        return load_settings(on_loopback(provider.url, settings))

    with loopback_only():
        async with CachingProvider(says=says) as provider:
            caching, provider.script = provider.script, answer
            async with App(read_settings(), [events.append], read_settings=read_settings) as proxy:
                result = await run(agent.launch(folder, TASK, proxy.url))
    assert (result.status, len(own)) == (0, COMMANDS + 1), result.output
    causes = [event.cache_miss["cause"] for event in events if isinstance(event, TurnEvent) and event.cache_miss]
    return [provider.bill[at] for at in own], causes


def reads_the_last_prompt(bill):
    return [line.read >= 0.98 * before.prompt for before, line in itertools.pairwise(bill)]


@pytest.mark.parametrize("name", ASK + NEED_NOT_ASK)
async def test_it_keeps_its_cache(name, tmp_path):
    bill, causes = await work(name, tmp_path)
    assert {line.marked for line in bill} == {name in ASK}
    assert (reads_the_last_prompt(bill[2:]), causes) == ([True, True], [])


@pytest.mark.parametrize("name", NEVER_ASK)
async def test_it_never_asks_and_auto_cache_mends_that(name, tmp_path):
    bill, causes = await work(name, tmp_path, auto_cache_after=3)
    assert [line.marked for line in bill] == [False] * 3 + [True] * 2
    assert (reads_the_last_prompt(bill[2:]), set(causes)) == ([False, True], {"not_requested"})
