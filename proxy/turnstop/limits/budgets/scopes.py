"""A run with the scopes around it, and their stops and resumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from turnstop.events import StopEvent
from turnstop.limits.budgets.reservations import expire
from turnstop.limits.budgets.usage import LimitUsage, Scope, measure
from turnstop.limits.state.records import Control, Conversation, Counters, Run, Session, Stop
from turnstop.limits.state.repository import Repository

IDLE_SECONDS = 3600
OPERATOR = "operator"


def new_run(repo: Repository, run_id: str) -> Run:
    return Run(run_id, repo.now, repo.now, repo.now)


def open_session(repo: Repository, session_id: str) -> Session:
    control = repo.control()
    session = repo.session(session_id) or Session(session_id, repo.now, Counters(wider_resumes=control.resumes))
    _bring_up_to_date(repo, session.counters, control.resumes)
    return session


def reset_allowance(counters: Counters, now: float) -> None:
    counters.stop = counters.would_stop = None
    counters.baseline = (counters.turns, counters.tokens, counters.cost)
    counters.clock_started = now if counters.in_flight else None


def _bring_up_to_date(repo: Repository, counters: Counters, wider_resumes: int) -> bool:
    """Returns whether a wider scope has been resumed. A resume is applied on reading, so it writes one record."""
    if counters.reservations:
        expire(repo, counters)
    behind = counters.wider_resumes < wider_resumes
    if behind:
        reset_allowance(counters, repo.now)
        counters.wider_resumes = wider_resumes
    return behind


@dataclass
class Scopes:
    repo: Repository
    run: Run
    session: Session
    control: Control
    windows: Sequence[Scope] = ()  # opened only where a turn is admitted or settled

    @classmethod
    def around(cls, repo: Repository, run: Run, session: Session | None = None) -> "Scopes":
        session = session or open_session(repo, run.session)
        resumes = session.counters.resumes + session.counters.wider_resumes
        if not run.session:
            run.counters.wider_resumes = resumes
            run.session = session.id
        elif _bring_up_to_date(repo, run.counters, resumes):
            run.warned = False
        return cls(repo, run, session, repo.control())

    def all(self) -> list[Scope]:
        """Narrowest first."""
        run, session, limits = self.run, self.session, self.repo.limits(self.run)
        own = Scope("run", run.id, run.counters, limits), Scope("session", session.id, session.counters, limits)
        return [*own, *self.windows]

    def usages(self) -> list[LimitUsage]:
        return measure(self.all(), self.repo.now)

    @property
    def stop(self) -> Stop | None:
        return self.run.counters.stop or self.session.counters.stop or self.control.stop

    @property
    def idle(self) -> bool:
        return self.repo.now - self.run.last_at >= IDLE_SECONDS and not self.run.counters.in_flight

    @property
    def loops_owner(self) -> str:
        """Changes with each new run and each resume, both of which clear what the loop rules remember."""
        return f"{self.run.id}/{self.run.counters.resumes + self.run.counters.wider_resumes}"

    def apply_stop(self, stop: Stop) -> bool:
        """Returns whether this is a new stop. In observe mode a stop is only recorded."""
        if self.repo.settings.enforcing:
            counters = self.run.counters if stop.scope == "run" else self.session.counters
            if counters.stop:
                return False
            counters.stop = stop
            self.run.closed, self.run.stopped_at = False, self.repo.now
            report_stop(self.repo, stop, self.run.id, self.session.id)
            return True
        if not self.run.counters.would_stop:
            self.run.counters.would_stop = stop.reason
            report_stop(self.repo, stop, self.run.id, self.session.id)
        return False

    def touch(self, conversation: Conversation) -> None:
        self.run.started_at = self.run.started_at or self.repo.now
        self.run.last_at = self.repo.now
        if not conversation.side:
            self.run.worked_at = self.repo.now

    def save(self) -> None:
        self.repo.save_run(self.run)
        if self.session.id:
            self.repo.save_session(self.session, self.run)
        for window in self.windows:
            self.repo.save_window(window.id, window.counters, window.limits.window)


def report_stop(repo: Repository, stop: Stop, run: str | None, session: str | None) -> None:
    amounts: dict[str, Any] = {"used": stop.used, "allowed": stop.allowed}
    mode, session = repo.settings.mode, session or None
    repo.events.append(StopEvent(run=run, session=session, reason=stop.reason, scope=stop.scope, mode=mode, **amounts))


def alert_turns_in_flight(repo: Repository) -> None:
    """Make every proxy work out again when its turns in flight are to be cut."""
    control = repo.control()
    control.version += 1
    repo.save_control(control)
