"""What a turn costs: by the `prices` setting, by the host's own report, or by the list prices of genai-prices."""

from turnstop.prices.hosts import price_url
from turnstop.prices.listed import prices_age
from turnstop.prices.pricing import Priced, Prices
from turnstop.prices.refresh import keep_prices_fresh
from turnstop.prices.tariff import Rates

__all__ = ["Priced", "Prices", "Rates", "keep_prices_fresh", "price_url", "prices_age"]
