"""Answers admission's questions about one request, from its wire format, the prices and what its host has shown.

Admission asks on the store's thread, and only what it needs.
"""

from turnstop.apis.estimate import hides_size, picture_tokens, upper_bound
from turnstop.limits.budgets.prompts import Forecast, Unknowns
from turnstop.model import Usage
from turnstop.prices import listed
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import Turn

_TAKES_NO_CAP = "https://chatgpt.com/"


class RequestGauge:
    def __init__(self, runtime: Runtime, turn: Turn) -> None:
        assert turn.document and turn.summary
        self.body_bytes, self.strict = len(turn.document.body), turn.config.has_hard_limits(turn.team)
        self.countable = True
        self.counted: int | None = None
        self._turn, self._body, self._summary = turn, turn.document.body, turn.summary
        self._prices, self._clock = turn.config.prices, runtime.clock
        self._model, self._kinds = turn.model, Usage(0, 0)
        self._most_output = runtime.caps.most_output(turn.route)

    def _part(self, start: int | None) -> bytes:
        return self._body if start is None else b",".join(self._summary.raw_items[start:])

    def bound(self, start: int | None) -> int:
        return self._turn.warmed_up + upper_bound(self._part(start))

    def search(self, start: int | None) -> Unknowns:
        unseen = self._part(start)
        part = unseen if start is None else self._summary.raw_fields + unseen
        self._kinds = self._summary.prompt.dearest(part)
        return Unknowns(hides_size(part, whole=start is None), picture_tokens(unseen))

    def context_window(self) -> int | None:
        entry = listed.in_force.find(self._model, self._turn.price_url)
        return entry.model.context_window if entry and not entry.guessed else None

    def rates(self, prompt: int) -> tuple[float, float] | None:
        return self._prices.rates(self._model, self._turn.price_url, self._clock(), prompt, self._kinds)

    def prompt_cost(self, prompt: Forecast) -> int | None:
        kinds, tokens, cached = self._kinds, prompt.tokens, prompt.cached
        written = (tokens - cached) * bool(prompt.writes and (kinds.cache_write or prompt.marked))
        hour, half_day = written * bool(kinds.cache_write_1h), written * bool(kinds.cache_write_12h)
        usage = Usage(tokens, 0, cached, written, hour, cache_write_12h=half_day)
        return self._cost(usage._replace(tier=kinds.tier, speed=kinds.speed, region=kinds.region))

    def price(self, usage: Usage) -> int | None:
        """At the standard tier, which needs no search of the body."""
        advisor = self._summary.prompt.advisor
        return self._cost(usage, Usage(0, 0, model=advisor)) if advisor else self._cost(usage)

    def _cost(self, *usage: Usage) -> int | None:
        turn = self._turn
        priced = self._prices.charge(usage, self._model, self._model, turn.price_url, self._clock())
        return priced.cost if priced else None

    def price_as(self, model: str) -> None:
        self._model = model

    def takes_cap(self) -> bool:
        """A cap of the request's own can be lowered, whatever the host has said of added ones."""
        api, provider = self._turn.api, self._turn.upstream.provider
        refuses = self._most_output == 0 or provider.name == "chatgpt" or provider.base.startswith(_TAKES_NO_CAP)
        return api.takes_cap and (bool(self._summary.prompt.output_cap) or not refuses)

    def most_output(self) -> int | None:
        return self._most_output or self.context_window()
