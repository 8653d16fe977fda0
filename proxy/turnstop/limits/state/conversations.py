"""The stored records of a conversation: where it stands, what its loop rules remember, and what finds it again."""

from typing import Literal

from msgspec import field

from turnstop.limits.state.cache import Cached
from turnstop.limits.state.records import LoopKind, Record

# A conversation's part in its run. Three are sub-agents: by its session, by its client's mark, or by a quotation.
Role = Literal["main", "sub_agent", "marked", "quoting", "side"]
# An action is written as text, for the client to carry out. After a summary the history may start anew.
ReplyKind = Literal["answer", "action", "calls", "summary"]
# What the index finds, by a digest: a conversation by its reply, by an opaque value or by a request that is expected
# again, and a run by how it opened or by its thread.
IndexKind = Literal["reply", "value", "retry", "opening", "thread"]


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
    from_format_1: bool = False  # `seen` may hold digests that only `format1.py` can match


class Conversation(Record):
    id: str
    session: str = ""
    run: str = ""
    thread: str | None = ""  # None if it is not known
    key: str = ""  # a short digest of its client's API key
    system: int | None = None  # a checksum of its system prompt
    has_tools: bool = False
    role: Role = "main"
    quick_prompt: tuple[str, int] = ("", 0)  # the newest prompt, and how often in a row it came at once
    joined_midway: bool = False  # it came with a history that was not seen being made
    examples: list[str] = []  # the last replies of that history
    quoted_runs: list[str] = []  # the runs whose replies have reached it, also through others
    label: str = ""  # a digest of the one that its newest message began with
    head: str = ""  # the turn that gave its newest reply
    continued: bool = False  # a request has continued that reply
    reply: ReplyKind = "answer"
    in_flight: str = ""
    last_request_hash: str = ""  # its newest request, to know a retry
    depth: int = 0
    context: str = ""
    had_history: bool = False
    size: int = 0  # that request's estimate from its bytes, and the tokens that it really took
    prompt_tokens: int = 0
    output_tokens: int = 0
    counted: tuple[str, int, int] = ("", 0, 0)  # that request's model, depth and bytes
    cached: Cached | None = None
    written: tuple[str, int] = ("", 0)  # a digest of its reply, and that reply's characters, under `hard_limits`
    capped: bool = False  # its newest reply hit a cap that was only a share
    loops: LoopState = field(default_factory=LoopState)
    loops_of: str = ""  # the run and resume that `loops` belongs to
    notes: dict[str, str] = {}  # by anchor
    note_positions: dict[str, int] = {}  # by anchor; the complement (~) of the last position while it is absent

    @property
    def is_sub_agent(self) -> bool:
        return self.role not in ("main", "side")


class Link(Record, array_like=True):
    """One entry of the index. Only the link to a reply fills every field."""

    target: str  # a conversation, or a run. It is empty for a value that several replies gave
    turn: str = ""
    at: float = 0
    content: str = ""
    first_prompt_hash: str = ""
    context: str = ""
    depth: int = 0


class Caller(Record):
    """One caller's requests that continued nothing known."""

    times: list[float] = []
    histories: list[str] = []
    reported_at: float = 0
