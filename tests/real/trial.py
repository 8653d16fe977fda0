"""A real agent, the proxy and a scripted provider, and what each of them saw."""

import json
import re
import time

from tests.real.serving import proxy_for
from tests.support.agents import AGENTS, loopback_only, run
from tests.support.provider import Provider, Say
from turnstop.events import RefusalEvent, StopEvent

# Gemini CLI asks for this before each prompt, and asks again until it parses. Any text does for opencode's title.
SIDE_ANSWER = json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 1})
# opencode retries an error with one of these anywhere in its text, whatever its status.
OPENCODE_RETRIES = re.compile("429|500|502|503|504|524")


class Trial:
    """One agent given one prompt. `say` maps the number of a turn that offers tools, from 1, to its reply."""

    def __init__(self, name, folder):
        self.name, self.agent, self.folder = name, AGENTS[name], folder
        self.events, self.turns = [], []

    async def run(self, say, **settings):
        def script(seen):
            if not seen.json.get("tools"):
                return Say(SIDE_ANSWER)
            self.turns.append(seen)
            return say(len(self.turns))

        with loopback_only():
            async with Provider(script) as provider, proxy_for(provider.url, self, **settings) as proxy:
                self.result = await run(self.agent.launch(self.folder, "Look around.", proxy.url))

    def append(self, event):
        self.events.append(event)
        if isinstance(event, StopEvent):
            self.stopped = time.monotonic()

    def reported(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def numbered_command(self, number):
        return Say(calls=[self.agent.shell(f"echo {number} >> ran")])

    def commands_run(self):
        return (self.folder / "work" / "ran").read_text().split()

    def assert_stopped(self, setting, requests=1):
        [stop] = self.reported(StopEvent)
        assert stop.reason == setting
        assert self.result.status != 0, self.result.output
        message = re.search(rf"turnstop: run {stop.run} is stopped: {setting} .*", self.result.output)
        assert message, self.result.output
        retries = 5 if self.name == "opencode" and OPENCODE_RETRIES.search(message[0]) else 0
        assert len(self.reported(RefusalEvent)) <= requests * (1 + retries)
        assert self.result.ended - self.stopped < 20
