"""What an operator can do to a run, a session, a team or everything, and how that reaches requests under way."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from turnstop.limits import views
from turnstop.limits.admit import deadline
from turnstop.limits.budgets import pauses, windows
from turnstop.limits.budgets.announce import report_stop
from turnstop.limits.budgets.scopes import (
    Scopes,
    alert_turns_in_flight,
    end_pause,
    lift_stop,
    new_run,
    open_session,
    reset_allowance,
    scope_of,
)
from turnstop.limits.budgets.usage import LIMITS, Scope, Unit, in_units, measure
from turnstop.limits.decisions import Deadline
from turnstop.limits.state.records import OPERATOR, Grant, Run, Session, Stop
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View
from turnstop.settings.teams import lineage

Target = Literal["run", "session", "team", "all"]


def set_limits(repo: Repository, run_id: str, limits: Mapping[str, Any]) -> View | None:
    """Keys that are left out keep their values. A run that does not exist yet is created."""
    if not (run := repo.run(run_id)):
        repo.team = run_id.rpartition("~")[0]
        run = new_run(repo, run_id)
        run.named = True
    run.limits |= limits
    run.counters.grants = {key: grant for key, grant in run.counters.grants.items() if key not in limits}
    return _save(repo, run)


def stop(target: Target, repo: Repository, name: str) -> View | None:
    """None if there is no such run, session or team."""
    if target in ("team", "all"):
        return _set_wide_stop(repo, name, stopped=True)
    if not (owner := _load(repo, target, name)):
        return None
    # This replaces a limit's stop, which a new prompt would lift.
    stop = Stop(OPERATOR, "run" if isinstance(owner, Run) else "session")
    earlier, owner.counters.stop = owner.counters.stop, stop
    if not earlier and isinstance(owner, Run):
        end_pause(owner, repo.now)
        owner.stopped_at = repo.now
        report_stop(repo, stop, owner)
        views.report_end(Scopes.around(repo, owner))
    elif not earlier:
        report_stop(repo, stop, None, session=name, team=owner.team or None)
    return _save(repo, owner)


def resume(target: Target, repo: Repository, name: str, amounts: Mapping[Unit, float] | None = None) -> View | None:
    """Lift a stop or a pause. `amounts` allow that much more; without them a run or a session starts afresh."""
    if target in ("team", "all"):
        return _resume_wide(repo, name, amounts)
    if not (owner := _load(repo, target, name)):
        return None
    earlier = owner.counters.stop
    # A count of resumes that goes up clears what the loop rules remember.
    owner.counters.resumes += not amounts or (isinstance(owner, Run) and bool(earlier and earlier.reason not in LIMITS))
    if amounts:
        lift_stop(owner, repo.now)
        _grant(scope_of(repo, owner), amounts, repo.now)
    else:
        reset_allowance(owner, repo.now)
    return _save(repo, owner)


def _grant(scope: Scope, amounts: Mapping[Unit, float], now: float) -> None:
    """A unit that has no limit gains none. A window keeps what it had left."""
    for usage in measure([scope], now):
        if usage.unit in amounts:
            base = max(usage.used, usage.allowed) if scope.kind == "window" else usage.used
            limit = in_units(getattr(scope.limits, usage.key), usage.unit)
            scope.counters.grants[usage.key] = Grant(limit, base + in_units(amounts[usage.unit], usage.unit))


def _load(repo: Repository, target: Target, name: str) -> Run | Session | None:
    if target == "run":
        return Scopes.around(repo, run).run if (run := repo.run(name)) else None
    return open_session(repo, name) if repo.session(name) else None


def _save(repo: Repository, owner: Run | Session) -> View | None:
    alert_turns_in_flight(repo)
    if isinstance(owner, Run):
        Scopes.around(repo, owner).save()
        return views.show_run(repo, owner.id)
    repo.save_session(owner)
    return views.show_session(repo, owner.id)


def _resume_wide(repo: Repository, team: str, amounts: Mapping[Unit, float] | None) -> View | None:
    """Only a grant refills a window. As for a run, `spent` includes the limits of wider windows."""
    if amounts and (not team or team in repo.settings.teams):
        _grant(window := windows.open_window(repo, windows.current_key(repo, team)), amounts, repo.now)
        windows.save_window(repo, window)
    elif not team:
        control = repo.control()
        control.resumes += 1
        repo.save_control(control)
    if view := _set_wide_stop(repo, team, stopped=False):
        around = filter(None, (views.show_window(repo, name) for name in (*lineage(team), "")))
        view["spent"] = list(dict.fromkeys(key for window in around for key in window["spent"]))
    return view


def _set_wide_stop(repo: Repository, team: str, *, stopped: bool) -> View | None:
    """For one team, or with no team for everything."""
    if team and team not in repo.settings.teams:
        return None
    control = repo.control()
    if stopped and not (team in control.stopped_teams if team else control.stop):
        report_stop(repo, Stop(OPERATOR, "window" if team else "all", team=team), None)
    if team:
        control.stopped_teams = [*(other for other in control.stopped_teams if other != team), *[team] * stopped]
    else:
        control.stop = Stop(OPERATOR, "all") if stopped else None
    repo.save_control(control)
    alert_turns_in_flight(repo)
    return views.show_window(repo, team)


def version(repo: Repository) -> int:
    return repo.control().version


def deadlines(repo: Repository, run_ids: Sequence[str]) -> dict[str, Deadline | None]:
    """When the turns in flight of each of these runs are now to be cut. A spent budget lets its turns finish."""
    found: dict[str, Deadline | None] = {}
    repo.prefetch(runs=run_ids)
    for run in filter(None, map(repo.run, run_ids)):
        scopes = Scopes.around(repo, run)
        cut = next((stop for stop in scopes.stops if stop.reason not in LIMITS and scopes.enforces(stop)), None)
        found[run.id] = Deadline(0, cut) if cut else deadline(scopes.usages(), scopes.limits)
    return found


def still_paused(repo: Repository, run_ids: Sequence[str]) -> set[str]:
    repo.prefetch(runs=run_ids)
    return {run.id for run in map(repo.run, run_ids) if run and pauses.is_paused(Scopes.around(repo, run))}
