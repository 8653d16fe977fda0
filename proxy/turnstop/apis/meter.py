"""Reads a reply as it passes, and says which of its bytes may go to the client now.

Only whole events are sent, so that an error can follow any of them. Three things are held back: tool calls that could
stop the run, until they are checked; the terminal event, until the turn is stored; and a reply that is not a stream.
With `hold_capped`, so are all tool calls and the news that the cap was hit, since an error may have to replace them.
"""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence

from turnstop.apis import lenient_json
from turnstop.apis.base import Api, EventKind
from turnstop.apis.framing import Corrupt, Frame, Framer, JsonArray, ServerSentEvents, WholeBody, event_data
from turnstop.apis.opaque import OpaqueValues
from turnstop.model import ToolCall

MAX_WAITING_BYTES = 128 << 20
_JUDGED_ONE_BY_ONE = 16  # more calls are judged each time their number doubles, which keeps the work linear


class Oversized(Exception):
    """The reply needs more buffer than any real reply does."""


class Meter:
    def __init__(
        self,
        api: Api,
        *,
        hide_usage: bool = False,
        hold_capped: bool = False,
        labelled_sse: bool = True,
        safe_calls: int | None = None,
        would_stop: Callable[[Sequence[ToolCall]], object] = lambda calls: None,
    ) -> None:
        """The first `safe_calls` calls of a reply cannot stop the run; None if no call can.

        `labelled_sse` is whether the content type is the API's stream. It shapes an error until more than blanks come.
        """
        self.reader = api.reader()
        self.opaque = OpaqueValues()
        self.closed = False  # the terminal event has arrived
        self.blocked = False  # a call in this reply stops the run
        self._api = api
        self._hide_usage = hide_usage
        self._hold_capped = hold_capped
        self._labelled_sse = labelled_sse
        self._safe_calls = safe_calls
        self._next_judged = 0
        self._would_stop = would_stop
        self._framer: Framer | None = None
        self._opening = b""  # what may be the start of a byte order mark
        self._held = bytearray()
        self.failure = b""  # the event with which the stream failed
        self._sent_any = False

    def feed(self, data: bytes) -> bytes:
        if self._framer is None:
            data, self._opening = self._opening + data, b""
            if BOM_UTF8.startswith(data):
                self._opening = data
                return b""
            if not (first := data.removeprefix(BOM_UTF8).lstrip()[:1]):
                return data  # blanks keep the client's connection alive
            self._framer = self._api.framer(first)
        # If nothing is held back, leading text events can be sent at once.
        waiting = self._framer.pending or self._held or self.reader.call_open
        text_length = 0 if waiting else self.reader.read_text_events(data)
        ready = data[:text_length]
        if text_length < len(data):
            ready += b"".join([self._read_frame(frame) for frame in self._framer.feed(data[text_length:])])
            # The reader keeps the arguments of calls, also once they have been sent.
            if max(len(self._framer.pending) + len(self._held), self.reader.characters) > MAX_WAITING_BYTES:
                raise Oversized
            if self._framer.fault and not self.closed:
                raise Corrupt(self._framer.fault)
        self._sent_any |= bool(ready)
        return ready

    def _read_frame(self, frame: Frame) -> bytes:
        raw, data = frame
        reader = self.reader
        if self.closed:
            kind = EventKind.TERMINAL
        elif data is None:
            kind = EventKind.UNORDERED
        elif isinstance(event := lenient_json.parse_reply(data), dict):
            kind = reader.event(event)
            self.opaque.add(event)
        else:
            kind = reader.other(data)
        if reader.failed and not self.failure:
            self.failure = bytes(raw)
        if kind is EventKind.UNORDERED and not (self._hold_capped and reader.capped):
            return raw
        if kind is EventKind.USAGE_ONLY and self._hide_usage:
            return b""
        may_be_replaced = self._hold_capped and (reader.capped or reader.calls_begun)
        if kind is EventKind.TERMINAL:
            self.closed = True
        elif not may_be_replaced and (self._safe_calls is None or reader.calls_begun <= self._safe_calls):
            return raw
        self._held += raw
        if self.closed or self.blocked or may_be_replaced or reader.call_open or reader.calls_begun < self._next_judged:
            return b""
        if self._would_stop(reader.calls()):
            self.blocked = True
            return b""
        self._safe_calls = reader.calls_begun
        self._next_judged = 2 * reader.calls_begun if reader.calls_begun >= _JUDGED_ONE_BY_ONE else 0
        return self.release()

    def end(self) -> None:
        """Read the remaining bytes. Called when the provider has closed the reply properly."""
        framer = self._framer
        if framer:
            framer.end()
            if framer.fault:
                raise Corrupt(framer.fault)
        rest = bytes(framer.pending) if framer else self._opening
        if isinstance(framer, WholeBody) and isinstance(body := lenient_json.parse_reply(rest), dict):
            self.reader.read_body(body)
            self.opaque.add(body)
            self._held += rest
        elif isinstance(framer, ServerSentEvents) and (data := event_data(rest)) is not None:
            last = self._read_frame((rest, data))  # an event that lacks its blank line
            self._held += last
        else:
            self.reader.characters += len(rest.strip(b" \r\n]"))
            self._held += rest
        if framer:
            framer.pending.clear()
        self.reader.ended()

    def release(self) -> bytes:
        """Return the bytes that were held back. After the terminal event, these include any partial frame."""
        held, self._held = self._held, bytearray()
        if self.closed and self._framer:
            held += self._framer.pending
            self._framer.pending.clear()
        return bytes(held)

    def error(self, status: int, code: str, message: str) -> bytes:
        """The bytes that end this stream with an error. They replace everything that is held back."""
        if self._framer.takes_error_event if self._framer else self._labelled_sse:
            return self._api.stream_error(status, code, message, self.reader)
        error = lenient_json.dumps(self._api.error(status, code, message))
        return (b"," if self._sent_any else b"[") + error + b"]" if isinstance(self._framer, JsonArray) else error
