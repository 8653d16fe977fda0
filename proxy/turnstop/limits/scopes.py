"""A run with the scopes around it, brought up to date: their stops, their resumes and their raised limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from turnstop.limits import lifecycle
from turnstop.limits.budgets.accounts import (
    Account,
    Place,
    locate_again,
    open_accounts,
    open_places,
    own_account,
    reopen_places,
    save_account,
)
from turnstop.limits.budgets.budget import budgets_for, record_limits, settings_for
from turnstop.limits.budgets.payer import Payer
from turnstop.limits.budgets.reservations import expire
from turnstop.limits.budgets.usage import LimitUsage, measure, usage_behind
from turnstop.limits.state.conversations import Conversation
from turnstop.limits.state.records import OPERATOR, Counters, Stop
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Control, Paused, Run, Session, Stopped
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.settings.schema import Settings
from turnstop.settings.teams import lineage

IDLE_SECONDS = 3600


def new_run(repo: Repository, run_id: str) -> Run:
    return Run(run_id, repo.now, repo.now, repo.now, team=repo.team)


def open_session(repo: Repository, session_id: str) -> Session:
    resumes = repo.control().resumes
    session = repo.session(session_id) or Session(session_id, repo.now, Counters(wider_resumes=resumes), team=repo.team)
    _bring_up_to_date(repo, session, resumes)
    return session


def _bring_up_to_date(repo: Repository, owner: Run | Session, wider_resumes: int) -> None:
    """A raised limit reaches each record as it is read, so it costs the same for any number."""
    counters = owner.counters
    if counters.reservations:
        expire(repo, counters)
    if counters.wider_resumes < wider_resumes:
        lifecycle.start_afresh(owner, repo.now)
        counters.wider_resumes = wider_resumes
    _lift_if_raised(repo, owner)


def _follow_wider_decisions(repo: Repository, run: Run, session: Session) -> None:
    for lifted in (*session.lifted, *repo.control().lifted):
        if not lifted.team or lifted.team in lineage(run.team):
            lifecycle.excuse(run, lifted)
    if isinstance(phase := run.phase, Paused | Stopped) and phase.since < session.resumed_at:
        stop = phase.stop
        if stop.reason != OPERATOR and stop.scope in ("run", "session"):
            lifecycle.resume(run, repo.now, afresh=bool(stop.unit and stop.scope == "run"))


def _lift_if_raised(repo: Repository, owner: Run | Session) -> None:
    if (stop := owner.stop) and stop.unit and not usage_behind(stop, measure([own_account(repo, owner)], repo.now)):
        lifecycle.lift(owner, repo.now)


def wide_stop(control: Control, team: str) -> Stop | None:
    """An operator's stop of everything, or else of the widest team around this one."""
    if not control.stops:
        return None
    return next(filter(None, map(control.stops.get, ["", *reversed(lineage(team))])), None)


@dataclass(slots=True)
class Scopes:
    repo: Repository
    run: Run
    session: Session
    control: Control
    _limits: Settings | None = None
    _accounts: list[Account] | None = None

    @classmethod
    def around(cls, repo: Repository, run: Run, session: Session | None = None) -> "Scopes":
        session = session or open_session(repo, run.session)
        resumes = session.counters.resumes + session.counters.wider_resumes
        if run.session:
            _bring_up_to_date(repo, run, resumes)
            if session.lifted or session.resumed_at or repo.control().lifted:
                _follow_wider_decisions(repo, run, session)
        else:
            run.counters.wider_resumes, run.session = resumes, session.id
        return cls(repo, run, session, repo.control())

    @classmethod
    def of_turn(cls, repo: Repository, run: Run, turn: AdmittedTurn, places: Sequence[Place] = ()) -> "Scopes":
        """A turn belongs to the periods that admitted it. `places` are those that its admission found, if at hand."""
        scopes = cls.around(repo, run)
        if [place.key for place in places] != turn.accounts:
            budgets = budgets_for(repo, run.team, Payer(turn.user, turn.labels))
            places = locate_again(repo, budgets, turn.accounts, turn.reservation.at)
        scopes._use(reopen_places(repo, places))
        return scopes

    def take_request(self, payer: Payer, places: Sequence[Place], *, pinned: bool) -> None:
        """Bind the run to this request's payer and shared budgets, and to the limits of the proxy that serves it."""
        repo, self._limits = self.repo, None
        self.run.user, self.run.labels = payer.user, payer.labels
        for owner in (self.run, self.session):
            record_limits(repo, owner, pinned=pinned)
            _lift_if_raised(repo, owner)
        self._use(open_places(repo, places))

    def _use(self, shared: list[Account]) -> list[Account]:
        self._accounts = [own_account(self.repo, self.run), own_account(self.repo, self.session), *shared]
        return self._accounts

    @property
    def limits(self) -> Settings:
        if self._limits is None:
            self._limits = settings_for(self.repo, self.run)
        return self._limits

    @property
    def accounts(self) -> list[Account]:
        """The run's, the session's, and then the shared ones, narrowest first."""
        repo, run = self.repo, self.run
        return self._accounts or self._use(
            open_accounts(repo, budgets_for(repo, run.team, Payer(run.user, run.labels)))
        )

    @property
    def shared_accounts(self) -> list[Account]:
        return self.accounts[2:]

    def usages(self) -> list[LimitUsage]:
        """Of every limit that can refuse a turn. A rate only delays one."""
        return measure([account for account in self.accounts if not account.budget.is_rate], self.repo.now)

    def rates(self) -> list[LimitUsage]:
        accounts = [account for account in self.accounts if account.budget.is_rate]
        return measure(accounts, self.repo.now) if accounts else []

    @property
    def stops(self) -> list[Stop]:
        return [stop for stop in (self.run.stop, self.session.stop, wide_stop(self.control, self.run.team)) if stop]

    @property
    def stop(self) -> Stop | None:
        return self.run.stop or self.session.stop or wide_stop(self.control, self.run.team)

    def with_others(self, stop: Stop, too_large: Sequence[Stop] | None = None) -> Stop:
        """This stop, knowing all else that stands in the way. `too_large` are limits that the request does not fit."""
        usages = [usage for usage in self.usages() if usage.of.budget.mode == "enforce"]
        if too_large is None:
            too_large = [each for each in stop.others if each.needed and usage_behind(each, usages)]
        spent = [usage.stop() for usage in usages if not usage.left]
        return replace(stop, others=[replace(each, others=[]) for each in (*self.stops, *spent, *too_large)])

    @property
    def idle(self) -> bool:
        return self.repo.now - self.run.last_active(self.repo.now) >= IDLE_SECONDS and not self.run.counters.in_flight

    @property
    def loops_owner(self) -> str:
        """Changes with each new run and each resume, both of which clear what the loop rules remember."""
        return f"{self.run.id}/{self.run.counters.resumes + self.run.counters.wider_resumes}"

    def touch(self, conversation: Conversation) -> None:
        self.run.started_at = self.run.started_at or self.repo.now
        self.run.last_at = max(self.run.last_at, self.repo.now)
        if conversation.role != "side":
            self.run.worked_at = max(self.run.worked_at, self.repo.now)

    def save(self) -> None:
        self.repo.save_run(self.run)
        if self.session.id:
            self.repo.save_session(self.session, self.run)

    def save_shared(self) -> None:
        for account in self.shared_accounts:
            save_account(self.repo, account)


def alert_turns_in_flight(repo: Repository) -> None:
    """Make every proxy look again at its turns in flight and its paused requests."""
    control = repo.control()
    control.version += 1
    repo.save_control(control)
