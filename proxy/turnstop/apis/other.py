"""A format that turnstop does not know. Its requests are never edited, and of its replies only the usage is read."""

from collections.abc import Sequence

from turnstop.apis.base import EventKind, Reader, sse_event
from turnstop.apis.document import Document, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.framing import BodyOrLines, Frame, Framer, JsonArray, ServerSentEvents
from turnstop.apis.lenient_json import Object, number, objects, text
from turnstop.apis.openai import OpenAiApi
from turnstop.apis.usage import UNKNOWN, count, reported_cost
from turnstop.model import ModelRequest, Reply, Usage

_OUTPUT_CAPS = ("max_tokens", "max_output_tokens", "max_completion_tokens")
# Field names are compared in lower case and without underscores.
_USAGE_FIELDS = ("usage", "usagemetadata", "tokenusage")
_PROMPT = ("prompttokens", "inputtokens", "prompttokencount", "inputtokencount", "totalinputtokens")
_OUTPUT = ("completiontokens", "outputtokens", "candidatestokencount", "outputtokencount", "totaloutputtokens")
_TOTAL = ("totaltokens", "totaltokencount")
_CACHE_READ, _CACHE_WRITE = "cachereadinputtokens", "cachecreationinputtokens"  # not part of the prompt's count
_COUNTS = frozenset((*_PROMPT, *_OUTPUT, *_TOTAL, _CACHE_READ, _CACHE_WRITE))
_TEXT_FIELDS = ("text", "content", "delta", "output", "completion", "response")  # for an estimate
_MAX_DEPTH = 4


def names_a_model(body: bytes) -> bool:
    try:
        return bool(text(Document(body, Other.layout).get("model")))
    except (ValueError, RecursionError):
        return False


class Other(OpenAiApi):
    name = "other"
    layout = Layout("messages", " ".join(("model", *_OUTPUT_CAPS)))
    refusal_status = 402
    takes_cap = False

    def prompt(self, document: Document, path: str) -> ModelRequest:
        return ModelRequest(
            model=text(document.get("model")),
            entries=(),
            system=b"",
            size=estimate_tokens(document.body),
            has_tools=False,
            output_cap=next(filter(None, (number(document.get(key)) for key in _OUTPUT_CAPS)), None),
        )

    def reader(self) -> Reader:
        return OtherReader()

    def framer(self, first_byte: bytes) -> Framer:
        if first_byte in b"deir:\xef":  # a field of an event, a comment, or a byte order mark
            return ServerSentEvents()
        return {b"{": BodyOrLines, b"[": JsonArray}.get(first_byte, _Unframed)()

    def add_note(self, document: Document, after: int, note: str) -> None:
        """There is no known place for a note."""

    def forbid_tools(self, document: Document) -> None:
        """There is no known way to do so."""

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        return sse_event(self.error(status, code, message), "error")


class _Unframed(Framer):
    """Media or plain text, which is sent as it comes."""

    def feed(self, data: bytes) -> list[Frame]:
        return [(data, None)]


class OtherReader(Reader):
    """Keeps the highest figure of each count, since a stream may report its usage in parts or as it grows."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = {}
        self._cost: float | None = None

    def event(self, event: Object) -> EventKind:
        self._find_counts(event, _MAX_DEPTH, in_usage=False)
        return EventKind.CONTENT

    def _find_counts(self, fields: Object, depth: int, *, in_usage: bool) -> None:
        self.model = self.model or text(fields.get("model"))
        if in_usage and (cost := reported_cost(fields)) is not None:
            self._cost = max(cost, self._cost or 0)
        for key, value in fields.items():
            name = key.replace("_", "").lower()
            if in_usage and name in _COUNTS and value is not None:
                self._counts[name] = max(count(fields, key), self._counts.get(name, UNKNOWN))
            elif name in _TEXT_FIELDS and isinstance(value, str):
                self.generated("other", value)
            elif depth:
                for part in objects(value if isinstance(value, list) else [value]):
                    self._find_counts(part, depth - 1, in_usage=in_usage or name in _USAGE_FIELDS)

    def read_body(self, body: Object) -> None:
        self.event(body)

    def other(self, data: bytes) -> EventKind:
        return EventKind.TERMINAL if data.strip() == b"[DONE]" else EventKind.CONTENT

    def ended(self) -> None:
        self.complete = True

    def usage(self) -> Sequence[Usage]:
        if not (counts := self._counts):
            return ()
        prompt, output, total = (
            max(counts.get(name, UNKNOWN) for name in names) for names in (_PROMPT, _OUTPUT, _TOTAL)
        )
        read, written = (max(0, counts.get(name, 0)) for name in (_CACHE_READ, _CACHE_WRITE))
        prompt = max(UNKNOWN, total - max(0, output)) if prompt == UNKNOWN else prompt + read + written
        output = output if total == UNKNOWN else max(output, total - prompt)
        return [Usage(prompt, output, read, written, reported_cost=self._cost)]

    def reply(self, prompt_estimate: int) -> Reply:
        """Nothing is estimated for a reply without usage, since the route may generate no text at all."""
        return super().reply(prompt_estimate) if self._counts else Reply(model=self.model)
