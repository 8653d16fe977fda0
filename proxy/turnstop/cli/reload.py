"""`turnstop reload`."""

import click

from turnstop.cli.api import Rejected
from turnstop.cli.options import refuse_when_unattended, with_admin_settings
from turnstop.cli.output import Failure, warn
from turnstop.cli.remote import Remote
from turnstop.settings.schema import Settings


@click.command()
@with_admin_settings
def reload(settings: Settings) -> None:
    """Make a running proxy read its settings and key files again."""
    refuse_when_unattended()
    try:
        answer = Remote(settings).call("POST", "/reload")
    except Rejected as error:
        raise Failure(f"the proxy keeps its old settings: {error.message}") from None
    click.echo("Reloaded.")
    if answer["needs_restart"]:
        warn(f"these changes need a restart: {', '.join(answer['needs_restart'])}")
