"""`turnstop runs`."""

import contextlib
from collections.abc import Iterable
from itertools import islice

import click

from turnstop.apis.lenient_json import dumps
from turnstop.cli import lookup, tables, timeline
from turnstop.cli.api import Api, Rejected
from turnstop.cli.options import typed_flags, with_control_settings
from turnstop.cli.output import warn
from turnstop.limits.messages import with_flags
from turnstop.limits.views import STATES, View
from turnstop.settings.schema import Settings

_SHOWN = 50


@click.command()
@click.argument("run", metavar="[ID]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as the control API gives it.")
@click.option("--state", type=click.Choice(STATES), help="Only runs in this state.")
@click.option("--session", metavar="ID", help="Only runs of this session. ID may be a unique prefix, or `last`.")
@click.option("--team", metavar="NAME", help="Only runs of this team.")
@click.option("--search", metavar="TEXT", help="Only runs with this in an id, user, label, agent, model or tool.")
@click.option("--since", metavar="TIME", help="Only runs that began since then, such as 2h or 2026-03-01.")
@click.option("--until", metavar="TIME", help="Only runs that began before then.")
@click.option("--helpers", is_flag=True, help="Also list agents' helper calls, such as those for a title.")
@with_control_settings
def runs(settings: Settings, run: str | None, as_json: bool, helpers: bool, **filters: str | None) -> None:
    """List runs, newest first, or show one with its turns.

    ID may be a unique start or end of an id, or `last`.
    """
    if run == "":
        raise click.UsageError("the ID is empty")
    if run:
        for name in filter(filters.get, filters):
            warn(f"--{name} has no effect beside an ID")
        api, view = lookup.find(settings, "run", run)
        if as_json:
            click.echo(dumps(view, indent=True))
        else:
            why = with_flags(view["stop_message"] or "", typed_flags())
            parts = [
                tables.details_of(view),
                *timeline.sections(list(api.turns(view["id"]))),
                view["cache_advice"],
                why,
            ]
            click.echo("\n\n".join(filter(None, parts)))
        return
    filters |= {"q": filters.pop("search"), "helper": None if helpers else "false"}
    api, filters["session"] = _with_session(settings, filters["session"])
    if as_json:
        _print_as_they_come(api.runs(250, **filters))
    else:
        found = list(islice(api.runs(_SHOWN + 1, **filters), _SHOWN + 1))
        click.echo(tables.list_of(found[:_SHOWN]) if found else "No runs.")
        if len(found) > _SHOWN:
            warn(f"these are the newest {_SHOWN}; --json lists them all")


def _with_session(settings: Settings, typed: str | None) -> tuple[Api, str | None]:
    """Where to ask, and the session that is meant. One that is unknown simply has no runs."""
    api = lookup.connect(settings)
    if typed:
        with contextlib.suppress(Rejected):
            api, session = lookup.find(settings, "session", typed, api)
            return api, session["id"]
    return api, typed


def _print_as_they_come(found: Iterable[View]) -> None:
    """One JSON document. Nothing is printed if the first page fails."""
    opening, count = b'{\n  "runs": [', 0
    for count, run in enumerate(found, 1):
        text = (b"\n" + dumps(run, indent=True)).replace(b"\n", b"\n    ")
        click.echo((opening if count == 1 else b",") + text, nl=False)
    click.echo((b"\n  " if count else opening) + b'],\n  "next": null\n}')
