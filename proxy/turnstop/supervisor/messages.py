"""The supervisor's messages. All of them go to standard error."""

import contextlib
import os

from turnstop.supervisor.output import clip, plain

_LINE_BYTES = 1000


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
    # A closed terminal or pipe must not prevent the report or change the exit status.
    with contextlib.suppress(OSError):
        os.write(2, f"{line}\n".encode(errors="replace"))
