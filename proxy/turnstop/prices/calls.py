"""What a paid call that is no turn costs. It may be billed by the token, character, second or request."""

from datetime import UTC, datetime

from turnstop.model import FREE_HOST, Work
from turnstop.prices import listed
from turnstop.prices.listed import Entry
from turnstop.prices.quotes import quote
from turnstop.settings.schema import Price

_NANO_PER_MCHARS, _NANO_PER_HOUR = 1000, 1e9 / 3600  # a dollar for so much, in nanodollars for a character or second


def cost_of(work: Work, own: Price | None, entry: Entry | None, url: str, now: float) -> float | None:
    """In nanodollars. None if the price is in a unit that the call does not show, such as a video's tokens."""
    if not (found := quote(own, entry, url, now)):
        return 0 if url == FREE_HOST else None
    tariff = found.at(work.usage.prompt)
    cost = tariff.cost(work.usage) + (work.outputs - 1) * tariff.request
    rates = vars(entry.model.get_prices(datetime.fromtimestamp(now, UTC))) if entry and not own else {}
    cost += work.characters * _NANO_PER_MCHARS * float(rates.get("input_mchars") or 0)
    cost += work.seconds * _NANO_PER_HOUR * float(rates.get("input_audio_hours") or rates.get("audio_hours") or 0)
    return None if not cost and (any(tariff) or any(rates.values())) else cost


def entry_for(model: str, url: str) -> Entry | None:
    return None if url == FREE_HOST else listed.in_force.find_for_call(model, url)
