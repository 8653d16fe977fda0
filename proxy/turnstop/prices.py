"""What a turn costs: by the `prices` setting, or else by the data bundled with genai-prices."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from genai_prices.data import providers
from genai_prices.types import ModelInfo, TieredPrices

from turnstop.model import Usage
from turnstop.settings.schema import Price

_MAX_COST = 2**60  # keeps an absurd usage within 64 bits


class Rates(NamedTuple):
    """Dollars per million tokens."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float

    def cost(self, usage: Usage) -> int:
        """The cost of `usage`, in billionths of a dollar."""
        uncached = max(0, usage.prompt - usage.cache_read - usage.cache_write)
        write_1h = min(usage.cache_write_1h, usage.cache_write)
        counts = (uncached, usage.cache_read, usage.cache_write - write_1h, write_1h, usage.output)
        return min(_MAX_COST, round(1000 * sum(count * rate for count, rate in zip(counts, self, strict=True))))


class Prices:
    def __init__(self, configured: Mapping[str, Price]) -> None:
        self._configured = {model: _configured_rates(price) for model, price in configured.items()}

    def cost(self, usage: Iterable[Usage], models: tuple[str, ...], url: str, now: float) -> int | None:
        """The cost, or None if no price is known. `models` are tried in order: the one served, the one requested."""
        total = 0
        for part in usage:
            rates = self._rates((part.model,), url, part.prompt, now) if part.model else None
            if not (rates := rates or self._rates(models, url, part.prompt, now)):
                return None
            total += rates.cost(part)
        return total

    def _rates(self, models: tuple[str, ...], url: str, prompt: int, now: float) -> Rates | None:
        for model in models:
            if model in self._configured:
                return self._configured[model]
        for model in models:
            for above, rates in _bundled_tiers(model, url, int(now // 60)):
                if prompt > above:
                    return rates
        return None


def _configured_rates(price: Price) -> Rates:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    return Rates(price.input, read, write, write, price.output)


@lru_cache(maxsize=512)
def _bundled_model(model: str, url: str) -> ModelInfo | None:
    """The host's entry for a model, or else the maker's. The library's look-up would cache misses without bound."""
    hosts = [provider for provider in providers if re.match(provider.api_pattern, url)]
    for name in dict.fromkeys([model.lower(), model.lower().rpartition("/")[2]]):
        makers = [provider for provider in providers if provider.model_match and provider.model_match.is_match(name)]
        for provider in hosts + makers:
            if found := provider.find_model(name, all_providers=providers):
                return found
    return None


@lru_cache(maxsize=512)
def _bundled_tiers(model: str, url: str, minute: int) -> list[tuple[int, Rates]]:
    """Each tier's starting prompt size and rates, largest first. Some rates depend on the date or time of day."""
    if not model or not (found := _bundled_model(model, url)):
        return []
    listed = vars(found.get_prices(datetime.fromtimestamp(60 * minute, UTC)))
    if listed and listed.get("input_mtok") is None:  # priced by the request or the second, not by the token
        return []

    def rate(key: str, above: int, otherwise: float) -> float:
        price = listed.get(key)
        if isinstance(price, TieredPrices):
            price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
        return otherwise if price is None else float(price)

    def rates(above: int) -> Rates:
        plain = rate("input_mtok", above, 0)
        write = rate("cache_write_mtok", above, plain)
        write_1h = rate("cache_write_1h_mtok", above, write)
        return Rates(plain, rate("cache_read_mtok", above, plain), write, write_1h, rate("output_mtok", above, 0))

    starts = {tier.start for price in listed.values() if isinstance(price, TieredPrices) for tier in price.tiers}
    return [(above, rates(above)) for above in sorted({-1, *starts}, reverse=True)]
