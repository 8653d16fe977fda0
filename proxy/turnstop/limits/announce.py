"""The events that tell a person about a budget: a warning, a pause and a stop. Each is emitted once."""

from collections.abc import Sequence
from typing import Any

from turnstop.events import PauseEvent, StopEvent, WarnEvent
from turnstop.limits import messages, totals
from turnstop.limits.budgets.budget import Mode
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.state.records import BUDGET, Stop, Totals
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run

_USUAL_WARNING = 0.8
_SPENT_BELOW = 0.1  # of the limit
_STOPS_LISTED = 50


def _mark(usage: LimitUsage, kind: str) -> str:
    return f"{kind} {usage.unit if usage.scope == BUDGET else usage.key} {usage.allowed:.15g}"


def is_nearly_spent(usage: LimitUsage) -> bool:
    """With more left, a refusal tells of one oversize request, and not of the budget."""
    return usage.left < _SPENT_BELOW * usage.allowed or not usage.left


def is_spent(usage: LimitUsage) -> bool:
    """Nothing is left, or so little that a request has been kept out."""
    kept_out = any(_mark(usage, kind) in usage.of.counters.announced for kind in ("stop", "pause"))
    return not usage.left or (kept_out and is_nearly_spent(usage))


def is_first(usage: LimitUsage, kind: str) -> bool:
    """Whether this event is the first of its kind for this limit as it stands. The caller saves the scope."""
    counters, mark = usage.of.counters, _mark(usage, kind)
    if is_new := mark not in counters.announced:
        counters.announced = [*counters.announced[-15:], mark]
    return is_new


def _fields(stop: Stop, run: Run | None) -> dict[str, Any]:
    ids: dict[str, Any] = {"run": run.id or None, "session": run.session or None} if run else {}
    team = stop.team or (run and run.team) or None
    ids |= {"budget": stop.budget, "value": stop.value or None} if stop.budget else {}
    return {**ids, "team": team, "reason": stop.reason, "scope": stop.kind, "used": stop.used, "allowed": stop.allowed}


def report_stop(repo: Repository, stop: Stop, run: Run | None, mode: Mode, **ids: Any) -> None:
    fields = _fields(stop, run) | ids
    message = messages.stop_announcement(stop, run.id if run else "", fields.get("session") or "", mode)
    repo.events.append(StopEvent(mode=mode, message=message, loop=stop.loop, **fields))
    if run and mode == "enforce":
        totals.add(repo, totals.line_of(run, run.last_turn.model if run.last_turn else ""), Totals(stops=1))
        repo.save_stopped_runs([*(other for other in repo.stopped_runs() if other != run.id), run.id][-_STOPS_LISTED:])


def report_pause(repo: Repository, stop: Stop, run: Run, seconds: float) -> None:
    message = messages.pause_message(stop, run.id, run.session, seconds)
    repo.events.append(PauseEvent(seconds=seconds, message=message, **_fields(stop, run)))


def report_warnings(repo: Repository, run: Run, usages: Sequence[LimitUsage]) -> None:
    """Only where a webhook listens."""
    if not (repo.settings.webhook_url or repo.team_settings(run.team).webhook_url):
        return
    for usage in usages:
        if usage.ratio >= (usage.of.budget.warn_at or _USUAL_WARNING) and is_first(usage, "warn"):
            message = messages.warning_message(usage.stop(), run.id, run.session)
            repo.events.append(WarnEvent(message=message, **_fields(usage.stop(), run)))
