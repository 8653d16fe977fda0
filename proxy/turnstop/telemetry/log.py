"""The event log: one JSON line per event."""

import contextlib
import queue
import threading
import time
from datetime import UTC, datetime
from typing import BinaryIO

import msgspec

from turnstop.events import Event

MOST_WAITING = 20_000

_encode = msgspec.json.Encoder().encode


class EventLog:
    """Writes from a thread and drops lines when the reader falls behind, so that logging never delays a turn."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def __call__(self, event: Event) -> None:
        if self._lines.qsize() < MOST_WAITING:
            self._lines.put(b'{"time":%b,%b\n' % (_encode(datetime.now(UTC)), _encode(event)[1:]))

    def close(self) -> None:
        self._lines.put(b"")
        self._thread.join(0.5)

    def _write(self) -> None:
        while True:
            lines = [self._lines.get()]
            lines += [self._lines.get() for _ in range(self._lines.qsize())]
            with contextlib.suppress(OSError):  # a closed pipe or a full disk
                self._output.write(b"".join(lines))
            if not lines[-1]:
                return
            time.sleep(0.05)  # under load, one wake-up and one write serve many lines
