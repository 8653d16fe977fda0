"""OpenAI Chat Completions, compatible hosts, and the legacy Completions route."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from turnstop.apis import lenient_json
from turnstop.apis.base import EventKind, Reader, sse_event
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.lenient_json import Object, arguments, number, obj, objects, parse, result_text, text, texts, tokens
from turnstop.apis.openai import OpenAiApi
from turnstop.apis.text_fast_path import TextEvents
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

# These models reject a user message straight after a tool message.
_MISTRAL_FAMILY = re.compile(r"(mis|mix|codes|devs|magis|minis|pix)tral", re.IGNORECASE)


class Chat(OpenAiApi):
    name = "chat"
    layout = Layout("messages", "model tools functions max_completion_tokens max_tokens n stream stream_options")
    refusal_status = 402

    def prompt(self, document: Document, path: str) -> ModelRequest:
        entries: Sequence[HistoryItem] = History(document.items, _history_item)
        if not entries:
            entries = [HistoryItem("user", texts(document.get("prompt")), forbids_note=True)]
        cap = number(document.get("max_completion_tokens")) or number(document.get("max_tokens"))
        return ModelRequest(
            model=text(document.get("model")),
            entries=entries,
            system=b"",
            size=estimate_tokens(document.body),
            has_tools=document.has("tools") or document.has("functions"),
            output_cap=cap and cap * (number(document.get("n")) or 1),
        )

    def reader(self) -> Reader:
        return ChatReader()

    def add_note(self, document: Document, after: int, note: str) -> None:
        message = obj(document.item(after))
        if message.get("role") != "tool" or not _MISTRAL_FAMILY.search(text(document.get("model"))):
            document.insert_item(after + 1, {"role": "user", "content": note})
        elif isinstance(content := message.get("content"), list):
            document.replace_item(after, message | {"content": [*content, {"type": "text", "text": note}]})
        else:
            document.replace_item(after, message | {"content": f"{text(content)}\n\n{note}"})

    def forbid_tools(self, document: Document) -> None:
        document.set("tool_choice" if document.has("tools") else "function_call", "none")

    def ask_for_usage(self, document: Document) -> bool:
        options = obj(document.get("stream_options"))
        if not document.get("stream") or options.get("include_usage"):
            return False
        document.set("stream_options", options | {"include_usage": True})
        return True

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        return sse_event(self.error(status, code, message))


def _history_item(item: Any) -> HistoryItem:
    message = obj(item)
    role, content = message.get("role"), message.get("content")
    if role == "assistant":
        calls = [ToolCall(name, arguments(given), call_id) for _, call_id, name, given in _call_pieces(message) if name]
        return HistoryItem("model", texts(content), calls)
    if role in ("tool", "function"):
        return HistoryItem("user", results=[ToolResult(text(message.get("tool_call_id")), result_text(content))])
    return HistoryItem("user" if role == "user" else "system", texts(content))


def _call_pieces(message: Object) -> list[tuple[int | None, str, str, object]]:
    """The index, id, name and arguments of each call, or piece of one, in a message or a delta."""
    calls = objects(message.get("tool_calls"))
    if not calls and (legacy := message.get("function_call")):
        calls = [{"index": -1, "function": legacy}]
    pieces = []
    for call in calls:
        tool = obj(call.get("function") or call.get("custom"))
        index = call.get("index")
        given = tool.get("arguments", tool.get("input"))
        pieces.append((index if isinstance(index, int) else None, text(call.get("id")), text(tool.get("name")), given))
    return pieces


@dataclass
class _PartialCall:
    choice: int
    id: str
    name: str
    pieces: list[str] = field(default_factory=list)

    def is_followed_by(self, index: int | None, call_id: str, name: str) -> bool:
        """Whether a piece begins another call. Some hosts give no index, or the same one to every call."""
        if not name or (index is not None and call_id in ("", self.id)):
            return False
        return isinstance(parse("".join(self.pieces)), dict) or (not self.pieces and call_id not in ("", self.id))


class _TextDelta(Struct, gc=False):
    content: str
    tool_calls: None = None
    function_call: None = None
    reasoning_content: None = None
    reasoning: None = None


class _TextChoice(Struct, gc=False):
    delta: _TextDelta
    index: Literal[0] = 0
    text: None = None
    finish_reason: None = None


class _TextChunk(Struct, gc=False):
    choices: tuple[_TextChoice]
    model: str = ""
    usage: None = None
    x_groq: None = None
    error: None = None


_TEXT_CHUNKS = TextEvents(_TextChunk, head=b"data: ", marker=b'"content":"')


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._partial_calls: list[_PartialCall] = []
        self._latest: dict[tuple[int, int | None], _PartialCall] = {}
        self._finished = False

    def read_text_events(self, data: bytes) -> int:
        chunks, length = _TEXT_CHUNKS.leading(data)
        self.model = next((chunk.model for chunk in reversed(chunks) if chunk.model), self.model)
        self.add_text("".join([chunk.choices[0].delta.content for chunk in chunks]))
        return length

    def event(self, event: Object) -> EventKind:
        kind = EventKind.CONTENT
        for choice in (choices := objects(event.get("choices"))):
            if self._read_choice(choice, obj(choice.get("delta")), streamed=True) and len(choices) == 1:
                kind = EventKind.UNORDERED
        if self._read_metadata(event) and not choices and not self.failed:
            return EventKind.USAGE_ONLY
        return kind

    def other(self, data: bytes) -> EventKind:
        if data.strip() != b"[DONE]":
            return super().other(data)
        self.complete, self.call_open = True, False
        return EventKind.TERMINAL

    def ended(self) -> None:
        self.complete |= self._finished  # some hosts send no [DONE]

    def read_body(self, body: Object) -> None:
        for choice in objects(body.get("choices")):
            self._read_choice(choice, obj(choice.get("message")), streamed=False)
        self._read_metadata(body)
        self.complete = True

    def _read_metadata(self, event: Object) -> bool:
        """Read the model, error and usage. Returns whether the event has usage."""
        self.model = text(event.get("model")) or self.model
        if event.get("error"):
            self.failed = True
        if usage := event.get("usage") or obj(event.get("x_groq")).get("usage"):
            self._usage |= {key: value for key, value in obj(usage).items() if value is not None}
        return bool(usage)

    def _read_choice(self, choice: Object, message: Object, streamed: bool) -> bool:
        """Read one choice. Returns whether the choice holds only text."""
        position = number(choice.get("index")) or 0
        content = "".join(texts(message.get("content") or choice.get("text")))
        if position == 0:
            self.add_text(content)
        else:
            self.characters += len(content)
        self.characters += len(text(message.get("reasoning_content") or message.get("reasoning")))
        pieces = _call_pieces(message)
        for index, call_id, name, given in pieces:
            call = self._latest.get((position, index))
            if call is None or not streamed or call.is_followed_by(index, call_id, name):
                call = self._latest[position, index] = _PartialCall(position, call_id, name)
                self._partial_calls.append(call)
                self.calls_begun += 1
            call.id, call.name = call.id or call_id, call.name or name
            if given:
                piece = given if isinstance(given, str) else bytes(lenient_json.encode_ascii(given)).decode()
                call.pieces.append(piece)
                self.characters += len(piece)
            self.call_open = True  # only [DONE] shows that no more arguments will come
        if finish := choice.get("finish_reason"):
            self._finished = True
            self.answered = finish in ("stop", "eos", "end_turn")
        return bool(content) and not pieces and not finish

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(call.name, arguments("".join(call.pieces)), call.id, alternative=call.choice > 0)
            for call in sorted(self._partial_calls, key=lambda call: call.choice)
            if call.name
        ]

    def usage(self) -> Sequence[Usage]:
        usage = self._usage
        if number(usage.get("prompt_tokens")) is None and number(usage.get("total_tokens")) is None:
            return ()
        details, output = obj(usage.get("prompt_tokens_details")), tokens(usage, "completion_tokens")
        prompt = number(usage.get("prompt_tokens"))
        if prompt is None:
            prompt = max(0, tokens(usage, "total_tokens") - output)
        read = (
            tokens(details, "cached_tokens")
            or tokens(usage, "prompt_cache_hit_tokens")
            or tokens(usage, "num_cached_tokens")
        )
        # Some hosts leave reasoning tokens out of completion_tokens, but total_tokens always includes them.
        output = max(output, tokens(usage, "total_tokens") - prompt)
        return [Usage(prompt, output, read, tokens(details, "cache_write_tokens"))]
