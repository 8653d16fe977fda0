"""The long-lived parts that every request uses."""

from collections.abc import Callable
from dataclasses import dataclass, field

from turnstop.events import Event
from turnstop.prices import Prices
from turnstop.server.http.client import Upstream
from turnstop.server.runtime.in_flight import Watch
from turnstop.server.runtime.reservations import Desk
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings.schema import Settings


@dataclass
class Services:
    settings: Settings
    clock: Callable[[], float]
    emit: Callable[[Event], None]
    transactions: Transactions
    desk: Desk
    watch: Watch
    upstream: Upstream
    prices: Prices
    # Provider and model, for hosts that reject a request for a stream's usage.
    shy_of_usage: dict[tuple[str, str], None] = field(default_factory=dict)
