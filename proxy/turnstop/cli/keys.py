"""`turnstop keys`."""

from typing import get_args

import click

from turnstop.apis.lenient_json import dumps
from turnstop.cli import lookup
from turnstop.cli.api import Api
from turnstop.cli.local import Local, store_exists
from turnstop.cli.options import is_direct, refuse_when_unattended, with_control_settings
from turnstop.cli.remote import ConnectionRefused, Remote
from turnstop.cli.tables import local_time, table
from turnstop.limits.access.keys import PREFIX, digest_of, id_of
from turnstop.limits.state.access import KeyRole
from turnstop.limits.views import View
from turnstop.settings.budgets import label
from turnstop.settings.schema import Settings
from turnstop.stores.opening import IN_MEMORY


@click.group()
def keys() -> None:
    """Issue, list and revoke keys for agents and people."""


@keys.command()
@click.option("--team", metavar="NAME", help="The team that it is for, with its kinds of job.")
@click.option("--user", metavar="NAME", help="The user whose budgets it spends, and whom its decisions name.")
@click.option(
    "--label",
    "labels",
    type=label,
    metavar="NAME=VALUE",
    multiple=True,
    help="A label for all its requests; may be repeated.",
)
@click.option("--role", type=click.Choice(get_args(KeyRole), case_sensitive=False), help="What it may do.  [agent]")
@click.option("--expires", metavar="DURATION", help="How long it lasts, such as 90d.  [for ever]")
@click.option("--json", "as_json", is_flag=True, help="Print its id and the rest too, as JSON.")
@with_control_settings
def add(settings: Settings, labels: tuple[tuple[str, str], ...], as_json: bool, **wanted: str | None) -> None:
    """Issue a key, and print it this once.

    Standard output gets the key alone, so that a script can take it.
    """
    refuse_when_unattended()
    body = dumps({**wanted, "labels": dict(labels)})
    issued = _connect_or_create(settings).call("POST", "/keys", body=body)
    click.echo(dumps(issued, indent=True) if as_json else issued["key"])
    if not as_json:
        click.echo(f"Issued {_about(issued)}. It is not shown again.", err=True)


@keys.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
@with_control_settings
def list_keys(settings: Settings, as_json: bool) -> None:
    """List the keys, newest first, without their secrets."""
    found = list(lookup.connect(settings).keys())
    if as_json:
        click.echo(dumps({"keys": found, "next": None}, indent=True))
    elif found:
        click.echo(table(map(_line, found), ["ID", "ROLE", "TEAM", "USER", "LABELS", "ISSUED", "EXPIRES"]))
    else:
        click.echo("There are no keys. `turnstop keys add` issues one.")


@keys.command()
@click.argument("name", metavar="ID")
@with_control_settings
def revoke(settings: Settings, name: str) -> None:
    """Revoke a key on every replica. ID may also be the key itself."""
    name = id_of(digest_of(name.strip())) if name.strip().startswith(PREFIX) else name.strip()  # it stays out of URLs
    click.echo(f"Revoked {_about(lookup.connect(settings).call('DELETE', '/keys/{id}', name))}.")


def _connect_or_create(settings: Settings) -> Api:
    """Keys may be issued before a proxy has first made the store that the settings name."""
    if settings.store and settings.store not in IN_MEMORY and not store_exists(settings):
        try:
            if is_direct():
                return Local(settings)
            Remote(settings).check()
        except ConnectionRefused:
            return Local(settings)
    return lookup.connect(settings)


def _about(key: View) -> str:
    whose = "".join(f" {word} {key[field]}" for word, field in (("for", "user"), ("in the team", "team")) if key[field])
    return f"the {key['role']} key {key['id']}{whose}"


def _line(key: View) -> list[str]:
    ends = "never" if not key["expires_at"] else local_time(key["expires_at"]) + " (expired)" * key["expired"]
    labels = ", ".join(map("=".join, key["labels"].items()))
    return [key["id"], key["role"], key["team"] or "", key["user"] or "", labels, local_time(key["created_at"]), ends]
