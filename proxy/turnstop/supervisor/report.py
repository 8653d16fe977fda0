"""The JSON report, and the closing line."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from signal import Signals
from typing import Any

from turnstop.errors import SetupError
from turnstop.server.dates import dated
from turnstop.settings.values import show_duration
from turnstop.supervisor.attempts import Outcome
from turnstop.supervisor.exits import Exit
from turnstop.supervisor.invocation import Invocation
from turnstop.supervisor.messages import counted
from turnstop.supervisor.output import clip
from turnstop.supervisor.verdicts import CheckResult

_STATUSES: dict[Outcome, int] = {"passed": 0, "failed": 1, "stopped": 3, "unavailable": 4}
_OUTPUT_BYTES = 4096


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    cause: str
    interruption: Signals | None
    session: str
    seconds: float
    baselines: Sequence[CheckResult]
    invocations: Sequence[Invocation]

    @property
    def exit_status(self) -> int:
        return 128 + self.interruption if self.interruption else _STATUSES[self.outcome]

    def closing_line(self) -> str:
        runs = [invocation.run for invocation in self.invocations]
        dollars = sum(run["cost_usd"] or 0 for run in runs)
        cost = f"${dollars:,.4f}"
        if any(run["unpriced_turns"] for run in runs):
            cost = f"at least {cost}" if dollars else "cost unknown"
        turns = counted(sum(run["turns"] for run in runs), "turn")
        tokens = counted(sum(run["tokens"]["total"] for run in runs), "token")
        cause = f" ({self.cause})" if self.cause else ""
        return f"{self.outcome}{cause}: {turns}, {tokens}, {cost}, {show_duration(round(self.seconds, 1))}"

    def write(self, file: Path) -> None:
        content = {
            "outcome": self.outcome,
            "exit_status": self.exit_status,
            "interrupted_by": self.interruption.name if self.interruption else None,
            "session": self.session,
            "seconds": round(self.seconds, 3),
            "baselines": list(map(_verdict, self.baselines)),
            "not_started": [_agent(each) | {"error": each.exit.error} for each in self.invocations if each.exit.error],
            "invocations": [_invocation(each) for each in self.invocations if not each.exit.error],
        }
        try:
            file.parent.mkdir(parents=True, exist_ok=True)  # the agent may have cleaned it away
            with file.open("a" if _is_stream(file) else "w") as output:
                output.write(json.dumps(content, indent=2) + "\n")
        except OSError as error:
            raise _unwritable(file, error) from None


def _is_stream(file: Path) -> bool:
    """Such as /dev/stdout. To empty it would wipe the log behind it, and to try a pipe would end its reader."""
    return file.is_fifo() or (str(file.parent) in ("/dev", "/dev/fd", "/proc/self/fd") and file.exists())


def reserve(file: Path) -> None:
    """Fail now if it cannot be written. Empty an old report, and leave no new file for the agent to commit."""
    try:
        if _is_stream(file):
            return None
        with contextlib.suppress(FileExistsError):
            file.touch(exist_ok=False)
            return file.unlink()
        file.write_bytes(b"")
    except OSError as error:
        raise _unwritable(file, error) from None


def _unwritable(file: Path, error: OSError) -> SetupError:
    return SetupError(f"cannot write the report {file}: {error.strerror}")


def _agent(invocation: Invocation) -> dict[str, Any]:
    """The program's name alone, since its arguments may hold a prompt or a key."""
    return {"agent": invocation.step.agent, "program": invocation.program}


def _invocation(invocation: Invocation) -> dict[str, Any]:
    return {
        "kind": invocation.step.kind,
        **_agent(invocation),
        "ending": "stopped" if invocation.stop_reason else invocation.ending,
        **_exit(invocation.exit),
        "timeout_secs": round(invocation.timeout, 3),
        "same_failure": invocation.step.same_failure,
        "run": dated(invocation.run),
        "checks": list(map(_verdict, invocation.checks)),
    }


def _verdict(verdict: CheckResult) -> dict[str, Any]:
    return {
        "name": verdict.check.name,
        "passed": verdict.passed,
        "failure": verdict.failure,
        **_exit(verdict.exit),
        "output": clip(verdict.output.text, _OUTPUT_BYTES),
    }


def _exit(exit: Exit) -> dict[str, Any]:
    seconds = round(exit.seconds, 3)
    return {"exit_status": exit.status, "signal": exit.signal_name, "cut_by": exit.cut_by, "seconds": seconds}
