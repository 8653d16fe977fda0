"""The settings, with all that is derived from them. A request reads one Config as it arrives, and keeps it."""

from dataclasses import dataclass

from turnstop.prices import Prices
from turnstop.server.routing.credentials import Credentials
from turnstop.server.routing.providers import Providers
from turnstop.settings.schema import Settings
from turnstop.settings.teams import lineage, settings_of


@dataclass(frozen=True)
class Config:
    settings: Settings
    teams: dict[str, Settings]
    providers: Providers
    credentials: Credentials
    prices: Prices

    @classmethod
    def of(cls, settings: Settings, earlier: "Config | None" = None) -> "Config":
        teams = {team: settings_of(settings, team) for team in settings.teams}
        urls = {name: entry.url.partition("?")[0] for name, entry in settings.providers.items()}
        prices = Prices(settings.prices, urls, earlier.prices if earlier else None)
        return cls(settings, teams, Providers(settings), Credentials(settings), prices)

    def settings_of(self, team: str) -> Settings:
        return self.teams.get(team, self.settings)

    def has_hard_limits(self, team: str) -> bool:
        return self.settings.hard_limits or any(self.settings_of(name).hard_limits for name in lineage(team))

    def webhooks_of(self, team: str | None) -> list[tuple[str, str | None]]:
        """The top-level webhook hears of every team."""
        both = self.settings_of(team or ""), self.settings
        return [(each.webhook_url, each.webhook_secret) for each in both if each.webhook_url]
