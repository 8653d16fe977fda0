"""What an operator can do to a run, a session, a team or everything."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from turnstop.limits import audit, enforce, lifecycle, pauses, status, versions, views, words
from turnstop.limits.announce import report_stop
from turnstop.limits.budgets.accounts import Account, open_accounts, own_account, save_account
from turnstop.limits.budgets.budget import SETTINGS, Scope, scope_of, window_of
from turnstop.limits.budgets.usage import grant, measure
from turnstop.limits.scopes import Scopes, alert_turns_in_flight, new_run, open_session
from turnstop.limits.state.audit import Action, History
from turnstop.limits.state.records import OPERATOR, ScopeKind, Stop, Unit
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Lifted, Run, Session, Stopped
from turnstop.limits.views import View
from turnstop.settings.teams import lineage

Target = ScopeKind
Amounts = Mapping[Unit, float]

_LIFTED_KEPT = 16


class Decider(NamedTuple):
    actor: str = audit.ADMIN
    seen: int | None = None  # the version on which the decision is made


BY_ADMIN = Decider()


class Changed(NamedTuple):
    """The scope is no longer as the decider saw it, so nothing was done."""

    view: View
    message: str


class Subject(Protocol):
    """Something that can be decided about. Nothing is stored before `save`."""

    scope: Scope
    team: str

    @property
    def history(self) -> History | None: ...

    def view(self) -> View: ...
    def account(self) -> Account: ...

    def resume(self, *, granted: bool) -> bool:
        """Lift its stop or its pause. Returns whether that gave it a fresh allowance."""

    def save(self, history: History) -> None: ...


class Stoppable(Subject, Protocol):
    def stop(self, stop: Stop) -> None: ...


def _with_lifted(earlier: list[Lifted], stop: Stop, now: float) -> list[Lifted]:
    return [*earlier, Lifted(stop.team, stop.at or 0, now)][-_LIFTED_KEPT:]


class _Own:
    """A run or a session, which keeps its stop, its counts and its history in its own record."""

    def __init__(self, repo: Repository, owner: Run | Session) -> None:
        self._repo, self._owner, self.scope, self.team = repo, owner, scope_of(owner), owner.team

    @property
    def history(self) -> History | None:
        return self._owner.counters.history

    def account(self) -> Account:
        return own_account(self._repo, self._owner)


class _Run(_Own):
    _owner: Run

    def view(self) -> View:
        return views.run_view(Scopes.around(self._repo, self._owner))

    def stop(self, stop: Stop) -> None:
        """This replaces a limit's stop, which a new prompt would lift."""
        repo, run, earlier = self._repo, self._owner, self._owner.stop
        lifecycle.advance(run, "operator", repo.now, Stopped(stop, run.stopped_at or repo.now))
        if not earlier:
            report_stop(repo, stop, run, enforce.mode_for(repo, stop, run.team))
            status.report_end(Scopes.around(repo, run))

    def resume(self, *, granted: bool) -> bool:
        run, pause = self._owner, pauses.pause_of(Scopes.around(self._repo, self._owner))
        stop = run.stop or (pause and pause.stop)
        afresh = not granted and bool(stop.unit and stop.scope == "run" if stop else run.would_stop)
        lifecycle.resume(run, self._repo.now, afresh=afresh)
        return afresh

    def save(self, history: History) -> None:
        self._owner.counters.history = history
        Scopes.around(self._repo, self._owner).save()


class _Session(_Own):
    _owner: Session

    def view(self) -> View:
        return views.session_view(self._repo, self._owner)

    def stop(self, stop: Stop) -> None:
        repo, session, earlier = self._repo, self._owner, self._owner.stop
        session.stop = earlier if earlier and earlier.reason == OPERATOR else stop
        if not earlier:
            mode = enforce.mode_for(repo, stop, session.team)
            report_stop(repo, stop, None, mode, session=session.id, team=session.team or None)

    def resume(self, *, granted: bool) -> bool:
        """Unless it only lifts an operator's stop, it also resumes the runs that a limit or a loop rule holds."""
        session, stop, now = self._owner, self._owner.stop, self._repo.now
        by_operator = stop and stop.reason == OPERATOR
        if stop and by_operator:
            session.lifted = _with_lifted(session.lifted, stop, now)
        elif not granted:
            session.resumed_at = now
        afresh = not (granted or by_operator) and bool(
            stop or not all(each.left for each in measure([self.account()], now))
        )
        (lifecycle.start_afresh if afresh else lifecycle.lift)(session, now)
        return afresh

    def save(self, history: History) -> None:
        self._owner.counters.history = history
        self._repo.save_session(self._owner)


class _Wide:
    """A team, or with no name everything. Its stop outlasts the period to which its counts and grants belong."""

    def __init__(self, repo: Repository, team: str) -> None:
        self._repo, self.team, self.scope = repo, team, window_of(repo, team).scope
        self._granted: Account | None = None

    @property
    def history(self) -> History | None:
        return self._repo.history(views.history_key(self.scope))

    def view(self) -> View:
        """As for a run, `spent` includes the limits of wider windows."""
        own, *around = filter(None, (views.show_window(self._repo, name) for name in (*lineage(self.team), "")))
        return own | {"spent": list(dict.fromkeys(key for window in (own, *around) for key in window["spent"]))}

    def account(self) -> Account:
        (self._granted,) = open_accounts(self._repo, [window_of(self._repo, self.team)])
        return self._granted

    def stop(self, stop: Stop) -> None:
        if self._repo.control().stops.setdefault(self.team, stop) is stop:
            report_stop(self._repo, stop, None, enforce.mode_for(self._repo, stop, self.team))

    def resume(self, *, granted: bool) -> bool:
        """Only a grant refills a window."""
        control = self._repo.control()
        if stop := control.stops.pop(self.team, None):
            control.lifted = _with_lifted(control.lifted, stop, self._repo.now)
        return False

    def save(self, history: History) -> None:
        self._repo.save_history(views.history_key(self.scope), history)
        if self._granted:
            save_account(self._repo, self._granted)


def _find(repo: Repository, target: Target, name: str) -> Stoppable | None:
    if target == "run":
        return _Run(repo, Scopes.around(repo, run).run) if (run := repo.run(name)) else None
    if target == "session":
        return _Session(repo, open_session(repo, name)) if repo.session(name) else None
    return _Wide(repo, name) if not name or name in repo.settings.teams else None


def _changed(repo: Repository, subject: Subject, seen: int | None) -> Changed | None:
    if seen is None or (view := subject.view())["version"] == seen:
        return None
    if decided := versions.decided_since(subject.history, seen):
        what = f"{words.decision(decided)}, {words.quantity(max(1, round(repo.now - decided.at)), 'time')} ago"
    elif isinstance(subject, _Own):
        state = "finished" if view.get("activity") == "finished" else view["state"]
        what = f"{words.subject(*subject.scope[:2])} has changed since you looked, and is {state}"
        what += f": {view['blocked']['why']}" if view["blocked"] else ""
    else:
        what = f"{words.subject(*subject.scope[:2])} has begun a new period since you looked, or has other limits"
    return Changed(view, f"{what}. Nothing was done")


def _conclude(repo: Repository, subject: Subject, by: Decider, action: Action, **details: Any) -> View:
    decided = audit.record(repo, by.actor, action, *subject.scope[:2], team=subject.team, **details)
    subject.save(versions.with_decision(subject.history, decided))
    alert_turns_in_flight(repo)
    return subject.view()


def stop(target: Target, repo: Repository, name: str, by: Decider = BY_ADMIN) -> View | Changed | None:
    """None if there is no such run, session or team."""
    if not (subject := _find(repo, target, name)):
        return None
    if changed := _changed(repo, subject, by.seen):
        return changed
    subject.stop(Stop(OPERATOR, target, team=name if target == "team" else "", at=repo.now))
    return _conclude(repo, subject, by, "stop")


def resume(
    target: Target, repo: Repository, name: str, amounts: Amounts | None = None, by: Decider = BY_ADMIN
) -> View | Changed | None:
    subject = _find(repo, target, name)
    return resume_subject(repo, subject, amounts or {}, by) if subject else None


def resume_subject(repo: Repository, subject: Subject, amounts: Amounts, by: Decider, **details: Any) -> View | Changed:
    """Lift a stop or a pause. `amounts` allow that much more; without them, what a limit stopped starts afresh."""
    if changed := _changed(repo, subject, by.seen):
        return changed
    afresh = subject.resume(granted=bool(amounts))
    if not amounts:
        return _conclude(repo, subject, by, "resume", afresh=afresh, **details)
    grant(account := subject.account(), amounts, repo.now)
    allowed = {usage.unit: usage.shown(usage.allowed) for usage in measure([account], repo.now)}
    granted = {key: amounts[unit] for key, unit in words.UNITS.items() if unit in amounts}
    totals = {key: allowed[words.UNITS[key]] for key in granted if words.UNITS[key] in allowed}
    return _conclude(repo, subject, by, "grant", amounts=granted, totals=totals, **details)


def set_limits(repo: Repository, run_id: str, limits: Mapping[str, Any], by: Decider = BY_ADMIN) -> View:
    """Keys that are left out keep their values. A run that does not exist yet is created."""
    if not (run := repo.run(run_id)):
        repo.team = run_id.rpartition("~")[0]
        run = new_run(repo, run_id)
        run.named = True
    run.limits |= limits
    run.counters.grants = {
        unit: each for unit, each in run.counters.grants.items() if SETTINGS["run"][unit] not in limits
    }
    return _conclude(repo, _Run(repo, Scopes.around(repo, run).run), by, "limits", limits=dict(limits))


def record_reload(repo: Repository, actor: str) -> None:
    audit.record(repo, actor, "reload", "all")
    alert_turns_in_flight(repo)
