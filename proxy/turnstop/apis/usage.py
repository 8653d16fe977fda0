"""What all formats share in reading a usage report, and in foreseeing the rates of a request."""

import re

from turnstop.apis.lenient_json import Object, number, obj, text
from turnstop.model import Usage

UNKNOWN = -1  # a prompt or output count that the provider left out, or that cannot be true
MAX_COUNT = 50_000_000  # far past any context window, even summed over a turn's hosted tool calls
_MAX_SEARCHES = _MAX_DOLLARS = 10_000
_XAI_TICKS_PER_DOLLAR = 10**10
_LONG_CACHE = re.compile(rb'"ttl"\s*:\s*"(1h|12h)"')
_AUDIO = re.compile(rb'"(?:input_audio"|audio\\?/|video\\?/)')


def count(source: Object, *keys: str) -> int:
    """The first count under these keys that is above zero, else 0 if one says so, else UNKNOWN."""
    found = UNKNOWN
    for key in keys:
        if key in source and (value := number(source[key])) is not None and value <= MAX_COUNT:
            if value:
                return value
            found = 0
    return found


def share(source: Object, *keys: str) -> int:
    """A count that is part of the prompt or the output, and is left out when it is zero."""
    return max(0, count(source, *keys)) if source else 0


def is_unbelievable(source: Object, *keys: str) -> bool:
    """Whether any of these counts is given, and is negative, absurd or no number."""
    return any(source.get(key) is not None and count(source, key) == UNKNOWN for key in keys)


def searches(source: object, key: str) -> int:
    return found if (found := share(obj(source), key)) <= _MAX_SEARCHES else 0


def label(value: object) -> str:
    """The name of a tier, speed or region."""
    return text(value)[:32].lower()


def merged(earlier: Object, later: Object, depth: int = 2) -> Object:
    """A stream's usage so far. Each field takes its latest value, but one that is empty or negative erases nothing."""
    if not earlier or not later:
        return earlier or later
    result = dict(earlier)
    for key, value in later.items():
        if depth and isinstance(value, dict):
            result[key] = merged(obj(earlier.get(key)), value, depth - 1)
        elif earlier.get(key) is None or (value and not (isinstance(value, int | float) and value < 0)):
            result[key] = value
    return result


def reported_cost(usage: Object) -> float | None:
    """What the host says that it charged, in dollars."""
    given = usage.get("cost", usage.get("estimated_cost"))
    if given is None:
        return _dollars(usage.get("cost_in_usd_ticks"), _XAI_TICKS_PER_DOLLAR)
    cost = _dollars(given.get("total_cost") if isinstance(given, dict) else given)
    if cost is None or usage.get("is_byok") is not True:
        return cost
    # With the user's own key, `cost` is only the router's fee.
    upstream = _dollars(obj(usage.get("cost_details")).get("upstream_inference_cost"))
    return None if upstream is None else cost + upstream


def _dollars(value: object, per_dollar: int = 1) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _MAX_DOLLARS * per_dollar:
        return None
    return value / per_dollar


def dearest(body: bytes, tier: object = None, modalities: object = None) -> Usage:
    """The dearest rates of a request. A cheaper tier is left out, since a host may serve it at the standard rate."""
    lifetimes = set(_LONG_CACHE.findall(body))
    outputs = [label(name) for name in modalities] if isinstance(modalities, list) else []
    return Usage(
        0,
        0,
        cache_write=1,  # some hosts write to the cache unasked
        cache_write_1h=int(b"1h" in lifetimes),
        cache_write_12h=int(b"12h" in lifetimes),
        input_audio=int(bool(_AUDIO.search(body))),
        output_audio=int("audio" in outputs),
        output_image=int("image" in outputs),
        tier="" if label(tier) in ("auto", "flex") else label(tier),
    )
