"""What `turnstop exec` was asked to do, validated before anything starts."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from turnstop.errors import SetupError
from turnstop.limits.budgets.payer import Payer
from turnstop.supervisor.contract import Check
from turnstop.supervisor.output import to_bytes
from turnstop.supervisor.prompts import LEAST_FEEDBACK_BYTES, Words, room_for_feedback, takes_prompt

LONGEST_TIMEOUT = 3600.0
_MAX_TASK_LENGTH = 64 * 2**20
_USE_STANDARD_INPUT = "leave {prompt} out of the command to send the task on standard input"


@dataclass(frozen=True)
class Plan:
    agents: tuple[Words, ...]  # CMD, then the fallbacks
    task: str  # empty when none was given
    checks: tuple[Check, ...]
    repairs: int
    retries: int
    timeout: float
    report: Path | None
    interactive: bool
    config: Path | None  # the settings file
    payer: Payer

    def __post_init__(self) -> None:
        for words in filter(takes_prompt, self.agents):
            if not self.task:
                raise SetupError("the command has {prompt}, but there is no --task or --task-file")
            if "\0" in self.task:
                raise SetupError(f"the task has a NUL character, which no argument can hold; {_USE_STANDARD_INPUT}")
            excess = (LEAST_FEEDBACK_BYTES if self.repairs else 0) - room_for_feedback(words, self.task)
            if excess > 0:
                size = len(to_bytes(self.task))
                raise SetupError(
                    f"the task is too long for one argument ({size:,} bytes, where {size - excess:,} fit); "
                    f"{_USE_STANDARD_INPUT}"
                )


def read_task(text: str | None, file: Path | None) -> str:
    if text is not None and file is not None:
        raise SetupError("give --task or --task-file, not both")
    if file is not None:
        text = _read_task_file(file)
    if text is not None and not text.strip():
        raise SetupError(f"the task in {file} is empty" if file else "--task is empty")
    return text or ""


def _read_task_file(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as lines:
            text = lines.read(_MAX_TASK_LENGTH + 1)
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise SetupError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > _MAX_TASK_LENGTH:
        raise SetupError(f"the task in {file} is longer than {_MAX_TASK_LENGTH:,} characters")
    return text.lstrip("\n").rstrip()


def split_fallback(command: str) -> Words:
    """Split a command into words. Quotes and backslashes work as in a shell, but nothing is expanded."""
    try:
        words = tuple(shlex.split(command))
    except ValueError as error:
        raise SetupError(f"--fallback cannot be split into words: {str(error).lower()}") from None
    if not words:
        raise SetupError("--fallback needs a command")
    return words
