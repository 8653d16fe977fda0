"""What turnstop says while it supervises. It all goes to standard error."""

import contextlib
import os

from turnstop.supervisor.output import clip, plain

_LINE_BYTES = 1000


def say(message: str) -> None:
    """One line, whatever a name in it holds."""
    _write("turnstop: " + " ".join(plain(clip(message, _LINE_BYTES)).split("\n")))


def warn(message: str) -> None:
    say(f"WARNING: {message}")


def quote(output: str) -> None:
    """The margin keeps a check's lines from passing for ours, or for commands to a CI runner."""
    for line in output.splitlines():
        _write(f"  | {line}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _write(line: str) -> None:
    # A terminal that has hung up, or a pipe whose reader has gone, must not cost the report or the exit status.
    with contextlib.suppress(OSError):
        os.write(2, f"{line}\n".encode(errors="replace"))
