"""Which price holds for a turn. Called from the event loop and from the store's thread."""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from turnstop.digest import printable
from turnstop.model import FREE_HOST, Usage, Work
from turnstop.prices import calls, listed
from turnstop.prices.families import parse_name
from turnstop.prices.hosts import OLLAMA_CLOUD, is_cloud_model
from turnstop.prices.quotes import Quote, quote
from turnstop.prices.tariff import Rates, Tariff
from turnstop.settings.schema import Price

_MAX_COST = 2**60  # keeps an absurd usage within 64 bits
_REPORTING_HOSTS = ("openrouter", "x-ai")  # by their ids in genai-prices
_UNTIL_REPORTED = Rates(3000, 15_000)  # held for a model whose cost only its host knows: $3 and $15 a million
_TURN_MINUTES = 10  # a turn is priced as it ends, and some rates change with the time of day


class Priced(NamedTuple):
    cost: int  # nanodollars
    guessed: bool


class Prices:
    def __init__(
        self, own: Mapping[str, Price], urls: Mapping[str, str] | None = None, earlier: "Prices | None" = None
    ) -> None:
        """`urls` are the providers' base URLs by name. What `earlier` has learnt about hosts is kept."""
        self._own = own
        self._reported: dict[str, float] = earlier._reported if earlier else {}  # by URL: the dearest token so far
        for name, url in (urls or {}).items():
            if name.lower() in _REPORTING_HOSTS:
                self._reported.setdefault(url, 0)
        # The list's date is part of each key, so that a refresh takes effect at once.
        self._quotes = lru_cache(maxsize=512)(self._find_quotes)
        self._dearest = lru_cache(maxsize=512)(self._find_dearest)

    def charge(
        self, usage: Sequence[Usage], served: str, asked: str, url: str, now: float, *, limited: bool = True
    ) -> Priced | None:
        """What a reply cost, or None if a model that served a part of it has no price.

        Only under a dollar limit (`limited`) do the host's earlier reports stand in for a missing one.
        """
        minute, dated = int(now // 60), listed.in_force.dated
        served = served or asked
        for part in usage:
            if part.reported_cost is not None:
                cost = min(_MAX_COST, round(min(part.reported_cost, _MAX_COST) * 1e9))
                self._learn(url, asked, cost, usage)
                if not self._has_own_price(served, asked, url):
                    return Priced(cost, False)
        total, guessed = 0.0, False
        for part in usage:
            names = (served, asked)
            if part.model and parse_name(part.model) != parse_name(served):
                names = (part.model, part.model)
            quotes = self._quotes(*names, url, part.tier, part.speed, part.region, minute, dated)
            if not (quotes := quotes or (self._stand_in(asked, url) if limited else [])):
                return None
            cost_of_part, guess = max([(each.at(part.prompt).cost(part), each.guessed) for each in quotes])
            total, guessed = total + cost_of_part, guessed or guess
            if guess:
                _say_guessed(names[0], url)
        return Priced(min(_MAX_COST, round(total)), guessed)

    def charge_call(self, work: Work, served: str, asked: str, url: str, now: float, *, limited: bool) -> Priced | None:
        """As `charge`, for a paid call that is no turn."""
        own, reported = self._own.get(served) or self._own.get(asked), work.usage.reported_cost
        if reported is not None and not own:
            self._reported.setdefault(url, 0)
            return Priced(round(reported * 1e9), False)
        entries = [entry for name in (served, asked) if name and (entry := calls.entry_for(name, url))]
        entry = min(entries, key=lambda each: each.guessed, default=None)
        if (cost := calls.cost_of(work, own, entry, url, now)) is None:
            stand_in = limited and work.usage.prompt and self._stand_in(asked, url)
            return Priced(round(stand_in[0].at(0).cost(work.usage)), True) if stand_in else None
        helped = work.helper and self.charge([work.helper], work.helper.model, "", url, now, limited=limited)
        cost += helped.cost if helped else 0
        return Priced(min(_MAX_COST, round(cost)), bool(not own and entry and entry.guessed))

    def rates(self, model: str, url: str, now: float, prompt_tokens: int, dearest: Usage | None = None) -> Rates | None:
        """The plain rates for a prompt of that size, or the highest that a request marked by `dearest` can incur."""
        minute, dated = int(now // 60), listed.in_force.dated
        if dearest is not None and dearest.model:  # an advisor may serve a part
            kinds = dearest._replace(model="")
            executor, advisor = (self.rates(name, url, now, prompt_tokens, kinds) for name in (model, dearest.model))
            return Rates(*map(max, executor, advisor)) if executor and advisor else None
        if dearest is not None:
            for above, rates in self._dearest(model, url, dearest, minute, dated):
                if prompt_tokens > above:
                    return rates
        quotes = self._quotes(model, model, url, "", "", "", minute, dated) or self._stand_in(model, url)
        if not quotes:
            return None
        tariff = quotes[0].at(prompt_tokens)
        return Rates(tariff.input, tariff.output)

    def _find_quotes(
        self, served: str, asked: str, url: str, tier: str, speed: str, region: str, minute: int, _dated: float
    ) -> list[Quote]:
        """The price of the model that served, else of the one asked for. Of two, the dearer is charged."""

        url = OLLAMA_CLOUD if url == FREE_HOST and is_cloud_model(served) else url
        if url == FREE_HOST:
            own = self._own.get(served) or self._own.get(asked)
            return [Quote([(-1, Tariff.own(own, None) if own else Tariff.flat(Rates(0, 0)))])]

        def of(model: str, own: Price | None) -> list[Quote]:
            found = quote(own, listed.in_force.find(model, url), url, 60 * minute, tier, speed, region)
            return [found] if found else []

        if self._has_own_price(served, asked, url):
            own = self._own.get(served) or self._own[asked]
            return of(served if listed.in_force.find(served, url) else asked, own)
        of_served, of_asked = of(served, None), of(asked, self._own.get(asked))
        entry = listed.in_force.find(served, url)
        # A reply from Bedrock lacks the profile in a model's name, on which the price depends.
        inexact = entry and (entry.by_family or "aws" in listed.in_force.hosts(url))
        if not entry or (inexact and parse_name(served) == parse_name(asked)):
            return of_asked or of_served
        if asked in self._own and not listed.in_force.find(asked, url):
            return of_served + of_asked  # a gateway's alias, which may stand for that model or have fallen back to it
        return of_served

    def _has_own_price(self, served: str, asked: str, url: str) -> bool:
        """An entry also covers its model's dated snapshots, and the model behind a deployment, ARN or cloud name."""
        if served in self._own or asked not in self._own:
            return served in self._own
        prices = listed.in_force
        entry = prices.find(served, url)
        return (
            parse_name(served) == parse_name(asked)
            or asked.startswith("arn:")
            or url == OLLAMA_CLOUD
            or "azure" in prices.hosts(url)
            or bool(entry and not entry.guessed and entry == prices.find(asked, url))
        )

    def _find_dearest(self, model: str, url: str, kinds: Usage, minute: int, dated: float) -> list[tuple[int, Rates]]:
        """By prompt size, largest first. A provider may serve a request at another tier or speed than it asks for."""
        quotes = [
            each
            for when in (minute, minute + _TURN_MINUTES)
            for tier in {kinds.tier, "", "default"}
            for speed in {kinds.speed, ""}
            for each in self._quotes(model, model, url, tier, speed, kinds.region, when, dated)
        ]
        found, highest = [], Rates(0, 0)
        for size in sorted({above for each in quotes for above, _ in each.tariffs}):
            for each in quotes:
                highest = Rates(*map(max, highest, each.at(size + 1).dearest(kinds)))
            found.append((size, highest))
        return found[::-1]

    def _learn(self, url: str, asked: str, cost: int, usage: Sequence[Usage]) -> None:
        """Note that this host reports costs, and what its models with no price have cost."""
        dearest = self._reported.setdefault(url, 0)
        if asked not in self._own and not listed.in_force.find(asked, url):
            tokens = sum(part.prompt + part.output for part in usage)
            self._reported[url] = max(dearest, cost / tokens if tokens else 0)

    def _stand_in(self, asked: str, url: str) -> list[Quote]:
        """For a model with no price, on a host that will say what it cost."""
        seen = self._reported.get(url)
        named = asked.lower().startswith("openrouter/") or "/openrouter" in url
        if seen is None and not named and listed.in_force.hosts(url).keys().isdisjoint(_REPORTING_HOSTS):
            return []
        rates = Rates(seen, max(seen, _UNTIL_REPORTED.output)) if seen else _UNTIL_REPORTED
        return [Quote([(-1, Tariff.flat(rates))], guessed=True)]


@lru_cache(maxsize=1024)  # says it once
def _say_guessed(model: str, url: str) -> None:
    if (entry := listed.in_force.find(model, url)) and entry.guessed:
        logging.getLogger("turnstop").warning(
            "turnstop: the model '%s' has no known price, so it is estimated at that of %s; `prices` can set it",
            printable(model),
            printable(entry.model.id),
        )
