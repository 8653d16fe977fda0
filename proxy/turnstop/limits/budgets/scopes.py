"""A run with the scopes around it, brought up to date: their stops, their resumes and their ends."""

from dataclasses import dataclass

from turnstop.events import StopEvent
from turnstop.limits.budgets import usage as budgets
from turnstop.limits.state.records import Control, Conversation, Counters, Run, Scope, Session, Stop
from turnstop.limits.state.repository import Repository

IDLE_SECONDS = 3600
OPERATOR = "operator"


def new_run(repo: Repository, run_id: str) -> Run:
    return Run(run_id, repo.now, repo.now, repo.now)


def open_session(repo: Repository, session_id: str) -> Session:
    control = repo.control()
    session = repo.session(session_id) or Session(session_id, repo.now, Counters(wider_resumes=control.resumes))
    _catch_up(repo, session.account, control.resumes)
    return session


def _catch_up(repo: Repository, account: Counters, wider_resumes: int) -> bool:
    """A wide resume reaches each record when that is next read, so it costs the same however many there are."""
    if account.holds:
        budgets.expire_holds(repo, account)
    behind = account.wider_resumes < wider_resumes
    if behind:
        budgets.start_afresh(account, repo.now)
        account.wider_resumes = wider_resumes
    return behind


@dataclass
class Scopes:
    repo: Repository
    run: Run
    session: Session
    control: Control

    @classmethod
    def around(cls, repo: Repository, run: Run, session: Session | None = None) -> "Scopes":
        session = session or open_session(repo, run.session)
        resumes = session.account.resumes + session.account.wider_resumes
        if not run.session:
            run.account.wider_resumes = resumes
            run.session = session.id
        elif _catch_up(repo, run.account, resumes):
            run.warned = False
        return cls(repo, run, session, repo.control())

    def accounts(self) -> dict[Scope, Counters]:
        return {"run": self.run.account, "session": self.session.account}

    def usages(self) -> list[budgets.LimitUsage]:
        return budgets.usages(self.repo.limits(self.run), self.accounts(), self.repo.now)

    @property
    def stop(self) -> Stop | None:
        return self.run.account.stop or self.session.account.stop or self.control.stop

    @property
    def idle(self) -> bool:
        return self.repo.now - self.run.last_at >= IDLE_SECONDS and not self.run.account.in_flight

    @property
    def loops_owner(self) -> str:
        """Changes with each new run and each resume, both of which clear what the loop rules remember."""
        return f"{self.run.id}/{self.run.account.resumes + self.run.account.wider_resumes}"

    def apply_stop(self, stop: Stop) -> bool:
        """Returns whether this is a new stop. In observe mode it is only written down."""
        if self.repo.settings.enforcing:
            account = self.accounts()[stop.scope]
            if account.stop:
                return False
            account.stop = stop
            self.run.closed = False
            report_stop(self.repo, stop, self.run.id, self.session.id)
            return True
        if not self.run.account.would_stop:
            self.run.account.would_stop = stop.reason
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


def report_stop(repo: Repository, stop: Stop, run: str | None, session: str | None) -> None:
    repo.events.append(
        StopEvent(
            run=run,
            session=session or None,
            reason=stop.reason,
            scope=stop.scope,
            mode=repo.settings.mode,
            used=stop.used,
            allowed=stop.allowed,
        )
    )


def alert_turns_in_flight(repo: Repository) -> None:
    control = repo.control()
    control.changes += 1
    repo.save_control(control)
