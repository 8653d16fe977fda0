"""What an operator can do to a run, a session or everything, and how that reaches turns in flight."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnstop.limits import views
from turnstop.limits.admit import Deadline, deadline
from turnstop.limits.budgets.scopes import (
    OPERATOR,
    Scopes,
    alert_turns_in_flight,
    new_run,
    open_session,
    report_stop,
    reset_allowance,
)
from turnstop.limits.loops.rules import IDENTICAL, STALE
from turnstop.limits.state.records import Control, Run, ScopeKind, Session, Stop
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View

# The stops that cut turns in flight. A budget that is spent lets the turns that it admitted finish.
_CUTTING = (OPERATOR, IDENTICAL, STALE)


def set_limits(repo: Repository, run_id: str, limits: Mapping[str, Any]) -> View | None:
    """Keys that are left out keep their values. A run that does not exist yet is created."""
    if not (run := repo.run(run_id)):
        run = new_run(repo, run_id)
        run.named = True
    run.limits |= limits
    return _save(repo, run)


def stop(kind: ScopeKind, repo: Repository, name: str) -> View | None:
    if not (target := _load(repo, kind, name)):
        return None
    state = target if isinstance(target, Control) else target.counters
    # This replaces a limit's stop, which a new prompt would lift.
    earlier, state.stop = state.stop, Stop(OPERATOR, kind)
    if not earlier and isinstance(target, Run):
        report_stop(repo, state.stop, name, target.session)
        views.report_end(Scopes.around(repo, target))
    elif not earlier:
        report_stop(repo, state.stop, None, name)
    return _save(repo, target)


def resume(kind: ScopeKind, repo: Repository, name: str) -> View | None:
    """A window's budget is no stop, and is left as it is."""
    if not (target := _load(repo, kind, name)):
        return None
    if isinstance(target, Control):
        target.stop, target.resumes = None, target.resumes + 1
    else:
        reset_allowance(target.counters, repo.now)
        target.counters.resumes += 1
    if isinstance(target, Run):
        target.warned = False
    return _save(repo, target)


def _load(repo: Repository, kind: ScopeKind, name: str) -> Run | Session | Control | None:
    if kind == "run":
        return Scopes.around(repo, run).run if (run := repo.run(name)) else None
    if kind == "session":
        return open_session(repo, name) if repo.session(name) else None
    return repo.control()


def _save(repo: Repository, target: Run | Session | Control) -> View | None:
    if isinstance(target, Run):
        Scopes.around(repo, target).save()
    elif isinstance(target, Session):
        repo.save_session(target)
    else:
        repo.save_control(target)
    alert_turns_in_flight(repo)
    if isinstance(target, Control):
        return {"state": "stopped" if target.stop else "open"}
    return (views.show_run if isinstance(target, Run) else views.show_session)(repo, target.id)


def version(repo: Repository) -> int:
    return repo.control().version


def deadlines(repo: Repository, run_ids: Sequence[str]) -> dict[str, Deadline | None]:
    """When the turns in flight of each of these runs are now to be cut."""
    found: dict[str, Deadline | None] = {}
    for run in filter(None, map(repo.run, run_ids)):
        scopes, limits = Scopes.around(repo, run), repo.limits(run)
        stops = (run.counters.stop, scopes.session.counters.stop, scopes.control.stop)
        cut = next((stop for stop in stops if stop and stop.reason in _CUTTING and limits.enforcing), None)
        found[run.id] = Deadline(0, cut) if cut else deadline(scopes.usages(), limits)
    return found
