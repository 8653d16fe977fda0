"""Anthropic Messages, directly and on Vertex."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from turnstop.apis import model_path
from turnstop.apis.base import Api, EventKind, Reader, sse_event
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.lenient_json import Object, arguments, number, obj, objects, result_text, text, texts, tokens
from turnstop.apis.text_fast_path import TextEvents
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Messages(Api):
    name = "messages"
    provider = "anthropic"
    layout = Layout("messages", "model system tools max_tokens")
    refusal_status = 402

    def prompt(self, document: Document, path: str) -> ModelRequest:
        return ModelRequest(
            model=model_path.model_in(path) or text(document.get("model")),
            entries=History(document.items, _history_item),
            system=document.raw("system"),
            size=estimate_tokens(document.body),
            has_tools=document.has("tools"),
            output_cap=number(document.get("max_tokens")),
        )

    def reader(self) -> Reader:
        return MessagesReader()

    def add_note(self, document: Document, after: int, note: str) -> None:
        """Put the note straight after the tool results, so that text which the client appends cannot move it."""
        message = obj(document.item(after))
        content = message.get("content")
        blocks = list(content) if isinstance(content, list) else [{"type": "text", "text": text(content)}]
        results = [at for at, block in enumerate(blocks) if obj(block).get("type") == "tool_result"]
        blocks.insert(results[-1] + 1 if results else len(blocks), {"type": "text", "text": note})
        document.replace_item(after, message | {"content": blocks})

    def forbid_tools(self, document: Document) -> None:
        document.set("tool_choice", {"type": "none"})

    def pin_model(self, document: Document, path: str, model: str) -> str:
        if model_path.model_in(path):
            return model_path.with_model(path, model)
        return super().pin_model(document, path, model)

    def error(self, status: int, code: str, message: str) -> Object:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        return sse_event(self.error(status, code, message), "error")


def _call(block: Object) -> ToolCall:
    return ToolCall(text(block.get("name")), arguments(block.get("input")), text(block.get("id")))


def _history_item(item: Any) -> HistoryItem:
    message = obj(item)
    role, content = message.get("role"), message.get("content")
    if role == "assistant":
        uses = [block for block in objects(content) if block.get("type") == "tool_use"]
        # The results of calls made from server-side code must stand alone in their message.
        from_code = any(obj(use.get("caller")).get("type", "direct") != "direct" for use in uses)
        return HistoryItem("model", texts(content), [_call(use) for use in uses], forbids_note=from_code)
    results = [
        ToolResult(text(block.get("tool_use_id")), result_text(block.get("content")), block.get("is_error") is True)
        for block in objects(content)
        if block.get("type") == "tool_result"
    ]
    return HistoryItem("user" if role == "user" else "system", texts(content), results=results)


class _TextDelta(Struct, gc=False):
    text: str
    partial_json: None = None
    thinking: None = None


class _TextEvent(Struct, gc=False):
    type: Literal["content_block_delta"]
    delta: _TextDelta


_TEXT_EVENTS = TextEvents(_TextEvent, head=b"event: content_block_delta\ndata: ", marker=b'"text_delta"')


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int | None, tuple[ToolCall, list[str]]] = {}

    def read_text_events(self, data: bytes) -> int:
        events, length = _TEXT_EVENTS.leading(data)
        self.add_text("".join([event.delta.text for event in events]))
        return length

    def event(self, event: Object) -> EventKind:
        kind, index = event.get("type"), number(event.get("index"))
        if kind == "content_block_delta":
            delta = obj(event.get("delta"))
            self.add_text(text(delta.get("text")))
            piece = text(delta.get("partial_json") or delta.get("thinking"))
            self.characters += len(piece)
            if index in self._open:
                self._open[index][1].append(piece)
        elif kind == "content_block_start":
            block = obj(event.get("content_block"))
            self.add_text(text(block.get("text")))
            if block.get("type") == "tool_use":
                self._open[index] = (_call(block), [])
                self.calls_begun += 1
        elif kind == "content_block_stop" and index in self._open:
            call, pieces = self._open.pop(index)
            if not event.get("incomplete"):
                given = "".join(pieces)
                self._calls.append(replace(call, arguments=arguments(given)) if given else call)
        elif kind == "message_start":
            self._read_message(obj(event.get("message")))
        elif kind == "message_delta":
            self._read_message({"usage": event.get("usage")} | obj(event.get("delta")))
        elif kind == "message_stop":
            self.complete = True
            return EventKind.TERMINAL
        elif kind == "error":
            self.failed = True
            return EventKind.TERMINAL
        elif kind == "ping":
            return EventKind.UNORDERED
        self.call_open = bool(self._open)
        return EventKind.CONTENT

    def read_body(self, body: Object) -> None:
        self._read_message(body)
        self.complete, self.failed = True, body.get("type") == "error"

    def _read_message(self, message: Object) -> None:
        self.model = text(message.get("model")) or self.model
        self._usage |= {key: value for key, value in obj(message.get("usage")).items() if value is not None}
        if reason := message.get("stop_reason"):
            self.answered = reason in ("end_turn", "stop_sequence", "refusal")
        for block in objects(message.get("content")):
            self.add_text(text(block.get("text")))
            if block.get("type") == "tool_use":
                self._calls.append(_call(block))
                self.calls_begun += 1

    def usage(self) -> Sequence[Usage]:
        if number(self._usage.get("input_tokens")) is None:
            return ()
        # The top-level usage leaves out compactions and advisors; `iterations` includes them.
        return [_usage(part) for part in objects(self._usage.get("iterations")) or [self._usage]]


def _usage(part: Object) -> Usage:
    read, write = tokens(part, "cache_read_input_tokens"), tokens(part, "cache_creation_input_tokens")
    write_1h = tokens(obj(part.get("cache_creation")), "ephemeral_1h_input_tokens")
    prompt = tokens(part, "input_tokens") + read + write
    return Usage(prompt, tokens(part, "output_tokens"), read, write, write_1h, text(part.get("model")))
