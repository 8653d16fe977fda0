"""A short cut for events that bring text and nothing else, which are most of any stream.

Each format describes such an event as a Struct that fails to decode if any other field that its Reader looks at has a
value. Whatever does not fit goes the long way, event by event, to the same result.
"""

from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


class TextEvents(Generic[T]):
    def __init__(self, shape: type[T], *, head: bytes, sign: bytes) -> None:
        """`head` is all that comes before an event's JSON, and `sign` is something that only such events hold."""
        self._decode = msgspec.json.Decoder(shape).decode_lines
        self._head, self._between, self._sign = head, b"\n\n" + head, sign

    def leading(self, data: bytes) -> tuple[list[T], int]:
        """The text events at the start of `data` and their length; none if other events stand among them."""
        if not data.startswith(self._head) or (last := data.rfind(self._sign)) < 0:
            return [], 0
        if (end := data.find(b"\n\n", last)) < 0:
            return [], 0
        try:
            return self._decode(data[len(self._head) : end].replace(self._between, b"\n")), end + 2
        except (ValueError, RecursionError):
            return [], 0
