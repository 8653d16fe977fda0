"""The most output that a turn may have, and what the provider was told of it."""

from enum import Enum, auto
from typing import NamedTuple

from turnstop.apis.base import Reader

_SLACK, _SLACK_TOKENS = 0.4, 256  # a few long words can be far from four characters a token


class Told(Enum):
    OWN = auto()  # the request's own cap, which fits
    LOWERED = auto()
    ADDED = auto()  # the request had none, so the host may reject the field
    NOTHING = auto()  # the host takes no cap, so only a cut ends the reply


class OutputCap(NamedTuple):
    tokens: int
    told: Told

    def is_passed(self, reader: Reader) -> bool:
        """Output is estimated while it streams, maybe too high, so a cap that the host took gets slack."""
        slack = 0 if self.told is Told.NOTHING else max(self.tokens * _SLACK, _SLACK_TOKENS)
        return reader.output_so_far() > self.tokens + slack

    def has_ended(self, reader: Reader) -> bool:
        """Whether the provider ended the reply at a cap that turnstop set.

        A reply also ends as capped at the client's cap of 0, or at the model's own maximum, far below an added cap.
        """
        if not reader.capped or self.told not in (Told.LOWERED, Told.ADDED):
            return False
        return reader.output_so_far() > (self.tokens // 2 if self.told is Told.ADDED else 0) or not reader.usage()
