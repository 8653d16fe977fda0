"""How a team's settings are made from its own keys, its parents' and the top-level ones."""

from functools import cache

from turnstop.settings.schema import PRESETS, Settings, Team

_NOT_INHERITED: dict[str, object] = {"window_max_tokens": None, "window_max_cost_usd": None, "budgets": {}}


def lineage(team: str) -> list[str]:
    """A kind of job, then the team that it belongs to: `search.nightly`, `search`. Empty for no team."""
    parts = team.split(".") if team else []
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def settings_of(settings: Settings, team: str) -> Settings:
    """Windows and named budgets are not inherited, since those of the wider scope bind the team as they are."""
    if not team:
        return settings
    update: dict[str, object] = dict(_NOT_INHERITED)
    for name in reversed(lineage(team)):
        if own := settings.teams.get(name):
            update |= _NOT_INHERITED | _preset(own.preset) | _given(own)
    return settings.model_copy(update=update)


def _given(team: Team) -> dict[str, object]:
    return {key: getattr(team, key) for key in team.model_fields_set - {"token_env", "token_file"}}


@cache
def _preset(name: str | None) -> dict[str, object]:
    return _given(Team.model_validate(PRESETS[name])) if name else {}
