"""Programs that are given several tasks in turn, and scripted models that finish each of them."""

from collections import Counter

from tests.real.runaways import LIMIT, Runaway, runs_commands
from tests.support.agents import loopback_only, run
from tests.support.provider import Provider, Say
from tests.support.rig import Clock, in_process

TASKS = [
    "Find out why the nightly build of the billing service fails.",
    "List the services that share its certificate.",
    "Check whether the mirror has last week's packages.",
]
REPLY_SECONDS = 50  # A task of 8 turns fits the default 10 minutes, and two tasks do not.


class Workload(Runaway):
    """Healthy work under `max_turns: 8`, against a model that is slow by the proxy's clock."""

    async def run(self, agent, folder, tasks=TASKS):
        self.agent, clock = agent, Clock()

        def answer(seen):
            clock.skip(REPLY_SECONDS)
            self.turns.append(seen)
            return self.model(self, seen)

        with loopback_only():
            async with Provider(answer) as provider, in_process(provider.url, clock, max_turns=LIMIT) as rig:
                self.result = await run(agent.launch(folder, "\n".join(tasks), rig.url))
        self.events = rig.events
        return self

    def assert_left_alone(self, turns_of_each_run):
        assert self.result.status == 0, self.result.output
        assert not any(b"[turnstop]" in seen.body for seen in self.turns)
        assert not {event["event"] for event in self.events} & {"steer", "stop", "refusal", "unlinked"}
        turns = [event for event in self.events if event["event"] == "turn"]
        placed = [turn["placed_by"] for turn in turns]
        assert list(Counter(turn["run"] for turn in turns).values()) == turns_of_each_run, placed


def finishes_at_the_limit(workload, seen):
    return runs_commands(workload, seen) if len(workload.turns) % LIMIT else Say(f"Finished: {workload.sentence()}")
