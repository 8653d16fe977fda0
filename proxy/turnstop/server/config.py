"""The settings, with all that is derived from them. A request reads one Config as it arrives, and keeps it."""

from dataclasses import dataclass

from turnstop.errors import SetupError
from turnstop.limits.budgets.budget import declared
from turnstop.prices import Prices
from turnstop.server.routing.browsers import Browsers
from turnstop.server.routing.credentials import Credentials
from turnstop.server.routing.providers import Providers
from turnstop.settings.budgets import USER
from turnstop.settings.schema import SECRETS, Settings
from turnstop.settings.teams import lineage, settings_of
from turnstop.settings.values import MASK


@dataclass(frozen=True)
class Config:
    settings: Settings
    teams: dict[str, Settings]
    providers: Providers
    credentials: Credentials
    browsers: Browsers
    prices: Prices
    command_flags: str  # with which the command that a message names reaches this proxy

    @classmethod
    def of(cls, settings: Settings, command_flags: str, earlier: "Config | None" = None) -> "Config":
        _refuse_masks(settings)
        teams = {team: settings_of(settings, team) for team in settings.teams}
        urls = {name: entry.url.partition("?")[0] for name, entry in settings.providers.items()}
        prices = Prices(settings.prices, urls, earlier.prices if earlier else None)
        return cls(
            settings, teams, Providers(settings), Credentials(settings), Browsers(settings), prices, command_flags
        )

    def settings_of(self, team: str) -> Settings:
        return self.teams.get(team, self.settings)

    def has_hard_limits(self, team: str) -> bool:
        return self.settings.hard_limits or any(self.settings_of(name).hard_limits for name in lineage(team))

    def has_budget_per_user(self, team: str) -> bool:
        return any(USER in budget.per for budget in declared(self.settings, lineage(team)).values())

    def allowed_models(self, team: str) -> list[tuple[str, ...]]:
        """The lists that must each allow a request's model."""
        return [models for name in (*lineage(team), "") if (models := self.settings_of(name).models)]

    def needs_store(self, team: str) -> bool:
        """Whether the team's requests are refused while the store is out of reach."""
        return self.settings.enforcing or self.must_count(team)

    def must_count(self, team: str) -> bool:
        """A team that only observes still spends the budgets around it, and those may be enforced."""
        around = [self.settings_of(name) for name in (*lineage(team), "")]
        return around[0].enforcing or any(each.enforcing and (each.has_window or each.budgets) for each in around)


def _refuse_masks(settings: Settings) -> None:
    for place, own in (("", settings), *((f"teams.{name}.", team) for name, team in settings.teams.items())):
        for key in ("webhook_url", *SECRETS):
            if getattr(own, key, None) == MASK:
                raise SetupError(f"{place}{key}: put the real value in place of {MASK}, which `turnstop config` shows")
