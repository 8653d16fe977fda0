"""`turnstop report`."""

import csv
import sys
from collections.abc import Sequence

import click

from turnstop.apis.lenient_json import dumps
from turnstop.cli import lookup
from turnstop.cli.options import with_control_settings
from turnstop.cli.tables import short, table
from turnstop.limits.views import View
from turnstop.server.control.report import AMOUNTS, GROUPS, days_between, grouping
from turnstop.settings.schema import Settings

# Columns that the table has only where they count.
_RARE = {"paid_calls": "PAID CALLS", "unpriced_turns": "UNPRICED", "wasted_usd": "CACHE MISSES"}


@click.command()
@click.option(
    "--by",
    default="team",
    metavar="KEYS",
    help=f"Any of {', '.join(GROUPS)} and label:NAME, with commas between.  [team]",
)
@click.option(
    "--since", default="30d", metavar="WHEN", help="today, a duration, a date, or a month such as 2026-03.  [30d]"
)
@click.option("--until", default="today", metavar="WHEN", help="The last day or month to include.  [today]")
@click.option("--team", default="", metavar="NAME", help="Only this team, with its kinds of job.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as the control API gives it.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@with_control_settings
def report(settings: Settings, by: str, since: str, until: str, team: str, as_json: bool, as_csv: bool) -> None:
    """Sum turns, tokens, dollars and stops over whole days."""
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    groups = grouping(by)
    days_between(since, until, 0, "UTC")  # a bad value is wrong usage, whether or not a proxy answers
    answer = lookup.connect(settings).call(
        "GET", "/report", query={"by": by, "since": since, "until": until, "team": team}
    )
    if as_json:
        click.echo(dumps(answer, indent=True))
    elif as_csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([*groups, *AMOUNTS])
        writer.writerows(_csv_row(row, groups) for row in answer["rows"])
    else:
        click.echo(_table(answer["rows"], groups) if answer["rows"] else "No turns in that time.")
        if answer["cache_advice"]:
            click.echo(f"\n{answer['cache_advice']}")


def _csv_row(row: View, groups: Sequence[str]) -> list[object]:
    names = [row[group] if group == "day" else _as_text(row[group] or "") for group in groups]
    return [*names, *(f"{row[key]:.9f}".rstrip("0").rstrip(".") if "_usd" in key else row[key] for key in AMOUNTS)]


def _as_text(name: str) -> str:
    """A spreadsheet takes a cell that starts with a sign or a digit for a formula, a number or a date.

    Where its separator is the semicolon, a cell may also start after one.
    """
    cells = name.split(";")
    return ";".join(cell if not cell or cell[0].isalpha() else f"'{cell}" for cell in cells)


def _table(rows: Sequence[View], groups: Sequence[str]) -> str:
    rare = [key for key in _RARE if any(row[key] for row in rows)]

    def amounts(row: View) -> list[str]:
        others = [short(row[key], "cost") if "_usd" in key else f"{row[key]:,}" for key in ("stops", *rare)]
        return [f"{row['turns']:,}", f"{row['tokens']:,}", _cost(row), *others]

    lines = [[*(row[group] or "-" for group in groups), *amounts(row)] for row in rows]
    if len(rows) > 1:
        total = {key: sum(row[key] for row in rows) for key in AMOUNTS}
        lines.append(["TOTAL", *[""] * (len(groups) - 1), *amounts(total)])
    headers = [name.upper() for name in (*groups, "turns", "tokens", "cost", "stops")] + [_RARE[key] for key in rare]
    return table(lines, headers, ["left"] * len(groups) + ["right"] * (len(headers) - len(groups)))


def _cost(row: View) -> str:
    """No price must not look like no cost."""
    known = short(row["cost_usd"], "cost")
    return known if not row["unpriced_turns"] else f">{known}" if row["cost_usd"] else "no price"
