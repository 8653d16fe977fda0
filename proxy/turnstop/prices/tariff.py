"""The price of each kind of token, and the arithmetic on it. The library's own takes 200 µs a turn."""

from typing import NamedTuple

from genai_prices.types import ModelPrice, TieredPrices

from turnstop.model import Usage
from turnstop.settings.schema import Price

_WRITE_1H, _WRITE_12H = 2, 2.5  # times the input rate, by Anthropic's and OpenAI's guides, where the list is silent
_NANO_PER_MTOK = 1000  # a dollar per million tokens, in nanodollars per token
_NANO_PER_KCOUNT = 1_000_000


class Rates(NamedTuple):
    """Nanodollars per token."""

    input: float
    output: float


class Tariff(NamedTuple):
    """Nanodollars for one of each."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    cache_write_12h: float
    input_audio: float
    cache_read_audio: float
    input_image: float
    output: float
    output_audio: float
    output_image: float
    search: float = 0
    request: float = 0
    searched: float = 0  # once, for a reply with any number of searches

    @classmethod
    def flat(cls, rates: Rates) -> "Tariff":
        return cls._make([rates.input] * 8 + [rates.output] * 3 + [0] * 3)

    @classmethod
    def listed(cls, price: ModelPrice, prompt: int) -> "Tariff":
        def rate(key: str, otherwise: float, unit: int = _NANO_PER_MTOK) -> float:
            value = vars(price).get(key)
            if isinstance(value, TieredPrices):
                value = next((tier.price for tier in reversed(value.tiers) if prompt > tier.start), value.base)
            return otherwise if value is None else float(value * unit)

        plain, output = rate("input_mtok", 0), rate("output_mtok", 0)
        read, write = rate("cache_read_mtok", plain), rate("cache_write_mtok", plain)
        audio = rate("input_audio_mtok", plain)
        return cls(
            input=plain,
            cache_read=read,
            cache_write=write,
            cache_write_1h=rate("cache_write_1h_mtok", max(write, _WRITE_1H * plain * (write > plain))),
            cache_write_12h=max(write, _WRITE_12H * plain * (write > plain)),
            input_audio=audio,
            cache_read_audio=rate("cache_audio_read_mtok", rate("cache_read_mtok", audio)),
            input_image=rate("input_image_mtok", plain),
            output=output,
            output_audio=rate("output_audio_mtok", output),
            output_image=rate("output_image_mtok", rate("output_video_mtok", output)),  # no model makes both
            search=rate("web_searches_kcount", 0, _NANO_PER_KCOUNT),
            request=rate("requests_kcount", 0, _NANO_PER_KCOUNT),
        )

    @classmethod
    def own(cls, price: Price, listed: "Tariff | None") -> "Tariff":
        """An entry of `prices`. Media keep the list's ratio to text, and searches its fee, unless the model is free."""
        plain, output = _NANO_PER_MTOK * price.input, _NANO_PER_MTOK * price.output
        read = plain if price.cache_read is None else _NANO_PER_MTOK * price.cache_read
        write = plain if price.cache_write is None else _NANO_PER_MTOK * price.cache_write
        listed = listed or cls.flat(Rates(1, 1))
        return cls(
            input=plain,
            cache_read=read,
            cache_write=write,
            cache_write_1h=max(write, _WRITE_1H * plain),
            cache_write_12h=max(write, _WRITE_12H * plain),
            input_audio=plain * _ratio(listed.input_audio, listed.input),
            cache_read_audio=read * _ratio(listed.cache_read_audio, listed.cache_read),
            input_image=plain * _ratio(listed.input_image, listed.input),
            output=output,
            output_audio=output * _ratio(listed.output_audio, listed.output),
            output_image=output * _ratio(listed.output_image, listed.output),
            search=listed.search if plain or output else 0,
            request=price.per_request * 1e9,
        )

    def scaled(self, new: "Tariff", old: "Tariff") -> "Tariff":
        return Tariff(*(rate * _ratio(after, before) for rate, after, before in zip(self, new, old, strict=True)))

    def with_tokens_times(self, factor: float) -> "Tariff":
        fees = {"search": self.search, "request": self.request, "searched": self.searched}
        return Tariff(*(rate * factor for rate in self))._replace(**fees)

    def cost(self, usage: Usage) -> float:
        """Every token pays its class's rate, and a token of a special kind the difference on top."""
        uncached = max(0, usage.prompt - usage.cache_read - usage.cache_write)
        total = uncached * self.input + usage.cache_read * self.cache_read + usage.cache_write * self.cache_write
        total += usage.output * self.output + usage.searches * self.search + self.request
        if usage.searches:
            total += self.searched
        if usage.cache_write_1h or usage.cache_write_12h:
            longest = min(usage.cache_write_12h, usage.cache_write)
            total += longest * (self.cache_write_12h - self.cache_write)
            total += min(usage.cache_write_1h, usage.cache_write - longest) * (self.cache_write_1h - self.cache_write)
        if usage.input_audio or usage.input_image:
            cached = min(usage.cache_read_audio, usage.input_audio, usage.cache_read)
            audio = min(usage.input_audio - cached, uncached)
            total += cached * (self.cache_read_audio - self.cache_read) + audio * (self.input_audio - self.input)
            total += min(usage.input_image, uncached - audio) * (self.input_image - self.input)
        if usage.output_audio or usage.output_image:
            audio = min(usage.output_audio, usage.output)
            total += audio * (self.output_audio - self.output)
            total += min(usage.output_image, usage.output - audio) * (self.output_image - self.output)
        return total

    def dearest(self, kinds: Usage) -> Rates:
        """The highest rates among the kinds of token that `kinds` has any of. Images need no asking."""
        return Rates(
            max(
                self.input,
                self.cache_read,
                self.cache_write,  # some providers write to their cache unasked
                self.input_image,
                self.cache_write_1h if kinds.cache_write_1h else 0,
                self.cache_write_12h if kinds.cache_write_12h else 0,
                self.input_audio if kinds.input_audio else 0,
            ),
            max(self.output, self.output_image, self.output_audio if kinds.output_audio else 0),
        )


def _ratio(rate: float, base: float) -> float:
    return rate / base if base else 1
