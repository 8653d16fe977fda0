"""`turnstop config`."""

import sys
import time

import click
from ruamel.yaml import YAML

from turnstop.cli.options import with_settings
from turnstop.prices import prices_age
from turnstop.server.routing.providers import Providers
from turnstop.settings import state
from turnstop.settings.keys import team_tokens
from turnstop.settings.schema import FILE_ONLY, Settings


@click.command()
@with_settings()
def config(settings: Settings) -> None:
    """Check the settings and print those in force, without secrets."""
    Providers(settings)
    team_tokens(settings, missing_ok=True)
    shown = settings.model_copy(update={"store": state.store_location(settings)}).model_dump(mode="json")
    shown |= settings.model_dump(mode="json", include=set(FILE_ONLY), exclude_none=True)
    yaml = YAML()
    yaml.width = 4096
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(shown, sys.stdout)
    print(f"# The age of the bundled list prices, in days: {prices_age(time.time()) // 86_400:.0f}")
