"""Where a user's files are. It imports little, since the status line needs it."""

import os
from pathlib import Path

from platformdirs import user_config_path, user_state_path


def settings_file() -> Path:
    """Every command reads it when none is named."""
    return user_config_path("turnstop") / "settings.yaml"


def existing_settings_file() -> Path | None:
    return settings_file() if os.path.lexists(settings_file()) else None


def state_folder() -> Path:
    return user_state_path("turnstop")


def admin_token_file() -> Path:
    return state_folder() / "admin_token"


def journal_file() -> Path:
    return state_folder() / "setup.json"


def short(file: Path) -> str:
    return f"~/{file.relative_to(Path.home())}" if file.is_relative_to(Path.home()) else str(file)
