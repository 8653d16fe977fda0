"""How a command ended."""

from dataclasses import dataclass
from signal import Signals
from typing import Literal

Cut = Literal["timeout", "deadline", "interruption"]
_CUTS = {"timeout": "timed out", "deadline": "was ended by the session deadline", "interruption": "was interrupted"}
_SIGNAL_NAMES = {member.value: member.name for member in Signals}
# A shell gives 128 + the signal that killed its child. SIGINT is left out: an agent that its user quits exits with 130.
_FATAL = ("SIGILL", "SIGABRT", "SIGBUS", "SIGFPE", "SIGKILL", "SIGSEGV", "SIGPIPE", "SIGTERM")
_SHELL_STATUSES = {128 + Signals[name]: name for name in _FATAL}


@dataclass(frozen=True)
class Exit:
    status: int | None = None
    signal: int | None = None
    cut_by: Cut | None = None  # why turnstop ended the command, whatever status the command then gave
    error: str | None = None  # why the command never started
    seconds: float = 0

    @property
    def signal_name(self) -> str | None:
        return _SIGNAL_NAMES.get(self.signal, f"signal {self.signal}") if self.signal else None

    @property
    def killed(self) -> bool:
        """Whether turnstop or a signal ended the command, including a signal that a shell reports as a status."""
        return bool(self.cut_by or self.signal) or self.status in _SHELL_STATUSES

    def __str__(self) -> str:
        if self.error:
            return f"cannot start ({self.error})"
        if self.cut_by:
            return _CUTS[self.cut_by]
        if self.status in _SHELL_STATUSES:
            return f"exited with status {self.status} ({_SHELL_STATUSES[self.status]})"
        return f"was killed by {self.signal_name}" if self.signal else f"exited with status {self.status}"
