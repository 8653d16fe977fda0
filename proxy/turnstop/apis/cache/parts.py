"""Checksums of the parts of a prompt, in the order in which a cache matches them.

They are taken of the bytes as sent. Only a part with a cache mark is decoded, since marks move from turn to turn and
are no content. Tools and system prompts are decoded once for all the requests that share them.
"""

import re
from array import array
from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Any

from cachetools import LRUCache, cached
from xxhash import xxh3_64_intdigest

from turnstop.apis import lenient_json
from turnstop.apis.base import Api
from turnstop.apis.cache.rules import Rules, rules_for
from turnstop.apis.document import Document
from turnstop.apis.lenient_json import Raw, obj, objects, parse, text
from turnstop.model import Marks, ModelRequest, PromptParts

_MARK_KEYS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
_BILLING_BLOCK = "x-anthropic-billing-header:"  # Claude Code's first system block, which is no part of the prompt
_AN_HOUR = re.compile(rb'"ttl"\s*:\s*"1h"')
_OPENS_A_MARK = re.compile(rb"\s*:\s*\{")  # some clients write a null where there is none
_DEFAULTS: tuple[object, ...] = (None, "auto", {"type": "auto"}, {"auto": {}}, {"type": "disabled"})
_NEWEST_ITEMS = 4  # searched for marks where the API needs none
_MOST_MARKS = 8
_MARK_BYTES = 96
_MOST_DEPTH = 4  # at which a mark can stand: a message, its content, a result, and its content
_BYTES = 4  # of one checksum

# By a history's first checksum and the key of a mark: how many of its items had none, and a digest of those.
_unmarked: LRUCache[bytes, tuple[int, int]] = LRUCache(4096)


def parts_of(api: Api, document: Document, prompt: ModelRequest) -> PromptParts:
    rules, items = rules_for(api, document, prompt.model), tuple(document.items)
    tools, tool_set, choice = _tools(prompt.tools) if prompt.tools else (0, 0, 0)
    settings = {name: value for name in rules.settings if (value := _setting(document, name))}
    checksums = b"" if prompt.continues else _checksums(items)
    marked, marks, lifetime = _marks(rules, document, prompt, items, checksums)
    return PromptParts(
        tools=None if prompt.continues and not tools else (tools, tool_set),
        system=None if prompt.inherits_setup else _system(prompt.system) if prompt.system else 0,
        settings=settings | {"toolChoice": choice} if choice else settings,
        items=checksums,
        marked=marked,
        without_marks=partial(_without_marks, items),
        marks=marks,
        lifetime=lifetime,
        promised=rules.promised,
        takes_mark=rules.takes_mark,
        depends_on_tool_choice="tool_choice" in rules.settings,
    )


def _checksum(data: bytes | Raw) -> int:
    return xxh3_64_intdigest(data) & 0xFFFFFFFF


def _checksums(items: Sequence[Raw]) -> bytes:
    """Half of each, with no loop in Python."""
    return array("I", array("Q", list(map(xxh3_64_intdigest, items))).tobytes())[::2].tobytes()


def _content(value: Any, depth: int = _MOST_DEPTH) -> Any:
    """With no cache marks. A lone text block is its text, since clients write it out only to have room for a mark."""
    if isinstance(value, list):
        blocks = [block for each in value if (block := _content(each, depth)) != {}]
        is_text = len(blocks) == 1 and obj(blocks[0]).keys() == {"type", "text"}
        return blocks[0]["text"] if is_text else blocks
    if not isinstance(value, dict):
        return value
    fields = {key: each for key, each in value.items() if key not in _MARK_KEYS}
    return fields | {"content": _content(fields["content"], depth - 1)} if depth and "content" in fields else fields


def _without_marks(items: Sequence[Raw], at: int) -> bytes:
    try:
        return _checksum(lenient_json.dumps(_content(parse(items[at])))).to_bytes(_BYTES)
    except RecursionError:
        return bytes(_BYTES)


@cached(LRUCache(256), key=xxh3_64_intdigest)
def _tools(raw: bytes) -> tuple[int, int, int]:
    """In their order, in any order, and the choice among them where that is a part of them."""
    given = parse(raw)
    declared = [
        _checksum(lenient_json.dumps(tool))
        for group in objects(obj(given).get("tools", given))
        for each in objects(group.get("functionDeclarations") or group.get("function_declarations")) or [group]
        if (tool := _content(each, 0))
    ]
    in_order, in_any = (_checksum(array("I", each).tobytes()) for each in (declared, sorted(declared)))
    return (in_order, in_any, _value(obj(given).get("toolChoice"))) if declared else (0, 0, 0)


@cached(LRUCache(256), key=xxh3_64_intdigest)
def _system(raw: bytes) -> int:
    if isinstance(given := parse(raw), list):
        given = [block for block in given if not text(obj(block).get("text")).startswith(_BILLING_BLOCK)]
    return _checksum(lenient_json.dumps(_content(given, 0)))


def _setting(document: Document, name: str) -> int:
    key, _, inner = name.partition(".")
    if (given := document.get(key)) is None:
        return 0
    return _value(obj(given).get(inner) if inner else given)


def _value(given: object) -> int:
    return 0 if given in _DEFAULTS else _checksum(lenient_json.dumps(given))


def _marks(
    rules: Rules, document: Document, prompt: ModelRequest, items: Sequence[Raw], checksums: bytes
) -> tuple[list[int], Marks, int]:
    """The history items that have one, how much of the prompt they cover, and the lifetime that they ask for."""
    if not rules.mark:
        return [], "needless", rules.lifetime
    if not rules.needs_mark:
        return _search(items, max(0, len(items) - _NEWEST_ITEMS), rules.mark)[0], "needless", rules.lifetime
    marked, last = _search_what_is_new(items, checksums, rules.mark)
    last = last or document.raw("cache_control")
    lifetime = 3600 if _AN_HOUR.search(last) else rules.lifetime
    if last not in (b"", b"null"):
        return marked, "history", lifetime
    in_setup = any(_marks_in(prompt.system, rules.mark)) or any(_marks_in(prompt.tools, rules.mark))
    return marked, "setup" if in_setup else "none", lifetime


def _search_what_is_new(items: Sequence[Raw], checksums: bytes, key: bytes) -> tuple[list[int], bytes]:
    """A search costs more than all the checksums, so it skips the start of a history that had no mark last time."""
    if len(checksums) <= _NEWEST_ITEMS * _BYTES:
        return _search(items, 0, key)
    history = checksums[:_BYTES] + key
    count, digest = _unmarked.get(history, (0, 0))
    marked, last = _search(items, count if xxh3_64_intdigest(checksums[: count * _BYTES]) == digest else 0, key)
    count = marked[0] if marked else len(items)
    _unmarked[history] = count, xxh3_64_intdigest(checksums[: count * _BYTES])
    return marked, last


def _search(items: Sequence[Raw], start: int, key: bytes) -> tuple[list[int], bytes]:
    """The items from `start` on that have a mark, and the last mark."""
    history = b"".join(items[start:])
    if not (found := list(islice(_marks_in(history, key), _MOST_MARKS))):
        return [], b""
    ends = list(accumulate(map(len, items[start:])))
    return sorted({start + bisect(ends, at) for at in found}), history[found[0] : found[0] + _MARK_BYTES]


def _marks_in(data: bytes, key: bytes) -> Iterator[int]:
    """Their offsets, the last first."""
    at = len(data)
    while (at := data.rfind(key, 0, at)) >= 0:
        if _OPENS_A_MARK.match(data, at + len(key)):
            yield at
