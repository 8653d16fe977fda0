"""Limits, amounts and decisions in people's words, for the page, the commands and a chat channel."""

from collections.abc import Mapping
from typing import Any

from turnstop.limits import messages
from turnstop.limits.budgets.budget import LIMITS
from turnstop.limits.state.audit import Decided
from turnstop.limits.state.records import IDENTICAL, OPERATOR, REPETITION, STALE, Stop, Unit

# As a grant names them.
UNITS: dict[str, Unit] = {"turns": "turns", "tokens": "tokens", "cost_usd": "cost", "duration": "time"}
LIMIT_NAMES: dict[Unit, str] = {"turns": "turn", "tokens": "token", "cost": "dollar", "time": "time"}
_VERBS = {"stop": "stopped", "resume": "resumed", "key_issued": "issued", "key_revoked": "revoked"}


def number(value: float, unit: Unit) -> str:
    return messages.amount(value, unit) if unit in ("cost", "time") else f"{int(value):,}"


def quantity(value: float, unit: Unit) -> str:
    """Such as `1,000 turns`, `$2.50` or `10m`."""
    name = "" if unit in ("cost", "time") else f" {unit.removesuffix('s') if value == 1 else unit}"
    return number(value, unit) + name


def _quantities(amounts: Mapping[str, float]) -> str:
    return " and ".join(quantity(value, UNITS[key]) for key, value in amounts.items())


def _setting(key: str, value: Any) -> str:
    return f"{key} {'off' if value is None else number(value, LIMITS[key][1]) if key in LIMITS else value}"


def subject(scope: str, name: str) -> str:
    return f"{scope} {name}" if name else "everything"


def decision(decided: Decided) -> str:
    actor, details, about = decided.actor, decided.details, subject(decided.scope, decided.id)
    about += f" for {details['for']}" if details.get("for") else ""
    match decided.action:
        case "grant":
            total = f", so it now has {_quantities(details['totals'])} in all" if details["totals"] else ""
            idle = " or ".join(LIMIT_NAMES[UNITS[key]] for key in details["amounts"] if key not in details["totals"])
            caveat = f", but it has no {idle} limit" if idle else ""
            return f"{actor} granted {about} another {_quantities(details['amounts'])}{total}{caveat}"
        case "limits":
            given = ", ".join(_setting(key, value) for key, value in details["limits"].items())
            return f"{actor} set the limits of {about}{given and f' to {given}'}"
        case "reload":
            return f"{actor} reloaded the settings"
        case "resume" if details.get("afresh"):
            return f"{actor} resumed {about} with a fresh allowance"
    return f"{actor} {_VERBS[decided.action]} {about}"


def why(stop: Stop) -> str:
    """What keeps a run from going on, without the names of settings."""
    used, allowed = stop.used or 0, stop.allowed or 0
    if stop.reason == OPERATOR:
        return messages.cause(stop)
    if stop.reason == IDENTICAL:
        return f"it kept calling {stop.tool or 'a tool'} with the same arguments, even after a note"
    if stop.reason == STALE:
        what = "compactions" if stop.loop == "compaction" else "turns"
        return f"{used:.0f} {what} in a row brought nothing new"
    if stop.reason == REPETITION:
        return "its replies kept repeating themselves"
    if not (unit := stop.unit):
        return messages.cause(stop)
    owners = {"run": "its", "session": "its session's", "team": f"team {stop.team}'s", "all": "the overall"}
    limit = f"{owners.get(stop.scope, 'a shared')} {LIMIT_NAMES[unit]} limit"
    limit = messages.limit_name(stop) if stop.budget else limit
    if stop.needed is not None:
        left = f"{quantity(max(0, allowed - used), unit)} of {quantity(allowed, unit)}"
        return f"its next turn may need {quantity(stop.needed, unit)}, and {limit} has {left} left"
    reached = "reached" if used >= allowed else "nearly reached"
    return f"{limit} is {reached}, at {number(used, unit)} of {quantity(allowed, unit)}"
