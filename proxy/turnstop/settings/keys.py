"""Keys and tokens that the settings name by a variable or a file."""

import os
from pathlib import Path

from turnstop.errors import SetupError
from turnstop.settings import values
from turnstop.settings.schema import Settings


class MissingKey(SetupError):
    """The variable or file is not there."""


def read_key(place: str, variable: str | None, file: str | None) -> str | None:
    """`place` is the setting without its ending, such as `providers.openai.api_key`."""
    where = f"{place}_env: the variable {variable}" if variable else f"{place}_file: {file}"
    unusable = f"{where} must hold one key, in printable ASCII with no spaces"
    if variable and variable not in os.environ:
        raise MissingKey(unusable)
    try:
        if variable:
            return values.token(os.environ[variable])
        return values.token(Path(file).expanduser().read_text("utf-8-sig")) if file else None
    except OSError as error:
        raise MissingKey(f"{where} cannot be read: {error.strerror}") from None
    except (ValueError, RuntimeError):  # the latter for `~nobody`
        raise SetupError(unusable) from None


def team_tokens(settings: Settings, *, missing_ok: bool = False) -> dict[str, str]:
    """Each team's token. `missing_ok` is for a check of the settings on a machine that lacks the secrets."""
    tokens: dict[str, str] = {}
    owners = {settings.admin_token: "admin_token", settings.client_token: "client_token"}
    for name, team in settings.teams.items():
        try:
            token = read_key(f"teams.{name}.token", team.token_env, team.token_file)
        except MissingKey:
            if missing_ok:
                continue
            raise
        if token:
            if token in owners:
                raise SetupError(f"teams.{name}: its token is the same as {owners[token]}; give each team its own")
            tokens[name], owners[token] = token, f"that of teams.{name}"
    return tokens
