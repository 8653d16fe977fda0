"""Let a person's `turnstop resume` find the runs of `exec`, and keep an unattended agent's from granting."""

import os
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from turnstop.settings import state, values
from turnstop.settings.flags import WINDOW_KEYS, as_flags
from turnstop.settings.schema import Settings
from turnstop.stores.opening import IN_MEMORY

UNATTENDED = {"TURNSTOP_EXEC": "1", "TURNSTOP_UNATTENDED": "1"}


def nameable_store(settings: Settings) -> str | None:
    """The store as a command in any folder may be told of it. None if it is in memory or its URL holds a secret."""
    store = state.store_location(settings)
    if store in IN_MEMORY or values.without_secrets(store) != store:
        return None
    return store if "://" in store else str(Path(store).expanduser().absolute())


def resume_variables(settings: Settings, config: Path | None, inherited: Mapping[str, str]) -> dict[str, str]:
    """What an agent with a person at the keys needs, for the command that a stop names to work from inside it."""
    needed = _needed_settings(settings, config) | {"store": nameable_store(settings), "exec": "1"}
    variables = {f"TURNSTOP_{key.upper()}": value for key, value in needed.items() if value}
    path = inherited.get("PATH", os.defpath)
    if not shutil.which("turnstop", path=path):
        variables["PATH"] = path + os.pathsep + sysconfig.get_path("scripts")
    return variables


def resume_flags(settings: Settings, config: Path | None) -> str:
    """The same for another terminal, which finds the default store by itself, and may find some other proxy."""
    store = nameable_store(settings)
    return as_flags({"direct": bool(store), "store": settings.store and store} | _needed_settings(settings, config))


def _needed_settings(settings: Settings, config: Path | None) -> dict[str, str | None]:
    """A run and a session keep their limits in the store. Windows and teams are known from the settings alone."""
    window = settings.model_dump(mode="json", include=settings.model_fields_set & {*WINDOW_KEYS}, exclude_none=True)
    file = str(config.absolute()) if config and config.is_file() else None
    return {"config": file, **{key: str(value) for key, value in window.items()}}
