"""How much to set aside for a turn. Under a ceiling, that is its prompt and all the output that it is allowed.

Every dollar limit is a ceiling, and under `hard_limits` every token limit too.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from turnstop.limits.budgets.prompts import Forecast, Gauge
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.state.records import Stop
from turnstop.model import ModelRequest, Usage

Price = Callable[[Usage], int | None]

USUAL_OUTPUT = 8192  # reserved under a token limit for a request with no cap; also the smallest share
MOST_OUTPUT = 128_000  # what a request with no cap counts as asking for under a ceiling
_ABSURD_OUTPUT_CAP = 1_000_000  # no model writes so much, so such a cap stands for none
_LARGEST_WINDOW = 1_000_000  # for a model whose own is not known
_PARTS_ALONE, _PARTS = 2, 8
_SHORTEST_CAP = 16  # that any API demands. A higher `min_output` comes from choices, or from a reasoning budget


class Estimate(Struct, frozen=True):
    """What the turn is likely to use."""

    prompt: int
    output: int
    cost: int


class Bound(Struct, frozen=True):
    """What the turn may use."""

    prompt: int
    output: int
    prompt_cost: int
    output_rate: float
    hard: bool  # the prompt's figures are bounds, and no estimates
    margin: int = 0  # held beside its cost, since the prompt may be larger than it seems
    short: bool = False  # the output is less than the request asks for
    capped: bool = False  # and the request must be edited to say so
    final: Stop | None = None  # the stop if the reply needs more output; None if that is only a share

    @property
    def cost(self) -> int:
        return self.prompt_cost + math.ceil(self.output * self.output_rate) + self.margin


class Unpriced(Struct, frozen=True):
    """A dollar limit applies, and the model has no price."""


class NeedsCount(Struct, frozen=True):
    """Too little is known of the prompt's size, and the provider can count it."""


class MustWait(Struct, frozen=True):
    """It would fit but for the turns in flight."""

    usage: LimitUsage


class TooLarge(Struct, frozen=True):
    """Not even its prompt and the shortest reply fit what is left."""

    needs: Sequence[tuple[LimitUsage, int]]  # each limit that is too small, with what it would take; narrowest first

    def stops(self) -> list[Stop]:
        return [replace(usage.stop(), needed=usage.shown(needed)) for usage, needed in self.needs]


Sizing = Estimate | Bound | Unpriced | NeedsCount | MustWait | TooLarge


class Claim(NamedTuple):
    """What a turn takes of one ceiling, in that limit's unit."""

    usage: LimitUsage
    prompt: float
    per_token: float  # of output

    def buys(self, amount: float) -> float:
        """The output tokens that this amount pays for beside the prompt."""
        if self.per_token:
            return (amount - self.prompt) // self.per_token
        return math.inf if amount >= self.prompt else -1

    def left(self) -> float:
        return self.buys(self.usage.left)

    def free(self) -> float:
        return self.buys(self.usage.left - self.usage.reserved)

    def share(self) -> float:
        """The prompt comes on top of it."""
        part = (self.usage.left - self.usage.reserved) / (_PARTS if self.usage.reserved else _PARTS_ALONE)
        return max(self.buys(part + self.prompt), USUAL_OUTPUT)


def likely_output(prompt: ModelRequest) -> int:
    return cap if (cap := prompt.output_cap) and cap < _ABSURD_OUTPUT_CAP else USUAL_OUTPUT


def estimate(prompt: ModelRequest, tokens: int, usages: Sequence[LimitUsage], price: Price) -> Estimate | Unpriced:
    output = likely_output(prompt)
    cost = price(Usage(tokens, output)) if any(usage.unit == "cost" for usage in usages) else 0
    return Unpriced() if cost is None else Estimate(tokens, output, cost)


def fit(
    ceilings: Sequence[LimitUsage],
    hard: Sequence[LimitUsage],
    prompt: ModelRequest,
    gauge: Gauge,
    likely: Forecast,
    bound: int,
    *,
    dollars: bool,
    hidden: bool,
    takes_all: bool,
) -> Sizing:
    """`hard` are the ceilings that go by the prompt's `bound`. `hidden` says that neither figure covers all of it.

    `dollars` asks for its cost, which a rate needs too.
    """
    tokens = bound if hard else likely.tokens
    rates = gauge.rates(tokens) if dollars else (0, 0)
    likely_cost = gauge.prompt_cost(likely) if dollars else 0
    if rates is None or likely_cost is None:
        return Unpriced()
    per_input, per_output = rates
    most_cost = max(math.ceil(tokens * per_input), likely_cost)  # only the latter has a fee per request
    claims = [
        Claim(usage, most_cost if usage in hard else likely_cost, per_output)
        if usage.unit == "cost"
        else Claim(usage, tokens, 1)
        for usage in ceilings
        if usage.unit != "cost" or most_cost or per_input or per_output
    ]
    if not claims:  # a model that costs nothing
        return Estimate(likely.tokens, likely_output(prompt), 0)

    size = Bound(tokens, 0, most_cost if hard else likely_cost, per_output, bool(hard))
    margin = 0 if hard else math.ceil(likely.doubt * per_input)
    if hidden and dollars and (window := gauge.context_window() or _LARGEST_WINDOW) > tokens:
        full = math.ceil(window * (gauge.rates(window) or rates)[0])
        tight = [
            each.usage for each in claims if each.usage.unit == "cost" and each.usage.left - each.usage.reserved < full
        ]
        if tight and gauge.countable:
            return NeedsCount()
        if busy := next((usage for usage in tight if usage.reserved), None):
            return MustWait(busy)
        margin = max(margin, full - size.prompt_cost)
    return _allot(claims, prompt, gauge, replace(size, margin=margin), takes_all=takes_all)


def _allot(claims: Sequence[Claim], prompt: ModelRequest, gauge: Gauge, size: Bound, *, takes_all: bool) -> Sizing:
    narrowest, busiest = min(claims, key=Claim.left), min(claims, key=Claim.free)
    left, free = narrowest.left(), busiest.free()
    asked = prompt.output_cap or prompt.choices * min(MOST_OUTPUT, gauge.most_output() or MOST_OUTPUT)
    least, takes_cap = prompt.min_output, gauge.takes_cap()
    if least > left and not size.hard:  # a reasoning budget is never lowered, so the request goes as it is
        least, takes_cap = min(least, max(prompt.choices, _SHORTEST_CAP)), False
    wanted = max(least, min(asked, USUAL_OUTPUT))
    if size.hard and gauge.countable:
        # A bound is about four times the count. That much must not cut a retry short, or keep parallel turns waiting.
        crowds = busiest.usage.reserved and busiest.buys((busiest.usage.left - busiest.usage.reserved) / _PARTS) < 0
        if crowds or free < (asked if takes_all else wanted):
            return NeedsCount()
    if left < least:
        short = sorted((claim for claim in claims if claim.left() < least), key=Claim.left)
        return TooLarge([(each.usage, math.ceil(each.prompt + least * each.per_token)) for each in short])
    if free < min(wanted, left):
        return MustWait(busiest.usage)
    share = free if takes_all else min(free, max(least, min(map(Claim.share, claims))))
    if asked <= share:
        return replace(size, output=asked)
    return replace(size, output=int(share), short=True, capped=takes_cap, final=_final(narrowest, share))


def _final(narrowest: Claim, output: float) -> Stop | None:
    return replace(narrowest.usage.stop(), capped=True) if output >= narrowest.left() else None


def more_output(claims: Sequence[Claim], written: int) -> tuple[int, Stop | None]:
    """The output allowed to a reply that has passed its own, and the stop if that is all that is left.

    The claims' reservations are those of the other turns.
    """
    output = min(min(each.free(), written + each.share()) for each in claims)
    return int(output), _final(min(claims, key=Claim.left), output)
