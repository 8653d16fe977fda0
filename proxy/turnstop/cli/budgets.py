"""`turnstop budgets`, and the grant of `turnstop resume --budget`."""

from collections.abc import Mapping
from itertools import islice

import click

from turnstop.apis.lenient_json import dumps
from turnstop.cli import lookup
from turnstop.cli.options import with_control_settings
from turnstop.cli.output import warn
from turnstop.cli.tables import table
from turnstop.limits import messages, words
from turnstop.limits.budgets.budget import NAMED_LIMITS
from turnstop.limits.views import View
from turnstop.server.control.calls import LARGEST_PAGE
from turnstop.settings.schema import Settings

_SHOWN = 50


@click.command()
@click.argument("name", metavar="[NAME]", required=False)
@click.option("--for", "value", metavar="VALUE", help="Only the allowance of this user, or of these labels' values.")
@click.option("--team", metavar="NAME", help="Only the budgets of this team and its kinds of job.")
@click.option("--json", "as_json", is_flag=True, help="Print all of them as JSON.")
@with_control_settings
def budgets(settings: Settings, name: str | None, value: str | None, team: str | None, as_json: bool) -> None:
    """List the budgets, fullest first.

    A budget that is per user or label has a line for each one who has used it in the running period.
    """
    found = lookup.connect(settings).budgets(
        LARGEST_PAGE if as_json else _SHOWN + 1, {"name": name, "for": value, "team": team}
    )
    if as_json:
        click.echo(dumps({"budgets": list(found), "next": None}, indent=True))
    elif rows := list(islice(found, _SHOWN + 1)):
        click.echo(table(map(_line, rows[:_SHOWN]), ["BUDGET", "FOR", "FULL", "USED", "REFILLS IN"]))
        if len(rows) > _SHOWN:
            click.echo(f"These are the {_SHOWN} fullest. --json lists all, and --for finds one.")
    elif name or value or team:
        click.echo("No such budget has been used in its running period. `turnstop budgets` lists those that have.")
    else:
        click.echo("No budget has been used in its running period. Budgets are set under `budgets` in the settings.")


def grant(settings: Settings, name: str, value: str | None, amounts: Mapping[str, float], version: int | None) -> None:
    """`turnstop resume --budget`."""
    row = lookup.connect(settings).call(
        "POST", "/budgets/{id}/resume", name, body=dumps({**amounts, "for": value, "version": version})
    )
    click.echo(f"Granted more of the budget {name}{f' for {value}' if value else ''}.")
    for key in amounts:
        if key in row["limits"]:
            click.echo(f"Now used: {_used_of_limit(row, key)}.")
        else:
            warn(f"the budget {name} has no limit on {key}, so --{key.replace('_', '-')} changed nothing")
    for key in row["spent"]:
        warn(f"it is still spent, at {_used_of_limit(row, key)}. To allow more, give --{key.replace('_', '-')}")


def _used_of_limit(row: View, key: str) -> str:
    used, limit = (words.quantity(row[part][key], NAMED_LIMITS[key]) for part in ("used", "limits"))
    return f"{used.partition(' ')[0]} of {limit}"


def _line(row: View) -> list[str]:
    shares = [row["used"][key] / limit if limit else 1 for key, limit in row["limits"].items()]
    used = [_used_of_limit(row, key) for key in row["limits"]]
    return [
        row["name"],
        row["for"] or ("(no user)" if row["per"] else "(everyone)"),
        f"{int(100 * max(shares, default=0))}%",
        ", ".join(used) or "no limit",
        messages.amount(round(row["seconds_left"]), "time") if row["seconds_left"] else "never",
    ]
