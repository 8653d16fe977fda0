"""The output that is reserved for a turn under a ceiling, and what the provider was told of it."""

from enum import Enum, auto
from typing import NamedTuple

from turnstop.apis.base import Reader

_SLACK, _SLACK_TOKENS = 0.4, 256  # a few long words can be far from four characters a token


class Told(Enum):
    OWN = auto()  # the request's own cap, which fits
    LOWERED = auto()
    ADDED = auto()  # the request had none, so the host may reject the field
    NOTHING = auto()  # no cap keeps the reply within what is reserved


class OutputCap(NamedTuple):
    tokens: int
    told: Told
    may_end_reply: bool = True  # it is less than the request asks for, or than the model can write
    choices: int = 1

    @property
    def is_ours(self) -> bool:
        return self.told in (Told.LOWERED, Told.ADDED)

    @property
    def passed_at(self) -> int:
        """Output is estimated while it streams, maybe too high, so a cap that the host took gets slack."""
        return self.tokens + (0 if self.told is Told.NOTHING else max(int(self.tokens * _SLACK), _SLACK_TOKENS))

    def written(self, reader: Reader) -> int:
        """A host that reports its output midway also obeys a cap, so under one the cheaper estimate will do."""
        return reader.output_so_far() if self.told is Told.NOTHING else reader.characters // 4

    def has_ended(self, reader: Reader) -> bool:
        """Whether the provider ended the reply at a cap that turnstop set, and not at the model's own, far below."""
        if not (reader.capped and self.is_ours):
            return False
        return reader.output_so_far() > self.tokens // (2 * self.choices) or all(
            part.output < 0 for part in reader.usage()
        )
