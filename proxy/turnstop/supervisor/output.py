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
        """In one piece, unless something was left out between the head and the tail."""
        return [self._head + self._tail] if self.whole else [self._head, bytes(self._tail)]

    @property
    def found(self) -> bool:
        """As it was printed, or, in what is kept, as it reads without colours."""
        return self._found or any(self._needle.decode() in _readable(part) for part in self._kept())

    @property
    def whole(self) -> bool:
        return self._size <= 2 * KEPT_BYTES

    @property
    def text(self) -> str:
        return _readable(GAP.encode().join(self._kept()))

    @property
    def fingerprint(self) -> bytes:
        """Equal for equal output. White space around it does not count, so `echo 5` is the same as `printf 5`."""
        return hashlib.sha256((self._head + self._tail).strip()).digest() if self.whole else self._digest.digest()


def _readable(data: bytes) -> str:
    return plain(data.decode(errors="replace"))


def plain(text: str) -> str:
    """Without colours, and without any character that a terminal would act on or an argument cannot hold."""
    lines = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL.sub("\ufffd", lines)


def to_bytes(text: str) -> bytes:
    """Bytes of a command line that were not UTF-8 come back as they were."""
    return text.encode(errors="surrogateescape")


def clip(text: str, size: int) -> str:
    """At most `size` bytes: the head and the tail."""
    data = to_bytes(text)
    if len(data) <= size:
        return text
    half = (size - len(GAP)) // 2
    if half <= 0:
        return ""
    return data[:half].decode(errors="ignore") + GAP + data[-half:].decode(errors="ignore")
