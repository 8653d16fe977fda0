"""Anthropic Messages, directly and on Vertex."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from turnstop.apis import model_path
from turnstop.apis.base import Api, EventKind, Reader, above_budget, drop_fallbacks, only_fields, sse_event
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.lenient_json import Object, Raw, arguments, number, obj, objects, parse, result_text, text, texts
from turnstop.apis.text_fast_path import TextEvents
from turnstop.apis.usage import UNKNOWN, count, dearest, is_unbelievable, label, merged, reported_cost, searches, share
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

_STORED_DAYS = 30  # of a thread
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_COUNTED_FIELDS = "model messages system tools tool_choice thinking output_config context_management mcp_servers"
_INPUT, _READ, _WRITE = "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"


class Messages(Api):
    name = "messages"
    provider = "anthropic"
    turn_paths = r"/messages$|/anthropic/models/[^/]+:(stream)?rawpredict$"
    provider_paths = r"^/v1/(messages|complete)(/|$)|^/api/hello$"
    key_header = "x-api-key"
    layout = Layout("messages", "model system tools max_tokens thinking thread container compaction fallbacks")
    refusal_status = 402
    keep_alive = sse_event({"type": "ping"}, "ping")

    def prompt(self, document: Document, path: str) -> ModelRequest:
        continues = _continues(document)
        # A thread hides whether its calls were made from server-side code, which they can be only in a container.
        read = _item_without_note if continues and document.has("container") else _history_item
        entries, attempts = History(document.items, read), _attempts(document)
        caps = [cap for attempt in attempts if (cap := number(attempt.get("max_tokens"))) is not None]
        return ModelRequest(
            model=model_path.model_in(path) or text(document.get("model")),
            entries=entries,
            system=document.raw("system"),
            tools=(tools := document.raw("tools")),
            advisor=(advisor := _advisor(tools)),
            size=estimate_tokens(document.body),
            has_tools=document.has("tools") or bool(continues and any(entry.results for entry in entries[:2])),
            output_cap=max(caps, default=None),
            min_output=max(map(_min_output, attempts)),
            dearest=lambda part: _dearest(part, document)._replace(model=advisor),
            continues=continues,
            stored_days=_STORED_DAYS if document.has("thread") else 0,
            inherits_setup=bool(continues),
            compaction=document.has("compaction"),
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

    def cap_output(self, document: Document, tokens: int) -> None:
        """The thinking budget is left alone, since changing it loses the prompt cache."""
        first, *fallbacks = attempts = _attempts(document)
        cap = max(tokens, *map(_min_output, attempts))
        if (asked := number(first["max_tokens"])) is None or asked > cap:
            document.set("max_tokens", cap)
        if too_high := [attempt for attempt in fallbacks if (number(attempt.get("max_tokens")) or 0) > cap]:
            for attempt in too_high:
                attempt["max_tokens"] = cap
            document.set("fallbacks", fallbacks)

    def replace_cap(self, fields: dict[str, Raw], error: bytes) -> bool:
        return fields.pop("max_tokens", None) is not None

    def count_request(self, document: Document, path: str) -> tuple[str, bytes] | None:
        if not path.endswith("/messages") or _continues(document):  # the count route takes no thread
            return None
        return path + "/count_tokens", only_fields(document, _COUNTED_FIELDS)

    def pin_model(self, document: Document, path: str, model: str) -> str:
        if not model_path.model_in(path):
            return super().pin_model(document, path, model)
        drop_fallbacks(document)
        return model_path.with_model(path, model)

    def error(self, status: int, code: str, message: str) -> Object:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        return sse_event(self.error(status, code, message), "error")


def _continues(document: Document) -> str:
    return text(obj(document.get("thread")).get("previous_message_id"))


def _advisor(tools: bytes) -> str:
    declared = objects(parse(tools)) if b'"advisor_2' in tools else []
    return next((text(tool.get("model")) for tool in declared if text(tool.get("type")).startswith("advisor_")), "")


def _attempts(document: Document) -> list[Object]:
    """The output settings of the request, and then what each fallback model overrides."""
    first = {"max_tokens": document.get("max_tokens"), "thinking": document.get("thinking")}
    return [first, *objects(document.get("fallbacks"))]


def _min_output(attempt: Object) -> int:
    return above_budget(number(obj(attempt.get("thinking")).get("budget_tokens")), number(attempt.get("max_tokens")))


def _dearest(part: bytes, document: Document) -> Usage:
    speeds = [document.get("speed"), *(attempt.get("speed") for attempt in objects(document.get("fallbacks")))]
    usage = dearest(part)._replace(
        cache_write=int(b'"cache_control"' in part),
        speed="fast" if "fast" in speeds else "",
        region=label(document.get("inference_geo")),
    )
    return usage._replace(cache_write=1, cache_write_1h=1) if _continues(document) else usage  # its marks are hidden


def _said(block: Object) -> str:
    """A block's text. That of a compaction is its summary."""
    return text(block.get("content" if block.get("type") in ("compaction", "compaction_delta") else "text"))


def _call(block: Object) -> ToolCall:
    return ToolCall(text(block.get("name")), arguments(block.get("input")), text(block.get("id")))


def _history_item(item: Any) -> HistoryItem:
    message = obj(item)
    role, content = message.get("role"), message.get("content")
    blocks = objects(content)
    compactions = [block for block in blocks if block.get("type") == "compaction"]
    reference = (
        text(compactions[-1].get("signature") or compactions[-1].get("encrypted_content")) if compactions else ""
    )
    if role == "assistant" or (compactions and compactions == blocks):
        uses = [block for block in blocks if block.get("type") == "tool_use"]
        return HistoryItem(
            "model",
            [said for block in blocks if (said := _said(block))] if compactions else texts(content),
            [_call(use) for use in uses],
            # The results of calls made from server-side code must stand alone in their message.
            forbids_note=any(obj(use.get("caller")).get("type", "direct") != "direct" for use in uses),
            reference=reference,
            reasoning="".join([text(block.get("thinking")) for block in blocks]),
        )
    results = [
        ToolResult(text(block.get("tool_use_id")), result_text(block.get("content")), block.get("is_error") is True)
        for block in blocks
        if block.get("type") == "tool_result"
    ]
    return HistoryItem("user" if role == "user" else "system", texts(content), results=results, reference=reference)


def _item_without_note(item: Any) -> HistoryItem:
    entry = _history_item(item)
    return replace(entry, forbids_note=True) if entry.results else entry


class _TextDelta(Struct, gc=False):
    text: str
    partial_json: None = None
    thinking: None = None
    content: None = None


class TextEvent(Struct, gc=False):
    type: Literal["content_block_delta"]
    delta: _TextDelta


_TEXT_EVENTS = TextEvents(TextEvent, head=b"event: content_block_delta\ndata: ", marker=b'"text_delta"')


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int | None, tuple[ToolCall, list[str]]] = {}
        self._counted_at = 0  # the characters that had come when the output was last counted

    def read_text_events(self, data: bytes) -> int:
        events, length = _TEXT_EVENTS.leading(data)
        self.add_text("".join([event.delta.text for event in events]))
        return length

    def event(self, event: Object) -> EventKind:
        kind, index = event.get("type"), number(event.get("index"))
        if kind == "content_block_delta":
            delta = obj(event.get("delta"))
            self.add_text(_said(delta))
            self.add_reasoning(text(delta.get("thinking")))
            piece = text(delta.get("partial_json"))
            self.generated("arguments", piece)
            if index in self._open:
                self._open[index][1].append(piece)
        elif kind == "content_block_start":
            block = obj(event.get("content_block"))
            self._read_words(block)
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
        elif kind == "error" or (not kind and event.get("error")):
            self.failed = True
            return EventKind.TERMINAL
        elif kind == "ping":
            return EventKind.UNORDERED
        self.call_open = bool(self._open)
        return EventKind.CONTENT

    def read_body(self, body: Object) -> None:
        self._read_message(body)
        self.complete, self.failed = True, body.get("type") == "error" or bool(body.get("error"))

    def _read_words(self, block: Object) -> None:
        self.generating = True
        self.add_text(_said(block))
        self.add_reasoning(text(block.get("thinking")))

    def _read_message(self, message: Object) -> None:
        self.id = text(message.get("id")) or self.id
        self.model = text(message.get("model")) or self.model
        if diagnostics := obj(message.get("diagnostics")):
            self.cache_diagnosis = label(obj(diagnostics.get("cache_miss_reason")).get("type")) or self.cache_diagnosis
        if reason := message.get("stop_reason"):
            self.answered = reason in ("end_turn", "stop_sequence", "refusal")
            self.capped = reason == "max_tokens"
        for block in objects(message.get("content")):
            self._read_words(block)
            if block.get("type") == "tool_use":
                self._calls.append(_call(block))
                self.calls_begun += 1
        earlier, later = self._usage, obj(message.get("usage"))
        self._usage = merged(earlier, later)
        if earlier and later.get(_INPUT) == 0 and _prompt(later) >= _prompt(earlier):
            self._usage[_INPUT] = 0  # the tokens were found in the cache, so nothing is erased
        if count(later, "output_tokens") == count(self._usage, "output_tokens"):
            self._counted_at = self.characters

    def usage(self) -> Sequence[Usage]:
        report = self._usage
        # The top-level usage leaves out compactions and advisors; `iterations` includes them.
        *parts, last = map(self._part, objects(report.get("iterations")) or [report])
        # A stream opens with an output count of about 1. That is no count of what came after it.
        is_stale = self.complete and self.characters > self._counted_at and last.output <= self.characters // 4
        searched = searches(report.get("server_tool_use"), "web_search_requests")
        if (cost := reported_cost(report)) is not None or searched or is_stale:
            last = last._replace(output=UNKNOWN if is_stale else last.output, searches=searched, reported_cost=cost)
        return [*parts, last]

    def _part(self, part: Object) -> Usage:
        model = text(part.get("model"))
        return Usage(
            _prompt(part),
            count(part, "output_tokens"),
            share(part, _READ),
            share(part, _WRITE),
            share(obj(part.get("cache_creation")), "ephemeral_1h_input_tokens"),
            "" if model == self.model else model,
            tier=label(self._usage.get("service_tier")),
            speed="" if part.get("type") == "advisor_message" else label(self._usage.get("speed")),
            region=label(self._usage.get("inference_geo")),
        )


def _prompt(usage: Object) -> int:
    if (uncached := count(usage, _INPUT)) == UNKNOWN or is_unbelievable(usage, _READ, _WRITE):
        return UNKNOWN
    return uncached + share(usage, _READ) + share(usage, _WRITE)
