"""Bedrock Converse."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnstop.apis import event_stream, lenient_json
from turnstop.apis.base import Api, EventKind, Reader, only_fields
from turnstop.apis.bedrock import BedrockApi, count_tokens, model_in
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.lenient_json import Object, Raw, arguments, number, obj, objects, parse, result_text, text, texts
from turnstop.apis.usage import UNKNOWN, count, dearest, is_unbelievable, label, merged, share
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

_CAPS = ("maxTokens", "max_new_tokens")  # Nova's own format takes either
_COUNTED_FIELDS = "messages system toolConfig additionalModelRequestFields"
_READ = ("cacheReadInputTokens", "cacheReadInputTokenCount")
_WRITE = ("cacheWriteInputTokens", "cacheWriteInputTokenCount")
_TAKE_TEXT_BESIDE_RESULTS = ("anthropic.", "amazon.nova")  # Llama, Mistral and Writer refuse it


class Converse(BedrockApi):
    name = "converse"
    turn_paths = r"/model/.+/converse(-stream)?$"
    provider_paths = r"^/(model|guardrail|guardrail-checks|async-invoke|inference-profiles)(/|$)"
    support_paths = r"/guardrail/.+/apply$|/guardrail-checks/invoke$"
    layout = Layout("messages", "system toolConfig inferenceConfig additionalModelRequestFields")

    def __init__(self, path: str = "") -> None:
        self._path = path

    def for_body(self, body: bytes, path: str) -> Api:
        return Converse(path)

    def prompt(self, document: Document, path: str) -> ModelRequest:
        cap = _cap(obj(document.get("inferenceConfig")))
        return ModelRequest(
            model=model_in(path),
            entries=History(document.items, _history_item),
            system=document.raw("system"),
            tools=document.raw("toolConfig"),
            size=estimate_tokens(document.body),
            has_tools=document.has("toolConfig"),
            output_cap=cap,
            min_output=_min_output(document, cap),
            dearest=lambda part: _dearest(part, document),
        )

    def reader(self) -> Reader:
        return ConverseReader()

    def pin_model(self, document: Document, path: str, model: str) -> str:
        self._path = super().pin_model(document, path, model)
        return self._path

    def add_note(self, document: Document, after: int, note: str) -> None:
        """Roles must alternate, so the note joins the message: after its last result, or else inside that."""
        message = obj(document.item(after))
        blocks = objects(message.get("content"))
        results = [at for at, block in enumerate(blocks) if obj(block.get("toolResult"))]
        if not results or any(family in self._path for family in _TAKE_TEXT_BESIDE_RESULTS):
            blocks.insert(results[-1] + 1 if results else len(blocks), {"text": note})
        else:
            result = blocks[results[-1]]["toolResult"]
            result["content"] = [*objects(result.get("content")), {"text": note}]
        document.replace_item(after, message | {"content": blocks})

    def forbid_tools(self, document: Document) -> None:
        """Converse has no way to. A choice that demands a call is dropped, so that the model may answer."""
        config = obj(document.get("toolConfig"))
        if obj(config.pop("toolChoice", None)).keys() - {"auto"}:
            document.set("toolConfig", config)

    def cap_output(self, document: Document, tokens: int) -> None:
        config = obj(document.get("inferenceConfig"))
        cap = max(tokens, _min_output(document, asked := _cap(config)))
        if not asked or asked > cap:
            document.set("inferenceConfig", config | dict.fromkeys(config.keys() & _CAPS or _CAPS[:1], cap))

    def replace_cap(self, fields: dict[str, Raw], error: bytes) -> bool:
        config = obj(parse(fields.get("inferenceConfig", b"")))
        if had_cap := config.pop(_CAPS[0], None) is not None:
            fields["inferenceConfig"] = lenient_json.encode(config)
        return had_cap

    def recap(self, body: bytes, error: bytes) -> bytes | None:
        """A stored prompt has its own `inferenceConfig`, and takes none from a request."""
        if ":prompt/" not in model_in(self._path):
            return super().recap(body, error)
        fields = lenient_json.split_object(body)
        return None if fields.pop("inferenceConfig", None) is None else lenient_json.join_object(fields)

    def count_request(self, document: Document, path: str) -> tuple[str, bytes] | None:
        return count_tokens(path, "converse", only_fields(document, _COUNTED_FIELDS))


def _cap(config: Object) -> int | None:
    return number(config.get(_CAPS[0]) or config.get(_CAPS[1]))


def _min_output(document: Document, cap: int | None) -> int:
    """A cap must be above Claude's thinking budget, unless the client's is not."""
    fields = obj(document.get("additionalModelRequestFields"))
    thinking = obj(fields.get("thinking") or fields.get("reasoning_config"))
    above_budget = (number(thinking.get("budget_tokens")) or 0) + 1
    return min(above_budget, cap or above_budget)


def _dearest(part: bytes, document: Document) -> Usage:
    usage = dearest(part, _tier(obj(document.get("serviceTier"))))
    return usage._replace(cache_write=int(b'"cachePoint"' in part))


def _tier(given: Object) -> str:
    return label(given.get("type"))


def _call(block: Object) -> ToolCall | None:
    """The block's tool call, if the client is the one to run it."""
    use = obj(block.get("toolUse"))
    if not use or use.get("type") == "server_tool_use":
        return None
    return ToolCall(text(use.get("name")), arguments(use.get("input")), text(use.get("toolUseId")))


def _reasoning(block: Object) -> str:
    content = obj(block.get("reasoningContent"))
    return text(obj(content.get("reasoningText", content)).get("text"))


def _said(block: Object) -> str:
    if words := text(block.get("text")):
        return words
    guarded = obj(obj(block.get("guardContent")).get("text"))
    return text(guarded.get("text")) or "".join(texts(obj(block.get("citationsContent")).get("content")))


def _history_item(item: Any) -> HistoryItem:
    message = obj(item)
    blocks = objects(message.get("content"))
    said = [words for block in blocks if (words := _said(block))]
    if message.get("role") == "assistant":
        calls = [call for block in blocks if (call := _call(block))]
        return HistoryItem("model", said, calls, reasoning="".join(map(_reasoning, blocks)))
    results = [
        ToolResult(text(result.get("toolUseId")), _result_text(result), result.get("status") == "error")
        for block in blocks
        if (result := obj(block.get("toolResult")))
    ]
    return HistoryItem("user" if message.get("role") == "user" else "system", said, results=results)


def _result_text(result: Object) -> str:
    return result_text([block.get("json", block) for block in objects(result.get("content"))])


class _Text(Struct, gc=False, forbid_unknown_fields=True):
    text: str


class _TextDelta(Struct, gc=False):
    delta: _Text


_decode_text_deltas = msgspec.json.Decoder(_TextDelta).decode_lines


class ConverseReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int | None, tuple[ToolCall, list[str]]] = {}
        self._tier = ""

    def read_text_events(self, data: bytes) -> int:
        payloads, ends = event_stream.leading(data, b"contentBlockDelta")
        try:
            events = _decode_text_deltas(b"\n".join(payloads))
        except (ValueError, RecursionError):
            return 0
        self.add_text("".join([event.delta.text for event in events]))
        return ends[-1] if ends else 0

    def event(self, event: Object) -> EventKind:
        if event.get("error"):
            self.failed = True
            return EventKind.TERMINAL
        if part := obj(event.get("contentBlockDelta")):
            delta = obj(part.get("delta"))
            self._read_words(delta)
            self.generated("arguments", piece := text(obj(delta.get("toolUse")).get("input")))
            if (index := number(part.get("contentBlockIndex"))) in self._open:
                self._open[index][1].append(piece)
        elif part := obj(event.get("contentBlockStart")):
            self.generating = True
            if call := _call(obj(part.get("start"))):
                self._open[number(part.get("contentBlockIndex"))] = (call, [])
                self.calls_begun += 1
        elif part := obj(event.get("contentBlockStop")):
            self._close(number(part.get("contentBlockIndex")))
        elif "messageStop" in event:
            for index in list(self._open):
                self._close(index)
            self._read_stop(obj(event["messageStop"]))
        elif "metadata" in event:
            self._read_metadata(obj(event["metadata"]))
        self.call_open = bool(self._open)
        if self.finished and ("metadata" in event or self._usage):
            self.complete = True
            return EventKind.TERMINAL
        return EventKind.CONTENT

    def read_body(self, body: Object) -> None:
        for block in objects(obj(obj(body.get("output")).get("message")).get("content")):
            self._read_words(block)
            if call := _call(block):
                self._calls.append(call)
                self.calls_begun += 1
        self._read_stop(body)
        self._read_metadata(body)
        self.complete, self.failed = True, "output" not in body and "message" in body

    def ended(self) -> None:
        self.complete |= self.finished

    def _read_words(self, block: Object) -> None:
        self.generating = True
        self.add_text(_said(block))
        self.add_reasoning(_reasoning(block))

    def _close(self, index: int | None) -> None:
        if index in self._open:
            call, pieces = self._open.pop(index)
            self._calls.append(replace(call, arguments=arguments("".join(pieces))))

    def _read_stop(self, fields: Object) -> None:
        reason, self.finished = fields.get("stopReason"), True
        self.answered = reason in ("end_turn", "stop_sequence", "guardrail_intervened", "content_filtered")
        self.capped = reason == "max_tokens"

    def _read_metadata(self, fields: Object) -> None:
        self._usage = merged(self._usage, obj(fields.get("usage")))
        self._tier = _tier(obj(fields.get("serviceTier"))) or self._tier
        self.model = text(obj(obj(fields.get("trace")).get("promptRouter")).get("invokedModelId")) or self.model

    def total_tokens(self) -> int:
        return count(self._usage, "totalTokens")

    def usage(self) -> Sequence[Usage]:
        usage = self._usage
        uncached, read, write = count(usage, "inputTokens"), share(usage, *_READ), share(usage, *_WRITE)
        prompt = UNKNOWN if uncached == UNKNOWN or is_unbelievable(usage, *_READ, *_WRITE) else uncached + read + write
        long = sum(share(part, "inputTokens") for part in objects(usage.get("cacheDetails")) if part.get("ttl") == "1h")
        return [Usage(prompt, count(usage, "outputTokens"), read, write, long, tier=self._tier)]
