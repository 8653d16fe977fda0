"""What a wire format provides: an Api for requests and errors, and a Reader for each reply."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import ClassVar

from turnstop.apis import lenient_json
from turnstop.apis.document import Document, Layout
from turnstop.apis.lenient_json import Object
from turnstop.model import ModelRequest, Reply, ToolCall, Usage

_MAX_TEXT, _MAX_TEXT_END = 4096, 1024


class EventKind(Enum):
    """What a stream event means for the order in which it may be sent."""

    CONTENT = auto()  # stays in order
    UNORDERED = auto()  # may be sent ahead of tool calls that are held back
    USAGE_ONLY = auto()  # exists only because usage was asked for
    TERMINAL = auto()  # the client acts on this event, so the turn is stored first


class Reader(ABC):
    """Collects the usage, text and tool calls of one reply. No JSON object may make a method raise."""

    def __init__(self) -> None:
        self.model = self.id = self.text = self.text_end = ""
        self.characters = 0  # of everything generated, for an estimate
        self.calls_begun = 0
        self.call_open = False
        self.complete = self.answered = self.failed = False
        self._usage: Object = {}
        self._calls: list[ToolCall] = []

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
        """The usage that the provider has reported so far; empty if there is none."""

    def other(self, data: bytes) -> EventKind:
        """Read an event whose data is not a JSON object."""
        self.characters += len(data)
        return EventKind.CONTENT

    def ended(self) -> None:  # noqa: B027
        """Called when reading ends for any reason but a provider fault."""

    def add_text(self, text: str) -> None:
        self.characters += len(text)
        self.text_end = (self.text_end + text[-_MAX_TEXT_END:])[-_MAX_TEXT_END:]
        if len(self.text) < _MAX_TEXT:
            self.text += text[: _MAX_TEXT - len(self.text)]

    def reply(self, prompt_estimate: int) -> Reply:
        """The reply so far. Usage is estimated if the provider reported none, or if the reply broke off."""
        usage = list(self.usage())
        estimated = not (usage and self.complete)
        if estimated:
            last = usage.pop() if usage else Usage(0, 0)
            output = max(last.output, (self.characters + 3) // 4)
            usage.append(last._replace(prompt=last.prompt or prompt_estimate, output=output))
        return Reply(
            model=self.model,
            id=self.id,
            usage=usage,
            estimated=estimated,
            complete=self.complete,
            answered=self.complete and self.answered and not self.failed,
            failed=self.failed,
            text=self.text,
            text_end=self.text_end,
            calls=self.calls(),
        )


class Api(ABC):
    name: ClassVar[str]
    provider: ClassVar[str]  # the provider that defines this format
    layout: ClassVar[Layout]
    refusal_status: ClassVar[int]  # the status that this API's clients show and do not retry
    pause_before_error: ClassVar[float] = 0

    @abstractmethod
    def prompt(self, document: Document, path: str) -> ModelRequest: ...

    @abstractmethod
    def reader(self) -> Reader: ...

    @abstractmethod
    def add_note(self, document: Document, after: int, note: str) -> None:
        """Put a note after the history item at this index. Later notes are added first."""

    @abstractmethod
    def forbid_tools(self, document: Document) -> None:
        """Forbid tool calls. The list of tools stays unchanged, so that the prompt cache still matches."""

    @abstractmethod
    def error(self, status: int, code: str, message: str) -> Object: ...

    @abstractmethod
    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        """The event that ends a server-sent stream with an error."""

    def pin_model(self, document: Document, path: str, model: str) -> str:
        """Set the request's model and return the path, since some hosts take the model from the path."""
        if document.get("model") != model:
            document.set("model", model)
        if document.has("models"):  # OpenRouter's fallbacks
            document.set("models", [model])
        return path

    def ask_for_usage(self, document: Document) -> bool:
        """Make a stream report its usage. Returns whether the request had to be edited."""
        return False


def sse_event(data: Object, name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + lenient_json.dumps(data) + b"\n\n"
