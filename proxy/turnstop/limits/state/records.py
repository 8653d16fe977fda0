"""The state that outlives a request. These classes are the stored format.

Invariants:
- Nothing here holds a key, a prompt, an argument or a result. Text is kept as a digest.
- A turn has a Hold in each of its accounts from admission until it is settled, and settling removes it. So a turn
  whose hold is gone has been settled, and is never counted again.
- A new field needs a default. Any other change needs a new store format and a migration.
- Times are UTC seconds, and costs are billionths of a dollar, so that sums are exact.
"""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, field

from turnstop.model import Usage

NANO = 10**9
Scope = Literal["run", "session", "window", "all"]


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
    scope: Scope = "run"
    used: float | None = None
    allowed: float | None = None


class Reservation(Record, array_like=True):
    tokens: int
    cost: int
    proxy: str
    at: float
    expired: bool = False  # its proxy seems dead: the turn has been counted, and nothing is held any more


class Counters(Record):
    """What a run, a session or a window has spent."""

    turns: int = 0
    estimated_turns: int = 0
    tokens: int = 0
    cost: int = 0
    forgiven: tuple[int, int, int] = (0, 0, 0)  # turns, tokens and cost from before the last resume
    clock: float | None = None
    holds: dict[str, Reservation] = {}
    stop: Stop | None = None
    would_stop: str | None = None
    resumes: int = 0  # of this scope itself
    wider_resumes: int = 0  # of the scopes around it, as far as it has caught up with them

    @property
    def in_flight(self) -> bool:
        return any(not hold.expired for hold in self.holds.values())


class Run(Record):
    id: str
    created_at: float
    last_at: float
    worked_at: float  # as `last_at`, but side calls do not count
    started_at: float | None = None  # of its first turn
    session: str = ""  # empty while a run that was given limits in advance waits for its first turn
    account: Counters = field(default_factory=Counters)
    tokens: Tokens = field(default_factory=Tokens)
    tool_calls: int = 0
    steers: int = 0
    unpriced_turns: int = 0
    models: list[str] = []
    limits: dict[str, Any] = {}
    named: bool = False
    lone: bool = False  # only continuations of its first call join it
    opening: str = ""
    prompt_mark: str = ""
    main: str = ""
    sub_agents: list[str] = []  # those still at work
    answered: bool = False
    closed: bool = False
    warned: bool = False


class Session(Record):
    id: str
    started_at: float
    account: Counters = field(default_factory=Counters)
    tokens: Tokens = field(default_factory=Tokens)
    run: str = ""  # the one that unnamed requests join


class Steer(Record):
    reason: str
    count: int
    tool: str | None = None
    signature: str = ""


class LoopState(Record):
    signature: str = ""
    streak: int = 0
    steered: list[str] = []
    steer: Steer | None = None  # waits for the next request
    awaited: list[tuple[str, str]] = []  # id and signature of each call whose result is yet to come
    last_result: tuple[str, str] = ("", "")  # signature and result
    stale: int = 0
    seen: list[str] = []


class Conversation(Record):
    id: str
    session: str = ""
    run: str = ""
    has_tools: bool = False
    sub_agent: bool = False
    marked: bool = False  # its client marks it as a sub-agent
    side: bool = False
    adopted: bool = False  # it came with a history that was not seen being made
    head: str = ""  # the turn that gave its newest reply
    claimed: bool = False  # a request has continued that reply
    calling: bool = False  # that reply has tool calls
    compacted: bool = False  # that reply may be a summary, after which the history starts anew
    in_flight: str = ""
    asked: str = ""  # its newest request, to know a retry
    depth: int = 0
    had_history: bool = False
    size: int = 0  # that request's estimate from its bytes, and the tokens that it really took
    prompt_tokens: int = 0
    output_tokens: int = 0
    loops: LoopState = field(default_factory=LoopState)
    loops_of: str = ""  # the run and resume that `loops` belongs to
    notes: dict[str, str] = {}


class ReplyRef(Record, array_like=True):
    """A reply that a later request may continue."""

    conversation: str
    turn: str = ""
    at: float = 0
    content: str = ""
    opening: str = ""
    context: str = ""
    depth: int = 0


class Control(Record):
    """The scope around all others."""

    stop: Stop | None = None
    resumes: int = 0
    changes: int = 0  # goes up whenever turns in flight must be looked at again
    has_notes: bool = False


class AdmittedTurn(Record, kw_only=True):
    """An admitted turn: what settling needs to know."""

    turn: str
    run: str
    session: str
    conversation: str
    window: str = ""
    opening: str = ""
    context: str = ""
    depth: int = 0
    size: int = 0
    prompt_estimate: int = 0
    provider_conversation: str = ""
    background: bool = False
    may_compact: bool = False  # an answer in text is a summary, and not the end of the run
    last: Stop | None = None  # set on the turn of a final answer


class Charge(Record):
    tokens: Tokens
    cost: int | None
    estimated: bool


class Background(Record):
    """A background response that has been charged an estimate, until someone fetches its usage."""

    ticket: AdmittedTurn
    charge: Charge
    model: str
    collected: bool = False
