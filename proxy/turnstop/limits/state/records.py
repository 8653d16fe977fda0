"""The state that outlives a request. The classes in this folder are the stored format.

Invariants:
- Nothing here holds a key, a prompt, an argument or a result. Text is kept as a digest.
- A turn is reserved in each of its accounts from admission until it is settled, and settling releases it. So a turn
  whose reservation is gone has been settled, and is never counted again.
- A new field needs a default. Any other change needs a new store format and a migration.
- Times are UTC seconds, and costs are billionths of a dollar, so that sums are exact.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from turnstop.limits.state.audit import History
from turnstop.model import Usage

NANO = 10**9
ScopeKind = Literal["run", "session", "team", "all", "budget"]
Unit = Literal["turns", "tokens", "cost", "time"]
LoopKind = Literal["identical", "stale", "fresh_ids", "text", "compaction", "reply"]
CacheCause = Literal["not_requested", "model", "tools", "system", "settings", "history", "expired", "unknown"]
BUDGET = "budget"  # the reason of every stop by a budget under `budgets`

# The reasons of the stops that no budget makes.
OPERATOR = "operator"
IDENTICAL = "max_consecutive_identical_tool_calls"
STALE = "max_stale_turns"
REPETITION = "max_reply_repetition"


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


class CacheMiss(Record, array_like=True):
    cause: CacheCause
    detail: str
    tokens: int
    cost: int  # of those tokens, beyond that of reading them

    def view(self) -> dict[str, object]:
        return {"cause": self.cause, "tokens": self.tokens, "cost_usd": self.cost / NANO, "detail": self.detail or None}


class Charge(Record):
    tokens: Tokens
    cost: int | None
    estimated: bool
    miss: CacheMiss | None = None

    @property
    def dollars(self) -> float | None:
        return None if self.cost is None else self.cost / NANO


class Stop(Record):
    reason: str
    scope: ScopeKind = "run"
    used: float | None = None
    allowed: float | None = None
    tool: str | None = None  # the one that was repeated
    team: str = ""  # if that is its scope
    budget: str = ""  # its name, and whose allowance it is, if that is its scope
    value: str = ""
    unit: Unit | None = None  # set if a budget made it
    needed: float | None = None  # by the turn that did not fit
    capped: bool = False  # a reply was cut at the limit
    loop: LoopKind | None = None
    at: float | None = None  # when an operator made it
    others: list["Stop"] = []  # whatever else would refuse the same request, so that one command can lift it all
    unwarned: bool = False  # no note had told the model of that loop

    @property
    def kind(self) -> str:
        """The scope as events and views name it. To a user, the budget over everything is the window."""
        return "window" if self.scope == "all" and self.unit else self.scope


class Grant(Record, array_like=True):
    limit: int | float  # that was in force when it was made
    allowed: int | float


class Reservation(Record, array_like=True):
    """What is set aside in one scope for one turn in flight, or for a group of one proxy's turns."""

    tokens: int
    cost: int
    proxy: str
    at: float
    expired: bool = False  # its proxy seems dead, so its turns have been counted and nothing is set aside any more
    turns: int = 1
    hard: bool = False  # it is an upper bound, and is charged in full if it expires
    prompt: int = 0  # the likely tokens and cost of the prompt alone, which are charged if another kind expires
    prompt_cost: int = 0
    model: str = ""  # kept only in a run's account, as is the next
    reported: bool = False  # it has expired, and the daily totals have it

    @property
    def lost(self) -> tuple[int, int]:
        """The tokens and cost that are charged if it expires."""
        return (self.tokens, self.cost) if self.hard else (self.prompt, self.prompt_cost)


class Counters(Record):
    """What one scope has spent in one period."""

    turns: int = 0
    estimated_turns: int = 0
    tokens: int = 0
    cost: int = 0
    baseline: tuple[int, int, int] = (0, 0, 0)  # the turns, tokens and cost at the last fresh allowance
    clock_started: float | None = None  # later than the first turn by the time that the clock has stood still
    clock_held: float | None = None  # since when it stands still
    reservations: dict[str, Reservation] = {}
    grants: dict[Unit, Grant] = {}
    resumes: int = 0  # of this scope itself
    wider_resumes: int = 0  # of the scopes around it, as far as they have been applied to it
    announced: list[str] = []  # the events that are not to be emitted again
    limits: dict[str, int | float] | None = None  # by setting, as the proxy that last served it had them
    limits_pinned: bool = False
    history: History | None = None  # of a run or a session; a wider scope's outlasts its periods
    excused_until: float = 0  # the end of the last wider stop that has been taken off its clock
    value: str = ""  # whose allowance this is, in a budget that is per user or label
    last_turn_at: float = 0  # only in a budget with no period

    @property
    def in_flight(self) -> bool:
        return bool(self.reservations) and any(not each.expired for each in self.reservations.values())


class Totals(NamedTuple):
    """One line of the report. A new sum goes at the end, so that shorter records still decode."""

    turns: int = 0
    tokens: int = 0
    cost: int = 0
    stops: int = 0
    unpriced_turns: int = 0  # and paid calls, whose cost is missing from `cost`
    paid_calls: int = 0
    wasted: int = 0  # the part of `cost` that cache misses made


class PayerTotals(Record):
    """What one user with one set of labels has spent in one team on one day."""

    team: str
    user: str
    labels: dict[str, str]
    lines: dict[str, Totals] = {}
