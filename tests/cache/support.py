"""An agent with a real-sized prompt, in whose requests a test can change one thing."""

import copy

from tests.support.agent import HISTORY_KEYS, Agent
from tests.support.caching import BY_MARKS, MODELS

RULES = "Work with care, and say what you changed. " * 250
MARK = {"type": "ephemeral"}


def tools_of(api, names):
    plain = [{"name": name, "description": f"Use {name} on the files."} for name in names]
    if api == "converse":
        return {"toolConfig": {"tools": [{"toolSpec": tool} for tool in plain]}}
    if api == "gemini":
        return {"tools": [{"functionDeclarations": plain}]}
    return {"tools": [{"type": "function", "function": tool} for tool in plain] if api in ("chat", "ollama") else plain}


class Worker(Agent):
    """It marks its newest block where the API needs that, unless `marks` is false."""

    def __init__(self, rig, api, at="", marks=True, **options):
        options = {"model": MODELS[api], "result": lambda number: f"Line {number} of the file. " * 100} | options
        super().__init__(rig.http, rig.url + at, api, **options)
        self.marks, self.system, self.tool_names = marks, RULES, ["ls", "cat", "grep"]

    def body(self):
        api, key = self.api, HISTORY_KEYS[self.api]
        body = copy.deepcopy(super().body()) | (tools_of(api, self.tool_names) if self.tools else {})
        if api in ("chat", "ollama"):
            body[key].insert(0, {"role": "system", "content": self.system})
        elif api == "gemini":
            body["systemInstruction"] = {"parts": [{"text": self.system}]}
        else:
            field = {"responses": "instructions", "interactions": "system_instruction"}.get(api, "system")
            body[field] = [{"text": self.system}] if api == "converse" else self.system
        if self.marks and api in BY_MARKS:
            mark(api, body[key][-1])
        return body


def mark(api, message):
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    if api == "converse":
        message["content"].append({"cachePoint": {"type": "default"}})
    else:
        message["content"][-1]["cache_control"] = MARK


def misses(rig):
    return [turn["cache_miss"] for turn in rig.logged("turn")]


def causes(rig):
    return [miss and (miss["cause"], miss["detail"]) for miss in misses(rig)]
