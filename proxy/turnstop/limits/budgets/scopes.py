"""A run with the scopes around it, brought up to date: their stops, their resumes and their raised limits."""

from dataclasses import dataclass

from turnstop.limits.budgets import windows
from turnstop.limits.budgets.announce import only_warnings, report_stop
from turnstop.limits.budgets.reservations import expire
from turnstop.limits.budgets.usage import KEYS, LIMITS, LimitUsage, Scope, measure, usage_behind
from turnstop.limits.state.records import OPERATOR, Control, Conversation, Counters, Run, Session, Stop
from turnstop.limits.state.repository import FOR_EVER, Repository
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


def scope_of(repo: Repository, owner: Run | Session) -> Scope:
    return Scope("run" if isinstance(owner, Run) else "session", owner.id, owner.counters, repo.limits(owner))


def reset_allowance(owner: Run | Session, now: float) -> None:
    lift_stop(owner, now)
    counters = owner.counters
    counters.would_stop, counters.grants, counters.announced = None, {}, []
    counters.baseline = (counters.turns, counters.tokens, counters.cost)
    counters.clock_started = now if counters.in_flight else None


def lift_stop(owner: Run | Session, now: float) -> None:
    """Also ends a pause. A run's clock leaves out the time that it was stopped or paused; a session's runs on."""
    counters = owner.counters
    if isinstance(owner, Run):
        end_pause(owner, now)
        if counters.stop and owner.stopped_at and counters.clock_started is not None:
            counters.clock_started += now - owner.stopped_at
        owner.warned, owner.stopped_at = False, None
    counters.stop, counters.announced = None, only_warnings(counters.announced)


def end_pause(run: Run, now: float) -> None:
    if run.counters.clock_paused:
        _restart_clock(run.counters, now)
        run.worked_at, run.last_at = min(run.worked_at, now), min(run.last_at, now)
    run.block = None


def pause_clock(run: Run, now: float) -> None:
    """Until the next turn of a run that is kept out, or `max_duration` would stop it as soon as it is let in."""
    if not run.counters.stop:
        _restart_clock(run.counters, now)
        run.counters.clock_paused = now, now + FOR_EVER


def _restart_clock(counters: Counters, now: float) -> None:
    since, until = counters.clock_paused or (now, now)
    counters.clock_started = counters.clock_started and counters.clock_started + min(now, until) - since
    counters.clock_paused = None


def _bring_up_to_date(repo: Repository, owner: Run | Session, wider_resumes: int) -> None:
    """A wide resume and a raised limit reach each record as it is read, so they cost the same for any number."""
    counters = owner.counters
    if counters.reservations:
        expire(repo, counters)
    if counters.wider_resumes < wider_resumes:
        reset_allowance(owner, repo.now)
        counters.wider_resumes = wider_resumes
    lift_if_raised(repo, owner)


def lift_if_raised(repo: Repository, owner: Run | Session) -> None:
    if (stop := owner.counters.stop) and stop.reason in LIMITS:
        at = owner.stopped_at if isinstance(owner, Run) else None
        if not usage_behind(stop, measure([scope_of(repo, owner)], at or repo.now)):
            lift_stop(owner, repo.now)


def wide_stop(control: Control, team: str) -> Stop | None:
    stopped = [name for name in lineage(team) if name in control.stopped_teams]
    return control.stop or (Stop(OPERATOR, "window", team=stopped[-1]) if stopped else None)


@dataclass
class Scopes:
    repo: Repository
    run: Run
    session: Session
    control: Control
    window_keys: list[str] | None = None  # None for the current ones

    @classmethod
    def around(cls, repo: Repository, run: Run, session: Session | None = None) -> "Scopes":
        session = session or open_session(repo, run.session)
        resumes = session.counters.resumes + session.counters.wider_resumes
        if run.session:
            _bring_up_to_date(repo, run, resumes)
        else:
            run.counters.wider_resumes, run.session = resumes, session.id
        return cls(repo, run, session, repo.control())

    def record_limits(self, *, pinned: bool) -> None:
        """Store the limits in force, for a reader with other settings. `pinned` makes every reader go by them."""
        settings = self.repo.team_settings(self.run.team)
        for owner, keys in ((self.run, KEYS["run"]), (self.session, KEYS["session"])):
            owner.counters.limits = {key: limit for key in keys if (limit := getattr(settings, key)) is not None}
            owner.counters.limits_pinned = pinned
            lift_if_raised(self.repo, owner)

    @property
    def limits(self) -> Settings:
        return self.repo.limits(self.run)

    def windows(self) -> list[Scope]:
        if self.window_keys is None:
            self.window_keys = windows.current_keys(self.repo, self.run.team)
        return [windows.open_window(self.repo, key) for key in self.window_keys]

    def all(self) -> list[Scope]:
        """Narrowest first."""
        return [scope_of(self.repo, self.run), scope_of(self.repo, self.session), *self.windows()]

    def usages(self) -> list[LimitUsage]:
        return measure(self.all(), self.repo.now)

    @property
    def stops(self) -> list[Stop]:
        own = self.run.counters.stop, self.session.counters.stop
        return [stop for stop in (*own, wide_stop(self.control, self.run.team)) if stop]

    @property
    def stop(self) -> Stop | None:
        return next(iter(self.stops), None)

    def enforces(self, stop: Stop) -> bool:
        """A team that only observes is still bound by an operator's stop."""
        return self.limits.enforcing or (stop.reason == OPERATOR and self.repo.settings.enforcing)

    @property
    def idle(self) -> bool:
        return self.repo.now - self.run.last_at >= IDLE_SECONDS and not self.run.counters.in_flight

    @property
    def loops_owner(self) -> str:
        """Changes with each new run and each resume, both of which clear what the loop rules remember."""
        return f"{self.run.id}/{self.run.counters.resumes + self.run.counters.wider_resumes}"

    def apply_stop(self, stop: Stop) -> bool:
        """Stop the run or its session. Returns whether this is a new stop. Observe mode only records it."""
        if not self.limits.enforcing:
            self.record_would_stop(stop)
            return False
        counters = self.run.counters if stop.scope == "run" else self.session.counters
        if counters.stop:
            return False
        end_pause(self.run, self.repo.now)
        counters.stop = stop
        pause_clock(self.run, self.repo.now)
        self.run.closed, self.run.stopped_at = False, self.repo.now
        report_stop(self.repo, stop, self.run)
        return True

    def record_would_stop(self, stop: Stop) -> None:
        if not self.run.counters.would_stop:
            self.run.counters.would_stop = stop.reason
            report_stop(self.repo, stop, self.run, mode="observe")

    def touch(self, conversation: Conversation) -> None:
        self.run.started_at = self.run.started_at or self.repo.now
        self.run.last_at = max(self.run.last_at, self.repo.now)
        if not conversation.side:
            self.run.worked_at = max(self.run.worked_at, self.repo.now)

    def save(self) -> None:
        self.repo.save_run(self.run)
        if self.session.id:
            self.repo.save_session(self.session, self.run)

    def save_windows(self) -> None:
        for window in self.windows():
            windows.save_window(self.repo, window)


def alert_turns_in_flight(repo: Repository) -> None:
    """Make every proxy look again at its turns in flight and its paused requests."""
    control = repo.control()
    control.version += 1
    repo.save_control(control)
