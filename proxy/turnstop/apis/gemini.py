"""Gemini and Vertex `generateContent`. Requests may spell each key in camelCase or in snake_case."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from turnstop.apis import lenient_json, model_path
from turnstop.apis.base import Api, EventKind, Reader, above_budget, only_fields
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.lenient_json import Object, Raw, arguments, number, obj, objects, parse, result_text, text
from turnstop.apis.usage import UNKNOWN, count, dearest, is_unbelievable, label, merged, share
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_PATH_STEP = re.compile(r"""\[(\d{1,9})\]|\[['"](.*?)['"]\]|\.([^.\[]+)""")
_MAX_PATH_STEPS = 64
_METHOD = re.compile(r"(?::|%3A)\w+/*$", re.IGNORECASE)
_CAPS = ("maxOutputTokens", "max_output_tokens")
_COUNTED_FIELDS = "contents tools systemInstruction system_instruction generationConfig generation_config"
# By number too. Pages are priced as images.
_MODALITIES = {2: "IMAGE", 3: "VIDEO", 4: "AUDIO", 5: "IMAGE", "DOCUMENT": "IMAGE"}

# Streamed strings that are yet to be joined, by their container's id and their key: the container, and the pieces.
_Strings = dict[tuple[int, int | str], tuple[Any, list[str]]]


class Gemini(Api):
    name = "gemini"
    provider = "gemini"
    turn_paths = r"(?<!\dinternal):(stream)?generatecontent$"
    provider_paths = r"^/(upload/|download/)?v1(alpha|beta)/|^/v1/(models|tunedmodels)/[^/]+:\w+$"
    key_header = "x-goog-api-key"
    layout = Layout("contents", "tools generationConfig generation_config systemInstruction system_instruction")
    refusal_status = 400
    keep_alive = b"\n"
    pause_before_error = 0.03  # Google's JavaScript SDK detects an error only if it arrives in a read of its own

    def model(self, document: Document, path: str) -> str:
        return model_path.model_in(path)

    def prompt(self, document: Document, path: str) -> ModelRequest:
        config = obj(document.get(_config_key(document)))
        model, cap, candidates = self.model(document, path), _cap(config), _candidates(config)
        return ModelRequest(
            model=model,
            entries=History(document.items, _history_item),
            system=document.raw("systemInstruction") or document.raw("system_instruction"),
            tools=document.raw("tools"),
            size=estimate_tokens(document.body),
            has_tools=document.has("tools") and _offers_tools(document.raw("tools")),
            output_cap=cap and min(cap * candidates, lenient_json.MAX_TOKENS),
            min_output=candidates * above_budget(_thinking_budget(config), cap),
            choices=candidates,
            dearest=lambda part: _dearest(part, document, config, model),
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

    def cap_output(self, document: Document, tokens: int) -> None:
        config = obj(document.get(key := _config_key(document)))
        each, asked = max(1, tokens // _candidates(config)), _cap(config)
        if not asked or asked > each:
            document.set(key, config | dict.fromkeys([name for name in _CAPS if name in config] or _CAPS[:1], each))

    def replace_cap(self, fields: dict[str, Raw], error: bytes) -> bool:
        for key in fields.keys() & {"generationConfig", "generation_config"}:
            if _cap(config := obj(parse(fields[key]))):
                fields[key] = lenient_json.encode({name: config[name] for name in config if name not in _CAPS})
                return True
        return False

    def count_request(self, document: Document, path: str) -> tuple[str, bytes] | None:
        """Vertex takes a few of the request's fields, and the Gemini API the whole request in a wrapper."""
        count_path = _METHOD.sub(":countTokens", path)
        if "/publishers/" in path or "/projects/" in path:
            uses_cache = document.has("cachedContent") or document.has("cached_content")
            return None if uses_cache else (count_path, only_fields(document, _COUNTED_FIELDS))
        model = lenient_json.encode("models/" + model_path.model_in(path))
        request = lenient_json.join_object(lenient_json.split_object(document.to_bytes()) | {"model": model})
        return count_path, b'{"generateContentRequest":%b}' % request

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


def _config_key(document: Document) -> str:
    return "generation_config" if document.has("generation_config") else "generationConfig"


def _integer(value: object) -> int | None:
    """Google's JSON also takes an integer written as a string."""
    return number(parse(value) if isinstance(value, str) else value)


def _cap(config: Object) -> int | None:
    return _integer(config.get("maxOutputTokens") or config.get("max_output_tokens"))


def _thinking_budget(config: Object) -> int | None:
    thinking = obj(config.get("thinkingConfig") or config.get("thinking_config"))
    return _integer(thinking.get("thinkingBudget") or thinking.get("thinking_budget"))


def _candidates(config: Object) -> int:
    return _integer(config.get("candidateCount") or config.get("candidate_count")) or 1


def _dearest(part: bytes, document: Document, config: Object, model: str) -> Usage:
    by_default = ["image"] if "image" in model else []
    modalities = config.get("responseModalities") or config.get("response_modalities") or by_default
    tier = document.get("serviceTier") or document.get("service_tier")
    return dearest(part, tier, modalities)._replace(cache_write=0)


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
    texts, calls, results, thoughts = [], [], [], []
    given = content.get("parts")
    for part in objects(given if isinstance(given, list) else [given]):
        if call := obj(part.get("functionCall") or part.get("function_call")):
            calls.append(ToolCall(text(call.get("name")), arguments(call.get("args")), _call_id(call)))
        elif response := obj(part.get("functionResponse") or part.get("function_response")):
            results.append(_result(response))
        elif part.get("thought"):
            thoughts.append(text(part.get("text")))
        else:
            texts.append(text(part.get("text")))
    role: Literal["model", "user"] = "model" if content.get("role") == "model" else "user"
    return HistoryItem(role, texts, calls, results, reasoning="".join(thoughts))


class GeminiReader(Reader):
    """A stream has no terminal event: usage may follow the finish reason, and clients read to the stream's end."""

    def __init__(self) -> None:
        super().__init__()
        self._queries: set[str] = set()
        self._strings: _Strings = {}

    def event(self, event: Object) -> EventKind:
        self.model = text(event.get("modelVersion")) or self.model
        if usage := obj(event.get("usageMetadata")):
            self._read_usage(usage)
        self.failed |= bool(event.get("error"))
        self.complete |= bool(obj(event.get("promptFeedback")).get("blockReason"))
        for candidate in objects(event.get("candidates")):
            alternative = bool(candidate.get("index"))
            for part in objects(obj(candidate.get("content")).get("parts")):
                if "functionCall" in part:
                    self._call_part(obj(part["functionCall"]), alternative)
                elif alternative:
                    self.generated("other", text(part.get("text")))
                elif part.get("thought"):
                    self.add_reasoning(text(part.get("text")))
                else:
                    self.add_text(text(part.get("text")))
            if isinstance(queries := obj(candidate.get("groundingMetadata")).get("webSearchQueries"), list):
                self._queries.update(filter(None, map(text, queries)))
            if reason := candidate.get("finishReason"):
                self.complete, self.call_open = True, False
                self.answered = reason in ("STOP", 1)
                self.capped |= reason in ("MAX_TOKENS", 2)
        return EventKind.CONTENT

    def _read_usage(self, usage: Object) -> None:
        """Usage with a prompt count and a larger total is whole, so a count that it leaves out is zero."""
        prompt, total = usage.get("promptTokenCount"), usage.get("totalTokenCount")
        if isinstance(prompt, int) and isinstance(total, int) and 0 < prompt < total:
            self._usage = usage
        else:
            self._usage = merged(self._usage, usage)

    def read_body(self, body: Object) -> None:
        self.event(body)
        self.complete = True

    def _call_part(self, part: Object, alternative: bool) -> None:
        if name := text(part.get("name")):
            self._calls.append(ToolCall(name, arguments(part.get("args")), _call_id(part), alternative=alternative))
            self.calls_begun += 1
        for piece in objects(part.get("partialArgs")) if self._calls else ():
            _add_argument(self._calls[-1].arguments, piece, self._strings)
        encoded = bytes(lenient_json.encode_ascii(part)).decode()
        written = "".join(text(piece.get("stringValue")) for piece in objects(part.get("partialArgs"))) or encoded
        self.generated("arguments", written)
        self.characters += len(encoded) - len(written)
        self.call_open = part.get("willContinue") is True

    def calls(self) -> list[ToolCall]:
        while self._strings:
            (_, step), (container, pieces) = self._strings.popitem()
            container[step] = "".join(pieces)
        return super().calls()

    def usage(self) -> Sequence[Usage]:
        usage = self._usage
        prompt, output = self._totals()
        given, made = _by_modality(usage, "promptTokensDetails"), _by_modality(usage, "candidatesTokensDetails")
        tier = label(usage.get("serviceTier")) or label(usage.get("trafficType")).removeprefix("on_demand_")
        return [
            Usage(
                prompt,
                output,
                share(usage, "cachedContentTokenCount"),
                input_audio=given["AUDIO"],
                cache_read_audio=_by_modality(usage, "cacheTokensDetails")["AUDIO"],
                input_image=given["IMAGE"],
                output_audio=made["AUDIO"],
                output_image=made["IMAGE"] + made["VIDEO"],
                searches=len(self._queries),
                tier=tier,
            )
        ]

    def _totals(self) -> tuple[int, int]:
        """Google leaves out a count that is zero, so an absent output count is unknown only beside output."""
        usage, total = self._usage, self.total_tokens()
        prompt, thoughts = count(usage, "promptTokenCount"), share(usage, "thoughtsTokenCount")
        if prompt != UNKNOWN:
            prompt += share(usage, "toolUsePromptTokenCount")
        written = count(usage, "candidatesTokenCount")
        output = max(0, written) + thoughts
        is_missing = written == UNKNOWN and bool(self.text or self.calls_begun or (self.characters and not thoughts))
        if is_missing or is_unbelievable(usage, "candidatesTokenCount", "thoughtsTokenCount"):
            if prompt != UNKNOWN and total > prompt + output:
                return prompt, total - prompt
            return prompt, output if output > self.characters // 4 else UNKNOWN
        if prompt == UNKNOWN:
            return (total - output, output) if 0 < output <= total else (UNKNOWN, output or UNKNOWN)
        return prompt, output


def _by_modality(usage: Object, key: str) -> defaultdict[str, int]:
    counts: defaultdict[str, int] = defaultdict(int)
    for detail in objects(usage.get(key)):
        if isinstance(modality := detail.get("modality"), str | int):
            counts[_MODALITIES.get(modality, text(modality))] += share(detail, "tokenCount")
    return counts


def _add_argument(parent: Any, piece: Object, strings: _Strings) -> None:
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
        if following is None and isinstance(container[step], str) and isinstance(value, str):
            strings.setdefault((id(container), step), (container, [container[step]]))[1].append(value)
        elif following is None:
            strings.pop((id(container), step), None)
            container[step] = value
        elif container[step] is None:
            container[step] = [] if isinstance(following, int) else {}
        parent = container[step]
