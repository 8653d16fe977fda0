"""What an operator can do to a run, a session, a team or everything, and how that reaches requests under way."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnstop.limits import enforce, lifecycle, pauses, status, views
from turnstop.limits.announce import report_stop
from turnstop.limits.budgets.accounts import open_accounts, own_account, save_account
from turnstop.limits.budgets.budget import SETTINGS, window_of
from turnstop.limits.budgets.usage import grant
from turnstop.limits.decisions import Deadline
from turnstop.limits.scopes import Scopes, alert_turns_in_flight, new_run, open_session
from turnstop.limits.state.records import OPERATOR, ScopeKind, Stop, Unit
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run, Session, Stopped
from turnstop.limits.views import View
from turnstop.settings.teams import lineage

Target = ScopeKind
Amounts = Mapping[Unit, float]


class _Own:
    """A run or a session, which keeps its stop and its counts in its own record."""

    def __init__(self, repo: Repository, owner: Run | Session) -> None:
        self._repo, self._owner = repo, owner

    def stop(self, stop: Stop) -> None:
        """This replaces a limit's stop, which a new prompt would lift."""
        repo, owner, earlier = self._repo, self._owner, self._owner.stop
        mode = enforce.mode_for(repo, stop, owner.team)
        if isinstance(owner, Session):
            owner.stop = stop
            if not earlier:
                report_stop(repo, stop, None, mode, session=owner.id, team=owner.team or None)
            return
        lifecycle.advance(owner, "operator", repo.now, Stopped(stop, owner.stopped_at or repo.now))
        if not earlier:
            report_stop(repo, stop, owner, mode)
            status.report_end(Scopes.around(repo, owner))

    def resume(self, amounts: Amounts) -> None:
        repo, owner, earlier = self._repo, self._owner, self._owner.stop
        # A count of resumes that goes up clears what the loop rules remember.
        owner.counters.resumes += not amounts or (isinstance(owner, Run) and bool(earlier and not earlier.unit))
        if amounts:
            lifecycle.lift(owner, repo.now)
            grant(own_account(repo, owner), amounts, repo.now)
        else:
            lifecycle.start_afresh(owner, repo.now)

    def save(self) -> View | None:
        repo, owner = self._repo, self._owner
        alert_turns_in_flight(repo)
        if isinstance(owner, Run):
            Scopes.around(repo, owner).save()
            return views.show_run(repo, owner.id)
        repo.save_session(owner)
        return views.show_session(repo, owner.id)


class _Wide:
    """A team, or with no name everything. Its stop outlasts the period to which its counts and grants belong."""

    def __init__(self, repo: Repository, team: str) -> None:
        self._repo, self._team = repo, team

    def stop(self, stop: Stop) -> None:
        if self._team not in (stops := self._repo.control().stops):
            report_stop(self._repo, stop, None, enforce.mode_for(self._repo, stop, self._team))
        stops[self._team] = stop

    def resume(self, amounts: Amounts) -> None:
        """Only a grant refills a window."""
        repo = self._repo
        repo.control().stops.pop(self._team, None)
        if amounts:
            (account,) = open_accounts(repo, [window_of(repo, self._team)])
            grant(account, amounts, repo.now)
            save_account(repo, account)
        elif not self._team:
            repo.control().resumes += 1

    def save(self) -> View | None:
        """As for a run, `spent` includes the limits of wider windows."""
        alert_turns_in_flight(self._repo)
        own, *around = filter(None, (views.show_window(self._repo, name) for name in (*lineage(self._team), "")))
        return own | {"spent": list(dict.fromkeys(key for window in (own, *around) for key in window["spent"]))}


def _find(repo: Repository, target: Target, name: str) -> _Own | _Wide | None:
    if target == "run":
        return _Own(repo, Scopes.around(repo, run).run) if (run := repo.run(name)) else None
    if target == "session":
        return _Own(repo, open_session(repo, name)) if repo.session(name) else None
    return _Wide(repo, name) if not name or name in repo.settings.teams else None


def stop(target: Target, repo: Repository, name: str) -> View | None:
    """None if there is no such run, session or team."""
    if not (scope := _find(repo, target, name)):
        return None
    scope.stop(Stop(OPERATOR, target, team=name if target == "team" else ""))
    return scope.save()


def resume(target: Target, repo: Repository, name: str, amounts: Amounts | None = None) -> View | None:
    """Lift a stop or a pause. `amounts` allow that much more; without them a run or a session starts afresh."""
    if not (scope := _find(repo, target, name)):
        return None
    scope.resume(amounts or {})
    return scope.save()


def set_limits(repo: Repository, run_id: str, limits: Mapping[str, Any]) -> View | None:
    """Keys that are left out keep their values. A run that does not exist yet is created."""
    if not (run := repo.run(run_id)):
        repo.team = run_id.rpartition("~")[0]
        run = new_run(repo, run_id)
        run.named = True
    run.limits |= limits
    run.counters.grants = {
        unit: each for unit, each in run.counters.grants.items() if SETTINGS["run"][unit] not in limits
    }
    return _Own(repo, run).save()


def version(repo: Repository) -> int:
    return repo.control().version


def deadlines(repo: Repository, run_ids: Sequence[str]) -> dict[str, Deadline | None]:
    """When the turns in flight of each of these runs are now to be cut. A spent budget lets its turns finish."""
    found: dict[str, Deadline | None] = {}
    for scopes in _around(repo, run_ids):
        cut = next((stop for stop in scopes.stops if not stop.unit and enforce.binds(scopes, stop)), None)
        found[scopes.run.id] = Deadline(0, cut) if cut else enforce.deadline(scopes, scopes.usages())
    return found


def still_paused(repo: Repository, run_ids: Sequence[str]) -> set[str]:
    return {scopes.run.id for scopes in _around(repo, run_ids) if pauses.is_waiting(scopes)}


def report_ended_runs(repo: Repository, run_ids: list[str], *, only_idle: bool) -> list[status.RunStatus]:
    """Report the end of runs that nothing closed: those idle for an hour, or all of them as the proxy exits."""
    statuses = []
    for scopes in _around(repo, run_ids):
        if not (scopes.run.closed or scopes.run.stop):
            if scopes.idle:
                status.finish(scopes)
                repo.save_run(scopes.run)  # so that no other replica reports it again
            elif scopes.stop or not only_idle:
                status.report_end(scopes)
        statuses.append(status.run_status(scopes, scopes.usages()))
    return statuses


def _around(repo: Repository, run_ids: Sequence[str]) -> list[Scopes]:
    repo.prefetch(runs=run_ids)
    return [Scopes.around(repo, run) for run in map(repo.run, run_ids) if run]
