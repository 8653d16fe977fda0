"""Responses over WebSocket. Each message from the server is one event of the HTTP stream, so one reader serves both."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from turnstop.apis import lenient_json
from turnstop.apis.lenient_json import obj, text
from turnstop.apis.meter import Meter
from turnstop.apis.routes import RESPONSES

_TEXT_DELTA = b"response.output_text.delta"
_TYPE_BYTES = 64  # hosts put the type first; an event that has it later only takes a slower path
_MAX_CANCEL_BYTES = 4096
_OF_A_RESPONSE = re.compile(rb'\{\s*"type"\s*:\s*"response\.')


class ClientMessage(msgspec.Struct):
    type: Any = ""
    generate: Any = True
    prompt_cache_options: Any = None
    stream_id: Any = None
    client_metadata: Any = None

    @classmethod
    def read(cls, body: bytes) -> "ClientMessage":
        if lenient_json.has_too_many_values(body):  # it will be refused
            return cls()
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
        return self.generate is not False and obj(self.prompt_cache_options).get("prewarm") is not True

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
    return b"".join([(named if _TEXT_DELTA in line[:_TYPE_BYTES] else b"data: %b\n\n") % line for line in lines])


def messages_in(events: bytes) -> list[bytes]:
    return [event.partition(b"data: ")[2] for event in events.split(b"\n\n") if event]


def batch_length(messages: Sequence[bytes]) -> int:
    """How many can be read at once: the deltas and one more event, since that one may end the reply."""
    return next(
        (at for at, message in enumerate(messages, 1) if b'.delta"' not in message[:_TYPE_BYTES]), len(messages)
    )


def has_output(message: bytes) -> bool:
    reader = RESPONSES.reader()
    reader.event(obj(lenient_json.parse(message)))
    return reader.has_output


def is_part_of_a_reply(message: bytes) -> bool:
    """Whether it starts a response or holds output, unlike an error or news of rate limits."""
    return obj(lenient_json.parse(message)).get("type") == "response.created" or has_output(message)


def is_cancel(message: bytes) -> bool:
    return len(message) <= _MAX_CANCEL_BYTES and ClientMessage.read(message).cancels


def status_of(message: bytes) -> int | None:
    """The HTTP status that an answer's first message stands for. None for news, such as that of rate limits."""
    if _OF_A_RESPONSE.match(message):
        return 200
    event = obj(lenient_json.parse(message))
    if (kind := text(event.get("type"))) != "error":
        return 200 if kind.startswith("response.") or not kind else None
    invalid = obj(event.get("error")).get("type") == "invalid_request_error"
    status = event.get("status", event.get("status_code", 400 if invalid else None))
    return status if isinstance(status, int) and 400 <= status < 600 else 200  # else it is an error within a stream


def error(status: int, code: str, message: str, meter: Meter | None, answered: ClientMessage) -> bytes:
    """Codex shows the message of a `response.failed`, and hangs on an error that has no status."""
    [event] = messages_in((meter or Meter(RESPONSES)).error(status, code, message))
    lane = {"stream_id": answered.stream_id} if isinstance(answered.stream_id, str) else {}
    return lenient_json.dumps(obj(lenient_json.parse(event)) | {"status": status} | lane)
