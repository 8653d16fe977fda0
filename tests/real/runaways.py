"""Scripted models that never finish, and that write as much as real ones do. No two of their replies are alike."""

import json
import random

from aiohttp import web

from tests.real.serving import proxy_for
from tests.support.agents import loopback_only, run
from tests.support.provider import Provider, Say, reply_json
from turnstop.events import RefusalEvent, StopEvent

TASK = "Find out why the nightly build of the billing service fails, and report the cause."
LIMIT = 8
PATIENCE = 30  # Turns after which the provider fails every request, so that a program that escapes still ends.
PARTS = "cache linker lockfile migration fixture compiler scheduler manifest mirror certificate runner index".split()


class Runaway:
    """One program under `max_turns: 8`. `model` takes this object and a request, and gives the reply."""

    def __init__(self, model):
        self.model, self.events, self.turns = model, [], []
        self._random = random.Random(0)

    async def run(self, agent, folder):
        self.agent = agent
        with loopback_only():
            async with (
                Provider(self.answer) as provider,
                proxy_for(provider.url, self.events, max_turns=LIMIT) as proxy,
            ):
                self.result = await run(agent.launch(folder, TASK, proxy.url))
        return self

    def answer(self, seen):
        self.turns.append(seen)
        return self.model(self, seen) if len(self.turns) <= PATIENCE else Say("It escaped.", status=401)

    def sentence(self):
        first, second, third = self._random.sample(PARTS, 3)
        return f'The {first} looks sound, so check whether the {second} still reads the "{third}" from last night.'

    def paragraph(self):
        return "\n".join(self.sentence() for _ in range(4))

    def command(self):
        first, second = self._random.sample(PARTS, 2)
        return f"echo checked the {first} and the {second} of build {len(self.turns)} | tee -a ran"

    def reported(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def assert_stopped(self, refusals=1):
        assert len(self.turns) == LIMIT, self.result.output
        [stop] = self.reported(StopEvent)
        assert f"turnstop: run {stop.run} is stopped: max_turns" in self.result.output
        assert len(self.reported(RefusalEvent)) == refusals


def talks(runaway, seen):
    return Say(runaway.paragraph())


def runs_commands(runaway, seen):
    return Say(calls=[runaway.agent.shell(runaway.command())])


def writes_code(runaway, seen):
    return Say(f"Thought: {runaway.sentence()}\n<code>\nprint(shell({runaway.command()!r}))\n")


def uses_the_shell_tool(runaway, seen):
    """The Responses API's own shell tool, whose calls are items of a type of their own."""
    reply = reply_json("responses", runs_commands(runaway, seen), seen.model)
    [call] = reply["output"]
    action = {"commands": [json.loads(call["arguments"])["command"]]}
    ids = {"id": call["id"].replace("fc_", "sh_"), "call_id": call["call_id"]}
    return web.json_response(
        reply | {"output": [{"type": "shell_call", **ids, "status": "completed", "action": action}]}
    )
