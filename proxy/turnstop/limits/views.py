"""Runs and sessions as people see them: in the control API, the log and the metrics."""

from typing import Any, NamedTuple

from msgspec.structs import asdict

from turnstop.events import RunEndEvent
from turnstop.limits import messages
from turnstop.limits.budgets.scopes import Scopes, open_session
from turnstop.limits.budgets.usage import LIMITS, LimitUsage, measure, used
from turnstop.limits.budgets.windows import current_windows
from turnstop.limits.state.records import NANO, Counters, Run, Stop
from turnstop.limits.state.repository import Repository
from turnstop.settings.schema import RunLimits

View = dict[str, Any]
STATES = ("open", "closed", "stopped")
_EXAMINED_AT_ONCE = 250


class RunStatus(NamedTuple):
    """A live run's limits, for the metrics."""

    run: str
    live: bool
    usages: list[LimitUsage]


def stop_of(scopes: Scopes) -> Stop | None:
    """A stop of the session, or of everything, does not change how a run that had already ended did so."""
    return scopes.run.counters.stop or (None if scopes.run.closed or scopes.idle else scopes.stop)


def state(scopes: Scopes) -> str:
    return "stopped" if stop_of(scopes) else "closed" if scopes.run.closed or scopes.idle else "open"


def _cost(run: Run) -> float | None:
    """Unknown, not free, when no turn had a price."""
    return None if run.unpriced_turns and not run.counters.cost else run.counters.cost / NANO


def _summary(scopes: Scopes) -> View:
    run, stop = scopes.run, stop_of(scopes)
    return {
        "session": run.session or None,
        "state": state(scopes),
        "stop_reason": stop and stop.reason,
        "would_stop": run.counters.would_stop,
        "turns": run.counters.turns,
        "estimated_turns": run.counters.estimated_turns,
        "tool_calls": run.tool_calls,
        "steers": run.steers,
        "tokens": asdict(run.tokens),
        "cost_usd": _cost(run),
        "seconds": round(run.last_at - (run.started_at or run.last_at), 3),
        "models": list(run.models),
    }


def _used(counters: Counters, now: float, keys: list[str]) -> View:
    """Against each limit, since the last resume."""
    amounts = {key: used(counters, LIMITS[key][1], now) for key in keys}
    return {key: amount / NANO if LIMITS[key][1] == "cost" else round(amount, 3) for key, amount in amounts.items()}


def _keys(scope: str) -> list[str]:
    return [key for key, (own, _) in LIMITS.items() if own == scope]


def run_view(scopes: Scopes) -> View:
    run, repo, stop = scopes.run, scopes.repo, stop_of(scopes)
    summary, limits = _summary(scopes), repo.limits(run)
    return {
        "id": run.id,
        **summary,
        "unpriced_turns": run.unpriced_turns,
        "answered": run.answered,
        "one_shot": run.one_shot,
        "started_at": run.started_at or run.created_at,
        "stop_message": stop and messages.stop_message(stop, run.id, run.session),
        "limits": {key: getattr(limits, key) for key in RunLimits.model_fields},
        "used": _used(run.counters, repo.now if summary["state"] == "open" else run.last_at, _keys("run")),
    }


def report_end(scopes: Scopes) -> None:
    """Only if the run has had a turn since its end was last reported. The caller saves the run."""
    run = scopes.run
    if run.reported_turns != run.counters.turns:
        run.reported_turns = run.counters.turns
        scopes.repo.events.append(RunEndEvent(run=run.id, **_summary(scopes)))


def run_status(scopes: Scopes) -> RunStatus:
    live = state(scopes) == "open"
    return RunStatus(scopes.run.id, live, scopes.usages() if live else [])


def show_run(repo: Repository, run_id: str) -> View | None:
    run = repo.run(run_id)
    return run_view(Scopes.around(repo, run)) if run else None


def list_runs(
    repo: Repository, state: str | None, session: str | None, cursor: str | None, most: int
) -> tuple[list[View], str | None]:
    """Up to `most` matches among the next few hundred runs, newest first, and the cursor if there may be more."""
    examined = _EXAMINED_AT_ONCE if state or session else min(most + 1, _EXAMINED_AT_ONCE)
    page = repo.runs(cursor, examined)
    found: list[View] = []
    for rank, run in page:
        if session in (None, run.session):
            view = run_view(Scopes.around(repo, run))
            if state in (None, view["state"]):
                if len(found) == most:
                    return found, cursor
                found.append(view)
        cursor = rank
    return found, cursor if len(page) == examined else None


def show_session(repo: Repository, session_id: str) -> View | None:
    if not repo.session(session_id):
        return None
    session = open_session(repo, session_id)
    counters, keys = session.counters, _keys("session")
    stop = counters.stop or repo.control().stop
    return {
        "id": session.id,
        "state": "stopped" if stop else "open",
        "stop_reason": stop and stop.reason,
        "run": session.run or None,
        "turns": counters.turns,
        "estimated_turns": counters.estimated_turns,
        "tokens": asdict(session.tokens),
        "cost_usd": counters.cost / NANO,
        "started_at": session.started_at,
        "limits": {key: getattr(repo.settings, key) for key in keys},
        "used": _used(counters, repo.now, keys),
    }


def window_usages(repo: Repository) -> list[LimitUsage]:
    return measure(current_windows(repo), repo.now)


def report_ended_runs(repo: Repository, run_ids: list[str], *, only_idle: bool) -> list[RunStatus]:
    """Report the end of runs that nothing closed: those idle for an hour, or all of them as the proxy exits."""
    statuses = []
    for run in filter(None, map(repo.run, run_ids)):
        scopes = Scopes.around(repo, run)
        if not (run.closed or run.counters.stop) and (scopes.idle or not only_idle or scopes.stop):
            run.closed = scopes.idle
            report_end(scopes)
            if run.closed:  # so that no other replica reports it again
                repo.save_run(run)
        statuses.append(run_status(scopes))
    return statuses
