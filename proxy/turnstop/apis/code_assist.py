"""Gemini behind a Google login. A request is `{model, request}` and a reply `{response}`, each around Gemini's own."""

from turnstop.apis import lenient_json
from turnstop.apis.base import EventKind, Reader, sse_event
from turnstop.apis.document import Document, Wrapped
from turnstop.apis.gemini import Gemini, GeminiReader
from turnstop.apis.lenient_json import Object, Raw, obj, text

_INNER = "request"


class CodeAssist(Gemini):
    """It keeps Gemini's name in events and metrics."""

    turn_paths = r"\dinternal:(stream)?generatecontent$"
    provider_paths = ""
    support_paths = r"/v\d+internal:(loadcodeassist|retrieveuserquota|listexperiments|onboarduser|record\w+)$"
    pause_before_error = 0

    def document(self, body: bytes) -> Document:
        return Wrapped(body, self.layout, _INNER)

    def model(self, document: Document, path: str) -> str:
        return text(document.outer.get("model")).removeprefix("models/")

    def reader(self) -> Reader:
        return _WrappedReader()

    def replace_cap(self, fields: dict[str, Raw], error: bytes) -> bool:
        inner = lenient_json.split_object(bytes(fields.get(_INNER, b"{}")))
        if replaced := super().replace_cap(inner, error):
            fields[_INNER] = Raw(lenient_json.join_object(inner))
        return replaced

    def count_request(self, document: Document, path: str) -> tuple[str, bytes] | None:
        """Its count takes the history alone, and would leave out the tools and the system prompt."""
        return None

    def pin_model(self, document: Document, path: str, model: str) -> str:
        document.outer.set("model", model.removeprefix("models/"))
        return super().pin_model(document, path, model)

    def stream_error(self, status: int, code: str, message: str, reader: Reader) -> bytes:
        """Gemini CLI reads no error in this stream. This finish reason makes it ask again, and so meet any refusal."""
        failed = {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": message}]}
        return sse_event(self.error(status, code, message) | {"response": failed})


class _WrappedReader(GeminiReader):
    def event(self, event: Object) -> EventKind:
        self.failed |= bool(event.get("error"))
        return super().event(obj(event.get("response")))
