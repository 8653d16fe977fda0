"""A command's output, which may be huge, binary or endless, in bounded memory and as harmless text."""

import hashlib
import re

KEPT_BYTES = 256 * 1024  # of the head, and again of the tail
GAP = "\n[... left out ...]\n"

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class Stream:
    """Keeps a head and a tail, while the digest and the search for `needle` see every byte."""

    def __init__(self, needle: str = "") -> None:
        self._found = not needle
        self._needle = needle.encode()
        self._head, self._tail = b"", bytearray()
        self._overlap = b""
        self._size = 0
        self._digest = hashlib.sha256()

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._digest.update(chunk)
        if not self._found:
            seen = self._overlap + chunk
            self._found, self._overlap = self._needle in seen, seen[-len(self._needle) :]
        room = KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[:-KEPT_BYTES]

    def _kept(self) -> list[bytes]:
        """The kept bytes: one piece, or the head and the tail if bytes between them were dropped."""
        return [self._head + self._tail] if self.whole else [self._head, bytes(self._tail)]

    @property
    def found(self) -> bool:
        """Whether the needle is in the raw output, or in the kept output once colours are removed."""
        return self._found or any(self._needle.decode() in _readable(part) for part in self._kept())

    @property
    def whole(self) -> bool:
        return self._size <= 2 * KEPT_BYTES

    @property
    def text(self) -> str:
        return _readable(GAP.encode().join(self._kept()))

    @property
    def fingerprint(self) -> bytes:
        """A digest of the output without surrounding white space, so that `echo 5` equals `printf 5`."""
        return hashlib.sha256((self._head + self._tail).strip()).digest() if self.whole else self._digest.digest()


def _readable(data: bytes) -> str:
    return plain(data.decode(errors="replace"))


def plain(text: str) -> str:
    """The text without colours, control characters, or characters that an argument cannot hold."""
    lines = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL.sub("\ufffd", lines)


def to_bytes(text: str) -> bytes:
    """Encode text, restoring any command-line bytes that were not UTF-8."""
    return text.encode(errors="surrogateescape")


def clip(text: str, size: int) -> str:
    """Shorten text to at most `size` bytes, keeping its head and its tail."""
    data = to_bytes(text)
    if len(data) <= size:
        return text
    half = (size - len(GAP)) // 2
    if half <= 0:
        return ""
    return data[:half].decode(errors="ignore") + GAP + data[-half:].decode(errors="ignore")
