"""`turnstop decisions`."""

import contextlib
from itertools import islice
from typing import get_args

import click

from turnstop.apis.lenient_json import dumps
from turnstop.cli import lookup
from turnstop.cli.api import Rejected
from turnstop.cli.options import with_control_settings
from turnstop.cli.output import warn
from turnstop.cli.tables import local_time, table
from turnstop.digest import printable
from turnstop.limits.state.audit import Action
from turnstop.server.control.calls import LARGEST_PAGE
from turnstop.settings.schema import Settings

_SHOWN = 50


@click.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print all of them as JSON.")
@click.option("--actor", metavar="USER", help="Only those of this user, or of `admin`.")
@click.option("--action", type=click.Choice(get_args(Action)), help="Only those of this kind.")
@click.option("--team", metavar="NAME", help="Only those about this team, its runs and its budgets.")
@with_control_settings
def decisions(settings: Settings, name: str | None, as_json: bool, **filters: str | None) -> None:
    """List who stopped, resumed or granted what, newest first.

    ID is that of a session, a team, a budget or a key, or names a run as it does in `turnstop runs`.
    """
    api = lookup.connect(settings)
    if name and not next(api.decisions(1, {"id": name}), None):
        with contextlib.suppress(Rejected):
            api, run = lookup.find(settings, "run", name, api)
            name = run["id"]
    found = api.decisions(LARGEST_PAGE if as_json else _SHOWN + 1, filters | {"id": name})
    if as_json:
        click.echo(dumps({"decisions": list(found), "next": None}, indent=True))
        return
    newest = list(islice(found, _SHOWN + 1))
    rows = [[local_time(each["at"]), each["action"], printable(each["message"], 1000)] for each in newest[:_SHOWN]]
    click.echo(table(rows, ["WHEN", "ACTION", "DECISION"]) if rows else "No decisions.")
    if len(newest) > _SHOWN:
        warn(f"these are the newest {_SHOWN}; --json lists them all")
