"""The stored records of a turn: what settling needs, and its line in the timeline."""

from turnstop.limits.state.cache import Outlook
from turnstop.limits.state.records import CacheMiss, Charge, LoopKind, Record, Reservation, Stop, Tokens


class AdmittedTurn(Record, kw_only=True):
    """What settling needs to know."""

    id: str
    run: str
    session: str
    conversation: str
    accounts: list[str] = []  # the keys of those beyond its run's and its session's
    team: str = ""
    user: str = ""
    labels: dict[str, str] = {}
    reservation: Reservation
    first_prompt_hash: str = ""
    context: str = ""
    depth: int = 0
    size: int = 0
    prompt_estimate: int = 0
    output_reserved: int = 0
    output_bounded: bool = False  # the reply must not pass that
    output_short: bool = False  # which is less than the request asks for
    prompt_cost: int = 0  # under a ceiling on dollars, as is the next
    output_rate: float = 0
    free_model: str = ""  # the one that it asks for, if that lets it past a dollar limit
    cache: Outlook | None = None
    provider_conversation: str = ""
    background: bool = False
    owned_days: int = 0  # for how long its team is remembered as the owner of what the provider stores
    placed_by: str | None = None
    may_compact: bool = False  # an answer in text is a summary, and not the end of the run
    last: Stop | None = None  # the limit that makes this the turn of a final answer
    note: str | None = None  # the kind of note that the request gained
    note_text: str | None = None
    loop: LoopKind | None = None  # that the request showed
    opening_key: str = ""  # finds the retry of a first request that fails, or whose reply is cut for repeating itself
    counted: tuple[str, int, int] = ("", 0, 0)
    retry_key: str = ""  # set under a ceiling
    at_cap: Stop | None = None  # the stop if the reply hits that cap; None if it is to be retried


class Background(Record):
    """A background response that has been charged an estimate, until someone fetches its usage."""

    turn: AdmittedTurn
    charge: Charge
    model: str
    collected: bool = False
    n: int = 0  # its number in the timeline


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
    placed_by: str | None = None  # the rule that put it in its run
    judged: LoopKind | None = None  # a rule counted this turn towards a loop of that kind
    note_text: str | None = None
    role: str | None = None  # of its conversation
    miss: CacheMiss | None = None
