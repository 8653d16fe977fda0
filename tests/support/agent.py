"""A plain agent on any API: it keeps a history, and answers each tool call that reaches it."""

import json
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
from yarl import URL

from tests.support import aws

MODEL = "gpt-4o"
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
PATHS |= {"ollama": "/api/chat", "interactions": "/v1/interactions"}
BEDROCK_STREAMS = {"converse": "-stream", "invoke": "-with-response-stream"}
HISTORY_KEYS = {"chat": "messages", "responses": "input", "messages": "messages", "gemini": "contents"}
HISTORY_KEYS |= {"converse": "messages", "invoke": "messages", "ollama": "messages", "interactions": "input"}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "ls", "parameters": {}}}],
    "responses": [{"type": "function", "name": "ls", "parameters": {}}],
    "messages": [{"name": "ls", "input_schema": {}}],
    "gemini": [{"functionDeclarations": [{"name": "ls"}]}],
}
TOOLS |= {"invoke": TOOLS["messages"], "ollama": TOOLS["chat"], "interactions": TOOLS["responses"]}
TOOLS["converse"] = {"tools": [{"toolSpec": {"name": "ls", "inputSchema": {"json": {"type": "object"}}}}]}


def path_of(api, stream=False, model=MODEL):
    if api in BEDROCK_STREAMS:
        return f"/model/{quote(model, safe='')}/{api}{BEDROCK_STREAMS[api] if stream else ''}"
    return (
        PATHS.get(api) or f"/v1beta/models/{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"
    )


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    @property
    def events(self):
        """The JSON in a stream or in a whole reply."""
        if self.headers.get("content-type") == aws.EVENT_STREAM:
            return list(aws.events_in(self.body))
        lines = (line.removeprefix(b"data:").strip() for line in self.body.splitlines())
        return [json.loads(line) for line in lines if line.startswith(b"{")]

    @property
    def error(self):
        """The message, whether it came as a refusal or at the end of a stream."""
        errors = [event.get("error") or (self.status != 200 and event) for event in self.events]
        return next((error if isinstance(error, str) else error.get("message") for error in errors if error), None)

    @property
    def ok(self):
        return self.status == 200 and not self.error

    @property
    def reason(self):
        return self.headers.get("x-turnstop-reason")

    @property
    def run(self):
        return self.headers["x-turnstop-run"]

    @property
    def session(self):
        return self.headers["x-turnstop-session"]


async def send(http, method, url, **options):
    async with http.request(method, url, **options) as reply:
        return Answer(reply.status, reply.headers, await reply.read())


class Agent:
    """`result` gives each tool call's result from how many came before it. `extra` goes into every request."""

    def __init__(self, http: aiohttp.ClientSession, url, api="chat", *, stream=False, prompt="Fix the bug.", **options):
        self.http, self.url, self.api, self.stream = http, url, api, stream
        self.tools = options.pop("tools", True)
        self.model = options.pop("model", MODEL)
        self.headers = options.pop("headers", {})
        self.result = options.pop("result", lambda number: "ok")
        self.extra = options
        self.history, self.ran = [], []
        self.say(prompt)

    def say(self, text, role="user"):
        if self.api == "gemini":
            self.history.append({"role": role.replace("assistant", "model"), "parts": [{"text": text}]})
        elif self.api == "converse":
            self.history.append({"role": role, "content": [{"text": text}]})
        elif self.api == "interactions":
            kind = "model_output" if role == "assistant" else "user_input"
            self.history.append({"type": kind, "content": [{"type": "text", "text": text}]})
        else:
            self.history.append({"role": role, "content": text})
        return self

    def body(self):
        heads = {"gemini": {}, "converse": {}, "invoke": {"anthropic_version": "bedrock-2023-05-31"}}
        head = heads.get(self.api, {"model": self.model, "stream": self.stream})
        return (
            head
            | {HISTORY_KEYS[self.api]: self.history}
            | ({"toolConfig" if self.api == "converse" else "tools": TOOLS[self.api]} if self.tools else {})
            | self.extra
        )

    def request(self):
        url = self.url + path_of(self.api, self.stream, self.model)
        url = URL(url, encoded=True) if self.api in BEDROCK_STREAMS else url
        return self.http.post(url, json=self.body(), headers=self.headers)

    async def ask(self):
        """Send the history, and leave it as it is."""
        async with self.request() as reply:
            return Answer(reply.status, reply.headers, await reply.read())

    async def turn(self):
        return self.take(await self.ask())

    def take(self, answer):
        """Add a reply to the history, and run its calls."""
        if answer.ok:
            text, calls = _READERS[self.api](answer.events)
            if calls:
                self._run(text, calls)
            else:
                self.say(text, "assistant")
        return answer

    async def turns(self, count):
        answers = [await self.turn() for _ in range(count)]
        assert [answer.error for answer in answers if not answer.ok] == []
        return answers

    async def until_stopped(self, most=40):
        for _ in range(most):
            if not (answer := await self.turn()).ok:
                return answer
        raise AssertionError(f"still running after {most} turns")

    def _run(self, text, calls):
        done = []
        for call_id, name, arguments in calls:
            done.append((call_id, name, arguments, self.result(len(self.ran))))
            self.ran.append((name, arguments))
        self.history += _WRITERS[self.api](text, done)


def _read_chat(events):
    text, calls = "", {}
    for message in (choice.get("delta") or choice.get("message") or {} for e in events for choice in e["choices"]):
        text += message.get("content") or ""
        for position, piece in enumerate(message.get("tool_calls", ())):
            call = calls.setdefault(piece.get("index", position), [piece.get("id"), piece["function"].get("name"), ""])
            call[2] += piece["function"]["arguments"]
    return text, list(calls.values())


def _read_responses(events):
    output = events[-1].get("response", events[-1])["output"]
    text = "".join(item["content"][0]["text"] for item in output if item["type"] == "message")
    return text, [(item["call_id"], item["name"], item["arguments"]) for item in output if "call_id" in item]


def _read_messages(events):
    blocks = events[0].get("content") or [event["content_block"] for event in events if "content_block" in event]
    for event in (event for event in events if event["type"] == "content_block_delta"):
        block = blocks[event["index"]]
        block["text"] = block.get("text", "") + event["delta"].get("text", event["delta"].get("partial_json"))
    uses = [block for block in blocks if block["type"] == "tool_use"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    return text, [(use["id"], use["name"], json.loads(use["text"]) if "text" in use else use["input"]) for use in uses]


def _read_gemini(events):
    parts = [part for event in events for part in event["candidates"][0]["content"]["parts"]]
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    return "".join(part.get("text", "") for part in parts), [("", call["name"], call["args"]) for call in calls]


def _read_converse(events):
    blocks = next((event["output"]["message"]["content"] for event in events if "output" in event), [])
    text, uses = "".join(block.get("text", "") for block in blocks), [b["toolUse"] for b in blocks if "toolUse" in b]
    for event in events:
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        text += delta.get("text", "")
        if "contentBlockStart" in event:
            uses.append(event["contentBlockStart"]["start"]["toolUse"] | {"input": ""})
        elif "toolUse" in delta:
            uses[-1]["input"] += delta["toolUse"]["input"]
    return text, [(use["toolUseId"], use["name"], _decoded(use["input"])) for use in uses]


def _read_ollama(events):
    calls = [call["function"] for event in events for call in event["message"].get("tool_calls", ())]
    return "".join(event["message"]["content"] for event in events), [("", c["name"], c["arguments"]) for c in calls]


def _read_interactions(events):
    steps = events[0].get("steps") or [event["step"] for event in events if "step" in event]
    text = "".join(part["text"] for step in steps for part in step.get("content", ()))
    for event in (event for event in events if "delta" in event):
        text += event["delta"].get("text", "")
        if piece := event["delta"].get("arguments"):
            steps[event["index"]]["arguments"] = (steps[event["index"]]["arguments"] or "") + piece
    return text, [(step["id"], step["name"], _decoded(step["arguments"])) for step in steps if "arguments" in step]


def _decoded(arguments):
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def _write_chat(text, done):
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": args}} for id, name, args, _ in done
    ]
    results = [{"role": "tool", "tool_call_id": id, "content": result} for id, _, _, result in done]
    return [{"role": "assistant", "content": text or None, "tool_calls": calls}, *results]


def _write_responses(text, done):
    calls = [{"type": "function_call", "call_id": id, "name": name, "arguments": args} for id, name, args, _ in done]
    results = [{"type": "function_call_output", "call_id": id, "output": result} for id, _, _, result in done]
    return [*([{"role": "assistant", "content": text}] if text else []), *calls, *results]


def _write_messages(text, done):
    uses = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args, _ in done]
    results = [{"type": "tool_result", "tool_use_id": id, "content": result} for id, _, _, result in done]
    said = [{"type": "text", "text": text}] if text else []
    return [{"role": "assistant", "content": said + uses}, {"role": "user", "content": results}]


def _write_gemini(text, done):
    calls = [{"functionCall": {"name": name, "args": args}} for _, name, args, _ in done]
    results = [{"functionResponse": {"name": name, "response": {"output": result}}} for _, name, _, result in done]
    return [
        {"role": "model", "parts": [*([{"text": text}] if text else []), *calls]},
        {"role": "user", "parts": results},
    ]


def _write_converse(text, done):
    uses = [{"toolUse": {"toolUseId": id, "name": name, "input": args}} for id, name, args, _ in done]
    blocks = [(id, {"text" if isinstance(result, str) else "json": result}) for id, _, _, result in done]
    results = [{"toolResult": {"toolUseId": id, "content": [block]}} for id, block in blocks]
    said = [{"text": text}] if text else []
    return [{"role": "assistant", "content": said + uses}, {"role": "user", "content": results}]


def _write_ollama(text, done):
    calls = [{"function": {"name": name, "arguments": args}} for _, name, args, _ in done]
    results = [{"role": "tool", "tool_name": name, "content": result} for _, name, _, result in done]
    return [{"role": "assistant", "content": text, "tool_calls": calls}, *results]


def _write_interactions(text, done):
    said = [{"type": "model_output", "content": [{"type": "text", "text": text}]}] if text else []
    calls = [{"type": "function_call", "id": id, "name": name, "arguments": args} for id, name, args, _ in done]
    results = [
        {"type": "function_result", "call_id": id, "name": name, "result": result} for id, name, _, result in done
    ]
    return [*said, *calls, *results]


_READERS = {"chat": _read_chat, "responses": _read_responses, "messages": _read_messages, "gemini": _read_gemini}
_READERS |= {
    "converse": _read_converse,
    "invoke": _read_messages,
    "ollama": _read_ollama,
    "interactions": _read_interactions,
}
_WRITERS = {"chat": _write_chat, "responses": _write_responses, "messages": _write_messages, "gemini": _write_gemini}
_WRITERS |= {
    "converse": _write_converse,
    "invoke": _write_messages,
    "ollama": _write_ollama,
    "interactions": _write_interactions,
}
