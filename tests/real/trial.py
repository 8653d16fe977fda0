"""A real agent, the proxy and a scripted provider, and what each of them saw."""

import json
import time

from tests.real.serving import proxy_for
from tests.support.agents import AGENTS, loopback_only, run
from tests.support.provider import Provider, Say
from turnstop.events import RefusalEvent, StopEvent

# Gemini CLI asks for this before each prompt, and asks again until it parses. Any text does for opencode's title.
SIDE_ANSWER = json.dumps({"complexity_reasoning": "Easy.", "complexity_score": 1})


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
        shown = self.result.output.replace("\N{WORD JOINER}", "")  # it breaks up numbers that opencode would retry
        assert f"turnstop: run {stop.run} is stopped: {setting} " in shown, shown
        assert len(self.reported(RefusalEvent)) <= requests
        assert self.result.ended - self.stopped < 20
