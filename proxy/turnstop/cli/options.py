"""Give a command every setting as a flag and a variable, and hand it the result as `settings`."""

import functools
import os
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from turnstop.cli.output import Failure, warn
from turnstop.errors import SetupError
from turnstop.settings import places
from turnstop.settings.flags import WINDOW_KEYS, as_flags
from turnstop.settings.load import load_settings, read_yaml
from turnstop.settings.schema import FILE_ONLY, SECRETS, Settings, TeamLimits
from turnstop.settings.values import without_secrets

Command = Callable[..., Any]
_KEYS = [key for key in Settings.model_fields if key not in FILE_ONLY]
_VARIABLES = {key: f"TURNSTOP_{key.upper()}" for key in [*_KEYS, "config"]}
_ADMIN_KEYS = ("admin_listen", "admin_token")
_ABOUT_CONFIG = "A YAML file of settings.  [settings.yaml in the user's config folder, if it is there]"
_DIRECT = "turnstop.direct"


def with_settings(
    defaults: Mapping[str, object] | None = None,
    shown: tuple[str, ...] | None = None,
    load: Callable[[Mapping[str, object], Path | None], object] | None = None,
    listed: tuple[str, ...] | None = None,
) -> Callable[[Command], Command]:
    """`defaults` replace the usual ones. A command with `shown` serves no turn. Its help lists those, or `listed`."""
    keys = [key for key in _KEYS if not (shown and key == "team")]  # there, --team names what the command acts on

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, **arguments: Any) -> Any:
            _warn_of_misspelt_variables()
            given = {key: value for key in keys if (value := arguments.pop(key)) is not None}
            if shown:
                _drop_limit_flags(given)
            else:  # click takes an empty variable for none
                given = {key: "" for key in SECRETS if os.environ.get(_VARIABLES[key]) == ""} | given
            config = config or places.existing_settings_file()
            return command(
                settings=load(given, config) if load else load_settings(given, config, defaults), **arguments
            )

        decorated: Command = run
        for key in reversed(keys):
            field = Settings.model_fields[key]
            default = (defaults or {}).get(key, field.default)
            label = str(default).lower() if isinstance(default, bool) else default
            suffix = "" if default in (None, ()) else f"  [{label}]"
            decorated = click.option(
                f"--{key.replace('_', '-')}",
                envvar=_VARIABLES[key],
                metavar="VALUE",
                help=f"{field.description}{suffix}",
                hidden=key not in (shown or listed or keys),
            )(decorated)
        file = click.Path(path_type=Path, readable=False)
        with_config = click.option("--config", envvar=_VARIABLES["config"], type=file, help=_ABOUT_CONFIG)
        return with_config(decorated)

    return decorate


def _load_admin_settings(given: Mapping[str, object], file: Path | None) -> Settings:
    """Only how to reach the proxy. A fault in the rest of the file is for the proxy to find."""
    try:
        in_file = read_yaml(file) if file else {}
    except SetupError:
        if "admin_listen" not in given:
            raise
        in_file = {}
    return load_settings({key: value for key, value in {**in_file, **given}.items() if key in _ADMIN_KEYS})


with_admin_settings = with_settings(shown=_ADMIN_KEYS, load=_load_admin_settings)


def with_control_settings(command: Command) -> Command:
    def note(context: click.Context, option: click.Parameter, direct: bool) -> None:
        context.meta[_DIRECT] = direct

    about = "Work on the store itself, even if a proxy listens."
    with_direct = click.option("--direct", is_flag=True, expose_value=False, callback=note, help=about)
    return with_direct(with_settings(shown=(*_ADMIN_KEYS, "store"))(command))


def is_direct() -> bool:
    return bool(click.get_current_context().meta.get(_DIRECT))


def typed_flags() -> str:
    """The flags that led this command to its proxy or store, for a command that it names. Secrets are left out."""
    context = click.get_current_context()
    keys = ("config", "admin_listen", "store", *WINDOW_KEYS * is_direct())
    typed = {key: str(context.params[key]) for key in keys if _is_typed(key)}
    if "store" in typed and without_secrets(typed["store"]) != typed["store"]:
        typed["store"] = "URL"
    return as_flags({"direct": is_direct(), **typed})


def _is_typed(key: str) -> bool:
    return click.get_current_context().get_parameter_source(key) is ParameterSource.COMMANDLINE


def refuse_when_unattended() -> None:
    if os.environ.get("TURNSTOP_UNATTENDED") == "1":
        command = click.get_current_context().info_name
        raise Failure(f"`{command}` is refused inside `turnstop exec`: an unattended agent must not grant itself more")


def _drop_limit_flags(given: dict[str, object]) -> None:
    """Limits in variables or a file earn no warning, since `serve` may share those.

    With --direct, the top-level window's flags say which window is meant.
    """
    context = click.get_current_context()
    for key in TeamLimits.model_fields:
        if _is_typed(key) and not (key in WINDOW_KEYS and is_direct()):
            del given[key]
            hint = "; to allow more, use --turns, --tokens, --cost-usd or --duration" * (context.info_name == "resume")
            warn(f"--{key.replace('_', '-')} is ignored, as `{context.info_name}` sets no limit{hint}")


def _warn_of_misspelt_variables() -> None:
    """Warn, but do not fail: Kubernetes sets variables such as TURNSTOP_PORT for a Service named turnstop."""
    known = _VARIABLES.values()
    for name in os.environ:
        if name.startswith("TURNSTOP_") and name not in known and (near := get_close_matches(name, known, 1, 0.88)):
            warn(f"{name} is not a setting; did you mean {near[0]}?")
