"""An output that never blocks its writer."""

import contextlib
import io
import os
import queue
import select
import threading
import time

MAX_WAITING = 20_000


class QueuedOutput(io.RawIOBase):
    """Writes to a descriptor from a thread. While its reader is too far behind, or gone, writes are dropped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pieces: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_all, name="output", daemon=True)
        self._thread.start()

    def writable(self) -> bool:
        return True

    def write(self, data: "bytes | memoryview", /) -> int:  # type: ignore[override]
        if data and self._pieces.qsize() < MAX_WAITING:
            self._pieces.put(bytes(data))
        return len(data)

    def close(self) -> None:
        if not self.closed:
            self._pieces.put(b"")
            self._thread.join(0.5)
        super().close()

    def _write_all(self) -> None:
        while True:
            pieces = [self._pieces.get()]
            pieces += [self._pieces.get() for _ in range(self._pieces.qsize())]
            rest = memoryview(b"".join(pieces))
            with contextlib.suppress(OSError):  # a closed pipe or a full disk
                while rest:
                    try:
                        rest = rest[os.write(self._descriptor, rest) :]
                    except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                        select.select([], [self._descriptor], [])
            if b"" in pieces:
                return
            time.sleep(0.05)  # under load, one wake-up and one write serve many lines


def fill_closed_descriptors() -> None:
    """Or a socket would take the number of a closed standard output, and get the log."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
