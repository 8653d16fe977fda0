"""Whether a check that has run is green, and if not, why."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from turnstop.settings.values import show_duration
from turnstop.supervisor.contract import Bounds, Check, Differential
from turnstop.supervisor.exits import Exit
from turnstop.supervisor.output import Stream

# A number stands by itself or before a unit: the digits in `file2.txt`, `utf-8` and `1.2.3` are none.
_NUMBER = re.compile(
    r"(?<![\w.+-])(?<![0-9],)[+-]?(?:(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)"
    r"(?:[eE][+-]?[0-9]{1,3})?(?![0-9]|[.,][0-9])"
)


@dataclass(frozen=True)
class Output:
    """Standard output, then standard error. They are kept apart, so the order of their writes does not matter."""

    text: str = ""
    whole: bool = True
    found: bool = False
    fingerprint: bytes = b""

    @classmethod
    def of(cls, *streams: Stream) -> "Output":
        return cls(
            text="\n".join(text for stream in streams if (text := stream.text.rstrip())),
            whole=all(stream.whole for stream in streams),
            found=any(stream.found for stream in streams),
            fingerprint=b"".join(stream.fingerprint for stream in streams),
        )

    def numbers(self) -> list[Decimal]:
        return [Decimal(number.replace(",", "")) for number in _NUMBER.findall(self.text)]


@dataclass(frozen=True)
class CheckResult:
    check: Check
    exit: Exit
    output: Output
    failure: str | None

    @property
    def passed(self) -> bool:
        return self.failure is None


def judge(check: Check, exit: Exit, output: Output, captures: Mapping[str, Output]) -> CheckResult:
    failure = None
    if exit.cut_by == "timeout":
        failure = f"{exit} after {show_duration(check.timeout_secs or 0)} (timeout_secs)"
    elif exit.error or exit.killed or (check.expect_exit_zero and exit.status != 0):
        failure = str(exit)
    elif not output.found:
        failure = f"did not print {check.output_contains!r}"
    elif check.differential:
        failure = _compare(check.differential, captures.get(check.differential.baseline), output)
    return CheckResult(check, exit, output, failure)


def _compare(differential: Differential, captured: Output | None, current: Output) -> str | None:
    baseline = f"the baseline {differential.baseline!r}"
    if captured is None:
        return f"has no capture to compare with, because {baseline} failed"
    if isinstance(differential.expect, Bounds):
        return _compare_numbers(differential.expect, captured, current, baseline)
    if current.fingerprint == captured.fingerprint:
        return f"printed the same as {baseline}, but must change" if differential.expect == "changed" else None
    return f"printed something other than {baseline}, but must not" if differential.expect == "unchanged" else None


def _compare_numbers(bounds: Bounds, captured: Output, current: Output, baseline: str) -> str | None:
    before, after = captured.numbers(), current.numbers()
    if not before:
        return f"has nothing to compare with, because {baseline} printed no number"
    if not after:
        return "printed no number"
    delta = after[0] - before[0]
    moved = f"went from {before[0]} to {after[0]}, a delta of {delta:+}"
    if bounds.min is not None and delta < bounds.min:
        return f"{moved}, which must be at least {bounds.min}"
    if bounds.max is not None and delta > bounds.max:
        return f"{moved}, which must be at most {bounds.max}"
    return None
