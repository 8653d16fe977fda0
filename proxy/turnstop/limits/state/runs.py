"""The stored records of a run, of a session, and of everything around them."""

from typing import Any

from msgspec import field

from turnstop.limits.state.cache import Waste
from turnstop.limits.state.records import CacheCause, Counters, Record, Stop, Tokens
from turnstop.limits.state.turns import TurnEntry


class Open(Record, tag="open"):
    """It may take turns."""


class Paused(Record, tag="paused"):
    """A spent budget keeps it out. Its requests wait for a person until `until`, and are refused from then on."""

    stop: Stop
    account: str  # the key of the one that is spent
    resumes: int  # of that account, then
    since: float
    until: float
    finished: bool = False  # its work had ended, so it is closed again when it is let go


class Stopped(Record, tag="stopped"):
    """Its own limit, a loop rule or an operator has stopped it."""

    stop: Stop
    since: float
    finished: bool = False


class Closed(Record, tag="closed"):
    """Its work has ended."""


RunPhase = Open | Paused | Stopped | Closed


class Handover(Record):
    """Which conversation a new one would replace, if it began with a summary."""

    working: str = ""  # the newest with tools
    summarized: bool = False  # the run's newest request may have been for a summary
    replaced: str = ""
    mistaken: bool = False  # one that was taken for replaced went on, so this run's agents work side by side


class Errors(Record):
    """Requests in a row that the provider did not take on."""

    count: int
    status: int | None  # of the newest; None if the provider was out of reach
    at: float


class Lifted(Record, array_like=True):
    """An operator's stop that has ended. The runs within it take that time off their clocks when they are next read."""

    team: str
    since: float
    until: float


class Refusal(Record, array_like=True):
    """How a run's requests have been turned away since its last turn. A request that gives up in a pause counts."""

    first_at: float
    last_at: float
    request: str = ""  # the digest of the last one
    restarts: int = 0  # how many were taken for the task, started again


class Run(Record):
    id: str
    created_at: float
    last_at: float
    worked_at: float  # as `last_at`, but side calls do not count
    started_at: float | None = None  # of its first turn
    session: str = ""  # empty while a run that was given limits in advance waits for its first turn
    team: str = ""
    client: str = ""
    user: str = ""  # of its newest request, as are the labels
    labels: dict[str, str] = {}
    phase: RunPhase = field(default_factory=Open)  # only `lifecycle.py` writes it
    limits: dict[str, Any] = {}  # its own settings

    # What it has used.
    counters: Counters = field(default_factory=Counters)
    tokens: Tokens = field(default_factory=Tokens)
    tool_calls: int = 0
    steers: int = 0
    unpriced_turns: int = 0
    wasted: dict[CacheCause, Waste] = {}
    models: list[str] = []
    last_turn: TurnEntry | None = None
    tools: list[str] = []  # those that it has called, the latest last
    errors: Errors | None = None

    # What joins it.
    named: bool = False
    helper: bool = False  # a known agent program's title, probe or routing call
    one_shot: bool = False  # only continuations of its first call join it
    first_prompt_hash: str = ""
    opening_words: str = ""  # a digest of what was typed for its first turn
    refusal: Refusal | None = None
    prompt_mark: str = ""
    main: str = ""
    sub_agents: list[str] = []  # those still at work
    answered: bool = False
    handover: Handover | None = None

    # What has been said of it.
    would_stop: str | None = None  # in observe mode
    warned: bool = False  # the model has had the note of `warn_at`
    reported_turns: int | None = None  # how many it had when its end was last reported
    repeated_under: str = ""  # the run and resume in which a reply last repeated itself

    @property
    def stop(self) -> Stop | None:
        return self.phase.stop if isinstance(self.phase, Stopped) else None

    @property
    def stopped_at(self) -> float | None:
        return self.phase.since if isinstance(self.phase, Stopped) else None

    @property
    def closed(self) -> bool:
        phase = self.phase
        return not isinstance(phase, Open) and (isinstance(phase, Closed) or phase.finished)

    def waited_until(self, now: float) -> float:
        """The end of its wait for a person so far, or 0. That wait is neither idleness nor a gap between prompts."""
        phase = self.phase
        return min(now, phase.until) if isinstance(phase, Paused) and phase.until > phase.since else 0

    def last_active(self, now: float) -> float:
        return max(self.last_at, self.waited_until(now))

    def last_worked(self, now: float) -> float:
        return max(self.worked_at, self.waited_until(now))


class Session(Record):
    id: str
    started_at: float
    counters: Counters = field(default_factory=Counters)
    tokens: Tokens = field(default_factory=Tokens)
    stop: Stop | None = None
    run: str = ""  # the one that unnamed requests join
    team: str = ""
    lifted: list[Lifted] = []
    resumed_at: float = 0  # this resumes each of its runs that was stopped or paused by then


class Control(Record):
    """What every turn must know of the scopes that outlast their periods."""

    stops: dict[str, Stop] = {}  # by team, and under "" for everything
    lifted: list[Lifted] = []
    resumes: int = 0  # of everything, by release 0.1, where each gave every run a fresh allowance
    crowded: dict[str, float] = {}  # the budgets that have all the values that they may have, and until when
    version: int = 0  # goes up whenever turns in flight must be looked at again
    access_version: int = 0  # goes up whenever the record `Access` changes
    has_unindexed_notes: bool = False  # these two are for `format1.py`
    unindexed_notes_expire: float | None = None
