"""What the wire formats tell the rules about a request and its reply, in one shape for every API."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

FREE_HOST = "free:"  # in place of a host's URL: its models cost nothing, unless the settings give a price
BEDROCK_HOST = "https://bedrock-runtime.us-east-1.amazonaws.com"  # stands for any of its regions


class ToolCall(Struct, frozen=True):
    """A tool call that the client is to run."""

    name: str
    arguments: object
    id: str = ""
    namespace: str = ""
    alternative: bool = False  # from a second or later choice, which a client does not run beside the first


class ToolResult(Struct, frozen=True):
    call_id: str
    text: str
    flagged: bool = False  # the API marks it as an error


class HistoryItem(Struct, frozen=True):
    """One item of a request's history. Tool results have the role `user`."""

    role: Literal["user", "model", "system"]
    texts: Sequence[str] = ()
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()
    forbids_note: bool = False  # the API allows no note after this item, or after the results of its calls
    reference: str = ""  # the id of an item that the provider keeps, which this one stands for
    reasoning: str = ""
    attached: str = ""  # a digest of its images, where the API keeps them outside the history


class Usage(NamedTuple):
    """What one pass through one model used. `prompt` and `output` are totals; the other counts are parts of them."""

    prompt: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour, at a higher price
    model: str = ""  # set only if it differs from the reply's model
    cache_write_12h: int = 0
    input_audio: int = 0  # includes `cache_read_audio`
    cache_read_audio: int = 0
    input_image: int = 0
    output_audio: int = 0
    output_image: int = 0
    searches: int = 0  # web searches that the provider ran
    tier: str = ""  # in lower case, as are the next two
    speed: str = ""
    region: str = ""
    reported_cost: float | None = None  # dollars for the whole reply, on one part only


class Intent(NamedTuple):
    forces_tool: bool = False  # the reply can only be a call of one tool, as for a structured answer
    sample: bytes = b""  # the fields that tell one sample of a task from the next, such as `user` and `seed`


# How much of a prompt its cache marks cover. An API that caches unasked needs none.
Marks = Literal["needless", "none", "setup", "history"]


class PromptParts(Struct, frozen=True, kw_only=True):
    """Checksums of what a prompt cache matches. A part that the provider keeps is None, or for the history empty."""

    tools: tuple[int, int] | None  # in their order, and in any order
    system: int | None
    settings: dict[str, int]
    items: bytes  # four for each item of the history, as it was sent
    marked: list[int]  # the items that have a cache mark
    without_marks: Callable[[int], bytes]  # decodes an item, for a checksum that no mark changes
    marks: Marks
    lifetime: int  # of an entry, in seconds
    promised: bool  # it can be counted on for that long
    takes_mark: bool  # one can be added
    depends_on_tool_choice: bool


class Work(NamedTuple):
    """What a paid call that is no turn uses, in each unit by which it may be billed."""

    usage: Usage
    outputs: int = 1  # pictures, videos or search units, each of which pays a fee per request
    characters: int = 0  # that are spoken
    seconds: float = 0  # of audio that is heard
    helper: Usage | None = None  # of a second model that had a part in it


class ModelRequest(Struct, kw_only=True):
    model: str
    entries: Sequence[HistoryItem]
    system: bytes  # the system prompt as sent, if it is a field outside the history
    tools: bytes = b""  # as sent
    size: int  # tokens, estimated from the bytes sent
    has_tools: bool
    output_cap: int | None  # for all choices together, as is the next
    min_output: int = 1  # the lowest cap that the API takes for this request
    choices: int = 1
    advisor: str = ""  # a second model that the request lets the first consult
    # Its dearest rates, given the part of its body to search. A count of 1 marks a kind that may occur.
    dearest: Callable[[bytes], Usage] = lambda part: Usage(0, 0)
    find_intent: Callable[[], Intent] = Intent  # only a conversation's first request needs it
    continues: str = ""  # the response or conversation under which the provider keeps the history
    inherits_setup: bool = False  # the provider also keeps the tools and system prompt, so neither is sent again
    conversation: str = ""  # the provider's conversation that the reply is added to
    stored_days: int = 0  # for how long the provider keeps the reply, so that its id can read or continue it
    compaction: bool = False
    background: bool = False


class Reply(Struct, kw_only=True):
    model: str = ""
    id: str = ""
    usage: Sequence[Usage] = ()
    estimated: bool = False
    complete: bool = False  # the provider ended the reply properly
    answered: bool = False  # the model ended by itself: no cap, no pause, no error
    failed: bool = False
    capped: bool = False  # it ended at the output cap
    characters: int = 0  # of all that the model wrote
    text: str = ""  # only the start of the reply's text
    text_end: str = ""
    reasoning: str = ""  # only its start
    opaque: Sequence[str] = ()  # its ids, signatures and tokens
    calls: Sequence[ToolCall] = ()
    reports_cache: bool = False  # its usage has a count of the cache, if only a zero
    cache_diagnosis: str = ""  # the provider's own word for why the cache missed
