"""How a command ended."""

from dataclasses import dataclass
from signal import Signals
from typing import Literal

Cut = Literal["timeout", "deadline", "interruption"]
_CUTS = {"timeout": "timed out", "deadline": "was ended by the session deadline", "interruption": "was interrupted"}
_SIGNAL_NAMES = {member.value: member.name for member in Signals}


@dataclass(frozen=True)
class Exit:
    status: int | None = None
    signal: int | None = None
    cut_by: Cut | None = None  # why turnstop ended it, whatever status it then gave
    error: str | None = None  # why it never started
    seconds: float = 0

    @property
    def signal_name(self) -> str | None:
        return _SIGNAL_NAMES.get(self.signal, f"signal {self.signal}") if self.signal else None

    def __str__(self) -> str:
        if self.error:
            return f"cannot start ({self.error})"
        if self.cut_by:
            return _CUTS[self.cut_by]
        return f"was killed by {self.signal_name}" if self.signal else f"exited with status {self.status}"
