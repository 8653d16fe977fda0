"""The settings, with all that is derived from them. A request reads one Config as it arrives, and keeps it."""

from dataclasses import dataclass

from turnstop.prices import Prices
from turnstop.server.routing.credentials import Credentials
from turnstop.server.routing.providers import Providers
from turnstop.settings.schema import Settings


@dataclass(frozen=True)
class Config:
    settings: Settings
    providers: Providers
    credentials: Credentials
    prices: Prices

    @classmethod
    def of(cls, settings: Settings) -> "Config":
        return cls(settings, Providers(settings), Credentials(settings), Prices(settings.prices))
