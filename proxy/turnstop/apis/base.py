"""What a wire format provides: an Api for requests and errors, and a Reader for each reply."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import ClassVar

from turnstop.apis import lenient_json
from turnstop.apis.document import Document, Layout
from turnstop.apis.lenient_json import Object
from turnstop.model import ModelRequest, Reply, ToolCall, Usage

_TEXT_KEPT = 4096


class EventKind(Enum):
    """What a stream event means for the order in which it may be sent."""

    CONTENT = auto()  # stays in order
    UNORDERED = auto()  # may overtake tool calls that are held back
    USAGE_ONLY = auto()  # exists only because usage was asked for
    TERMINAL = auto()  # the client acts on it, so the turn is stored first


class Reader(ABC):
    """Follows one reply. It must take any JSON object without raising."""

    def __init__(self) -> None:
        self.model = self.id = self.text = ""
        self.characters = 0  # of everything generated, for an estimate
        self.calls_begun = 0
        self.call_open = False
        self.complete = self.answered = self.failed = self.queued = False

    def read_text_events(self, data: bytes) -> int:
        """Take text events from the start of a stream's next bytes, and return how many bytes that was."""
        return 0

    @abstractmethod
    def event(self, event: Object) -> EventKind:
        """Take one event of a stream."""

    @abstractmethod
    def read_body(self, body: Object) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def calls(self) -> list[ToolCall]: ...

    @abstractmethod
    def usage(self) -> Sequence[Usage]:
        """What the provider has reported so far; empty if nothing."""

    def other(self, data: bytes) -> EventKind:
        """Take an event whose data is no JSON object."""
        self.characters += len(data)
        return EventKind.CONTENT

    def ended(self) -> None:  # noqa: B027
        """No more will be read, and not through a fault of the provider's."""

    def add_text(self, text: str) -> None:
        self.characters += len(text)
        if len(self.text) < _TEXT_KEPT:
            self.text += text[: _TEXT_KEPT - len(self.text)]

    def reply(self, prompt_estimate: int) -> Reply:
        """Usage that never came, or that was still running when the reply broke off, is estimated."""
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
            queued=self.queued,
            failed=self.failed,
            text=self.text,
            calls=self.calls(),
        )


class Api(ABC):
    name: ClassVar[str]
    provider: ClassVar[str]  # whose format it is
    layout: ClassVar[Layout]
    refusal_status: ClassVar[int]  # the one that this API's clients show and do not retry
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
        """Forbid calls and leave the list of tools alone, which keeps the prompt cache."""

    @abstractmethod
    def error(self, status: int, code: str, message: str) -> Object: ...

    @abstractmethod
    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        """The event that ends a server-sent stream with an error."""

    def pin_model(self, document: Document, path: str, model: str) -> str:
        """Returns the path, since some hosts take the model from there."""
        if document.get("model") != model:
            document.set("model", model)
        if document.has("models"):  # OpenRouter's fallbacks
            document.set("models", [model])
        return path

    def ask_for_usage(self, document: Document) -> bool:
        """Returns whether the request had to be edited."""
        return False


def sse_event(data: Object, name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + bytes(lenient_json.encode(data)) + b"\n\n"
