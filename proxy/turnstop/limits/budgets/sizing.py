"""How much to set aside for a turn: an estimate, or under `hard_limits` a bound with a cap on the output."""

import math
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnstop.digest import digest
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.request import RequestSummary
from turnstop.limits.signatures import signature
from turnstop.limits.state.conversations import Conversation
from turnstop.limits.state.records import Stop
from turnstop.model import ToolCall, Usage

Price = Callable[[Usage], int | None]

DEFAULT_OUTPUT_CAP = 8192
_ABSURD_OUTPUT_CAP = 1_000_000  # no model writes so much, so such a cap stands for none
_SHARE, _SMALLEST_SHARE = 8, 8192
_NOTE_TOKENS = 256  # for one that this request may gain
_COUNT_MARGIN = 1.01  # Anthropic calls its count an estimate
_ECHO_MARGIN = 1.1
_COMPARED_CHARACTERS = 2048
_REWRITTEN_BYTES = 512  # as when a client moves its cache marks


class Bounds(Struct, frozen=True):
    """What the wire format and the prices can say about a request."""

    body_bytes: int
    tokens_from: Callable[[int | None], int]  # at most, in the history from this position on; None for the whole body
    rates: Callable[[int], tuple[float, float] | None]  # the dearest for input and output, at this size of prompt
    countable: bool  # the provider has a free count route that has not been asked yet
    counted: int | None = None


class Estimate(Struct, frozen=True):
    """What the turn is likely to use."""

    prompt: int
    output: int
    cost: int


class Bound(Struct, frozen=True):
    """The most that the turn can use."""

    prompt: int
    output: int
    cost: int
    cap: int | None = None  # set if the request must be edited
    final: Stop | None = None  # the stop if the reply hits the cap; None if the cap is only a share


class Unpriced(Struct, frozen=True):
    """A dollar limit applies, and the model has no price."""


class NeedsCount(Struct, frozen=True):
    """The prompt's bound is too coarse, and the provider can count it."""


class MustWait(Struct, frozen=True):
    """It would fit but for the turns in flight."""

    usage: LimitUsage


class TooLarge(Struct, frozen=True):
    """Not even its prompt and the shortest reply fit what is left."""

    usage: LimitUsage
    needed: int

    def stop(self) -> Stop:
        return replace(self.usage.stop(), needed=self.usage.shown(self.needed))


Sizing = Estimate | Bound | Unpriced | NeedsCount | MustWait | TooLarge


def estimate(
    conversation: Conversation, summary: RequestSummary, usages: Sequence[LimitUsage], price: Price
) -> Estimate | Unpriced:
    prompt, cap = _prompt_estimate(conversation, summary), summary.prompt.output_cap
    output = cap if cap and cap < _ABSURD_OUTPUT_CAP else DEFAULT_OUTPUT_CAP
    cost = price(Usage(prompt, output)) if any(usage.unit == "cost" for usage in usages) else 0
    return Unpriced() if cost is None else Estimate(prompt, output, cost)


def _prompt_estimate(conversation: Conversation, summary: RequestSummary) -> int:
    """Start from the conversation's last real count where there is one, since bytes are a poor guide."""
    size, known = summary.prompt.size, conversation.prompt_tokens
    if summary.prompt.continues:
        return known + conversation.output_tokens + size
    if known and size >= conversation.size:
        return known + size - conversation.size
    return size


def prompt_bound(conversation: Conversation, summary: RequestSummary, bounds: Bounds, *, gains_note: bool) -> int:
    """The provider's own count holds for the part that it has seen, if that part is as long as it was."""
    notes = sum(map(len, conversation.notes.values())) + gains_note * _NOTE_TOKENS
    if bounds.counted is not None:
        return math.ceil(bounds.counted * _COUNT_MARGIN) + notes
    whole, seen = bounds.tokens_from(None), conversation.prompt_tokens + conversation.output_tokens
    if summary.prompt.continues:
        return whole + seen + notes
    model, depth, size = conversation.counted
    rewritten = abs(bounds.body_bytes - sum(len(item) + 1 for item in summary.raw_items[depth:]) - size)
    if model == summary.prompt.model[:128] and 0 < depth <= summary.depth and rewritten <= _REWRITTEN_BYTES:
        return min(whole, seen + rewritten + bounds.tokens_from(depth) - _counted_twice(conversation, summary)) + notes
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


def fit(
    usages: Sequence[LimitUsage], summary: RequestSummary, bounds: Bounds, prompt: int, *, takes_all: bool
) -> Sizing:
    if not (rates := bounds.rates(prompt) if any(usage.unit == "cost" for usage in usages) else (0, 0)):
        return Unpriced()
    per_input, per_output = rates

    def sized(output: float) -> Bound:
        return Bound(prompt, int(output), math.ceil(prompt * per_input + int(output) * per_output))

    def room(usage: LimitUsage, amount: float) -> float:
        """The output tokens that this amount buys beside the prompt."""
        rest, each = (amount - prompt, 1.0) if usage.unit == "tokens" else (amount - prompt * per_input, per_output)
        return math.floor(rest / each) if each else math.inf if rest >= 0 else -1

    narrowest = min(usages, key=lambda usage: room(usage, usage.left))
    busiest = min(usages, key=lambda usage: room(usage, usage.left - usage.reserved))
    left, free = room(narrowest, narrowest.left), room(busiest, busiest.left - busiest.reserved)
    asked, least = summary.prompt.output_cap or math.inf, summary.prompt.min_output
    wanted = max(least, min(asked, _SMALLEST_SHARE))
    # A bound is about four times the count. That much must not cut a retry short, or keep parallel turns waiting.
    crowds = busiest.reserved and room(busiest, (busiest.left - busiest.reserved) / _SHARE) < 0
    if bounds.countable and (crowds or free < (asked if takes_all else wanted)):
        return NeedsCount()
    if left < least:
        return TooLarge(narrowest, sized(least).cost if narrowest.unit == "cost" else prompt + least)
    if free < min(wanted, left):
        return MustWait(busiest)
    if free == math.inf:  # a model that costs nothing
        return sized(summary.prompt.output_cap or _SMALLEST_SHARE)
    cap = free if takes_all else min(free, max(free // _SHARE, _SMALLEST_SHARE, least))
    if asked <= cap:
        return sized(asked)
    return replace(sized(cap), cap=int(cap), final=replace(narrowest.stop(), capped=True) if cap == left else None)
