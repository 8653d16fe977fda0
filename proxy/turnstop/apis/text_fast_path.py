"""A fast path for events that hold only text, which are most of any stream.

Each format describes such an event as a Struct that fails to decode if any other field that its Reader looks at has a
value. Events that fail to decode are read one by one, with the same result.
"""

from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


class TextEvents(Generic[T]):
    def __init__(self, shape: type[T], *, head: bytes, marker: bytes) -> None:
        """`head` is the bytes before an event's JSON. `marker` is a byte string that only text events contain."""
        self._decode = msgspec.json.Decoder(shape).decode_lines
        self._head, self._separator, self._marker = head, b"\n\n" + head, marker

    def leading(self, data: bytes) -> tuple[list[T], int]:
        """The text events at the start of `data`, and their length in bytes. Empty if other events are mixed in."""
        if not data.startswith(self._head) or (last := data.rfind(self._marker)) < 0:
            return [], 0
        if (end := data.find(b"\n\n", last)) < 0:
            return [], 0
        try:
            return self._decode(data[len(self._head) : end].replace(self._separator, b"\n")), end + 2
        except (ValueError, RecursionError):
            return [], 0
