"""`turnstop ui`."""

from urllib.parse import quote

import click

from turnstop.cli.options import refuse_when_unattended, with_admin_settings
from turnstop.cli.output import warn
from turnstop.cli.remote import NoProxy, Remote
from turnstop.settings import state
from turnstop.settings.schema import Settings


@click.command()
@with_admin_settings
def ui(settings: Settings) -> None:
    """Print a link to a running proxy's page. The link holds the admin token."""
    refuse_when_unattended()
    remote = Remote(settings)
    try:
        remote.call("GET", "/runs", query={"limit": "1"})
    except NoProxy as error:  # the link may be for a tunnel or a proxy that is yet to start
        warn(error.message)
    click.echo(f"http://{remote.address}/#token={quote(state.admin_token(settings, generate=False), safe='')}")
