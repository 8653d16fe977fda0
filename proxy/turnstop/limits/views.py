"""Runs, sessions and windows as people see them: in the control API, the log and the metrics."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import asdict

from turnstop.events import RunEndEvent
from turnstop.limits import messages
from turnstop.limits.budgets import pauses, windows
from turnstop.limits.budgets.scopes import Scopes, open_session, scope_of, wide_stop
from turnstop.limits.budgets.usage import KEYS, LIMITS, LimitUsage, Scope, measure, used
from turnstop.limits.state.records import NANO, Run, Stop
from turnstop.limits.state.repository import Repository
from turnstop.settings.schema import RunLimits, TeamLimits
from turnstop.settings.values import show_duration

View = dict[str, Any]
STATES = ("open", "paused", "closed", "stopped")
_EXAMINED_AT_ONCE = 250
_OVERVIEW_PAUSED, _OVERVIEW_OTHERS = 200, 50
_TEAM_KEYS = [key for key in TeamLimits.model_fields if not key.startswith("webhook_")]


class RunStatus(NamedTuple):
    """A live run's limits, for the metrics."""

    run: str
    live: bool
    usages: list[LimitUsage]


def stop_of(scopes: Scopes) -> Stop | None:
    """A stop of the session, or of everything, does not change how a run that had already ended did so."""
    return scopes.run.counters.stop or (None if scopes.run.closed or scopes.idle else scopes.stop)


def state(scopes: Scopes) -> str:
    """As the rules see it: a run that a pause or a spent window keeps out is still open."""
    return "stopped" if stop_of(scopes) else "closed" if scopes.run.closed or scopes.idle else "open"


def _shown_state(scopes: Scopes) -> tuple[str, Stop | None]:
    """The state, and what keeps the run from going on."""
    if not stop_of(scopes) and (block := pauses.block_of(scopes)):
        return "paused" if scopes.repo.now < block.until else "stopped", block.stop
    return state(scopes), stop_of(scopes)


def _summary(scopes: Scopes) -> View:
    run, (shown, stop) = scopes.run, _shown_state(scopes)
    counters = run.counters
    return {
        "session": run.session or None,
        "team": run.team or None,
        "state": shown,
        "stop_reason": stop.reason if stop and shown == "stopped" else None,
        "would_stop": counters.would_stop,
        "turns": counters.turns,
        "estimated_turns": counters.estimated_turns,
        "tool_calls": run.tool_calls,
        "steers": run.steers,
        "tokens": asdict(run.tokens),
        "cost_usd": None if run.unpriced_turns and not counters.cost else counters.cost / NANO,  # unknown, not free
        "seconds": round(min(run.last_at, scopes.repo.now) - run.started_at, 3) if run.started_at else 0,
        "models": list(run.models),
    }


def _budget(scope: Scope, keys: Iterable[str], at: float) -> View:
    """The limits in force with their grants, what counts against each, and those that are used up."""
    usages = measure([scope], at)
    amounts = {key: used(scope.counters, LIMITS[key][1], at) for key in KEYS[scope.kind]}
    return {
        "limits": {key: getattr(scope.limits, key) for key in keys}
        | {usage.key: usage.shown(usage.allowed) for usage in usages if usage.key in scope.counters.grants},
        "used": {key: each / NANO if LIMITS[key][1] == "cost" else round(each, 3) for key, each in amounts.items()},
        "spent": [usage.key for usage in usages if not usage.left],
    }


def run_view(scopes: Scopes) -> View:
    run, repo, (shown, stop) = scopes.run, scopes.repo, _shown_state(scopes)
    at = repo.now if shown in ("open", "paused") else run.stopped_at or run.last_at
    left = round(run.block.until - repo.now, 3) if run.block and shown == "paused" else None
    budget = _budget(scope_of(repo, run), RunLimits.model_fields, at)
    budget["spent"] += [usage.key for usage in measure(scopes.all()[1:], repo.now) if not usage.left]
    return {
        "id": run.id,
        **_summary(scopes),
        "client": run.client or None,
        "unpriced_turns": run.unpriced_turns,
        "answered": run.answered,
        "one_shot": run.one_shot,
        "started_at": run.started_at or run.created_at,
        "stop_message": stop and _message(stop, run, left),
        "blocked": stop and _blocked(stop, run.session, left),
        **budget,
    }


def _message(stop: Stop, run: Run, seconds_left: float | None) -> str:
    if seconds_left is None:
        return messages.stop_message(stop, run.id, run.session)
    return messages.pause_message(stop, run.id, run.session, seconds_left)


def _blocked(stop: Stop, session: str, seconds_left: float | None = None) -> View:
    name = {"session": session, "team": stop.team}.get(stop.kind)
    amounts = {"used": stop.used, "allowed": stop.allowed, "seconds_left": seconds_left}
    return {"reason": stop.reason, "scope": stop.kind, "id": name, **amounts}


def report_end(scopes: Scopes) -> None:
    """Only if the run has had a turn since its end was last reported. The caller saves the run."""
    run = scopes.run
    if run.reported_turns != run.counters.turns:
        run.reported_turns = run.counters.turns
        scopes.repo.events.append(RunEndEvent(run=run.id, **_summary(scopes)))


def run_status(scopes: Scopes, usages: list[LimitUsage]) -> RunStatus:
    return RunStatus(scopes.run.id, state(scopes) == "open", usages)


def show_run(repo: Repository, run_id: str) -> View | None:
    run = repo.run(run_id)
    return run_view(Scopes.around(repo, run)) if run else None


class RunFilter(NamedTuple):
    state: str | None = None
    session: str | None = None
    team: str | None = None
    prefix: str | None = None  # of the id
    session_prefix: str | None = None

    def takes(self, repo: Repository, run: Run) -> bool:
        if self.session not in (None, run.session) or self.team not in (None, run.team):
            return False
        named = run.id.startswith(self.prefix or "") and run.session.startswith(self.session_prefix or "")
        return named and (not self.state or self.state == _shown_state(Scopes.around(repo, run))[0])


def list_runs(repo: Repository, wanted: RunFilter, cursor: str | None, most: int) -> tuple[list[View], str | None]:
    """Up to `most` matches among the next few hundred runs, newest first, and the cursor if there may be more."""
    examined = _EXAMINED_AT_ONCE if any(wanted) else min(most + 1, _EXAMINED_AT_ONCE)
    page = repo.runs(cursor, examined)
    found: list[View] = []
    for rank, run in page:
        if not run:
            return found, rank
        if wanted.takes(repo, run):
            if len(found) == most:
                return found, cursor
            found.append(run_view(Scopes.around(repo, run)))
        cursor = rank
    return found, cursor if len(page) == examined else None


def overview(repo: Repository, live: list[str]) -> View:
    """What a person who must decide looks at first. Its cost does not depend on how many runs are stored."""
    paused = [run for run, until in repo.paused_runs().items() if until > repo.now][-_OVERVIEW_PAUSED:]
    named = [*paused, *live[-2 * _OVERVIEW_OTHERS :], *repo.stopped_runs()]
    repo.prefetch(runs=named)
    runs = {
        run.id: run for run in [*map(repo.run, named), *(run for _, run in repo.runs(None, _OVERVIEW_OTHERS))] if run
    }
    return {
        "runs": [run_view(Scopes.around(repo, run)) for run in sorted(runs.values(), key=lambda run: -run.created_at)],
        "state": "stopped" if repo.control().stop else "open",
        "mode": repo.settings.mode,
        "window": show_window(repo, "") if windows.current_keys(repo, "") else None,
        "teams": list_teams(repo),
    }


def show_session(repo: Repository, session_id: str) -> View | None:
    if not repo.session(session_id):
        return None
    session = open_session(repo, session_id)
    counters = session.counters
    stop = counters.stop or wide_stop(repo.control(), session.team)
    return {
        "id": session.id,
        "team": session.team or None,
        "state": "stopped" if stop else "open",
        "stop_reason": stop and stop.reason,
        "blocked": stop and _blocked(stop, session.id),
        "run": session.run or None,
        "turns": counters.turns,
        "estimated_turns": counters.estimated_turns,
        "tokens": asdict(session.tokens),
        "cost_usd": counters.cost / NANO,
        "started_at": session.started_at,
        **_budget(scope_of(repo, session), KEYS["session"], repo.now),
    }


def show_window(repo: Repository, team: str) -> View | None:
    """A team's current window, or with no team the top-level one."""
    if team and team not in repo.settings.teams:
        return None
    window = windows.open_window(repo, windows.current_key(repo, team))
    length, stop = window.limits.window, wide_stop(repo.control(), team)
    return {
        "id": team or None,
        "state": "stopped" if stop else "open",
        "blocked": stop and _blocked(stop, ""),
        "window": length if isinstance(length, str) else show_duration(length),
        "seconds_left": round(windows.seconds_left(window, repo.now), 3),
        **_budget(window, _TEAM_KEYS, repo.now),
    }


def list_teams(repo: Repository) -> list[View]:
    repo.prefetch(windows=[windows.current_key(repo, team) for team in repo.settings.teams])
    return [view for team in repo.settings.teams if (view := show_window(repo, team))]


def window_usages(repo: Repository) -> list[LimitUsage]:
    repo.prefetch(windows=(keys := [windows.current_key(repo, team) for team in ("", *repo.settings.teams)]))
    return measure([windows.open_window(repo, key) for key in keys], repo.now)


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
        statuses.append(run_status(scopes, scopes.usages()))
    return statuses
