"""The JSON report, and the closing line."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from signal import Signals
from typing import Any, NamedTuple

from turnstop.apis import lenient_json
from turnstop.errors import SetupError
from turnstop.limits.budgets.payer import Payer
from turnstop.limits.cache import waste
from turnstop.server.control.calls import dated
from turnstop.settings.values import show_duration
from turnstop.supervisor.attempts import Outcome
from turnstop.supervisor.exits import Exit
from turnstop.supervisor.invocation import Invocation
from turnstop.supervisor.messages import counted
from turnstop.supervisor.output import clip
from turnstop.supervisor.verdicts import CheckResult

_STATUSES: dict[Outcome, int] = {"passed": 0, "failed": 1, "stopped": 3, "unavailable": 4}
_OUTPUT_BYTES = 4096


class Spent(NamedTuple):
    turns: int
    tokens: int
    cost_usd: float | None  # None if nothing had a price
    unpriced_turns: int
    wasted_usd: float

    @classmethod
    def of(cls, invocations: Sequence[Invocation]) -> "Spent":
        runs = [run.view for invocation in invocations for run in invocation.runs]
        dollars, unpriced = (
            round(sum(run["cost_usd"] or 0 for run in runs), 9),
            sum(run["unpriced_turns"] for run in runs),
        )
        turns, tokens = sum(run["turns"] for run in runs), sum(run["tokens"]["total"] for run in runs)
        wasted = round(sum(run["wasted_usd"] for run in runs), 9)
        return cls(turns, tokens, None if unpriced and not dollars else dollars, unpriced, wasted)

    @property
    def cost(self) -> str:
        if self.cost_usd is None:
            return "cost unknown"
        return f"{'at least ' * bool(self.unpriced_turns)}${self.cost_usd:,.4f}"


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    cause: str
    advice: str
    interruption: Signals | None
    session: str
    seconds: float
    baselines: Sequence[CheckResult]
    invocations: Sequence[Invocation]
    payer: Payer

    @property
    def spent(self) -> Spent:
        return Spent.of(self.invocations)

    @property
    def cache_advice(self) -> str | None:
        runs = (run.view for invocation in self.invocations for run in invocation.runs)
        return waste.advice(miss for run in runs for miss in run["cache_misses"].items())

    @property
    def exit_status(self) -> int:
        return 128 + self.interruption if self.interruption else _STATUSES[self.outcome]

    def closing_line(self) -> str:
        spent = self.spent
        turns, tokens, cost = counted(spent.turns, "turn"), counted(spent.tokens, "token"), spent.cost
        cause = f" ({self.cause})" if self.cause else ""
        advice = f"; {self.advice}" if self.advice else ""
        return f"{self.outcome}{cause}: {turns}, {tokens}, {cost}, {show_duration(round(self.seconds, 1))}{advice}"

    def write(self, file: Path) -> None:
        content = {
            "outcome": self.outcome,
            "exit_status": self.exit_status,
            "interrupted_by": self.interruption.name if self.interruption else None,
            "session": self.session,
            "user": self.payer.user or None,
            "labels": self.payer.labels,
            **self.spent._asdict(),
            "cache_advice": self.cache_advice,
            "seconds": round(self.seconds, 3),
            "baselines": list(map(_check_result, self.baselines)),
            "not_started": [_agent(each) | {"error": each.exit.error} for each in self.invocations if each.exit.error],
            "invocations": [_invocation(each) for each in self.invocations if not each.exit.error],
        }
        try:
            file.parent.mkdir(parents=True, exist_ok=True)  # the agent may have deleted the folder
            with file.open("ab" if _is_stream(file) else "wb") as output:
                output.write(lenient_json.dumps(content, indent=True) + b"\n")
        except OSError as error:
            raise _unwritable(file, error) from None


def _is_stream(file: Path) -> bool:
    """True for a pipe or the like of /dev/stdout. Truncating would wipe a log; a trial open would end a reader."""
    return file.is_fifo() or (str(file.parent) in ("/dev", "/dev/fd", "/proc/self/fd") and file.exists())


def reserve(file: Path) -> None:
    """Raise now if the report cannot be written. Empty an old report; leave no new file for the agent to commit."""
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
        "timeout_secs": round(invocation.timeout, 3) if math.isfinite(invocation.timeout) else None,
        "same_failure": invocation.step.same_failure,
        "run": dated(invocation.run),
        "earlier_runs": [dated(run.view) for run in invocation.runs[:-1]],
        "checks": list(map(_check_result, invocation.checks)),
    }


def _check_result(result: CheckResult) -> dict[str, Any]:
    return {
        "name": result.check.name,
        "passed": result.passed,
        "failure": result.failure,
        **_exit(result.exit),
        "output": clip(result.output.text, _OUTPUT_BYTES),
    }


def _exit(exit: Exit) -> dict[str, Any]:
    seconds = round(exit.seconds, 3)
    return {"exit_status": exit.status, "signal": exit.signal_name, "cut_by": exit.cut_by, "seconds": seconds}
