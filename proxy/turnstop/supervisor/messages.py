"""The supervisor's messages. All of them go to standard error."""

import contextlib
import io
import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator

from turnstop.supervisor.output import clip, plain

_LINE_BYTES = 1000
_MOST_WAITING = 20_000
_WRITE_SECONDS, _EXIT_SECONDS = 0.1, 5


def say(message: str) -> None:
    """Print a message as one line, whatever characters it holds."""
    _write("turnstop: " + " ".join(plain(clip(message, _LINE_BYTES)).split("\n")))


def warn(message: str) -> None:
    say(f"WARNING: {message}")


def quote(output: str) -> None:
    """Print a check's output behind a margin, so that no line looks like turnstop's or like a CI command."""
    for line in output.splitlines():
        _write(f"  | {line}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _write(line: str) -> None:
    sys.stderr.write(f"{line}\n")


@contextlib.contextmanager
def unblocked_errors() -> Iterator[None]:
    """While this lasts, a standard error that nobody reads holds up neither the proxy nor the time limits."""
    errors = _Errors()
    try:
        with contextlib.redirect_stderr(errors):
            yield
    finally:
        errors.written.wait(_EXIT_SECONDS)


@contextlib.contextmanager
def held_back(is_busy: Callable[[], bool]) -> Iterator[None]:
    """What is written to standard error while `is_busy`, such as a warning of the proxy's, comes at the block's end."""
    held = _Held(sys.stderr.write, is_busy)
    try:
        with contextlib.redirect_stderr(held):
            yield
    finally:
        sys.stderr.write("".join(held.texts))


class _Held(io.TextIOBase):
    def __init__(self, write: Callable[[str], int], is_busy: Callable[[], bool]) -> None:
        self.texts: deque[str] = deque(maxlen=_MOST_WAITING)
        self._write, self._is_busy = write, is_busy

    def write(self, text: str, /) -> int:
        (self.texts.append if self._is_busy() else self._write)(text)
        return len(text)


class _Errors(io.TextIOBase):
    """Writes from a thread. Unless the reader is behind, a write waits, to keep its place among the agent's lines."""

    def __init__(self) -> None:
        self.written = threading.Event()  # set while nothing waits
        self.written.set()
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._lock = threading.Lock()
        threading.Thread(target=self._write_all, name="errors", daemon=True).start()

    def write(self, text: str, /) -> int:
        with self._lock:
            behind = not self.written.is_set()
            if self._waiting.qsize() < _MOST_WAITING:
                self._waiting.put(text.encode(errors="replace"))
                self.written.clear()
        if not behind:
            self.written.wait(_WRITE_SECONDS)
        return len(text)

    def _write_all(self) -> None:
        while True:
            rest = self._waiting.get()
            # A closed terminal or pipe must not prevent the report or change the exit status.
            with contextlib.suppress(OSError):
                while rest:
                    rest = rest[os.write(2, rest) :]
            with self._lock:
                if self._waiting.empty():
                    self.written.set()
