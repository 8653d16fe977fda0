"""What `exec` leaves for a job on GitHub Actions: a summary for people, and outputs for later steps."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tabulate import tabulate

from turnstop.digest import printable
from turnstop.settings.values import show_duration
from turnstop.supervisor.invocation import Invocation
from turnstop.supervisor.messages import warn
from turnstop.supervisor.report import Report, Spent

_ASCII_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def publish(report: Report, environment: Mapping[str, str]) -> None:
    """A file that cannot be written changes no exit status."""
    for variable, write in (("GITHUB_STEP_SUMMARY", summary), ("GITHUB_OUTPUT", outputs)):
        try:
            if file := environment.get(variable):
                with Path(file).open("a", encoding="utf-8") as output:
                    output.write("\n" * bool(output.tell()) + write(report))  # the agent may have left half a line
        except OSError as error:
            warn(f"cannot write {variable}: {error.strerror}")


def outputs(report: Report) -> str:
    """Only words and numbers of our own, so nothing that a client sent can become an output."""
    spent = report.spent
    dollars = "" if spent.cost_usd is None else f"{spent.cost_usd:.9f}".rstrip("0").rstrip(".")
    return f"outcome={report.outcome}\nturns={spent.turns}\ntokens={spent.tokens}\ncost_usd={dollars}\n"


def summary(report: Report) -> str:
    payer = [("user", report.payer.user), *report.payer.labels.items()]
    rows = [*map(_row, report.invocations), ["**Total**", "", *_amounts(report.spent, report.seconds), ""]]
    parts = [
        f"### turnstop: {report.outcome}",
        *(_text(f"{line[0].upper()}{line[1:]}.") for line in (report.cause, report.advice) if line),
        tabulate(
            rows, ["Invocation", "Ending", "Turns", "Tokens", "Cost", "Time", "Checks"], "github", disable_numparse=True
        ),
        _text(report.cache_advice or ""),
        _listed(f"{name}: {value}" for name, value in payer if value),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _row(invocation: Invocation) -> list[str]:
    red = ", ".join(failure.check.name for failure in invocation.failures)
    checks = _text(f"red: {red}" if red else "green" if invocation.checks else "")
    amounts = _amounts(Spent.of([invocation]), invocation.exit.seconds)
    return [invocation.step.kind, _text(str(invocation)), *amounts, checks]


def _amounts(spent: Spent, seconds: float) -> list[str]:
    return [f"{spent.turns:,}", f"{spent.tokens:,}", _text(spent.cost), show_duration(round(seconds, 1))]


def _listed(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(text: str) -> str:
    """Markdown takes any ASCII punctuation for itself once a backslash stands before it."""
    return _ASCII_PUNCTUATION.sub(r"\\\g<0>", printable(text, 500))
