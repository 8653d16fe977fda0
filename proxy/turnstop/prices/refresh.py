"""`prices_url`: a daily refresh of the list prices, on the thread of genai-prices' own updater."""

import asyncio
import logging
import time
from dataclasses import replace
from datetime import UTC, datetime

from genai_prices import UpdatePrices
from genai_prices.data import providers as bundled
from genai_prices.types import ClauseAnd, ClauseOr, MatchLogic, ModelInfo, ModelPrice, Provider, TieredPrices

from turnstop.prices import listed

INTERVAL, RETRY_INTERVAL = 86_400.0, 3600.0
_MAX_RATE = 100_000  # dollars per million tokens; no model is near it


async def keep_prices_fresh(url: str) -> None:
    """Refresh now and then daily, until cancelled."""
    with _Updater(url=url):
        await asyncio.Event().wait()


class _Updater(UpdatePrices):
    failing = False

    def fetch(self) -> None:
        try:
            snapshot = super().fetch()
            _check(providers := snapshot.providers if snapshot else [])
            listed.in_force = listed.PriceList(_over_bundled(providers), time.time())
        except Exception as error:
            if not self.failing:
                logging.getLogger("turnstop").warning(
                    "turnstop: the refresh from prices_url failed (%s), so the old prices stay", _cause(error)
                )
            self.failing, self.update_interval = True, RETRY_INTERVAL
        else:
            self.failing, self.update_interval = False, INTERVAL


def _cause(error: Exception) -> str:
    """Not the error's text, which may quote a key in the URL."""
    if response := getattr(error, "response", None):
        return f"status {response.status_code}"
    return "it is no usable price list" if isinstance(error, ValueError | LookupError) else type(error).__name__


def _check(providers: list[Provider]) -> None:
    """Raise now on anything that would fail, or make every model free, during a turn."""
    rates = []
    for provider in providers:
        for clause in (provider.model_match, *(model.match for model in provider.models)):
            _try_patterns(clause)
        for model in provider.models:
            model.get_prices(datetime.now(UTC))
            rates += _rates_of(model)
    listed.PriceList(providers, 0).hosts("")
    if not any(rates) or not all(0 <= rate < _MAX_RATE for rate in rates):
        raise ValueError


def _try_patterns(clause: MatchLogic | None) -> None:
    if isinstance(clause, ClauseOr | ClauseAnd):
        for each in clause.or_ if isinstance(clause, ClauseOr) else clause.and_:
            _try_patterns(each)
    elif clause:
        clause.is_match("")


def _rates_of(model: ModelInfo) -> list[float]:
    prices = [model.prices] if isinstance(model.prices, ModelPrice) else [each.prices for each in model.prices]
    rates = []
    for price in prices + [variant.prices for variant in model.price_variants or ()]:
        for rate in vars(price).values():
            rates += [rate.base, *(tier.price for tier in rate.tiers)] if isinstance(rate, TieredPrices) else [rate]
    return [float(rate) for rate in rates if rate is not None]


def _over_bundled(fetched: list[Provider]) -> list[Provider]:
    """A list that leaves a model out does not take its price away."""
    merged = {provider.id: provider for provider in bundled}
    for provider in fetched:
        if old := merged.get(provider.id):
            ids = {model.id for model in provider.models}
            models = provider.models + [model for model in old.models if model.id not in ids]
            provider = replace(provider, models=models, model_match=provider.model_match or old.model_match)
        merged[provider.id] = provider
    return list(merged.values())
