"""The parts of a request's bytes in which evidence of an earlier reply is sought. They are never stored."""

import html
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote_to_bytes

from msgspec import Raw

from turnstop.limits.request import RequestSummary

END_BYTES = 8192
_WHOLE_BYTES = 128 * 1024  # at each end
_MAX_ITEMS = 64  # at each end

# ASCII punctuation parts words. So does the first byte of a CJK character, since such text has no spaces.
_SEPARATORS = bytes(
    byte if chr(byte) in "_-" or (byte < 0x80 and chr(byte).isalnum()) or 0x80 <= byte < 0xE0 else 0x20
    for byte in range(256)
)
_WIDE_PUNCTUATION = re.compile(rb"\xe2\x80.|\xc2[\xa0-\xbf]|\xe3\x80.")  # curly quotes, dashes and the like


def words(raw: bytes) -> list[bytes]:
    """The words of a text, which are the same however it has been escaped, indented or wrapped."""
    if b"%" in raw and (b"%20" in raw or b"%E" in raw):
        raw = unquote_to_bytes(raw)
    if b"\\u" in raw or b"&" in raw:
        text = raw.replace(b"\\\\", b"\\").replace(b"\\\\", b"\\").decode(errors="ignore")
        text = text.encode("raw_unicode_escape").decode("raw_unicode_escape", "ignore")
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
        raw = html.unescape(text).encode(errors="ignore")
    for escape in (b"\\n", b"\\t", b"\\r"):
        raw = raw.replace(escape, b" ")
    if 0xE2 in raw or 0xC2 in raw or 0xE3 in raw:
        raw = _WIDE_PUNCTUATION.sub(b" ", raw)
    return (b" %b " % raw.translate(_SEPARATORS)).replace(b" _", b" ").replace(b"_ ", b" ").split()


def ends(raw: bytes | memoryview, size: int = END_BYTES // 2) -> bytes:
    return bytes(raw) if len(raw) <= 2 * size else b" ".join([raw[:size], raw[-size:]])


def message_ends(summary: RequestSummary, start: int = 0, size: int = END_BYTES) -> list[tuple[int, bytes]]:
    """The first and last 8 KB of the messages from this position on, each piece with its message's position."""
    items = summary.raw_items
    head = _take(items, range(start, len(items)), size, from_end=False)
    whole = len(head) - bool(head and len(head[-1][1]) < len(items[head[-1][0]]))  # only the last may be cut
    return head + _take(items, range(len(items) - 1, start + whole - 1, -1), size, from_end=True)[::-1]


def _take(items: Sequence[Raw], order: Iterable[int], room: int, *, from_end: bool) -> list[tuple[int, bytes]]:
    pieces: list[tuple[int, bytes]] = []
    for at in order:
        if room <= 0 or len(pieces) == _MAX_ITEMS:
            break
        item = memoryview(items[at])
        pieces.append((at, bytes(item[-room:] if from_end else item[:room])))
        room -= len(item)
    return pieces


def sample_of(summary: RequestSummary, messages: Iterable[tuple[int, bytes]]) -> bytes:
    """What a request held, to tell later whether its reply only repeated that."""
    return b" ".join([summary.raw_fields, ends(summary.prompt.system), *[piece for _, piece in messages]])


def whole_of(summary: RequestSummary) -> bytes:
    """The same for a first request, whose reply may repeat any of its passages, examples or tools."""
    prompt, items = summary.prompt, summary.raw_items
    if sum(map(len, items)) > 2 * _WHOLE_BYTES:
        return sample_of(summary, message_ends(summary, size=_WHOLE_BYTES))
    return b" ".join([summary.raw_fields, ends(prompt.system, _WHOLE_BYTES), ends(prompt.tools, _WHOLE_BYTES), *items])


class Held:
    """Whether a request held a run of words."""

    def __init__(self, sample: bytes) -> None:
        self.sample = sample
        self._words: bytes | None = None

    def __contains__(self, quotation: Sequence[bytes]) -> bool:
        if self._words is None:
            # Reading the request's words takes a while, and is needless unless it has the quotation's longest ones.
            longest = sorted(filter(bytes.isascii, quotation), key=len, reverse=True)[:6]
            if not all(word in self.sample for word in longest):
                return False
            self._words = b" ".join(words(self.sample))
        return b" ".join(quotation) in self._words
