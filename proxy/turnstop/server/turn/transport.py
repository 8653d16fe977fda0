"""What the phases need of a turn's two connections, to the client and to the provider."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from turnstop.server.turn.ending import Ending
from turnstop.server.turn.state import Turn


class Head(NamedTuple):
    """The start of the provider's answer."""

    status: int
    headers: Mapping[str, str] = {}
    complaint: bytes = b""  # what a 400 or a 422 says, which may be about an edit


class Transport(Protocol):
    """HTTP or WebSocket. The methods stand in the order of their use."""

    async def receive(self, turn: Turn) -> bytes:
        """The request's body, decompressed. Raises ProxyError."""

    async def keep_alive(self, data: bytes, headers: dict[str, str]) -> None:
        """Keep a client waiting whose request is paused."""

    async def pass_on(self, turn: Turn) -> None:
        """Relay a request that is not counted, and its reply, as they are. No other method follows."""

    async def send(self, turn: Turn) -> Head:
        """Send `turn.upstream`, and drop the answer to any earlier attempt. Raises ProxyError or Broken."""

    async def begin(self, turn: Turn) -> bool:
        """Make the last answer the client's, and return whether the client takes it for a stream."""

    async def read(self, turn: Turn) -> bytes:
        """More of the reply, or nothing at its end. Raises Broken."""

    async def write(self, data: bytes) -> None:
        """Raises ClientLeft."""

    def abandon(self) -> None:
        """Nothing more will be read, so the provider is to stop writing."""

    async def finish(self, turn: Turn, ending: Ending) -> None:
        """End the client's reply: with the ending's error if it has one, and else with what was held back."""
