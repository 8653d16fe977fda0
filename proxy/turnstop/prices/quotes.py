"""One model's tariffs at one time, for a tier, speed and region."""

from datetime import UTC, datetime
from typing import NamedTuple

from genai_prices.types import TieredPrices

from turnstop.prices import listed
from turnstop.prices.corrections import at_endpoint, corrected
from turnstop.prices.hosts import tier_asked
from turnstop.prices.listed import Entry
from turnstop.prices.tariff import Tariff
from turnstop.settings.schema import Price


class Quote(NamedTuple):
    tariffs: list[tuple[int, Tariff]]  # each holds for prompts above its size; largest first
    guessed: bool = False

    def at(self, prompt: int) -> Tariff:
        for above, tariff in self.tariffs:
            if prompt > above:
                return tariff
        return self.tariffs[-1][1]


def quote(
    own: Price | None, entry: Entry | None, url: str, now: float, tier: str = "", speed: str = "", region: str = ""
) -> Quote | None:
    """An own price stands in for the standard rates, and a tier or speed moves it as it moves the list's."""
    when, tier = datetime.fromtimestamp(now, UTC), tier or tier_asked(url)
    price = entry and entry.model.get_prices(when, {"service_tier": tier, "speed": speed})
    if own and entry and price:
        standard = Tariff.listed(entry.model.get_prices(when), 0)
        tariffs = [(-1, Tariff.own(own, standard).scaled(Tariff.listed(price, 0), standard))]
    elif own:
        tariffs = [(-1, Tariff.own(own, None))]
    elif entry and price:
        sizes = {tier.start for rate in vars(price).values() if isinstance(rate, TieredPrices) for tier in rate.tiers}
        starts = sorted({-1, *sizes}, reverse=True)
        tariffs = [(above, at_endpoint(Tariff.listed(price, above + 1), entry, url)) for above in starts]
    else:
        return None
    hosts = listed.in_force.hosts(url)
    tariffs = [(above, corrected(tariff, entry, hosts, tier, region)) for above, tariff in tariffs]
    return Quote(tariffs, guessed=bool(not own and entry and entry.guessed))
