"""Gemini and Vertex `generateContent`. Requests may spell each key in camelCase or in snake_case."""

import re
from collections.abc import Sequence
from typing import Any

from turnstop.apis import lenient_json, model_path
from turnstop.apis.base import Api, EventKind, Reader
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.lenient_json import Object, arguments, number, obj, objects, parse, result_text, text, tokens
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_PATH_STEP = re.compile(r"""\[(\d{1,9})\]|\[['"](.*?)['"]\]|\.([^.\[]+)""")
_MAX_PATH_STEPS = 64


class Gemini(Api):
    name = "gemini"
    provider = "gemini"
    layout = Layout("contents", "tools generationConfig generation_config systemInstruction system_instruction")
    refusal_status = 400
    pause_before_error = 0.03  # Google's JavaScript SDK detects an error only if it arrives in a read of its own

    def prompt(self, document: Document, path: str) -> ModelRequest:
        config = obj(document.get("generationConfig") or document.get("generation_config"))
        return ModelRequest(
            model=model_path.model_in(path),
            entries=History(document.items, _history_item),
            system=document.raw("systemInstruction") or document.raw("system_instruction"),
            size=estimate_tokens(document.body),
            has_tools=document.has("tools") and _offers_tools(document.raw("tools")),
            output_cap=number(config.get("maxOutputTokens") or config.get("max_output_tokens")),
        )

    def reader(self) -> Reader:
        return GeminiReader()

    def add_note(self, document: Document, after: int, note: str) -> None:
        document.insert_item(after + 1, {"role": "user", "parts": [{"text": note}]})

    def forbid_tools(self, document: Document) -> None:
        if b"eclarations" not in document.raw("tools"):  # Gemini rejects a function config if no function is declared
            return
        key = "tool_config" if document.raw("tool_config") else "toolConfig"
        config = {name: value for name, value in obj(document.get(key)).items() if name != "function_calling_config"}
        document.set(key, config | {"functionCallingConfig": {"mode": "NONE"}})

    def pin_model(self, document: Document, path: str, model: str) -> str:
        if document.has("model"):
            document.set("model", "models/" + model.removeprefix("models/"))
        return model_path.with_model(path, model)

    def error(self, status: int, code: str, message: str) -> Object:
        name = _STATUSES.get(status, "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        """Bare JSON, as Google sends it. Gemini CLI ignores an error that is framed as an event."""
        return lenient_json.dumps(self.error(status, code, message)) + b"\n"


def _offers_tools(tools: bytes) -> bool:
    """Whether any tool is declared. `[{"functionDeclarations": []}]` declares none."""
    return len(tools) > 64 or any(value != [] for tool in objects(parse(tools)) for value in tool.values())


def _call_id(part: Object) -> str:
    """The call's id without the `NAME__` prefix, which Gemini CLI adds in only some of its requests."""
    return text(part.get("id")).rpartition("__")[2]


def _result(part: Object) -> ToolResult:
    response = obj(part.get("response"))
    content = next(iter(response.values())) if len(response) == 1 else response
    media = result_text(part["parts"]) if "parts" in part else ""
    return ToolResult(_call_id(part), result_text(content) + media, bool(response.get("error")))


def _history_item(item: Any) -> HistoryItem:
    content = obj(item)
    texts, calls, results = [], [], []
    given = content.get("parts")
    for part in objects(given if isinstance(given, list) else [given]):
        if call := obj(part.get("functionCall") or part.get("function_call")):
            calls.append(ToolCall(text(call.get("name")), arguments(call.get("args")), _call_id(call)))
        elif response := obj(part.get("functionResponse") or part.get("function_response")):
            results.append(_result(response))
        elif not part.get("thought"):
            texts.append(text(part.get("text")))
    return HistoryItem("model" if content.get("role") == "model" else "user", texts, calls, results)


class GeminiReader(Reader):
    """A stream has no terminal event: usage may follow the finish reason, and clients read to the stream's end."""

    def event(self, event: Object) -> EventKind:
        self.model = text(event.get("modelVersion")) or self.model
        usage = {key: value for key, value in obj(event.get("usageMetadata")).items() if value is not None}
        # Usage with a prompt count and a total is complete, so it replaces earlier usage: missing counts are zero.
        self._usage = usage if {"promptTokenCount", "totalTokenCount"} <= usage.keys() else self._usage | usage
        self.failed |= bool(event.get("error"))
        self.complete |= bool(obj(event.get("promptFeedback")).get("blockReason"))
        for candidate in objects(event.get("candidates")):
            alternative = bool(candidate.get("index"))
            for part in objects(obj(candidate.get("content")).get("parts")):
                if "functionCall" in part:
                    self._call_part(obj(part["functionCall"]), alternative)
                elif part.get("thought") or alternative:
                    self.characters += len(text(part.get("text")))
                else:
                    self.add_text(text(part.get("text")))
            if reason := candidate.get("finishReason"):
                self.complete, self.call_open = True, False
                self.answered = reason in ("STOP", 1)
        return EventKind.CONTENT

    def read_body(self, body: Object) -> None:
        self.event(body)
        self.complete = True

    def _call_part(self, part: Object, alternative: bool) -> None:
        if name := text(part.get("name")):
            self._calls.append(ToolCall(name, arguments(part.get("args")), _call_id(part), alternative=alternative))
            self.calls_begun += 1
        for piece in objects(part.get("partialArgs")) if self._calls else ():
            _add_argument(self._calls[-1].arguments, piece)
        self.characters += len(lenient_json.encode_ascii(part))
        self.call_open = part.get("willContinue") is True

    def usage(self) -> Sequence[Usage]:
        usage = self._usage
        if not any(key.endswith("TokenCount") and number(value) is not None for key, value in usage.items()):
            return ()
        prompt = tokens(usage, "promptTokenCount") + tokens(usage, "toolUsePromptTokenCount")
        output = tokens(usage, "candidatesTokenCount") + tokens(usage, "thoughtsTokenCount")
        return [Usage(prompt, output, tokens(usage, "cachedContentTokenCount"))]


def _add_argument(parent: Any, piece: Object) -> None:
    """Add a streamed argument, which Vertex sends as a JSON path and a value. Strings at one path are joined."""
    found = _PATH_STEP.findall(text(piece.get("jsonPath")))[:_MAX_PATH_STEPS]
    steps: list[int | str] = [int(index) if index else quoted or plain for index, quoted, plain in found]
    value = next((piece[key] for key in ("stringValue", "numberValue", "boolValue") if key in piece), None)
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        if isinstance(parent, list) and isinstance(step, int) and step <= len(parent):
            parent.extend([None] * (step + 1 - len(parent)))
        elif isinstance(parent, dict) and isinstance(step, str):
            parent.setdefault(step, None)
        else:
            return
        container: Any = parent
        if following is None:
            joined = isinstance(container[step], str) and isinstance(value, str)
            container[step] = container[step] + value if joined else value
        elif container[step] is None:
            container[step] = [] if isinstance(following, int) else {}
        parent = container[step]
