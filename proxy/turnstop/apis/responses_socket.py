"""Responses over WebSocket. Each message from the server is one event of the HTTP stream, so one reader serves both."""

from collections.abc import Sequence
from typing import Any

import msgspec

from turnstop.apis import lenient_json
from turnstop.apis.lenient_json import obj, text
from turnstop.apis.meter import Meter
from turnstop.apis.routes import RESPONSES

_TEXT_DELTA = b"response.output_text.delta"


class ClientMessage(msgspec.Struct):
    type: Any = ""
    generate: Any = True
    stream_id: Any = None
    client_metadata: Any = None

    @classmethod
    def read(cls, body: bytes) -> "ClientMessage":
        try:
            return msgspec.json.decode(body, type=cls)
        except (ValueError, RecursionError):
            fields = obj(lenient_json.parse(body))
            return cls(**{name: fields[name] for name in cls.__struct_fields__ if name in fields})

    @property
    def creates(self) -> bool:
        return bool(self.type == "response.create")

    @property
    def generates(self) -> bool:
        return self.generate is not False

    @property
    def cancels(self) -> bool:
        return text(self.type).endswith((".cancel", ".interrupt"))

    @property
    def headers(self) -> dict[str, str]:
        """Marks that change with each turn, which over HTTP are headers."""
        return {name: value for name, value in obj(self.client_metadata).items() if isinstance(value, str)}


def as_events(messages: Sequence[bytes]) -> bytes:
    """A text delta gets its event's name, by which the reader's fast path knows it."""
    named = b"event: %b\ndata: %%b\n\n" % _TEXT_DELTA
    lines = (message.replace(b"\n", b" ").replace(b"\r", b" ") for message in messages)
    return b"".join([(named if _TEXT_DELTA in line[:64] else b"data: %b\n\n") % line for line in lines])


def messages_in(events: bytes) -> list[bytes]:
    return [event.partition(b"data: ")[2] for event in events.split(b"\n\n") if event]


def starts_a_response(message: bytes) -> bool:
    return obj(lenient_json.parse(message)).get("type") == "response.created"


def error(status: int, code: str, message: str, meter: Meter | None, answered: ClientMessage) -> bytes:
    """Codex shows the message of a `response.failed`, and hangs on an error that has no status."""
    [event] = messages_in((meter or Meter(RESPONSES)).error(status, code, message))
    lane = {"stream_id": answered.stream_id} if isinstance(answered.stream_id, str) else {}
    return lenient_json.dumps(obj(lenient_json.parse(event)) | {"status": status} | lane)
