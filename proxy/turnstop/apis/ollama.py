"""Ollama's own API: `/api/chat` and `/api/generate`."""

from collections.abc import Sequence
from typing import Any

from turnstop.apis import lenient_json
from turnstop.apis.base import Api, EventKind, Reader
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.framing import BodyOrLines, Framer
from turnstop.apis.lenient_json import Object, arguments, number, obj, objects, parse, result_text, text, texts
from turnstop.apis.usage import UNKNOWN, count, share
from turnstop.digest import digest
from turnstop.model import FREE_HOST, HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

_FIELDS = "model system tools options stream"
_LOAD_BYTES = 4096


class _Lines(BodyOrLines):
    takes_error_event = True


class Ollama(Api):
    name = "ollama"
    provider = "ollama"
    turn_paths = r"/api/(chat|generate)$"
    provider_paths = r"^/api/(chat|generate|embed|embeddings|tags|show|ps|version|pull|push|create|copy|delete|blobs)\b"
    support_paths = r"/api/show$"
    key_header = "authorization"
    priced_at = FREE_HOST
    layout = Layout("messages", _FIELDS)
    refusal_status = 402
    stream_type = "application/x-ndjson"
    # Clients parse every line, so this is a piece of a reply that holds nothing.
    keep_alive = b'{"model":"","message":{"role":"assistant","content":""},"response":"","done":false}\n'

    def for_body(self, body: bytes, path: str) -> Api:
        return _GENERATE if "generate" in path.rstrip("/").rpartition("/")[2].lower() else self

    def is_turn(self, document: Document) -> bool:
        """With no messages and no prompt, a request loads or unloads a model. The server reads keys in any case."""
        if len(document.body) > _LOAD_BYTES:
            return True
        return any(
            value for key, value in obj(parse(document.body)).items() if key.casefold() in ("messages", "prompt")
        )

    def prompt(self, document: Document, path: str) -> ModelRequest:
        return ModelRequest(
            model=text(document.get("model")),
            entries=History(document.items, _history_item),
            system=document.raw("system"),
            tools=document.raw("tools"),
            size=estimate_tokens(document.body),
            has_tools=document.has("tools"),
            output_cap=_cap(document),
        )

    def reader(self) -> Reader:
        return OllamaReader()

    def framer(self, first_byte: bytes) -> Framer:
        return _Lines()

    def takes_keep_alives(self, document: Document, path: str, query: str) -> bool:
        return document.get("stream") is not False

    def add_note(self, document: Document, after: int, note: str) -> None:
        document.insert_item(after + 1, {"role": "user", "content": note})

    def forbid_tools(self, document: Document) -> None:
        """There is no `tool_choice`, so the tools have to go."""
        document.remove("tools")

    def cap_output(self, document: Document, tokens: int) -> None:
        if not (asked := _cap(document)) or asked > tokens:
            document.set("options", obj(document.get("options")) | {"num_predict": max(1, tokens)})

    def error(self, status: int, code: str, message: str) -> Object:
        return {"error": message}

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        return lenient_json.dumps(self.error(status, code, message)) + b"\n"


class _Generate(Ollama):
    """The prompt is the whole history. A reply's `context`, sent back, stands for all that came before."""

    layout = Layout("prompt", f"{_FIELDS} context raw suffix images")

    def prompt(self, document: Document, path: str) -> ModelRequest:
        request = super().prompt(document, path)
        verbatim = document.has("raw") or document.has("suffix")  # no template puts a note in its place
        images = digest(document.raw("images").decode("latin-1"))
        request.entries = [HistoryItem("user", texts(document.get("prompt")), forbids_note=verbatim, attached=images)]
        request.continues = _context_id(document.get("context"))
        return request

    def add_note(self, document: Document, after: int, note: str) -> None:
        document.set("prompt", f"{text(document.get('prompt'))}\n\n{note}")


_GENERATE = _Generate()


def _cap(document: Document) -> int | None:
    return number(obj(document.get("options")).get("num_predict")) or None


def _context_id(context: object) -> str:
    return digest(str(context)) if context and isinstance(context, list) else ""


def _calls(message: Object) -> list[ToolCall]:
    """Without their ids, which some servers do not give and the Python client drops."""
    functions = [obj(call.get("function")) for call in objects(message.get("tool_calls"))]
    return [ToolCall(text(function.get("name")), arguments(function.get("arguments"))) for function in functions]


def _history_item(item: Any) -> HistoryItem:
    message = obj(item)
    role, content = text(message.get("role")).lower(), message.get("content") or ""
    if role == "assistant":
        return HistoryItem("model", texts(content), _calls(message), reasoning=text(message.get("thinking")))
    if role == "tool":
        return HistoryItem("user", results=[ToolResult("", result_text([content, *_images(message)]))])
    return HistoryItem("user" if role == "user" else "system", texts(content))


def _images(message: Object) -> list[object]:
    return images if isinstance(images := message.get("images"), list) else []


class OllamaReader(Reader):
    def event(self, event: Object) -> EventKind:
        self.model = text(event.get("model")) or self.model
        if "remote_host" in event and not self.model.endswith("cloud"):  # a local name may stand for a cloud model
            self.model += "-cloud" if ":" in self.model else ":cloud"
        message = obj(event.get("message"))
        self.add_text(text(message.get("content")) or text(event.get("response")))
        self.add_reasoning(text(message.get("thinking")) or text(event.get("thinking")))
        for call in _calls(message) or _calls(event):
            self._calls.append(call)
            self.calls_begun += 1
            self.generated("arguments", bytes(lenient_json.encode_ascii(call.arguments)).decode())
        if event.get("error"):
            self.failed = True
            return EventKind.TERMINAL
        if event.get("done") is not True:
            return EventKind.CONTENT
        self._usage, self.id, self.complete = event, _context_id(event.get("context")), True
        self.capped = event.get("done_reason") == "length"
        self.answered = not (self.capped or self._calls)
        return EventKind.TERMINAL

    def read_body(self, body: Object) -> None:
        self.event(body)

    def usage(self) -> Sequence[Usage]:
        """The server leaves out a count that is zero, so one that is missing beside the other is no unknown."""
        usage = self._usage
        prompt, output = count(usage, "prompt_eval_count"), count(usage, "eval_count")
        if "prompt_eval_count" not in usage and output != UNKNOWN:
            prompt = 0
        elif "eval_count" not in usage and prompt != UNKNOWN and not self.has_output:
            output = 0
        return [Usage(prompt, output, share(usage, "prompt_eval_cached_count"))]
