"""How a team's settings are made from its own keys, its parents' and the top-level ones."""

from turnstop.settings.schema import Settings

_NO_WINDOW = {"window_max_tokens": None, "window_max_cost_usd": None}


def lineage(team: str) -> list[str]:
    """A kind of job, then the team that it belongs to: `search.nightly`, `search`. Empty for no team."""
    parts = team.split(".") if team else []
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def settings_of(settings: Settings, team: str) -> Settings:
    """Window limits are not inherited, since each window is a budget of its own."""
    if not team:
        return settings
    update: dict[str, object] = dict(_NO_WINDOW)
    for name in reversed(lineage(team)):
        if own := settings.teams.get(name):
            given = own.model_fields_set - {"token_env", "token_file"}
            update |= _NO_WINDOW | {key: getattr(own, key) for key in given}
    return settings.model_copy(update=update)
