"""Many independent agents at once, with much in common and their histories rewritten: none is merged, none escapes."""

import json
import random
import re
from collections import Counter

import pytest

from tests.support.provider import APIS, Say
from tests.support.world import World, agent

LIMIT = 4
CALL_IDS = {"unique": None, "fixed short": "call_0", "fixed long": "call_the_same_for_all_1", "none": ""}
PROMPTS = ("Fix the bug.", "Read the repository, find out why the nightly build fails, and mend it.")
COMMON_CALLS = ({"path": "."}, {"command": "git status --short && git log --oneline --max-count 20"})


def keep(member, chance):
    pass


def trim_the_middle(member, chance):
    del member.agent.history[1:-2]


def keep_the_last_exchange(member, chance):
    del member.agent.history[:-2]


def rewrite_ids(member, chance):
    text = json.dumps(member.agent.history)
    new_id = rf'"\1": "{chance.getrandbits(36):09x}"'
    member.agent.history = json.loads(re.sub(r'"(id|call_id|tool_call_id|tool_use_id)": "[^"]*"', new_id, text))


def write_calls_as_text(member, chance):
    del member.agent.history[-2:]
    member.agent.say(f"Calling tools:\n{member.last.calls!r}", "assistant").say(f"Observation: {member.result()}")


def summarise_as_the_model(member, chance):
    member.agent.history = []
    member.agent.say("Go on with the task.").say(f"So far I ran {member.last.calls[0][0]}.", "assistant").say("Next?")


def summarise_as_the_user(member, chance):
    member.agent.history = []
    member.agent.say(f"<summary>The last call was `{member.last.calls[0][0]}`.</summary> Go on.")


def forget_everything(member, chance):
    member.agent.history = []
    member.agent.say(f"Task {chance.random()}").say(f"I have done {chance.random()}.", "assistant").say("Go on.")


KEEP_THE_CALL = (keep, trim_the_middle, keep_the_last_exchange, rewrite_ids)
KEEP_ITS_ID = (write_calls_as_text, summarise_as_the_model, summarise_as_the_user)


class Member:
    """An agent whose first calls are those of many others. `rewrites` says what it did to its history."""

    def __init__(self, name, chance, apis, ids):
        self.name, self.ids, self.common_calls = name, chance.choice(ids), chance.randrange(3)
        self.own_results = chance.random() < 0.5
        self.prompt = prompt = chance.choice([*PROMPTS, f"Close ticket {name}."])
        self.agent = agent(chance.choice(apis), prompt=prompt, stream=chance.random() < 0.3, result=self.result)
        self.turns, self.rewrites, self.last, self.in_flight = [], [], None, None

    def result(self, number=0):
        return f"files of {self.name}" if self.own_results else "ok"

    def reply(self):
        number = len(self.turns)
        return Say(calls=[("ls", COMMON_CALLS[number - 1] if number <= self.common_calls else {self.name: number})])

    def possible_rewrites(self):
        """Those after which its request still differs from a stranger's."""
        if self.ids == "unique" and self.agent.api != "gemini":
            own = (keep, trim_the_middle, keep_the_last_exchange, *KEEP_ITS_ID)
        else:
            own = (keep,)
        return own + KEEP_THE_CALL * (len(self.turns) > self.common_calls)

    def __repr__(self):
        did = [rewrite.__name__ for rewrite in self.rewrites]
        runs = [turn.run[-4:] for turn in self.turns]
        return f"{self.name} on {self.agent.api}, ids {self.ids}, {self.common_calls} common calls, {did}, runs {runs}"


def interleave(world, members, chance, choose_rewrite, most_turns):
    """Admits and settles in random order, until each member is refused or has had `most_turns`."""
    at_work, unstarted = list(members), len(members)
    while at_work:
        member = chance.choice(at_work)
        world.now += chance.random() * 2 / len(members)
        if member.in_flight:
            member.last, member.in_flight = world.answer(member.in_flight, member.reply(), CALL_IDS[member.ids]), None
            member.rewrites.append(rewrite := choose_rewrite(member))
            rewrite(member, chance)
        elif len(member.turns) == LIMIT and unstarted:
            continue  # an agent that begins after the stop of all its twins is taken for a restart
        elif len(member.turns) < most_turns and (turn := world.ask(member.agent)).ok:
            unstarted -= not member.turns
            member.turns.append(turn)
            member.in_flight = turn
        else:
            at_work.remove(member)


@pytest.mark.parametrize(
    ("seed", "count", "apis", "ids"),
    [
        *[(seed, count, APIS, list(CALL_IDS)) for seed, count in enumerate((1, 2, 5, 20, 60, 500))],
        *[(seed, 80, ["chat"], [ids]) for seed, ids in enumerate(CALL_IDS)],
    ],
)
def test_each_agent_gets_exactly_its_own_budget(seed, count, apis, ids):
    chance, world = random.Random(seed), World(max_turns=LIMIT)
    members = [Member(f"agent-{number}", chance, apis, ids) for number in range(count)]
    interleave(world, members, chance, lambda member: chance.choice(member.possible_rewrites()), 2 * LIMIT)

    assert [member for member in members if len(member.turns) != LIMIT] == []
    assert list(Counter(turn.run for member in members for turn in member.turns).values()) == [LIMIT] * count
    # Twins may swap runs for as long as their histories are the same.
    assert [each for each in members if len({turn.run for turn in each.turns[each.common_calls :]}) != 1] == []
    assert not any(turn.unlinked for member in members for turn in member.turns)


@pytest.mark.parametrize("seed", range(3))
def test_an_agent_that_leaves_no_evidence_is_reported_and_joins_no_stranger(seed):
    chance, world = random.Random(seed), World(max_turns=LIMIT)
    members = [Member(f"agent-{number}", chance, APIS, list(CALL_IDS)) for number in range(60)]
    forgetful, others = members[:20], members[20:]

    def choose_rewrite(member):
        return forget_everything if member in forgetful else chance.choice(member.possible_rewrites())

    interleave(world, members, chance, choose_rewrite, 2 * LIMIT)

    assert [member for member in others if len(member.turns) != LIMIT] == []
    escaped = [turn for member in forgetful for turn in member.turns[1:]]
    assert len({turn.run for turn in escaped}) == len(escaped) == len(forgetful) * (2 * LIMIT - 1)
    assert sum(not turn.unlinked for turn in escaped) <= 1  # the first might yet have been a fixed history
    assert [type(event).__name__ for event in world.events].count("UnlinkedEvent") == 1
