"""Give a command every setting as a flag and a variable, and hand it the result as `settings`."""

import functools
import os
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from turnstop.settings.load import load_settings
from turnstop.settings.schema import FILE_ONLY, Settings

Command = Callable[..., Any]
_KEYS = [key for key in Settings.model_fields if key not in FILE_ONLY]
_VARIABLES = {key: f"TURNSTOP_{key.upper()}" for key in [*_KEYS, "config"]}


def with_settings(
    defaults: Mapping[str, object] | None = None, shown: tuple[str, ...] | None = None
) -> Callable[[Command], Command]:
    """`defaults` replace the usual ones for this command. `shown` limits the flags that its help lists."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, **arguments: Any) -> Any:
            _warn_of_misspelt_variables()
            given = {key: value for key in _KEYS if (value := arguments.pop(key)) is not None}
            return command(settings=load_settings(given, config, defaults), **arguments)

        decorated: Command = run
        for key in reversed(_KEYS):
            field = Settings.model_fields[key]
            default = (defaults or {}).get(key, field.default)
            label = str(default).lower() if isinstance(default, bool) else default
            suffix = "" if default in (None, ()) else f"  [{label}]"
            decorated = click.option(
                f"--{key.replace('_', '-')}",
                envvar=_VARIABLES[key],
                metavar="VALUE",
                help=f"{field.description}{suffix}",
                hidden=shown is not None and key not in shown,
            )(decorated)
        file = click.Path(path_type=Path, readable=False)
        with_config = click.option("--config", envvar=_VARIABLES["config"], type=file, help="A YAML file of settings.")
        return with_config(decorated)

    return decorate


def _warn_of_misspelt_variables() -> None:
    """Warn, but do not fail: Kubernetes sets variables such as TURNSTOP_PORT for a Service named turnstop."""
    known = _VARIABLES.values()
    for name in os.environ:
        if name.startswith("TURNSTOP_") and name not in known and (near := get_close_matches(name, known, 1, 0.88)):
            click.echo(f"turnstop: {name} is not a setting; did you mean {near[0]}?", err=True)
