"""OpenAI Responses."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from turnstop.apis.base import EventKind, Reader, above_budget, only_fields, sse_event
from turnstop.apis.document import Document, History, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.lenient_json import Object, Raw, arguments, number, obj, objects, result_text, text, texts
from turnstop.apis.openai import OpenAiApi, read_usage, requested_model
from turnstop.apis.text_fast_path import TextEvents
from turnstop.apis.usage import dearest, label, merged, searches
from turnstop.model import HistoryItem, ModelRequest, ToolCall, ToolResult, Usage

_NAMELESS_CALLS = ("local_shell_call", "shell_call", "computer_call", "apply_patch_call", "tool_search_call")
# xAI runs these tools on its server, though it streams them as custom tool calls.
_STORED_DAYS = 30
_X_SEARCHES = ("x_keyword_search", "x_semantic_search", "x_user_search", "x_thread_fetch")
_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")
_MIN_OUTPUT = 16
_COUNTED_FIELDS = (
    "model input instructions conversation previous_response_id tools tool_choice parallel_tool_calls personality"
    " reasoning text truncation"
)


class Responses(OpenAiApi):
    name = "responses"
    turn_paths = r"/responses(/compact)?$"
    layout = Layout(
        "input",
        "model instructions prompt tools max_output_tokens conversation previous_response_id background"
        " store reasoning stream",
    )
    refusal_status = 400
    keep_alive = sse_event({"type": "keepalive"}, "keepalive")

    def prompt(self, document: Document, path: str) -> ModelRequest:
        given = document.get("conversation")
        conversation = text(given) or text(obj(given).get("id"))
        in_first_item = bool(document.items) and bool(obj(document.item(0)).get("tools"))
        return ModelRequest(
            model=requested_model(document, path),
            entries=History(document.items, _history_item),
            system=document.raw("instructions"),
            tools=bytes(document.items[0]) if in_first_item else document.raw("tools"),
            size=estimate_tokens(document.body),
            has_tools=document.has("tools")
            or in_first_item
            or document.has("prompt"),  # a stored prompt may have tools
            output_cap=(cap := number(document.get("max_output_tokens"))),
            min_output=max(_MIN_OUTPUT, above_budget(number(obj(document.get("reasoning")).get("max_tokens")), cap)),
            dearest=lambda part: dearest(part, document.get("service_tier")),
            continues=text(document.get("previous_response_id")) or conversation,
            conversation=conversation,
            stored_days=_STORED_DAYS if conversation or document.get("store") is not False else 0,
            compaction=path.rstrip("/").endswith("/compact"),
            background=document.get("background") is True,
        )

    def reader(self) -> Reader:
        return ResponsesReader()

    def add_note(self, document: Document, after: int, note: str) -> None:
        if isinstance(item := document.item(after), str):
            document.replace_item(after, {"role": "user", "content": item})
        message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": note}]}
        document.insert_item(after + 1, message)

    def forbid_tools(self, document: Document) -> None:
        document.set("tool_choice", "none")

    def cap_output(self, document: Document, tokens: int) -> None:
        cap, asked = max(_MIN_OUTPUT, tokens), number(document.get("max_output_tokens"))
        if not asked or asked > cap:
            document.set("max_output_tokens", cap)

    def replace_cap(self, fields: dict[str, Raw], error: bytes) -> bool:
        return fields.pop("max_output_tokens", None) is not None

    def count_request(self, document: Document, path: str) -> tuple[str, bytes] | None:
        if not path.endswith("/responses") or document.has("prompt"):  # the count route takes no stored prompt
            return None
        return path + "/input_tokens", only_fields(document, _COUNTED_FIELDS)

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        """Codex retries on any code but `invalid_prompt`; the openai SDK raises only on a top-level `error`."""
        error = {"code": "server_error" if status >= 500 else "invalid_prompt", "message": message}
        response = {"id": reader.id, "object": "response", "status": "failed", "output": [], "error": error}
        sequence = reader.sequence + 1 if isinstance(reader, ResponsesReader) else 0
        event = {"type": "response.failed", "sequence_number": sequence, "response": response}
        return sse_event(event | self.error(status, code, message), "response.failed")


def _call(item: Object) -> ToolCall | None:
    """The tool call in an item, if the client is the one to run it."""
    kind, name = item.get("type"), text(item.get("name"))
    call_id, namespace = text(item.get("call_id")), text(item.get("namespace"))
    if kind == "function_call":
        return ToolCall(name, arguments(item.get("arguments")), call_id, namespace)
    if kind == "custom_tool_call" and name not in _X_SEARCHES:
        return ToolCall(name, item.get("input") or "", call_id, namespace)
    if kind not in _NAMELESS_CALLS or text(obj(item.get("environment")).get("type")).startswith("container"):
        return None
    if kind == "tool_search_call" and item.get("execution") != "client":
        return None
    given = item.get("action") or item.get("actions") or item.get("operation") or item.get("arguments")
    return ToolCall(kind, arguments(given), call_id)


def _reasoning(item: Object) -> str:
    return "".join([*texts(item.get("summary")), *texts(item.get("content"))])


def _history_item(given: Any) -> HistoryItem:
    if isinstance(given, str):
        return HistoryItem("user", [given])
    item = obj(given)
    kind, role = text(item.get("type")), item.get("role")
    if call := _call(item):
        return HistoryItem("model", calls=[call])
    if kind.endswith("_output") and item.get("execution") != "server" and kind != "program_output":
        output = result_text(item.get("output", item.get("tools")))
        result = ToolResult(text(item.get("call_id")), output, item.get("status") == "failed")
        return HistoryItem("user", results=[result])
    if role == "assistant":
        return HistoryItem("model", texts(item.get("content")))
    if kind == "item_reference" or (not kind and not role and "id" in item):
        return HistoryItem("model", reference=text(item.get("id")))
    if kind in _COMPACTIONS:
        return HistoryItem("model", reference=text(item.get("id") or item.get("encrypted_content")))
    if kind == "reasoning":
        return HistoryItem("model", reasoning=_reasoning(item))
    if kind.endswith(("_call", "_output")):
        return HistoryItem("model")
    return HistoryItem("user" if role == "user" else "system", texts(item.get("content")))


class _TextEvent(Struct, gc=False):
    type: Literal["response.output_text.delta"]
    delta: str
    sequence_number: int


_TEXT_EVENTS = TextEvents(_TextEvent, head=b"event: response.output_text.delta\ndata: ", marker=b'output_text.delta"')


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self.sequence = -1
        self._open: set[int | None] = set()
        self._awaits_approval = False
        self._tier = ""
        self._searches = 0

    def read_text_events(self, data: bytes) -> int:
        events, length = _TEXT_EVENTS.leading(data)
        if events:
            self.sequence = events[-1].sequence_number
            self.add_text("".join([event.delta for event in events]))
        return length

    def event(self, event: Object) -> EventKind:
        kind = text(event.get("type"))
        self.sequence = number(event.get("sequence_number")) or self.sequence + 1
        if kind == "response.output_text.delta":
            self.add_text(text(event.get("delta")))
        elif kind.endswith("audio.delta"):  # silence repeats itself
            self.characters += len(text(event.get("delta")))
        elif kind.endswith(".delta"):
            self.generated("reasoning" if "reasoning" in kind else "arguments", text(event.get("delta")))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._item_event(obj(event.get("item")), number(event.get("output_index")), kind.endswith("done"))
        elif kind in _TERMINAL_EVENTS:
            self.read_body(obj(event.get("response")), status=kind.removeprefix("response."))
            return EventKind.TERMINAL
        elif kind == "error" or (not kind and event.get("error")):
            self.failed = True
        elif kind in ("keepalive", "ping"):
            return EventKind.UNORDERED
        elif response := obj(event.get("response")):
            self._read_metadata(response)
        return EventKind.CONTENT

    def _item_event(self, item: Object, index: int | None, done: bool) -> None:
        self.generating = True
        if _call(item) and index not in self._open:
            self._open.add(index)
            self.calls_begun += 1
        if done:
            self._open.discard(index)
            self._read_item(item, self._calls)
            self._searches += _is_search(item)
            if item.get("type") == "reasoning":
                self.keep_reasoning(_reasoning(item))
        self.call_open = bool(self._open)

    def _read_item(self, item: Object, calls: list[ToolCall]) -> None:
        kind = text(item.get("type"))
        if call := _call(item):
            calls.append(call)
        elif kind.endswith("_output") and (answered := item.get("call_id")):
            calls[:] = [call for call in calls if call.id != answered]  # the server ran that call
        self._awaits_approval |= kind == "mcp_approval_request"

    def _read_metadata(self, response: Object) -> None:
        self.id = text(response.get("id")) or self.id
        self.model = text(response.get("model")) or self.model
        self._usage = merged(self._usage, obj(response.get("usage")))
        self._tier = label(response.get("service_tier")) or self._tier
        if diagnostics := obj(response.get("prompt_cache_diagnostics")):
            self.cache_diagnosis = label(diagnostics.get("reason"))

    def read_body(self, body: Object, status: str = "") -> None:
        self._read_metadata(body)
        status = status or text(body.get("status"))
        calls: list[ToolCall] = []
        content, reasoning, searched = [], [], 0
        for item in objects(body.get("output")):
            self.generating = True
            self._read_item(item, calls)
            searched += _is_search(item)
            if item.get("type") == "message" and item.get("role") != "user":  # a compaction repeats the user's
                content += texts(item.get("content"))
            elif item.get("type") == "reasoning":
                reasoning.append(_reasoning(item))
        billed = searches(obj(body.get("tool_usage")).get("web_search"), "num_requests")
        self._searches = billed or max(searched, self._searches)
        if len(calls) > len(self._calls):  # the terminal event can hold items that were never streamed
            self._calls = calls
        if not self.text:
            self.add_text("".join(content))
        if not self.reasoning:
            self.add_reasoning("".join(reasoning))
        cause = obj(body.get("incomplete_details")).get("reason")
        self.capped = status == "incomplete" and cause in ("max_output_tokens", "max_tokens", None)
        self.failed |= status == "failed" or bool(body.get("error"))
        self.answered = status == "completed" and not self._awaits_approval
        self.complete, self.call_open = status not in ("queued", "in_progress"), False

    def usage(self) -> Sequence[Usage]:
        return [read_usage(self._usage, self._tier, self._searches)]


def _is_search(item: Object) -> bool:
    """Opening a page and finding text in it are web search calls too, but have no fee."""
    return item.get("type") == "web_search_call" and obj(item.get("action")).get("type", "search") == "search"
