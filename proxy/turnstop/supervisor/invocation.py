"""The record of one invocation, and how its ending is classified."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from turnstop.events import ONE_REQUEST
from turnstop.limits.state.records import BUDGET, OPERATOR
from turnstop.server.turn.chained import UNNAMED
from turnstop.supervisor.attempts import ExitKind, Invoke
from turnstop.supervisor.exits import Exit
from turnstop.supervisor.runs import ClosedRun
from turnstop.supervisor.traffic import Traffic
from turnstop.supervisor.verdicts import CheckResult


@dataclass
class Invocation:
    step: Invoke
    program: str
    timeout: float
    exit: Exit
    unread_input: bool
    traffic: Traffic
    runs: Sequence[ClosedRun]  # one, or with --interactive one for each prompt
    attended: bool  # a person was at the keys
    checks: Sequence[CheckResult] = ()

    @property
    def run(self) -> dict[str, Any]:
        return self.runs[-1].view

    @property
    def failures(self) -> list[CheckResult]:
        return [result for result in self.checks if not result.passed]

    @property
    def stop_reason(self) -> str | None:
        """Why the run stopped, or else why its last request was refused: a refused agent has not finished."""
        refusal = self.traffic.refusal
        # A refusal of one request may concern only a side call of an agent that was otherwise served.
        incidental = refusal in ONE_REQUEST and self.run["turns"]
        return self.run["stop_reason"] or (None if incidental else refusal)

    @property
    def death(self) -> str | None:
        if self.exit.killed:
            return str(self.exit)
        if self.exit.status and self.traffic.provider_fault:
            return f"{self.exit} after a provider fault"
        if self.exit.status and self.traffic.store_fault:
            return f"{self.exit} while the store was out of reach"
        if self.exit.status and self.unread_input:
            return f"{self.exit} after a broken pipe"
        return None

    @property
    def ending(self) -> ExitKind:
        if self.exit.error:
            return "not_started"
        # A stop takes precedence over a death: a refused agent may crash, or retry until its timeout.
        if reason := self.stop_reason:
            lasts = reason in (OPERATOR, BUDGET) or reason.startswith("session_") or self.traffic.refused_upstream
            return "halted" if lasts else "stopped"
        if self.attended and self.exit.cut_by == "timeout":
            return "stopped"  # a person's session that outlasts its timeout has not hung
        return "died" if self.death else "exited"

    def __str__(self) -> str:
        if not (reason := self.stop_reason):
            return f"{self.program} {self.death or self.exit}"
        if self.traffic.refused_upstream:
            return f"{self.program} was stopped by the turnstop upstream" + f" ({reason})" * (reason != UNNAMED)
        return f"{self.program} was stopped by {reason}"
