"""A provider that keeps a prompt cache by the documented rules, and a bill. It shares no code with the proxy.

A prompt is a row of blocks: the tools, the system prompt, and the history's. Anthropic and Bedrock write an entry at
each mark and look 20 blocks back from it. The others cache every prefix unasked. A token is four bytes of JSON.
"""

import hashlib
import json
import time
from dataclasses import dataclass, replace

from aiohttp import web

from tests.support.provider import Provider, Say, reply_json
from tests.support.rig import busy

CLAUDE, GPT, OLDER_GPT, GEMINI = "claude-sonnet-4-5", "gpt-5.6", "gpt-4o", "gemini-2.5-pro"
ON_BEDROCK = "anthropic.claude-sonnet-4-5-20250929-v1:0"
MODELS = {"messages": CLAUDE, "converse": ON_BEDROCK, "invoke": ON_BEDROCK, "chat": OLDER_GPT, "responses": GPT}
MODELS |= {"gemini": GEMINI, "interactions": GEMINI, "ollama": "local"}
RATES = {"input": 3, "cache_read": 0.3, "cache_write": 3.75, "output": 15}
PRICES = dict.fromkeys([*MODELS.values(), *(f"{model}-other" for model in MODELS.values())], RATES)
BY_MARKS = ("messages", "converse", "invoke")
LOOK_BACK, MOST_MARKS = 20, 4
TTLS = {"5m": 300, "1h": 3600, "30m": 1800, "12h": 43200}


@dataclass(frozen=True)
class Line:
    prompt: int
    read: int
    written: int
    output: int
    marked: bool

    @property
    def dollars(self):
        counts = (self.prompt - self.read - self.written, self.read, self.written, self.output)
        return sum(count * rate for count, rate in zip(counts, RATES.values(), strict=True)) / 1e6


@dataclass
class Block:
    content: object
    ttl: int = 0  # of its mark


class CachingProvider(Provider):
    """`says` gives each reply; its counts are filled in. `forget()` empties the cache, as an eviction would."""

    def __init__(self, clock=time.time, says=None):
        super().__init__(self._answer)
        self.clock, self.says = clock, says or busy()
        self.bill, self.adds = [], {}  # `adds` goes into each reply that is not streamed
        self._entries, self._kept = {}, {}

    @property
    def dollars(self):
        return sum(line.dollars for line in self.bill)

    def forget(self):
        self._entries.clear()

    def _answer(self, seen):
        body = seen.json
        previous = body.get("previous_response_id") or body.get("previous_interaction_id")
        kept = self._kept.get(previous or (body.get("thread") or {}).get("previous_message_id"), ([], []))
        setup, history = _setup(body) or (kept[0] if "thread" in body else []), kept[1] + _history(body)
        if body.get("cache_control"):
            history[-1].ttl = _ttl(body["cache_control"])
        blocks = setup + history
        if sum(bool(block.ttl) for block in blocks) > MOST_MARKS:
            return Say("A maximum of 4 blocks with cache_control may be provided.", status=400)
        if (say := self.says(seen)).status != 200:
            return say
        prompt, read, written = self._use(seen, blocks, len(setup))
        self.bill.append(Line(prompt, read, written, say.output, any(block.ttl for block in blocks)))
        say = replace(say, prompt=prompt, cache_read=read, cache_write=written)
        if seen.streamed:
            return say
        reply = reply_json(seen.api, say, seen.model) | self.adds
        self.threads.add(reply.get("id"))
        self._kept[reply.get("id", "")] = setup, [*(Block(block.content) for block in history), Block(say.calls)]
        return web.json_response(reply)

    def _use(self, seen, blocks, history_start):
        """The tokens of the prompt, and those that were read and written."""
        of_all, of_history = _settings(seen)
        key, keys, ends = hashlib.sha1(json.dumps([seen.model, of_all]).encode()), [], []
        for at, block in enumerate(blocks):
            data = json.dumps(block.content).encode()
            key.update(json.dumps(of_history).encode() * (at == history_start) + data)
            keys.append(key.digest())
            ends.append((ends[-1] if ends else 0) + len(data) // 4)
        least, now = 2048 if "gemini" in seen.model else 1024, self.clock()
        if seen.api in BY_MARKS:
            marks = {at: block.ttl for at, block in enumerate(blocks) if block.ttl}
            tried = {at for mark in marks for at in range(max(0, mark - LOOK_BACK + 1), mark + 1)}
        else:
            tried = marks = dict.fromkeys(range(len(blocks)), _lifetime(seen))
        marks = {at: ttl for at, ttl in marks.items() if ends[at] >= least}
        hits = [at for at in tried if self._entries.get(keys[at], (0, 0))[0] > now]
        for at, ttl in [*((at, self._entries[keys[at]][1]) for at in hits), *marks.items()]:
            self._entries[keys[at]] = now + ttl, ttl
        read = ends[max(hits)] if hits else 0
        bills_writes = seen.api in BY_MARKS or seen.model.startswith(GPT)
        return ends[-1], read, max(0, ends[max(marks)] - read) if marks and bills_writes else 0


def _lifetime(seen):
    if "gemini" in seen.model:
        return 86_400
    return TTLS[(seen.json.get("prompt_cache_options") or {}).get("ttl", "30m" if "gpt-5" in seen.model else "5m")]


def _settings(seen):
    """Those on which the whole cache depends, and those on which the history's does."""
    body = seen.json
    if seen.api in BY_MARKS:
        extra, choice = body.get("additionalModelRequestFields", body), body.get("toolConfig", {}).get("toolChoice")
        return [], [choice or body.get("tool_choice"), extra.get("thinking"), extra.get("output_config")]
    names = "parallel_tool_calls service_tier prompt_cache_key response_format verbosity reasoning_effort text"
    return [*map(body.get, names.split()), (body.get("reasoning") or {}).get("effort")], []


def _ttl(mark):
    return TTLS[mark.get("ttl", "5m")] if mark else 0


def _blocks(given, role=None):
    found = []
    for block in [{"type": "text", "text": given}] if isinstance(given, str) else given or []:
        if "cachePoint" in block:
            found[-1].ttl = _ttl(block["cachePoint"])
        elif not str(block.get("text")).startswith("x-anthropic-billing-header"):
            content = {key: value for key, value in block.items() if key != "cache_control"}
            if isinstance(content.get("content"), str):  # a result's text is short for one block of text
                content["content"] = [{"type": "text", "text": content["content"]}]
            found.append(Block([role, content], _ttl(block.get("cache_control"))))
    return found


def _setup(body):
    tools = body.get("tools") or body.get("toolConfig", {}).get("tools")
    system = body.get("system") or body.get("instructions") or body.get("system_instruction")
    return _blocks(tools) + _blocks(system or body.get("systemInstruction", {}).get("parts"))


def _history(body):
    items = body.get("messages") or body.get("input") or body.get("contents")
    found = []
    for item in [{"content": items}] if isinstance(items, str) else items:
        rest = {key: value for key, value in item.items() if key != "content"}
        found += _blocks(item.get("content"), rest) or [Block(rest)]
    return found
