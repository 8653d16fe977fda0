"""What a search for a request's conversation is given, and what it finds."""

from typing import NamedTuple

from turnstop.limits.request import ClientHints
from turnstop.limits.state.conversations import Conversation


class Found(NamedTuple):
    conversation: Conversation
    turn: str = ""  # that gave the reply which the request continues; empty if that is taken to be the newest
    by_value: bool = False  # the link is an opaque value, and not the reply as the model gave it

    @property
    def at_head(self) -> bool:
        return self.turn in ("", self.conversation.head)

    @property
    def taken_up(self) -> bool:
        """Whether another turn has continued that reply, or is doing so. Turn ids sort by time."""
        return bool(self.turn and (self.turn < self.conversation.head or self.conversation.in_flight))


class Sender(NamedTuple):
    hints: ClientHints
    run: str  # that the request names, as are the next two
    session: str
    thread: str

    def may_continue(self, other: Conversation) -> bool:
        """No link leaves the run, the session or the thread that the request names."""
        if self.run:
            return other.role != "marked" and other.run == self.run
        threads = self.hints.session and (other.thread or self.hints.thread)
        other_thread = threads and other.thread not in (None, self.thread)
        return other.role != "marked" and self.session in ("", other.session) and not other_thread

    def has_key_of(self, other: Conversation) -> bool:
        return other.key in ("", self.hints.key)
