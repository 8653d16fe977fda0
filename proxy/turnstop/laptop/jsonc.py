"""JSON as editors keep it, with comments and trailing commas.

Those are blanked out, so that `json` can read the rest and say where each value stands in the original.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[]}}])")
_GAP = re.compile(r"[\s,:]*")
_decode = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    key: str
    start: int
    value_start: int
    end: int


def as_json(text: str) -> str:
    """A file with no value in it counts as an empty object."""
    plain = _blank(_TRAILING_COMMA, _blank(_COMMENT, text))
    return plain if plain.strip() else "{}"


def is_strict(text: str) -> bool:
    return _blank(_TRAILING_COMMA, _blank(_COMMENT, text)) == text


def put(text: str, keys: Sequence[str], value: Any) -> str:
    """Sets the value, with any object on the way to it. None removes it."""
    if not _blank(_COMMENT, text).strip():
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    plain = _blank(_COMMENT, text)
    opening = plain.index("{")
    while True:
        (members, closing), (key, *keys) = _members(as_json(text), opening), keys
        member = next((each for each in reversed(members) if each.key == key), None)
        if not (member and keys and plain[member.value_start] == "{"):
            break
        opening = member.value_start
    for inner in reversed(keys):
        value = {inner: value}
    if not member:
        return _append(text, plain, opening, members, closing, {key: value})
    if value is None:
        return _remove(text, plain, member)
    return text[: member.value_start] + json.dumps(value) + text[member.end :]


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: " " * len(found[1]) if found[1] else found[0], text)


def _skip(plain: str, at: int) -> int:
    return at + len(gap[0]) if (gap := _GAP.match(plain, at)) else at


def _members(plain: str, opening: int) -> tuple[list[_Member], int]:
    """Those of the object that opens here, and where it closes."""
    members, at = [], _skip(plain, opening + 1)
    while plain[at] != "}":
        key, after_key = _decode(plain, at)
        members.append(_Member(key, at, value_start := _skip(plain, after_key), _decode(plain, value_start)[1]))
        at = _skip(plain, members[-1].end)
    return members, at


def _indent_at(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line.removesuffix(line.lstrip())


def _append(text: str, plain: str, opening: int, members: list[_Member], closing: int, new: dict[str, Any]) -> str:
    """After the last member and any comment that follows it, laid out as its neighbours are."""
    last = members[-1].end if members else opening + 1
    comma = "," if members and "," not in plain[last:closing] else ""
    at, outer = len(text[:closing].rstrip()), _indent_at(text, opening)
    if members and "\n" not in text[opening:closing]:
        added = " " + json.dumps(new)[1:-1]
    else:
        step = (_indent_at(text, members[-1].start).removeprefix(outer) if members else "") or "  "
        added = json.dumps(new, indent=step)[1:-2].replace("\n", "\n" + outer)
        added += "" if "\n" in text[at:closing] else "\n" + outer
    return text[:last] + comma + text[last:at] + added + text[at:]


def _remove(text: str, plain: str, member: _Member) -> str:
    """With the comma after it, or else the one before, and with its line if it had one to itself."""
    before, after = text[: member.start], text[member.end :]
    if plain[member.end :].lstrip().startswith(","):
        comma = plain.index(",", member.end) - member.end
        after = after[:comma] + after[comma + 1 :]
    elif (earlier := plain[: member.start].rstrip()).endswith(","):
        before = before[: len(earlier) - 1] + before[len(earlier) :]
    before = before.rstrip(" \t")
    return (before.removesuffix("\n") if after.startswith("\n") else before) + after
