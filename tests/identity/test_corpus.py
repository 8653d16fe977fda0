"""Replays `corpus.yaml` on every API. Its head says how it is written."""

import contextlib
import copy
import itertools
import json
from collections import Counter
from pathlib import Path
from string import Template

from ruamel.yaml import YAML

from tests.support.provider import Say
from tests.support.rig import all_apis
from tests.support.world import World, agent
from turnstop.limits.request import ExplicitIds

CORPUS = YAML(typ="safe").load(Path(__file__).with_name("corpus.yaml").read_text())
LIMIT = 6
FORCED = {
    "chat": {"tool_choice": {"type": "function", "function": {"name": "ls"}}},
    "responses": {"tool_choice": "required"},
    "messages": {"tool_choice": {"type": "tool", "name": "ls"}},
    "invoke": {"tool_choice": {"type": "any"}},
    "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
    "converse": {"toolConfig": {"tools": [{"toolSpec": {"name": "ls"}}], "toolChoice": {"tool": {"name": "ls"}}}},
    "interactions": {"generation_config": {"tool_choice": {"allowed_tools": {"mode": "any", "tools": ["ls"]}}}},
}


def sample_fields(api, name):
    fields = {
        "chat": {"seed": name},
        "responses": {"user": name},
        "gemini": {"generationConfig": {"seed": name}},
        "converse": {"requestMetadata": {"sample": name}},
        "ollama": {"options": {"seed": name}},
        "interactions": {"generation_config": {"seed": name}},
    }
    return fields.get(api, {"metadata": {"user_id": name}})


def give_system_prompt(worker, text):
    fields = {
        "responses": {"instructions": text},
        "gemini": {"systemInstruction": {"parts": [{"text": text}]}},
        "converse": {"system": [{"text": text}]},
        "interactions": {"system_instruction": text},
    }
    if worker.api in ("chat", "ollama"):
        worker.say(text, "system")
    else:
        worker.extra |= fields.get(worker.api, {"system": text})


class GaveUpError(Exception):
    pass


class Replay:
    def __init__(self, api, settings, persists):
        self.api, self.world = api, World(**{"max_turns": LIMIT} | settings)
        self.agents, self.texts, self.served, self.harmed = {}, {"a": "", "refusal": ""}, [], []
        self._numbers, self._persists = itertools.count(), persists

    def fill(self, value):
        if isinstance(value, dict):
            return {key: self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        number = next(self._numbers)
        fresh = f"Finding {number} is that the inspectors never read report{number} on the bridge."
        texts = self.texts | {"fresh": fresh, "padding": "Lorem ipsum dolor. " * 1500}
        return Template(value).substitute(texts) if isinstance(value, str) else value

    def play(self, steps):
        for step in steps:
            for number in range(step.get("times", 1)):
                if "times" in step:
                    self.texts |= {"i": number, "before": number - 1}
                if "do" in step:
                    self.play(step["do"])
                else:
                    self.take(self.fill(step))

    def take(self, step):
        """The keys of a step take effect in the order of the head of the corpus."""
        name = step.get("who", "a")
        self.world.now += step.get("wait", 0)
        if "start" in step:
            self.agents[name] = self.start(**step["start"])
            self.texts.setdefault(name, "")
        if not (worker := self.agents.get(name)):
            return
        worker.tools, worker.headers = step.get("tools", worker.tools), worker.headers | step.get("headers", {})
        worker.extra = {} if step.get("unforced") else worker.extra
        del worker.history[len(worker.history) - step.get("drop", 0) :]
        del worker.history[: -step.get("keep", 10**6)]
        for key, role in (("wrote", "assistant"), ("say", "user")):
            for text in [step[key]] if isinstance(step.get(key), str) else step.get(key, ()):
                worker.say(text, role)
        if argument := step.get("made_elsewhere"):
            arguments = json.dumps({"text": argument}) if self.api in ("chat", "responses") else {"text": argument}
            worker._run("", [(step["call_id"], "ls", arguments)])
        replies = [Say(calls=[("ls", {"page": next(self._numbers)})]) for _ in range(step.get("work", 0))]
        if "call" in step:
            replies.append(Say(calls=[(step.get("tool", "ls"), {"text": step["call"]})]))
            self.texts[f"{name}_argument"] = step["call"]
        if "answer" in step:
            replies.append(Say(step["answer"]))
        for reply in replies:
            if not self.turn(name, reply, step):
                break

    def start(self, history=(), copy_of=None, system=None, session="", force=False, sample=None, **options):
        worker = agent(self.api, **options)
        worker.history, worker.ids = [], ExplicitIds(session)
        worker.extra = (FORCED[self.api] if force else {}) | (sample_fields(self.api, sample) if sample else {})
        if system:
            give_system_prompt(worker, system)
        if copy_of:
            worker.history += copy.deepcopy(self.agents[copy_of].history)
        for text, role in zip(history, itertools.cycle(("user", "assistant"))):
            worker.say(text, role)
        return worker

    def turn(self, name, reply, step):
        turn = self.world.ask(self.agents[name])
        if turn.ok:
            self.world.now += step.get("takes", 0.1)
            self.world.answer(turn, reply, step.get("call_id"))
            self.served.append(turn.run)
            self.texts[name] = turn.text
        else:
            self.texts["refusal"] = turn.decision.message
        if not step.get("doomed") and (not turn.ok or turn.decision.edits):
            self.harmed.append(self.texts["refusal"] if not turn.ok else turn.decision.edits)
        if not (turn.ok or step.get("doomed") or self._persists):
            self.world.now += 5
            assert not self.world.ask(self.agents[name]).ok, "a retry was served"
            raise GaveUpError
        return turn.ok


def fault_of(side, workload, api):
    """What went wrong, if anything."""
    replay = Replay(api, workload.get("settings", {}), workload.get("persists"))
    with contextlib.suppress(GaveUpError):
        replay.play(workload["steps"])
    runs = list(Counter(replay.served).values())
    if side == "runaway":
        stopped = replay.harmed and len(replay.served) == workload.get("served", LIMIT)
        return None if stopped else f"served {runs}"
    return replay.harmed[:1] or (runs != workload.get("runs", runs) and f"served {runs}")


@all_apis
def test_healthy_work_is_served_and_its_runaway_twin_is_stopped(api, capsys):
    pairs = [pair for pair in CORPUS["pairs"] if api not in pair.get("not_on", ())]
    faults = {
        side: {pair[side]["is"]: fault for pair in pairs if (fault := fault_of(side, pair[side], api))}
        for side in ("healthy", "runaway")
    }
    with capsys.disabled():
        right = [f"{len(pairs) - len(wrong)} of {len(pairs)} {side}" for side, wrong in faults.items()]
        print(f"\n{api}: {' and '.join(right)} workloads came out right", end=" ")
    wrong = [f"{side}, {name}: {fault}" for side in faults for name, fault in faults[side].items()]
    assert not wrong, "\n".join(wrong)
