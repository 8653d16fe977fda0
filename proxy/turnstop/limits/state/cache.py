"""The stored records of what a provider's prompt cache holds of a conversation, and of what it was paid for twice."""

from turnstop.limits.state.records import CacheCause, Record
from turnstop.model import Marks

Cause = tuple[CacheCause, str]  # with its detail


class Prefix(Record, array_like=True):
    """Checksums of a request's parts. Their number is bounded, however long the history."""

    model: str
    tools: tuple[int, int] | None  # in their order, and in any order; None where it is not known
    system: int | None
    settings: dict[str, int]
    marks: Marks
    lifetime: int
    promised: bool
    depth: int  # 0 where the provider keeps the history
    opening: tuple[int, int]  # how many system messages the history starts with, and their checksum
    history: int
    spans: bytes  # four for each stretch of the history
    marked: list[int]  # the items whose checksums are of their content, without their marks


class Cached(Record, array_like=True):
    """What a conversation's last request left in its provider's cache."""

    prefix: Prefix
    sent_at: float
    served: str  # the model
    prompt: int  # the tokens that the next request should read
    held: int  # those that it can be counted on to read
    seen_at_work: bool  # the provider has read or written some for this conversation
    harmless: Cause | None = None  # a change that was seen to lose nothing, such as another order of JSON keys
    paused: bool = False  # a request began to wait for a person while the entry lived


class Outlook(Record, array_like=True):
    """What a turn can expect of the cache, as it is admitted."""

    prefix: Prefix
    held: int = 0  # the tokens that it is likely to read
    due: int = 0  # those that it should read; 0 if it cannot miss
    cause: Cause = ("unknown", "")  # if it does miss
    served: str = ""
    seen_at_work: bool = False
    changes: list[Cause] = []


class Waste(Record, array_like=True):
    """A run's misses with one cause."""

    turns: int
    cost: int
    detail: str  # of the newest
