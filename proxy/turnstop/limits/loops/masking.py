"""Takes out of a result what changes from call to call and shows no progress: ids, clocks and counters.

All of it is linear in the text. Each repeat in a pattern is possessive, and is bounded unless it ends the match.
"""

import re
from collections.abc import Collection
from functools import cached_property

_MASK = "\0"
_LONG_TEXT = 200
_FEW_IDS = 8
_CONTEXT = 16

# Ids are looked for in a copy that has `f` for each hex digit, since a search for a literal is ten times as fast.
_HEX_AS_F = bytes.maketrans(b"0123456789abcdeABCDEF", b"f" * 21)
_ID = re.compile(rb"ffffffff(?:-ffff-ffff-ffff-f{12})?+f*+")
_FRACTION = re.compile(r"\.[0-9]++")
_QUANTITY_BEFORE = re.compile(r"(?:[0-9]\.|(?i:bytes|size|count|total|rows|offset)\W{1,4}+)\Z")
_QUANTITY_AFTER = re.compile(r" ?+(?:/ ?+[0-9]|(?:bytes|B|rows|of)\b)")
_NUMBER = re.compile(r"([0-9]++)")
_TIME = r"(?::[0-9]{2}(?:[.,][0-9]{1,9}+)?+)"
_UNIT = r"(?:\.[0-9]{1,20}+)?+(?>[ ]?+(?>(?:milli)?+sec(?:ond)?+s?+|min(?:ute)?+s?+|hours?+|[mµun]?+s)|[hm])"
# The first digit stands alone, which lets the search skip from digit to digit.
_CLOCK = re.compile(
    rf"""([0-9](?<![\w.][0-9])(?>
        [0-9]{{3}}[-/][0-9]{{2}}[-/][0-9]{{2}}[T ][0-9]{{2}}:[0-9]{{2}}{_TIME}?+  # 2026-01-31T09:30:05.250
      | [0-9]?+:[0-9]{{2}}{_TIME}                                                  # 9:30:05
      | [0-9]{{0,8}}+{_UNIT}(?:[ ]?+[0-9]{{1,2}}+{_UNIT}){{0,2}}+(?!\w)            # 1m30.5s
    ))""",
    re.VERBOSE,
)


class Call:
    """The text of a call. What it holds is not masked, since two errors about two different things are two errors."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def ids(self) -> set[str]:
        return {self._text[start:end] for start, end in _id_spans(self._text)}

    @cached_property
    def clocks(self) -> set[str]:
        return set(_CLOCK.findall(self._text))

    @cached_property
    def numbers(self) -> set[str]:
        return {number for number in _NUMBER.findall(self._text) if len(number) > 1}


def without_ids(text: str, call: Call) -> str:
    """Mask UUIDs and runs of 8 or more hex digits. A text that is largely ids, such as a page of them, is data."""
    spans = _id_spans(text)
    if len(spans) > _FEW_IDS and 4 * sum(end - start for start, end in spans) > len(text):
        return text
    kept, at = [], 0
    for start, end in spans:
        if start < at or (found := text[start:end]) in call.ids:
            continue
        if found.isdigit():
            if _QUANTITY_AFTER.match(text, end) or _QUANTITY_BEFORE.search(text, max(0, start - _CONTEXT), start):
                continue
            end = fraction.end() if (fraction := _FRACTION.match(text, end)) else end  # a Unix time
        kept.append(text[at:start])
        at = end
    return _MASK.join([*kept, text[at:]])


def without_clocks(text: str, call: Call) -> str:
    return _without(_CLOCK, text, call.clocks)


def is_prose(text: str) -> bool:
    """Whether its numbers are likely to be incidental. In a short text or a table they are the news."""
    ascii_text = text.encode("ascii", "replace")
    return len(text) >= _LONG_TEXT and 10 * len(ascii_text.translate(None, b"0123456789")) >= 9 * len(text)


def without_numbers(text: str, call: Call) -> str:
    return _without(_NUMBER, text, call.numbers)


def _id_spans(text: str) -> list[tuple[int, int]]:
    return [found.span() for found in _ID.finditer(text.encode("ascii", "replace").translate(_HEX_AS_F))]


def _without(pattern: re.Pattern[str], text: str, held: Collection[str]) -> str:
    if not held:
        return pattern.sub(_MASK, text)
    parts = pattern.split(text)
    parts[1::2] = [found if found in held else _MASK for found in parts[1::2]]
    return "".join(parts)
