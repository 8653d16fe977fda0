"""Format runs as tables."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from tabulate import tabulate

from turnstop.limits import messages
from turnstop.limits.budgets.budget import LIMITS
from turnstop.limits.state.records import Unit
from turnstop.limits.views import View

_TOOL_WIDTH = 24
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


def local_time(at: str) -> str:
    return f"{datetime.fromisoformat(at).astimezone():%Y-%m-%d %H:%M}"


def _doing(run: View) -> str:
    """Empty where its state says it all."""
    match run["activity"]:
        case "quiet":
            return (
                f"quiet since {local_time(run['quiet_since']).removeprefix(f'{datetime.now().astimezone():%Y-%m-%d} ')}"
            )
        case "failing":
            count, status = run["errors"]["count"], run["errors"]["status"]
            return f"{count} provider error{'s' * (count > 1)} ({status or 'out of reach'})"
        case "working":
            return "at work" + (f", {count} sub-agent{'s' * (count > 1)}" if (count := run["sub_agents"]) else "")
        case "finished" if run["state"] == "open":
            return "answered"
    return {"gone": "client has gone", "unstarted": "not started"}.get(run["activity"], "")


def _tool(run: View) -> str:
    """Long names differ at the end, as in mcp__server__tool."""
    tool = run["last_tool"] or ""
    return tool if len(tool) <= _TOOL_WIDTH else f"…{tool[1 - _TOOL_WIDTH :]}"


def _session(run: View) -> str:
    """Only where it says more than the run's own id."""
    session = (run["session"] or "").rpartition("~")[2]
    return "" if run["named"] or session[2:] in run["id"] else session if len(session) <= 16 else f"…{session[-8:]}"


def _agent(run: View) -> str:
    return str(run["client"] or "") + (" (helper)" if run["helper"] else "")


def _row(run: View) -> dict[str, str]:
    return {
        "RUN": run["id"],
        "STATE": run["state"],
        **{unit.upper(): text for unit, text in _amounts(run).items()},
        "STEERS": str(run["steers"]),
        "STARTED": local_time(run["started_at"]),
        "AGENT": _agent(run),
        "TEAM": run["team"] or "",
        "USER": run["user"] or "",
        "SESSION": _session(run),
        "LAST TOOL": _tool(run),
        "NOW": _doing(run),
        "STOPPED BY": _why(run),
    }


def list_of(runs: Sequence[View]) -> str:
    """A column that is empty for all of them is left out."""
    rows = list(map(_row, runs))
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    return table([[row[header] for header in headers] for row in rows], headers)


def _totals(run: View) -> dict[str, str]:
    """After a fresh allowance, what counts against a limit is no longer all that it has used."""
    if not run["resumed"]:
        return _amounts(run)
    totals = {
        "turns": str(run["turns"]),
        "tokens": short(run["tokens"]["total"], "tokens"),
        "cost": "?" if run["cost_usd"] is None else short(run["cost_usd"], "cost"),
        "time": short(run["seconds"], "time"),
    }
    return {unit: f"{text} since it was resumed, {totals[unit]} in all" for unit, text in _amounts(run).items()}


def details_of(run: View) -> str:
    rows = {
        "run": run["id"],
        "session": run["session"],
        "agent": _agent(run),
        "team": run["team"],
        "user": run["user"],
        "labels": ", ".join(map("=".join, run["labels"].items())),
        "state": " ".join(filter(None, [run["state"], _why(run) and f"({_why(run)})"])),
        "why": run["blocked"] and run["blocked"]["why"],
        "now": _doing(run),
        "last decision": (last := run["decided"]) and f"{last['message']} ({local_time(last['at'])})",
        "version": run["version"],
        "started": local_time(run["started_at"]),
        **_totals(run),
        "all turns": f"{run['turns']}, of which {run['estimated_turns']} estimated",
        "all tokens": ", ".join(f"{count:,} {kind}" for kind, count in run["tokens"].items()),
        "tool calls": run["tool_calls"],
        "last tool": run["last_tool"],
        "steers": run["steers"],
        "models": ", ".join(run["models"]),
    }
    return table((name, value) for name, value in rows.items() if value not in (None, ""))
