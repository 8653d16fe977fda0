"""Gemini Interactions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from turnstop.apis import lenient_json
from turnstop.apis.base import Api, EventKind, Reader, sse_event
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.lenient_json import Object, Raw, arguments, number, obj, objects, parse, result_text, text, texts
from turnstop.apis.usage import UNKNOWN, count, dearest, is_unbelievable, label, merged, searches, share
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

_STORED_DAYS = 55
_CONFIG, _CAP = "generation_config", "max_output_tokens"
_CONTENTS = ("text", "image", "audio", "video", "document")  # `input` may be a list of these in place of steps


def _works_out_of_sight(body: bytes) -> bool:
    try:
        document = Document(body, Interactions.layout)
    except (ValueError, RecursionError):
        return False
    return document.has("background") or document.has("agent")


class Interactions(Api):
    name = "interactions"
    provider = "gemini"
    turn_paths = r"/interactions$"
    provider_paths = r"^/v1/interactions(/|$)"
    key_header = "x-goog-api-key"
    is_unmetered = staticmethod(_works_out_of_sight)
    layout = Layout("input", f"model system_instruction tools {_CONFIG} previous_interaction_id background agent store")
    refusal_status = 400

    def prompt(self, document: Document, path: str) -> ModelRequest:
        return ModelRequest(
            model=text(document.get("model")),
            entries=History(document.items, _history_item),
            system=document.raw("system_instruction"),
            tools=document.raw("tools"),
            size=estimate_tokens(document.body),
            has_tools=document.has("tools"),
            output_cap=number(obj(document.get(_CONFIG)).get(_CAP)) or None,
            dearest=lambda part: _dearest(part, document),
            continues=text(document.get("previous_interaction_id")),
            stored_days=_STORED_DAYS if document.get("store") is not False else 0,
            background=document.has("background") or document.has("agent"),  # in a body too large to look into first
        )

    def reader(self) -> Reader:
        return InteractionsReader()

    def add_note(self, document: Document, after: int, note: str) -> None:
        """In the form that the input has, since steps, turns and bare contents cannot be mixed."""
        item, content = document.item(after), {"type": "text", "text": note}
        if isinstance(item, str):
            document.replace_item(after, {"type": "text", "text": item}, content)
        elif obj(item).get("type") in _CONTENTS:
            document.insert_item(after + 1, content)
        else:
            head = {"role": "user"} if "role" in obj(item) else {"type": "user_input"}
            document.insert_item(after + 1, head | {"content": [content]})

    def forbid_tools(self, document: Document) -> None:
        document.set(_CONFIG, obj(document.get(_CONFIG)) | {"tool_choice": "none"})

    def cap_output(self, document: Document, tokens: int) -> None:
        config = obj(document.get(_CONFIG))
        if not (asked := number(config.get(_CAP))) or asked > tokens:
            document.set(_CONFIG, config | {_CAP: max(1, tokens)})

    def replace_cap(self, fields: dict[str, Raw], error: bytes) -> bool:
        config = obj(parse(fields.get(_CONFIG, b"")))
        if had_cap := config.pop(_CAP, None) is not None:
            fields[_CONFIG] = lenient_json.encode(config)
        return had_cap

    def error(self, status: int, code: str, message: str) -> Object:
        return {"error": {"code": code, "message": message}}

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        return sse_event({"event_type": "error"} | self.error(status, code, message), "error")


def _dearest(part: bytes, document: Document) -> Usage:
    by_default = ["image"] if "image" in text(document.get("model")) else []
    modalities = document.get("response_modalities") or by_default
    return dearest(part, document.get("service_tier"), modalities)._replace(cache_write=0)


def _call(step: Object) -> ToolCall:
    return ToolCall(text(step.get("name")), arguments(step.get("arguments")), text(step.get("id")))


def _history_item(item: Any) -> HistoryItem:
    if isinstance(item, str):
        return HistoryItem("user", [item])
    step = obj(item)
    kind, parts = text(step.get("type")), [step, *objects(step.get("content"))]
    said = texts(step.get("content", [step]))
    if results := [part for part in parts if part.get("type") == "function_result"]:
        return HistoryItem("user", said, results=list(map(_result, results)))
    if kind in ("user_input", *_CONTENTS) or step.get("role") == "user":
        return HistoryItem("user", said)
    calls = [_call(part) for part in parts if part.get("type") == "function_call"]
    return HistoryItem("model", said, calls, reasoning="".join(texts(step.get("summary"))))


def _result(step: Object) -> ToolResult:
    return ToolResult(text(step.get("call_id")), result_text(step.get("result")), step.get("is_error") is True)


class InteractionsReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int | None, tuple[ToolCall, list[str]]] = {}
        self._tier = ""

    def event(self, event: Object) -> EventKind:
        kind, index = event.get("event_type"), number(event.get("index"))
        if kind == "step.delta":
            delta = obj(event.get("delta"))
            self.add_text(text(delta.get("text")))
            self.add_reasoning(text(obj(delta.get("content")).get("text")))
            self.generated("arguments", piece := text(delta.get("arguments")))
            if index in self._open:
                self._open[index][1].append(piece)
        elif kind == "step.start":
            self._start_step(obj(event.get("step")), index)
        elif kind == "step.stop":
            self._stop_step(index)
        elif kind == "interaction.completed":
            self._finish(obj(event.get("interaction")))
            return EventKind.TERMINAL
        elif event.get("error"):
            self.failed = True
            return EventKind.TERMINAL
        else:
            self._read_metadata(obj(event.get("interaction")))
        self.call_open = bool(self._open)
        return EventKind.CONTENT

    def read_body(self, body: Object) -> None:
        self._finish(body)
        self.failed |= bool(body.get("error"))

    def _start_step(self, step: Object, index: int | None) -> None:
        self.generating = True
        if step.get("type") == "function_call":
            self._open[index] = (_call(step), [])
            self.calls_begun += 1
        elif step.get("type") == "model_output":
            self.add_text("".join(texts(step.get("content"))))
        self.add_reasoning("".join(texts(step.get("summary"))))

    def _stop_step(self, index: int | None) -> None:
        if index in self._open:
            call, pieces = self._open.pop(index)
            self._calls.append(replace(call, arguments=arguments(given)) if (given := "".join(pieces)) else call)

    def _finish(self, interaction: Object) -> None:
        for index, step in enumerate([] if self.generating else objects(interaction.get("steps"))):
            self._start_step(step, index)
        for unstopped in list(self._open):
            self._stop_step(unstopped)
        self._read_metadata(interaction)
        status = interaction.get("status")
        self.complete, self.call_open = status not in ("queued", "in_progress"), False
        self.answered = status == "completed" and not self._calls
        self.capped, self.failed = status == "incomplete", status == "failed"

    def _read_metadata(self, interaction: Object) -> None:
        self.id = text(interaction.get("id")) or self.id
        self.model = text(interaction.get("model")) or self.model
        self._usage = merged(self._usage, obj(interaction.get("usage")))
        self._tier = label(interaction.get("service_tier")) or self._tier

    def usage(self) -> Sequence[Usage]:
        usage = self._usage
        prompt, written = count(usage, "total_input_tokens"), count(usage, "total_output_tokens")
        output = max(0, written) + share(usage, "total_thought_tokens")
        is_missing = written == UNKNOWN and bool(self.text or self.calls_begun or not output)
        given, made = _by_modality(usage, "input"), _by_modality(usage, "output")
        grounding = [each for each in objects(usage.get("grounding_tool_count")) if each.get("type") == "google_search"]
        return [
            Usage(
                prompt if prompt == UNKNOWN else prompt + share(usage, "total_tool_use_tokens"),
                UNKNOWN if is_missing or is_unbelievable(usage, "total_thought_tokens") else output,
                share(usage, "total_cached_tokens"),
                input_audio=given["audio"],
                cache_read_audio=_by_modality(usage, "cached")["audio"],
                input_image=given["image"] + given["document"],
                output_audio=made["audio"],
                output_image=made["image"] + made["video"],
                searches=sum(searches(each, "count") for each in grounding),
                tier=self._tier,
            )
        ]


def _by_modality(usage: Object, part: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for detail in objects(usage.get(f"{part}_tokens_by_modality")):
        counts[label(detail.get("modality"))] += share(detail, "tokens")
    return counts
