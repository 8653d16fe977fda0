"""How large a prompt is before the provider has counted it: a likely size, and under `hard_limits` a bound."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from turnstop.digest import digest, printable
from turnstop.limits.request import RequestSummary
from turnstop.limits.signatures import signature
from turnstop.limits.state.cache import Outlook
from turnstop.limits.state.conversations import Conversation
from turnstop.model import ToolCall

_NOTE_TOKENS = 256  # for one that this request may gain
_COUNT_MARGIN = 1.01  # Anthropic calls its count an estimate
_ECHO_MARGIN = 1.1
_COMPARED_CHARACTERS = 2048
_REWRITTEN_BYTES = 512  # as when a client moves its cache marks
_LEAST_DOUBT, _MOST_DOUBT = 2, 4  # times the estimate, which takes four bytes for a token
_ALWAYS_CACHEABLE = 4096  # tokens; a longer prompt that was not cached shows that this conversation's are not


class Gauge(Protocol):
    """What the wire format, the prices and the provider can say about a request."""

    body_bytes: int
    strict: bool  # `hard_limits` may hold for it
    countable: bool  # the provider has a free count route that has not been asked yet
    counted: int | None

    def bound(self, start: int | None) -> int:
        """The most tokens in the history from this position on; with None, in the whole body."""

    def search(self, start: int | None) -> "Unknowns":
        """Look through that part for what moves its price, which the methods below then go by."""

    def context_window(self) -> int | None: ...

    def rates(self, prompt: int) -> tuple[float, float] | None:
        """The dearest that it can incur for input and output, at this size of prompt."""

    def prompt_cost(self, prompt: "Forecast") -> int | None:
        """At the tier that it asks for."""

    def price_as(self, model: str) -> None:
        """From now on, go by the prices of this model."""

    def takes_cap(self) -> bool: ...

    def most_output(self) -> int | None:
        """What the model can write, if that is known."""


class Unknowns(NamedTuple):
    """What a prompt's bytes do not say of its tokens."""

    hidden: bool  # it has something that may be of any size, such as a stored file
    pictures: int  # the tokens that they may well hold


class Forecast(NamedTuple):
    tokens: int
    cached: int = 0  # the part that is expected to be read from the cache
    doubt: int = 0  # how many more the part that the provider has not seen may well hold
    seen_items: int | None = None  # the start of the history, which the provider has counted
    writes: bool = True  # what is not read from the cache is written to it, if the request allows that
    marked: bool = False  # it has a cache mark, or will be given one


def forecast(
    conversation: Conversation, summary: RequestSummary, cache: Outlook | None, counted: int | None = None
) -> Forecast:
    """Start from the conversation's last real count where there is one, since bytes are a poor guide."""
    size, known, items = summary.prompt.size, conversation.prompt_tokens, None
    if summary.prompt.continues:
        seen, new = known + conversation.output_tokens, size
    elif known and size >= conversation.size:
        seen, new, items = known, size - conversation.size, conversation.counted[1] or None
    else:
        seen, new = 0, size
    cached, marked = min(seen, cache.held) if cache else 0, bool(cache and cache.prefix.marks == "history")
    writes = marked or bool(cache and cache.seen_at_work) or known < _ALWAYS_CACHEABLE
    if counted is not None:
        return Forecast(counted, min(cached, counted), writes=writes, marked=marked)
    times = min(_MOST_DOUBT, max(_LEAST_DOUBT, known / (conversation.size or math.inf)))
    return Forecast(seen + new, cached, int(new * (times - 1)), items, writes, marked)


def bound(conversation: Conversation, summary: RequestSummary, gauge: Gauge, *, gains_note: bool) -> int:
    """The provider's own count holds for the part that it has seen, if that part is as long as it was."""
    notes = sum(map(len, conversation.notes.values())) + gains_note * _NOTE_TOKENS
    if gauge.counted is not None:
        return math.ceil(gauge.counted * _COUNT_MARGIN) + notes
    whole, seen = gauge.bound(None), conversation.prompt_tokens + conversation.output_tokens
    if summary.prompt.continues:
        return whole + seen + notes
    model, depth, size = conversation.counted
    rewritten = abs(gauge.body_bytes - sum(len(item) + 1 for item in summary.raw_items[depth:]) - size)
    if model == printable(summary.prompt.model) and 0 < depth <= summary.depth and rewritten <= _REWRITTEN_BYTES:
        return min(whole, seen + rewritten + gauge.bound(depth) - _counted_twice(conversation, summary)) + notes
    return whole + notes


def written(texts: Sequence[str], calls: Sequence[ToolCall]) -> str:
    """A digest by which a reply is known again in the next request."""
    return digest("".join(texts).strip()[:_COMPARED_CHARACTERS], *map(signature, calls))


def _counted_twice(conversation: Conversation, summary: RequestSummary) -> int:
    """The last reply is among the new bytes, but its tokens are known. Returns by how much its bytes overstate them.

    As a prompt it may be split less well, or not be counted as it was. So it gets a margin, and at least as many
    tokens for each byte as the prompt before it had.
    """
    (_, depth, size), (reply, characters) = conversation.counted, conversation.written
    items = summary.prompt.entries[depth : summary.tail_start] if summary.reply_start == depth else ()
    texts, calls = [text for item in items for text in item.texts], [call for item in items for call in item.calls]
    if written(texts, calls) != reply:
        return 0
    echoed = min(characters, sum(map(len, summary.raw_items[depth : summary.tail_start])))
    tokens = max(conversation.output_tokens, echoed * conversation.prompt_tokens / size) * _ECHO_MARGIN
    return max(0, echoed + conversation.output_tokens - math.ceil(tokens))
