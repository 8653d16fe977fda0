"""Split a reply into frames. Every byte is in exactly one frame or in `pending`, in order."""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from typing import ClassVar

from turnstop.apis import lenient_json

# A frame's raw bytes and its data. The data is None for a comment or a blank line.
Frame = tuple[bytes, bytes | None]

_EVENT_END = re.compile(rb"\n\r?\n|\r\r\n?|\n\r(?=[^\n])")
_COMMENTS = re.compile(rb"(?:(?::[^\r\n]*+)?(?:\r?\n|\r(?=[^\n])))+")
_SIMPLE_EVENT = re.compile(rb"^((?:event:.*+\n)?data:(.*+)\n\n)", re.MULTILINE)
_JSON_TOKEN = re.compile(rb'[{}"]|\\.?', re.DOTALL)


class Corrupt(Exception):
    """The reply cannot be split into frames. The message says why."""


class Framer(ABC):
    takes_error_event: ClassVar[bool] = False  # an error is the API's `stream_error`, and not bare JSON

    def __init__(self) -> None:
        self.pending = bytearray()
        self.fault = ""  # why nothing past the frames already given can be read

    def end(self) -> None:  # noqa: B027
        """Called when no more bytes will come."""

    @abstractmethod
    def feed(self, data: bytes) -> list[Frame]: ...


class WholeBody(Framer):
    """A reply that is not a stream. It has no frames, so all of it stays in `pending`."""

    def feed(self, data: bytes) -> list[Frame]:
        self.pending += data
        return []


class BodyOrLines(WholeBody):
    """One JSON object, or a stream of them with one on each line."""

    def __init__(self) -> None:
        super().__init__()
        self._in_lines = True

    def feed(self, data: bytes) -> list[Frame]:
        frames: list[Frame] = []
        searched = len(self.pending)
        self.pending += data
        while self._in_lines and (end := self.pending.find(b"\n", searched) + 1):
            line = bytes(self.pending[:end])
            self._in_lines = line.isspace() or isinstance(lenient_json.parse(line), dict)
            if self._in_lines:
                frames.append((line, line))
                del self.pending[:end]
                searched = 0
        return frames


class ServerSentEvents(Framer):
    takes_error_event = True

    def feed(self, data: bytes) -> list[Frame]:
        if not self.pending and b"\r" not in data:
            simple: list[Frame] = _SIMPLE_EVENT.findall(data)
            if sum([len(raw) for raw, _ in simple]) == len(data):
                return simple
        return self._split_buffered(data)

    def _split_buffered(self, data: bytes) -> list[Frame]:
        pending, frames, start = self.pending, [], 0
        searched = max(0, len(pending) - 2)  # so that a long line is searched once
        ends_a_line = b"\n" in data or b"\r" in data or pending.endswith(b"\r")
        pending += data
        if not ends_a_line:
            return []
        for match in _EVENT_END.finditer(pending, searched):
            raw = bytes(pending[start : match.end()])
            frames.append((raw, event_data(raw)))
            start = match.end()
        # A comment keeps the client's connection alive, so it is sent without waiting for a blank line.
        if start < len(pending) and (comments := _COMMENTS.match(pending, start)):
            frames.append((bytes(comments[0]), None))
            start = comments.end()
        del pending[:start]
        return frames


def event_data(raw: bytes) -> bytes | None:
    lines = raw.removeprefix(BOM_UTF8).splitlines()
    data = [line[5:] for line in lines if line.startswith(b"data:")]
    if data:
        return b"\n".join(data)
    return raw if raw.lstrip().startswith(b"{") else None  # Gemini's errors are bare JSON


class JsonArray(Framer):
    """Gemini's stream without `alt=sse`. A frame is an object with the bracket or comma before it."""

    def __init__(self) -> None:
        super().__init__()
        self._scanned = self._depth = 0
        self._in_string = False

    def feed(self, data: bytes) -> list[Frame]:
        pending, start = self.pending, 0
        frames: list[Frame] = []
        pending += data
        scanned = len(pending)
        for match in _JSON_TOKEN.finditer(pending, self._scanned):
            token = match[0]
            if token == b"\\":  # the escaped character has not arrived yet
                scanned = match.start()
            elif token == b'"':
                self._in_string = not self._in_string
            elif not self._in_string and token == b"{":
                self._depth += 1
            elif not self._in_string and token == b"}" and self._depth:
                self._depth -= 1
                if not self._depth:
                    raw = bytes(pending[start : match.end()])
                    frames.append((raw, raw[raw.index(b"{") :]))
                    start = match.end()
        del pending[:start]
        self._scanned = scanned - start
        return frames
