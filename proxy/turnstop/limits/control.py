"""What an operator can do to a run, a session or everything, and how that reaches turns in flight."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnstop.limits import views
from turnstop.limits.admit import Deadline, deadline
from turnstop.limits.budgets import usage as budgets
from turnstop.limits.budgets.scopes import OPERATOR, Scopes, alert_turns_in_flight, new_run, open_session, report_stop
from turnstop.limits.loops import rules as loops
from turnstop.limits.state.records import Stop
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View

# A budget that is spent lets the turns that it admitted finish.
_CUTTING = (OPERATOR, loops.IDENTICAL, loops.STALE)


def set_limits(repo: Repository, run_id: str, limits: Mapping[str, Any]) -> View:
    """Keys that are left out keep their values. A run that does not exist yet is made ready."""
    run = repo.run(run_id)
    if not run:
        run = new_run(repo, run_id)
        run.named = True
    run.limits |= limits
    return _changed(Scopes.around(repo, run))


def stop_run(repo: Repository, run_id: str) -> View | None:
    if not (run := repo.run(run_id)):
        return None
    scopes = Scopes.around(repo, run)
    earlier, ended = run.account.stop, run.closed
    # It replaces a limit's stop, which a new prompt would lift.
    run.account.stop, run.closed = Stop(OPERATOR), False
    if not earlier:
        report_stop(repo, run.account.stop, run.id, run.session)
    if not earlier and not ended:
        views.report_end(scopes)
    return _changed(scopes)


def resume_run(repo: Repository, run_id: str) -> View | None:
    if not (run := repo.run(run_id)):
        return None
    scopes = Scopes.around(repo, run)
    budgets.start_afresh(run.account, repo.now)
    run.account.resumes += 1
    run.warned = False
    return _changed(scopes)


def _changed(scopes: Scopes) -> View:
    scopes.save()
    alert_turns_in_flight(scopes.repo)
    return views.run_view(scopes)


def stop_session(repo: Repository, session_id: str) -> View | None:
    if not repo.session(session_id):
        return None
    session = open_session(repo, session_id)
    earlier, session.account.stop = session.account.stop, Stop(OPERATOR, "session")
    if not earlier:
        report_stop(repo, session.account.stop, None, session.id)
    repo.save_session(session)
    alert_turns_in_flight(repo)
    return views.show_session(repo, session_id)


def resume_session(repo: Repository, session_id: str) -> View | None:
    if not repo.session(session_id):
        return None
    session = open_session(repo, session_id)
    budgets.start_afresh(session.account, repo.now)
    session.account.resumes += 1
    repo.save_session(session)
    alert_turns_in_flight(repo)
    return views.show_session(repo, session_id)


def stop_all(repo: Repository) -> View:
    control = repo.control()
    if not control.stop:
        control.stop = Stop(OPERATOR, "all")
        report_stop(repo, control.stop, None, None)
    repo.save_control(control)
    alert_turns_in_flight(repo)
    return {"state": "stopped"}


def resume_all(repo: Repository) -> View:
    """A window's budget is no stop, and is left as it is."""
    control = repo.control()
    control.stop = None
    control.resumes += 1
    repo.save_control(control)
    alert_turns_in_flight(repo)
    return {"state": "open"}


def changes(repo: Repository) -> int:
    return repo.control().changes


def review(repo: Repository, run_ids: Sequence[str]) -> dict[str, Deadline | None]:
    """When each of these runs' turns in flight is now to be cut."""
    found: dict[str, Deadline | None] = {}
    for run in filter(None, map(repo.run, run_ids)):
        scopes = Scopes.around(repo, run)
        stops = (run.account.stop, scopes.session.account.stop, scopes.control.stop)
        stop = next((stop for stop in stops if stop and stop.reason in _CUTTING and repo.settings.enforcing), None)
        found[run.id] = Deadline(0, stop) if stop else deadline(scopes.usages(), repo.limits(run))
    return found


def renew_lease(repo: Repository, proxy: str, turns: set[str]) -> None:
    repo.save_lease(proxy, turns, budgets.LEASE_SECONDS)
