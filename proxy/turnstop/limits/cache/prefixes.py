"""A request's prefix as it is stored, and how the next request differs from it."""

import math
from array import array
from collections.abc import Iterator, Sequence
from zlib import crc32

from turnstop.digest import printable
from turnstop.limits.state.cache import Cause, Prefix
from turnstop.model import ModelRequest, PromptParts

MOST_SPANS = 64
_BYTES = 4  # of one checksum
_MOST_SYSTEM_ITEMS = 16


def prefix_of(prompt: ModelRequest, parts: PromptParts, before: Prefix | None) -> Prefix:
    """What the provider keeps is as it was before."""
    items = _items(parts, parts.marked)
    depth, opening = len(items) // _BYTES, 0
    while opening < min(depth, len(prompt.entries), _MOST_SYSTEM_ITEMS) and prompt.entries[opening].role == "system":
        opening += 1
    return Prefix(
        printable(prompt.model),
        before.tools if before and parts.tools is None else parts.tools,
        before.system if before and parts.system is None else parts.system,
        parts.settings,
        parts.marks,
        before.lifetime if before and prompt.inherits_setup else parts.lifetime,
        parts.promised,
        depth,
        (opening, crc32(items[: opening * _BYTES])),
        crc32(items),
        _spans(items),
        parts.marked if depth else [],
    )


def changes(before: Prefix, now: Prefix, parts: PromptParts) -> Iterator[Cause]:
    """In the order in which a cache matches the parts."""
    if before.model != now.model:
        yield "model", ""
    if before.tools and now.tools and before.tools != now.tools:
        yield "tools", "order" if before.tools[1] == now.tools[1] else ""
    at = _first_changed(before, parts) if before.depth and now.depth else None
    opens_otherwise = at is not None and at < max(before.opening[0], now.opening[0]) and before.opening != now.opening
    if opens_otherwise or (before.system is not None and before.system != now.system):
        yield "system", ""
    if before.settings != now.settings:
        names = before.settings.keys() | now.settings.keys()
        yield "settings", min(name for name in names if before.settings.get(name) != now.settings.get(name))
    if at is not None and not opens_otherwise:
        first, last = max(at, before.opening[0]) + 1, min(before.depth, at + _span_length(before.depth))
        yield "history", str(first) if first >= last else f"{first}-{last}"


def _items(parts: PromptParts, decoded: Sequence[int]) -> bytes:
    if not decoded:
        return parts.items
    items = bytearray(parts.items)
    for at in decoded:
        if at * _BYTES < len(items):
            items[at * _BYTES : (at + 1) * _BYTES] = parts.without_marks(at)
    return bytes(items)


def _span_length(depth: int) -> int:
    return math.ceil(depth / MOST_SPANS)


def _spans(items: bytes, length: int = 0) -> bytes:
    if (step := _BYTES * (length or _span_length(len(items) // _BYTES))) <= _BYTES:
        return items
    return array("I", [crc32(items[at : at + step]) for at in range(0, len(items), step)]).tobytes()


def _first_changed(before: Prefix, parts: PromptParts) -> int | None:
    """Where the first stretch begins that is not as it was. One that has gained a mark cannot be compared."""
    items = _items(parts, before.marked)[: before.depth * _BYTES]
    if crc32(items) == before.history:
        return None
    length = _span_length(before.depth)
    spans, gained = _spans(items, length), {at // length for at in parts.marked if at not in before.marked}
    for number, at in enumerate(range(0, len(before.spans), _BYTES)):
        if spans[at : at + _BYTES] != before.spans[at : at + _BYTES] and number not in gained:
            return number * length
    return None
