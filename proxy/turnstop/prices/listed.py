"""The list prices in force: those bundled with genai-prices, or the last that a refresh brought."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from genai_prices.data import providers as bundled
from genai_prices.types import ModelInfo, Provider

from turnstop.prices.families import parse_name

BUNDLED_VERSION, _BUNDLED_ON = "0.4.1", datetime(2026, 12, 22, tzinfo=UTC)  # the library does not date its data
_MAKERS_OF_MEDIA = ("openai", "google", "cohere", "mistral", "voyageai")


class Entry(NamedTuple):
    model: ModelInfo
    by_family: bool = False  # the list does not have the name itself
    guessed: bool = False  # it is another version of the family


class PriceList:
    """The library's own look-up is not used, since it caches misses without bound."""

    def __init__(self, providers: list[Provider], dated: float) -> None:
        self._providers, self.dated = providers, dated
        self.find = lru_cache(maxsize=512)(self._find)
        self.find_for_call = lru_cache(maxsize=512)(self._find_for_call)
        self.hosts = lru_cache(maxsize=64)(self._hosts)

    def _hosts(self, url: str) -> dict[str, Provider]:
        return {provider.id: provider for provider in self._providers if re.match(provider.api_pattern, url)}

    def _find(self, model: str, url: str) -> Entry | None:
        """The host's entry for a model, else the maker's, else a relative's. Only prices by the token count."""
        hosts = list(self.hosts(url).values())
        for name in dict.fromkeys([model.lower(), model.lower().rpartition("/")[2]]):
            for seller in hosts + [each for each in self._providers if _makes(each, name)]:
                if found := seller.find_model(name, all_providers=self._providers):
                    return Entry(found) if self._by_the_token(found) else None
        return self._relative(model, url)

    def _find_for_call(self, model: str, url: str) -> Entry | None:
        """In any unit. The list does not say who makes `whisper-1` or `tts-1`, so the usual makers are tried."""
        sellers = [*self.hosts(url).values(), *(each for each in self._providers if each.id in _MAKERS_OF_MEDIA)]
        for name in dict.fromkeys([model.lower(), model.lower().rpartition("/")[2]]):
            for seller in sellers:
                if found := seller.find_model(name, all_providers=self._providers):
                    return Entry(found)
        snapshots = (each for seller in sellers for each in seller.models if parse_name(each.id) == parse_name(model))
        if same := next(snapshots, None):
            return Entry(same, by_family=True)
        entry = self.find(model, url)
        return None if not entry or entry.guessed else entry  # versions of these differ in price by far too much

    def _relative(self, model: str, url: str) -> Entry | None:
        """Another snapshot of the same version, else the family's newest; of equals, the dearest."""
        family, version = parse_name(model)
        if not family or not (version or model.endswith("-latest")):
            return None
        hosts = self.hosts(url)
        relatives = [
            each
            for seller in self._providers
            if seller.model_match or seller.id in hosts
            for each in seller.models
            if family[-1] in each.id.lower() and parse_name(each.id).family == family
            if seller.id in hosts or _makes(seller, each.id)
        ]

        def rank(relative: ModelInfo) -> tuple[bool, tuple[int, ...], float]:
            its, rate = parse_name(relative.id).version, self._listed(relative).get("input_mtok")
            return bool(its) and its == version, its, float(getattr(rate, "base", rate) or 0)

        best = max((each for each in relatives if self._listed(each).get("input_mtok")), key=rank, default=None)
        return Entry(best, by_family=True, guessed=not rank(best)[0]) if best else None

    def _by_the_token(self, model: ModelInfo) -> bool:
        """An entry with no rate at all is a free model."""
        listed = self._listed(model)
        return not listed or listed.get("input_mtok") is not None

    def _listed(self, model: ModelInfo) -> dict[str, Any]:
        return vars(model.get_prices(datetime.fromtimestamp(self.dated, UTC)))


def _makes(provider: Provider, model: str) -> bool:
    return bool(provider.model_match and provider.model_match.is_match(model))


in_force = PriceList(bundled, _BUNDLED_ON.timestamp())


def prices_age(now: float) -> float:
    """Seconds since the list prices were released or last refreshed."""
    return max(0.0, now - in_force.dated)
