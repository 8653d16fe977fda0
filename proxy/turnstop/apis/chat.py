"""OpenAI Chat Completions, compatible hosts, and the legacy Completions route."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from turnstop.apis import lenient_json
from turnstop.apis.base import EventKind, Reader, above_budget, sse_event
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.framing import JsonArray
from turnstop.apis.lenient_json import Object, Raw, arguments, number, obj, objects, parse, result_text, text, texts
from turnstop.apis.openai import OpenAiApi, read_usage, requested_model
from turnstop.apis.text_fast_path import TextEvents
from turnstop.apis.usage import UNKNOWN, dearest, label, merged
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

# These models reject a user message straight after a tool message.
_MISTRAL_FAMILY = re.compile(r"(mis|mix|codes|devs|magis|minis|pix)tral", re.IGNORECASE)
_CAPS = _NEW_CAP, _OLD_CAP = "max_completion_tokens", "max_tokens"
# OpenAI's reasoning models reject the older cap. Other hosts all know it, and some ignore the newer in silence.
_OPENAI_FAMILY = re.compile(r"(?:^|/)(?:(?:chat)?gpt-(?!oss)|o\d)", re.IGNORECASE)
_UNKNOWN_FIELD = re.compile(
    rb"unsupported|not supported|unknown|unrecogni|unexpected|extra|not permitted", re.IGNORECASE
)


class Chat(OpenAiApi):
    name = "chat"
    turn_paths = r"/completions$"
    provider_paths = (
        r"^(/v1)?/(chat|completions|responses|conversations|embeddings|moderations|audio|images|videos|batches"
        r"|fine_tuning|vector_stores|uploads|assistants|threads|realtime)(/|$)"
    )
    layout = Layout(
        "messages",
        "model tools functions max_completion_tokens max_tokens n best_of stream stream_options"
        " reasoning thinking thinking_budget extra_body",
    )
    refusal_status = 402

    def prompt(self, document: Document, path: str) -> ModelRequest:
        entries: Sequence[HistoryItem] = History(document.items, _history_item)
        if not entries:
            entries = [HistoryItem("user", texts(document.get("prompt")), forbids_note=True)]
        cap = max(number(document.get(key)) or 0 for key in _CAPS) or None  # a host may know only one of them
        choices = _choices(document)
        return ModelRequest(
            model=requested_model(document, path),
            entries=entries,
            system=b"",
            tools=document.raw("tools") or document.raw("functions"),
            size=estimate_tokens(document.body),
            has_tools=document.has("tools") or document.has("functions"),
            output_cap=cap and min(cap * choices, lenient_json.MAX_TOKENS),
            min_output=choices * above_budget(_reasoning_budget(document), cap),
            choices=choices,
            dearest=lambda part: dearest(part, document.get("service_tier"), document.get("modalities")),
        )

    def reader(self) -> Reader:
        return ChatReader()

    def model_of(self, document: Document) -> str:
        return text(document.get("model"))

    def add_note(self, document: Document, after: int, note: str) -> None:
        message = obj(document.item(after))
        if message.get("role") != "tool" or not _MISTRAL_FAMILY.search(self.model_of(document)):
            document.insert_item(after + 1, {"role": "user", "content": note})
        elif isinstance(content := message.get("content"), list):
            document.replace_item(after, message | {"content": [*content, {"type": "text", "text": note}]})
        else:
            document.replace_item(after, message | {"content": f"{text(content)}\n\n{note}"})

    def forbid_tools(self, document: Document) -> None:
        document.set("tool_choice" if document.has("tools") else "function_call", "none")

    def cap_output(self, document: Document, tokens: int) -> None:
        each = max(1, tokens // _choices(document))
        asked = {key: cap for key in _CAPS if (cap := number(document.get(key)))}
        for key in asked:
            if asked[key] > each:
                document.set(key, each)
        if not asked:
            is_new = document.items and _OPENAI_FAMILY.search(self.model_of(document))
            document.set(_NEW_CAP if is_new else _OLD_CAP, each)

    def replace_cap(self, fields: dict[str, Raw], error: bytes) -> bool:
        for key, other in (_CAPS, _CAPS[::-1]):
            if key in fields and number(parse(fields[key])):
                cap = fields.pop(key)
                if _UNKNOWN_FIELD.search(error):
                    fields[other] = cap
                return True
        return False

    def ask_for_usage(self, document: Document) -> bool:
        options = obj(document.get("stream_options"))
        if not document.get("stream") or options.get("include_usage"):
            return False
        document.set("stream_options", options | {"include_usage": True})
        return True

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        return sse_event(self.error(status, code, message))


def _choices(document: Document) -> int:
    """How many replies share the bill. The legacy route takes a batch of prompts, each a text or a list of tokens."""
    batch = None if document.items else document.get("prompt")
    prompts = len(batch) if batch and isinstance(batch, list) and isinstance(batch[0], str | list) else 1
    return prompts * max(number(document.get("n")) or 1, number(document.get("best_of")) or 1)


def _reasoning_budget(document: Document) -> int | None:
    """As OpenRouter, Anthropic, Alibaba and Google name it."""
    google = obj(obj(obj(document.get("extra_body")).get("google")).get("thinking_config"))
    return (
        number(obj(document.get("reasoning")).get("max_tokens"))
        or number(obj(document.get("thinking")).get("budget_tokens"))
        or number(document.get("thinking_budget"))
        or number(google.get("thinking_budget"))
    )


def _reasoning(message: Object) -> str:
    return text(message.get("reasoning_content") or message.get("reasoning"))


def _history_item(item: Any) -> HistoryItem:
    message = obj(item)
    role, content = message.get("role"), message.get("content")
    if role == "assistant":
        calls = [ToolCall(name, arguments(given), call_id) for _, call_id, name, given in _call_pieces(message) if name]
        return HistoryItem("model", texts(content), calls, reasoning=_reasoning(message))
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
    _braces: JsonArray | None = field(default_factory=JsonArray, compare=False)  # None once the object has closed
    _scanned: int = 0  # pieces

    def is_followed_by(self, index: int | None, call_id: str, name: str, given: object) -> bool:
        """Whether a piece begins another call. Some hosts give no index, or one index and no id to every call."""
        if not name or (index is not None and call_id and call_id == self.id):
            return False
        if not self.pieces:
            return call_id not in ("", self.id)
        opens = isinstance(given, dict) or text(given).lstrip().startswith("{")
        if index is not None and not call_id and name == self.name and not opens:
            return False  # the name is only repeated
        may_be_whole = self.pieces[-1].rstrip()[-1:] in ("}", "")
        return may_be_whole and self._has_just_closed() and isinstance(parse("".join(self.pieces)), dict)

    def _has_just_closed(self) -> bool:
        """True at most once, since no piece mends an object that has closed. So the pieces are parsed only once."""
        new, self._scanned = "".join(self.pieces[self._scanned :]), len(self.pieces)
        if closed := bool(self._braces and self._braces.feed(new.encode(errors="replace"))):
            self._braces = None
        return closed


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
    usage: None = None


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
        self._tier = ""

    def read_text_events(self, data: bytes) -> int:
        chunks, length = _TEXT_CHUNKS.leading(data)
        text = ""
        for chunk in chunks:
            text += chunk.choices[0].delta.content
            self.model = chunk.model or self.model
        self.add_text(text)
        return length

    def event(self, event: Object) -> EventKind:
        kind = EventKind.CONTENT
        for choice in (choices := objects(event.get("choices"))):
            if self._read_choice(choice, obj(choice.get("delta")), streamed=True) and len(choices) == 1:
                kind = EventKind.UNORDERED
        has_usage = self._read_metadata(event)
        if choices or self.failed:
            return kind
        is_empty = event.get("choices") == [] and "prompt_filter_results" not in event  # Azure sends those unasked
        return EventKind.USAGE_ONLY if has_usage or is_empty else kind

    def other(self, data: bytes) -> EventKind:
        if data.strip() != b"[DONE]":
            return super().other(data)
        self.complete, self.call_open = True, False
        return EventKind.TERMINAL

    def ended(self) -> None:
        self.complete |= self.finished  # some hosts send no [DONE]

    def read_body(self, body: Object) -> None:
        for choice in objects(body.get("choices")):
            self._read_choice(choice, obj(choice.get("message")), streamed=False)
        self._read_metadata(body)
        self.complete = True

    def _read_metadata(self, event: Object) -> bool:
        """Read the model, error and usage. Returns whether the event has usage."""
        self.model = text(event.get("model")) or self.model
        if event.get("error") or event.get("object") == "error":
            self.failed = True
        if usage := event.get("usage") or obj(event.get("x_groq")).get("usage"):
            self._usage = merged(self._usage, obj(usage))
        if tier := event.get("service_tier"):
            self._tier = label(tier)
        return bool(usage)

    def _read_choice(self, choice: Object, message: Object, streamed: bool) -> bool:
        """Read one choice. Returns whether the choice holds only text."""
        position = number(choice.get("index")) or 0
        content = "".join(texts(message.get("content") or choice.get("text")))
        if position == 0:
            self.add_text(content)
            self.add_reasoning(_reasoning(message))
        else:
            self.generated("other", content + _reasoning(message))
        if usage := choice.get("usage"):  # Moonshot
            self._usage = merged(self._usage, obj(usage))
        pieces = _call_pieces(message)
        for index, call_id, name, given in pieces:
            call = self._latest.get((position, index))
            if call is None or not streamed or call.is_followed_by(index, call_id, name, given):
                call = self._latest[position, index] = _PartialCall(position, call_id, name)
                self._partial_calls.append(call)
                self.calls_begun += 1
            call.id, call.name = call.id or call_id, call.name or name
            if given:
                piece = given if isinstance(given, str) else bytes(lenient_json.encode_ascii(given)).decode()
                call.pieces.append(piece)
                self.generated("arguments", piece)
            self.call_open = True  # only [DONE] shows that no more arguments will come
        if finish := choice.get("finish_reason"):
            self.finished = True
            self.answered = finish in ("stop", "eos", "end_turn")
            self.capped |= finish in ("length", "max_tokens")
        return bool(content) and not pieces and not finish

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(call.name, arguments("".join(call.pieces)), call.id, alternative=call.choice > 0)
            for call in sorted(self._partial_calls, key=lambda call: call.choice)
            if call.name
        ]

    def usage(self) -> Sequence[Usage]:
        usage = read_usage(self._usage, self._tier)
        if usage.prompt == usage.output == 0 and self.has_output:  # a host that does not count
            return [usage._replace(prompt=UNKNOWN, output=UNKNOWN, reported_cost=usage.reported_cost or None)]
        return [usage]
