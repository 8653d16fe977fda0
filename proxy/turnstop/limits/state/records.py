"""The state that outlives a request. These classes are the stored format.

Invariants:
- Nothing here holds a key, a prompt, an argument or a result. Text is kept as a digest.
- A turn is reserved in each of its scopes from admission until it is settled, and settling releases it. So a turn
  whose reservation is gone has been settled, and is never counted again.
- A new field needs a default. Any other change needs a new store format and a migration. `field(name=…)` keeps a
  stored name that differs from the Python one.
- Times are UTC seconds, and costs are billionths of a dollar, so that sums are exact.
"""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, field

from turnstop.model import Usage

NANO = 10**9
OPERATOR = "operator"  # the reason of a stop that a person made
ScopeKind = Literal["run", "session", "window", "all"]
LoopKind = Literal["identical", "stale", "fresh_ids", "text", "compaction", "reply"]


class Record(Struct, omit_defaults=True, gc=False):
    pass


class Tokens(Record):
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    total: int = 0

    @classmethod
    def of(cls, usage: Iterable[Usage]) -> "Tokens":
        tokens = cls()
        for prompt, output, read, write, *_ in usage:
            # Some hosts report a read and a write that overlap; the prompt is what the model really saw.
            tokens.add(cls(max(0, prompt - read - write), read, write, output, prompt + output))
        return tokens

    def add(self, other: "Tokens", sign: int = 1) -> None:
        self.input += sign * other.input
        self.cache_read += sign * other.cache_read
        self.cache_write += sign * other.cache_write
        self.output += sign * other.output
        self.total += sign * other.total


class Stop(Record):
    reason: str
    scope: ScopeKind = "run"
    used: float | None = None
    allowed: float | None = None
    tool: str | None = None  # the one that was repeated
    team: str = ""  # whose window this is
    needed: float | None = None  # by the turn that did not fit under `hard_limits`
    capped: bool = False  # a reply was cut at the limit
    loop: LoopKind | None = None

    @property
    def kind(self) -> str:
        return "team" if self.team else self.scope


class Grant(Record, array_like=True):
    limit: int | float  # that was in force when it was made
    allowed: int | float


class Block(Record):
    """A budget that keeps a run out without stopping it."""

    stop: Stop
    scope_id: str
    resumes: int  # of that scope, then
    until: float  # the end of the pause


class TurnEntry(Record, array_like=True):
    n: int
    at: float
    conversation: str
    model: str
    outcome: str
    tokens: Tokens
    cost: int | None
    seconds: float
    calls: list[tuple[str, str]]  # each tool and signature
    note: str | None = None
    loop: LoopKind | None = None  # that was found as this turn was admitted or settled


Totals = tuple[int, int, int, int]  # turns, tokens, cost and stops


class Reservation(Record, array_like=True):
    """What is set aside in one scope for one turn in flight, or for a group of one proxy's turns."""

    tokens: int
    cost: int
    proxy: str
    at: float
    expired: bool = False  # its proxy seems dead, so its turns have been counted and nothing is set aside any more
    turns: int = 1
    hard: bool = False  # it is an upper bound, and is charged in full if it expires


class Counters(Record):
    """What a run, a session or a window has spent."""

    turns: int = 0
    estimated_turns: int = 0
    tokens: int = 0
    cost: int = 0
    baseline: tuple[int, int, int] = field(default=(0, 0, 0), name="forgiven")  # the three above at the last resume
    clock_started: float | None = field(default=None, name="clock")
    reservations: dict[str, Reservation] = field(default_factory=dict, name="holds")
    stop: Stop | None = None
    would_stop: str | None = None
    resumes: int = 0  # of this scope itself
    wider_resumes: int = 0  # of the scopes around it, as far as they have been applied to it
    clock_paused: tuple[float, float] | None = None  # since and until
    grants: dict[str, Grant] = {}  # by limit
    announced: list[str] = []  # the events that are not to be emitted again
    limits: dict[str, int | float] | None = None  # as the proxy that last served it had them
    limits_pinned: bool = False

    @property
    def in_flight(self) -> bool:
        return any(not reservation.expired for reservation in self.reservations.values())


class Handover(Record):
    """Which conversation a new one would replace, if it began with a summary."""

    working: str = ""  # the newest with tools
    summarized: bool = False  # the run's newest request may have been for a summary
    replaced: str = ""
    mistaken: bool = False  # one that was taken for replaced went on, so this run's agents work side by side


class Run(Record):
    id: str
    created_at: float
    last_at: float
    worked_at: float  # as `last_at`, but side calls do not count
    started_at: float | None = None  # of its first turn
    session: str = ""  # empty while a run that was given limits in advance waits for its first turn
    counters: Counters = field(default_factory=Counters, name="account")
    tokens: Tokens = field(default_factory=Tokens)
    tool_calls: int = 0
    steers: int = 0
    unpriced_turns: int = 0
    models: list[str] = []
    limits: dict[str, Any] = {}
    named: bool = False
    one_shot: bool = field(default=False, name="lone")  # only continuations of its first call join it
    first_prompt_hash: str = field(default="", name="opening")
    prompt_mark: str = ""
    main: str = ""
    sub_agents: list[str] = []  # those still at work
    answered: bool = False
    closed: bool = False
    warned: bool = False
    stopped_at: float | None = None
    client: str = ""
    team: str = ""
    block: Block | None = None
    last_turn: TurnEntry | None = None
    reported_turns: int | None = None  # how many it had when its end was last reported
    handover: Handover | None = None
    repeated_under: str = ""  # the run and resume in which a reply last repeated itself


class Session(Record):
    id: str
    started_at: float
    counters: Counters = field(default_factory=Counters, name="account")
    tokens: Tokens = field(default_factory=Tokens)
    run: str = ""  # the one that unnamed requests join
    team: str = ""


class Steer(Record):
    reason: str
    count: int
    tool: str | None = None
    signature: str = ""
    loop: LoopKind = "identical"


class LoopState(Record):
    signature: str = ""
    streak: int = 0
    steered: list[str] = []
    steer: Steer | None = None  # waits for the next request
    awaited: list[tuple[str, str]] = []  # id and signature of each call whose result is yet to come
    last_result: tuple[str, str] = ("", "")  # signature and result
    stale: int = 0
    seen: list[str] = []  # oldest first
    exact: list[str] = []  # the newest results that had something masked, as they came
    fresh_ids: bool = False  # what was masked in the newest results had not come before
    in_text: bool = False  # the newest request declared no tools, so its reply is an action
    action: str = ""  # that reply, whose result is yet to come
    depth: int = 0  # of that request, with what the provider keeps
    compacting: bool = False  # a compaction is to be counted at the next request
    compacted_seen: int = 0  # how many of `seen` have not been seen since the last compaction
    since_compaction: Literal["nothing", "repeats", "news"] = "news"
    stale_compactions: int = 0  # in a row, that only repeats followed


class Conversation(Record):
    id: str
    session: str = ""
    run: str = ""
    has_tools: bool = False
    sub_agent: bool = False
    marked: bool = False  # its client marks it as a sub-agent
    side: bool = False
    quoting: bool = False  # it joined its run by quoting a reply
    quick_prompt: tuple[str, int] = ("", 0)  # the newest prompt, and how often in a row it came at once
    joined_midway: bool = field(default=False, name="adopted")  # it came with a history that was not seen being made
    head: str = ""  # the turn that gave its newest reply
    continued: bool = field(default=False, name="claimed")  # a request has continued that reply
    calling: bool = False  # that reply has tool calls
    compacted: bool = False  # that reply may be a summary, after which the history starts anew
    in_flight: str = ""
    last_request_hash: str = field(default="", name="asked")  # its newest request, to know a retry
    depth: int = 0
    had_history: bool = False
    size: int = 0  # that request's estimate from its bytes, and the tokens that it really took
    prompt_tokens: int = 0
    output_tokens: int = 0
    counted: tuple[str, int, int] = ("", 0, 0)  # that request's model, depth and bytes, under `hard_limits`
    written: tuple[str, int] = ("", 0)  # a digest of its reply, and that reply's characters, under `hard_limits`
    capped: bool = False  # its newest reply hit a cap that was only a share
    loops: LoopState = field(default_factory=LoopState)
    loops_of: str = ""  # the run and resume that `loops` belongs to
    notes: dict[str, str] = {}  # by anchor
    note_positions: dict[str, int] = {}  # by anchor; the complement (~) of the last position while it is absent


class ReplyRef(Record, array_like=True):
    """A reply that a later request may continue."""

    conversation: str
    turn: str = ""
    at: float = 0
    content: str = ""
    first_prompt_hash: str = field(default="", name="opening")
    context: str = ""
    depth: int = 0


class ValueRef(Record, array_like=True):
    """The reply that gave an opaque value. Both fields are empty if several did."""

    conversation: str
    turn: str


class Caller(Record):
    """One caller's requests that continued nothing known."""

    times: list[float] = []
    histories: list[str] = []
    reported_at: float = 0


class Control(Record):
    """The scope around all others."""

    stop: Stop | None = None
    resumes: int = 0
    version: int = field(default=0, name="changes")  # goes up whenever turns in flight must be looked at again
    has_unindexed_notes: bool = field(default=False, name="has_notes")  # release 0.1 stored no positions
    stopped_teams: list[str] = []
    unindexed_notes_expire: float | None = None


class AdmittedTurn(Record, kw_only=True):
    """What settling needs to know."""

    id: str = field(name="turn")
    run: str
    session: str
    conversation: str
    windows: str = field(default="", name="window")  # their keys, with spaces between
    team: str = ""
    reservation: Reservation | None = None
    first_prompt_hash: str = field(default="", name="opening")
    context: str = ""
    depth: int = 0
    size: int = 0
    prompt_estimate: int = 0
    output_reserved: int = 0
    output_bounded: bool = False  # the reply must not pass that
    provider_conversation: str = ""
    background: bool = False
    may_compact: bool = False  # an answer in text is a summary, and not the end of the run
    last: Stop | None = None  # the limit that makes this the turn of a final answer
    note: str | None = None  # the kind of note that the request gained
    loop: LoopKind | None = None  # that the request showed
    opening_key: str = ""  # finds the retry of a first request whose reply is cut for repeating itself
    counted: tuple[str, int, int] = ("", 0, 0)
    retry_key: str = ""  # set if turnstop capped the output
    at_cap: Stop | None = None  # the stop if the reply hits that cap; None if it is to be retried


class Charge(Record):
    tokens: Tokens
    cost: int | None
    estimated: bool

    @property
    def dollars(self) -> float | None:
        return None if self.cost is None else self.cost / NANO


class Background(Record):
    """A background response that has been charged an estimate, until someone fetches its usage."""

    turn: AdmittedTurn = field(name="ticket")
    charge: Charge
    model: str
    collected: bool = False
