"""What a wire format provides: an Api for requests and errors, and a Reader for each reply."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import ClassVar, Literal

from turnstop.apis import lenient_json
from turnstop.apis.document import Document, Layout
from turnstop.apis.framing import Framer, JsonArray, ServerSentEvents, WholeBody
from turnstop.apis.lenient_json import Object, Raw, obj
from turnstop.apis.usage import UNKNOWN, count
from turnstop.model import ModelRequest, Reply, ToolCall, Usage

_MAX_TEXT, _MAX_TEXT_END = 4096, 1024
_TOO_LONG_FOR_ZERO = 1000  # characters; beside more, an output count of 0 is a placeholder
_ABOUT_THE_CAP = re.compile(
    rb"max(?:imum |_?)(?:output_?|completion_|new_)?tokens|context (?:length|window)|request too large",
    re.IGNORECASE,
)
_CACHE_COUNT = re.compile(rb'ache\w*":\d')


Output = Literal["text", "reasoning", "arguments", "other"]


class EventKind(Enum):
    """What a stream event means for the order in which it may be sent."""

    CONTENT = auto()  # stays in order
    UNORDERED = auto()  # may be sent ahead of tool calls that are held back
    USAGE_ONLY = auto()  # exists only because usage was asked for, though it may hold none
    TERMINAL = auto()  # the client acts on this event, so the turn is stored first


class Reader(ABC):
    """Collects the usage, text and tool calls of one reply. No JSON object may make a method raise."""

    def __init__(self) -> None:
        self.model = self.id = self.text = self.text_end = self.reasoning = self.cache_diagnosis = ""
        self.characters = 0  # of everything generated, for an estimate
        self.calls_begun = 0
        self.call_open = False
        self.complete = self.answered = self.failed = self.capped = False
        self.finished = False  # the model has said why it ended, though the usage may be yet to come
        self.generating = False  # output has begun, though none of it may show
        self.watch: Callable[[Output, str], None] | None = None
        self._usage: Object = {}
        self._calls: list[ToolCall] = []

    def read_headers(self, headers: Mapping[str, str]) -> None:  # noqa: B027
        """Read the reply's headers, before its body."""

    def read_text_events(self, data: bytes) -> int:
        """Read the text events at the start of `data`, and return their length in bytes."""
        return 0

    @abstractmethod
    def event(self, event: Object) -> EventKind:
        """Read one event of a stream."""

    @abstractmethod
    def read_body(self, body: Object) -> None:
        """Read a reply that was not streamed."""

    def calls(self) -> list[ToolCall]:
        return list(self._calls)

    @abstractmethod
    def usage(self) -> Sequence[Usage]:
        """The usage that the provider has reported so far; empty if there is none. A count may be UNKNOWN."""

    def other(self, data: bytes) -> EventKind:
        """Read an event whose data is not a JSON object."""
        self.characters += len(data)
        return EventKind.CONTENT

    def ended(self) -> None:  # noqa: B027
        """Called when reading ends for any reason but a provider fault."""

    def generated(self, kind: Output, piece: str) -> None:
        """All that the model writes passes through here."""
        self.characters += len(piece)
        if self.watch and piece:
            self.watch(kind, piece)

    def add_text(self, text: str) -> None:
        if not text:
            return
        self.generated("text", text)
        self.text_end = (self.text_end + text[-_MAX_TEXT_END:])[-_MAX_TEXT_END:]
        if len(self.text) < _MAX_TEXT:
            self.text += text[: _MAX_TEXT - len(self.text)]

    def add_reasoning(self, text: str) -> None:
        if text:
            self.generated("reasoning", text)
            self.keep_reasoning(text)

    def keep_reasoning(self, text: str) -> None:
        if len(self.reasoning) < _MAX_TEXT:
            self.reasoning += text[: _MAX_TEXT - len(self.reasoning)]

    @property
    def is_finishing(self) -> bool:
        return self.finished or self.complete

    @property
    def has_output(self) -> bool:
        return bool(self.characters or self.calls_begun or self.generating)

    def output_so_far(self) -> int:
        """The output tokens that were reported, or an estimate of what has come if that is more."""
        return max(sum(part.output for part in self.usage()), (self.characters + 3) // 4)

    def total_tokens(self) -> int:
        """The sum of prompt and output, if the provider reported one."""
        return count(self._usage, "total_tokens", "totalTokenCount")

    def _counted(self, calls: list[ToolCall], prompt_estimate: int) -> tuple[list[Usage], bool]:
        """The usage to charge, and whether any of it is estimated."""
        parts = list(self.usage()) or [Usage(UNKNOWN, UNKNOWN)]
        last = parts[-1]
        if self.failed and not self.has_output and all(max(part.prompt, part.output) <= 0 for part in parts):
            return [], False  # only an error, which costs no more than one with an error's status
        placeholder = last.output == 0 and last.prompt > 0 and self.characters > _TOO_LONG_FOR_ZERO
        if self.complete and not placeholder and all(UNKNOWN not in part[:2] for part in parts):
            return parts, False
        in_calls = sum(len(lenient_json.encode_ascii(call.arguments)) for call in calls)
        seen = (max(self.characters, in_calls) + 3) // 4
        if self.complete and last.prompt == last.output == UNKNOWN and (total := self.total_tokens()) > 0:
            last = last._replace(prompt=total - min(seen, total), output=min(seen, total))
        elif not self.complete:
            cost = last.reported_cost if seen <= last.output else None
            last = last._replace(prompt=last.prompt or UNKNOWN, output=max(last.output, seen), reported_cost=cost)
        elif last.output <= 0:
            last = last._replace(output=seen)
        return [
            part._replace(
                prompt=max(prompt_estimate, part.cache_read + part.cache_write) if part.prompt < 0 else part.prompt,
                output=seen if part.output < 0 else part.output,
            )
            for part in (*parts[:-1], last)
        ], True

    def reply(self, prompt_estimate: int) -> Reply:
        """The reply so far. A count is estimated if the provider gave no usable one, or if the reply broke off."""
        calls = self.calls()
        usage, estimated = self._counted(calls, prompt_estimate)
        return Reply(
            model=self.model,
            id=self.id,
            usage=usage,
            estimated=estimated,
            complete=self.complete,
            answered=self.complete and self.answered and not self.failed,
            failed=self.failed,
            capped=self.capped,
            characters=self.characters,
            text=self.text,
            text_end=self.text_end,
            reasoning=self.reasoning,
            calls=calls,
            reports_cache=bool(_CACHE_COUNT.search(lenient_json.dumps(self._usage))),
            cache_diagnosis=self.cache_diagnosis,
        )


class Api(ABC):
    name: ClassVar[str]
    provider: ClassVar[str]  # the provider that defines this format
    # Patterns for a path in lower case.
    turn_paths: ClassVar[str]  # its turns, at any host
    provider_paths: ClassVar[str] = ""  # what goes to `provider` when the URL names none
    support_paths: ClassVar[str] = ""  # POSTs that generate no text, and may use a held key
    key_header: ClassVar[str] = ""  # where its key goes, unless that differs by host
    priced_at: ClassVar[str] = ""  # the URL whose prices hold, if not that of the host that serves it
    # Set if some bodies on a turn's path start work that cannot be counted.
    is_unmetered: Callable[[bytes], bool] | None = None
    stream_type: ClassVar[str] = "text/event-stream"
    layout: Layout
    refusal_status: ClassVar[int]  # the status that this API's clients show and do not retry
    keep_alive: bytes = b": keep-alive\n\n"  # keeps this API's clients waiting on a stream
    takes_cap: ClassVar[bool] = True
    pause_before_error: ClassVar[float] = 0

    def for_body(self, body: bytes, path: str) -> "Api":
        """The API that reads this request, where one route takes bodies of several formats."""
        return self

    def document(self, body: bytes) -> Document:
        return Document(body, self.layout)

    def is_turn(self, document: Document) -> bool:
        """False for a request that asks the model nothing, which is relayed without being counted or refused."""
        return True

    @abstractmethod
    def prompt(self, document: Document, path: str) -> ModelRequest: ...

    @abstractmethod
    def reader(self) -> Reader: ...

    def framer(self, first_byte: bytes) -> Framer:
        """Chosen by a reply's first byte, since hosts and gateways mislabel or omit the content type."""
        return {b"{": WholeBody, b"[": JsonArray}.get(first_byte, ServerSentEvents)()

    @abstractmethod
    def add_note(self, document: Document, after: int, note: str) -> None:
        """Put a note after the history item at this index. Later notes are added first."""

    @abstractmethod
    def forbid_tools(self, document: Document) -> None:
        """Forbid tool calls. The list of tools stays unchanged, so that the prompt cache still matches."""

    def cap_output(self, document: Document, tokens: int) -> None:  # noqa: B027
        """Lower or add the cap on the output of all choices together. It never goes below `min_output`."""

    def replace_cap(self, fields: dict[str, Raw], error: bytes) -> bool:
        """Take out an added cap that the host rejected, or rename it. Returns whether there was one."""
        return False

    def recap(self, body: bytes, error: bytes) -> bytes | None:
        """The body to try after an error to one that gained a cap. None if the error is about something else.

        A host may not know the field, or the cap may be more than the model can write, which makes it needless.
        """
        fields = lenient_json.split_object(body) if _ABOUT_THE_CAP.search(error) else {}
        return lenient_json.join_object(fields) if self.replace_cap(fields, error) else None

    def takes_keep_alives(self, document: Document, path: str, query: str) -> bool:
        """Whether the reply is a stream of the type `stream_type`."""
        return document.get("stream") is True or "alt=sse" in query.split("&")

    def tier_asked(self, document: Document, headers: Mapping[str, str]) -> str:
        """The service tier to charge for, where a reply may not say which served it."""
        return ""

    def streams(self, document: Document, path: str, query: str) -> bool:
        """Whether the reply comes while it is written, so that hanging up makes the provider stop."""
        return "stream" in path.rpartition("/")[2].lower() or self.takes_keep_alives(document, path, query)

    def count_request(self, document: Document, path: str) -> tuple[str, bytes] | None:
        """The path and body of a free request for the prompt's tokens, if the API has one for this request."""
        return None

    def read_count(self, body: bytes) -> int | None:
        """The tokens in the answer to `count_request`."""
        found = count(obj(lenient_json.parse_reply(body)), "input_tokens", "totalTokens", "inputTokens")
        return found if found > 0 else None

    @abstractmethod
    def error(self, status: int, code: str, message: str) -> Object: ...

    @abstractmethod
    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        """The event that ends a stream with an error. Clients retry if the status is 500 or more."""

    def pin_model(self, document: Document, path: str, model: str) -> str:
        """Set the request's model and return the path, since some hosts take the model from the path."""
        if document.get("model") != model:
            document.set("model", model)
        if document.has("models"):  # OpenRouter's fallbacks
            document.set("models", [model])
        drop_fallbacks(document)
        return path

    def ask_for_usage(self, document: Document) -> bool:
        """Make a stream report its usage. Returns whether the request had to be edited."""
        return False


def above_budget(budget: int | None, cap: int | None) -> int:
    """The lowest cap for one choice. It must be above a reasoning budget, unless the client's own is not."""
    return min((budget or 0) + 1, cap or (budget or 0) + 1)


def drop_fallbacks(document: Document) -> None:
    """Keep Anthropic, or a gateway, from handing the request to another model."""
    if document.has("fallbacks"):
        document.remove("fallbacks")


def only_fields(document: Document, keys: str) -> bytes:
    """The request with just these fields. Count routes reject those that concern the output."""
    fields = lenient_json.split_object(document.to_bytes())
    return lenient_json.join_object({key: fields[key] for key in keys.split() if key in fields})


def sse_event(data: Object, name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + lenient_json.dumps(data) + b"\n\n"
