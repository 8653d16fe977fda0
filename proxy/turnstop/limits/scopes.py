"""A run with the scopes around it, brought up to date: their stops, their resumes and their ends."""

from dataclasses import dataclass

from turnstop.events import StopEvent
from turnstop.limits import budgets
from turnstop.limits.books import Books
from turnstop.limits.records import Account, Control, Conversation, Run, Scope, Session, Stop

IDLE_SECONDS = 3600
OPERATOR = "operator"


def new_run(books: Books, run_id: str) -> Run:
    return Run(run_id, books.now, books.now, books.now)


def open_session(books: Books, session_id: str) -> Session:
    control = books.control()
    session = books.session(session_id) or Session(session_id, books.now, Account(wider_resumes=control.resumes))
    _catch_up(books, session.account, control.resumes)
    return session


def _catch_up(books: Books, account: Account, wider_resumes: int) -> bool:
    """A wide resume reaches each record when that is next read, so it costs the same however many there are."""
    if account.holds:
        budgets.expire_holds(books, account)
    behind = account.wider_resumes < wider_resumes
    if behind:
        budgets.start_afresh(account, books.now)
        account.wider_resumes = wider_resumes
    return behind


@dataclass
class Scopes:
    books: Books
    run: Run
    session: Session
    control: Control

    @classmethod
    def around(cls, books: Books, run: Run, session: Session | None = None) -> "Scopes":
        session = session or open_session(books, run.session)
        resumes = session.account.resumes + session.account.wider_resumes
        if not run.session:
            run.account.wider_resumes = resumes
            run.session = session.id
        elif _catch_up(books, run.account, resumes):
            run.warned = False
        return cls(books, run, session, books.control())

    def accounts(self) -> dict[Scope, Account]:
        return {"run": self.run.account, "session": self.session.account}

    def gauges(self) -> list[budgets.Gauge]:
        return budgets.gauges(self.books.limits(self.run), self.accounts(), self.books.now)

    @property
    def stop(self) -> Stop | None:
        return self.run.account.stop or self.session.account.stop or self.control.stop

    @property
    def idle(self) -> bool:
        return self.books.now - self.run.last_at >= IDLE_SECONDS and not self.run.account.in_flight

    @property
    def loops_owner(self) -> str:
        """Changes with each new run and each resume, both of which clear what the loop rules remember."""
        return f"{self.run.id}/{self.run.account.resumes + self.run.account.wider_resumes}"

    def impose(self, stop: Stop) -> bool:
        """Returns whether this is a new stop. In observe mode it is only written down."""
        if self.books.settings.enforcing:
            account = self.accounts()[stop.scope]
            if account.stop:
                return False
            account.stop = stop
            self.run.closed = False
            report_stop(self.books, stop, self.run.id, self.session.id)
            return True
        if not self.run.account.would_stop:
            self.run.account.would_stop = stop.reason
            report_stop(self.books, stop, self.run.id, self.session.id)
        return False

    def touch(self, conversation: Conversation) -> None:
        self.run.started_at = self.run.started_at or self.books.now
        self.run.last_at = self.books.now
        if not conversation.side:
            self.run.worked_at = self.books.now

    def save(self) -> None:
        self.books.save_run(self.run)
        if self.session.id:
            self.books.save_session(self.session, self.run)


def report_stop(books: Books, stop: Stop, run: str | None, session: str | None) -> None:
    books.events.append(
        StopEvent(
            run=run,
            session=session or None,
            reason=stop.reason,
            scope=stop.scope,
            mode=books.settings.mode,
            used=stop.used,
            allowed=stop.allowed,
        )
    )


def alert_turns_in_flight(books: Books) -> None:
    control = books.control()
    control.changes += 1
    books.save_control(control)
