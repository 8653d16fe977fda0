"""The event log: one JSON line per event."""

from datetime import UTC, datetime
from typing import BinaryIO

import msgspec

from turnstop.events import Event

_encode = msgspec.json.Encoder().encode


class EventLog:
    def __init__(self, output: BinaryIO) -> None:
        """`output` must never block, since events are written on the event loop."""
        self._output = output

    def __call__(self, event: Event) -> None:
        self._output.write(b'{"time":%b,%b\n' % (_encode(datetime.now(UTC)), _encode(event)[1:]))

    def close(self) -> None:
        self._output.close()
