"""Format runs as tables."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from tabulate import tabulate

from turnstop.limits import messages
from turnstop.limits.budgets.budget import LIMITS
from turnstop.limits.state.records import Unit
from turnstop.limits.views import View

_RUN_LIMITS = {key: unit for key, (scope, unit) in LIMITS.items() if scope == "run"}


def table(rows: Iterable[Sequence[object]], headers: Sequence[str] = (), align: Sequence[str] | None = None) -> str:
    return tabulate(rows, headers, tablefmt="plain", disable_numparse=True, colalign=align)


def short(value: float, unit: Unit) -> str:
    if unit == "cost":
        return f"${value:.2f}" if not 0 < value < 0.1 else f"${value:.2g}" if value >= 0.0001 else "<$0.0001"
    if unit == "time":
        return messages.amount(round(value, 1), unit)
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if unit == "tokens" and round(value, -len(str(size)) + 4) >= size:
            return f"{value / size:.3g}{suffix}"
    return str(int(value))


def _used_and_allowed(run: View, key: str) -> str:
    unit, allowed = _RUN_LIMITS[key], run["limits"][key]
    used = "?" if unit == "cost" and run["cost_usd"] is None else short(run["used"][key], unit)
    about = "~" if unit in ("tokens", "cost") and run["estimated_turns"] else ""
    return about + used + ("" if allowed is None else f"/{short(allowed, unit)}")


def _amounts(run: View) -> dict[str, str]:
    return {unit: _used_and_allowed(run, key) for key, unit in _RUN_LIMITS.items()}


def _why(run: View) -> str:
    paused_by = run["state"] == "paused" and run["blocked"]["reason"]
    return str(run["stop_reason"] or paused_by or (f"would stop: {run['would_stop']}" if run["would_stop"] else ""))


def _started(run: View) -> str:
    return f"{datetime.fromisoformat(run['started_at']).astimezone():%Y-%m-%d %H:%M}"


def list_of(runs: Sequence[View]) -> str:
    headers = ["RUN", "STATE", *(unit.upper() for unit in _RUN_LIMITS.values()), "STEERS", "STARTED", "STOPPED BY"]
    rows = [[run["id"], run["state"], *_amounts(run).values(), run["steers"], _started(run), _why(run)] for run in runs]
    return table(rows, headers)


def details_of(run: View) -> str:
    rows = {
        "run": run["id"],
        "session": run["session"],
        **{key: run[key] for key in ("team", "client") if run[key]},
        "state": " ".join(filter(None, [run["state"], _why(run) and f"({_why(run)})"])),
        "started": _started(run),
        **_amounts(run),
        "all turns": f"{run['turns']}, of which {run['estimated_turns']} estimated",
        "all tokens": ", ".join(f"{count:,} {kind}" for kind, count in run["tokens"].items()),
        "tool calls": run["tool_calls"],
        "steers": run["steers"],
        "models": ", ".join(run["models"]),
    }
    return table(rows.items())
