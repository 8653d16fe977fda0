"""A plain agent on any of the four APIs: it keeps a history, and answers each tool call that reaches it."""

import json
from dataclasses import dataclass

import aiohttp

MODEL = "gpt-4o"
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
HISTORY_KEYS = {"chat": "messages", "responses": "input", "messages": "messages", "gemini": "contents"}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "ls", "parameters": {}}}],
    "responses": [{"type": "function", "name": "ls", "parameters": {}}],
    "messages": [{"name": "ls", "input_schema": {}}],
    "gemini": [{"functionDeclarations": [{"name": "ls"}]}],
}


def path_of(api, stream=False, model=MODEL):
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
        lines = (line.removeprefix(b"data:").strip() for line in self.body.splitlines())
        return [json.loads(line) for line in lines if line.startswith(b"{")]

    @property
    def error(self):
        """The message, whether it came as a refusal or at the end of a stream."""
        return next((event["error"]["message"] for event in self.events if event.get("error")), None)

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
        else:
            self.history.append({"role": role, "content": text})
        return self

    def body(self):
        head = {} if self.api == "gemini" else {"model": self.model, "stream": self.stream}
        return (
            head
            | {HISTORY_KEYS[self.api]: self.history}
            | ({"tools": TOOLS[self.api]} if self.tools else {})
            | self.extra
        )

    def request(self):
        url = self.url + path_of(self.api, self.stream, self.model)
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


_READERS = {"chat": _read_chat, "responses": _read_responses, "messages": _read_messages, "gemini": _read_gemini}
_WRITERS = {"chat": _write_chat, "responses": _write_responses, "messages": _write_messages, "gemini": _write_gemini}
