"""The user's state folder, which holds the default store and the generated admin token."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from turnstop.errors import SetupError
from turnstop.settings import places
from turnstop.settings.schema import Settings

GENERATED_PREFIX = "turnstop-admin-"  # so that every proxy knows it for ours, with no record of it


def store_location(settings: Settings) -> str:
    if settings.store and os.path.expanduser(settings.store).startswith("~"):
        raise SetupError(f"store: the home folder in {settings.store} is not known")
    return settings.store or str(places.state_folder() / "store.db")


def admin_token(settings: Settings, *, generate: bool) -> str:
    if settings.admin_token:
        return settings.admin_token
    file = places.admin_token_file()
    try:
        if generate and not file.exists():
            _write_once(file, GENERATED_PREFIX + secrets.token_urlsafe(32))
        token = file.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise SetupError(f"admin_token is not set, and {file} cannot be used: {error.strerror}") from None
    if not token:
        raise SetupError(f"admin_token is not set, and {file} is empty")
    return token


def _write_once(file: Path, text: str) -> None:
    """Create the file atomically unless it exists, so that proxies which start together read the same token."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as temporary, contextlib.suppress(FileExistsError):
        print(text, file=temporary, flush=True)
        os.link(temporary.name, file)
