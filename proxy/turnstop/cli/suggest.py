"""`turnstop suggest`."""

import contextlib
import time
from pathlib import Path

import click
from tabulate import tabulate

from turnstop.cli import suggestion
from turnstop.cli.options import with_settings
from turnstop.cli.remote import NoProxy, Remote
from turnstop.cli.suggestion import Measure, Suggestion
from turnstop.cli.tables import short
from turnstop.limits import views
from turnstop.limits.state.repository import Repository
from turnstop.settings import state
from turnstop.settings.schema import Settings
from turnstop.stores.base import Transaction
from turnstop.stores.opening import IN_MEMORY, open_store

_SPREAD = {"median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}


@click.command()
@with_settings(shown=("store", "admin_listen", "admin_token"))
def suggest(settings: Settings) -> None:
    """Propose limits from the runs seen so far.

    It reads the store that `store` names. With none named it asks the running proxy, or else reads the default store.
    """
    found = suggestion.suggest(_runs(settings))
    click.echo(_introduction(found))
    if found.measures:
        click.echo(_proposal(found))


def _runs(settings: Settings) -> list[views.View]:
    if settings.store in IN_MEMORY:
        return list(Remote(settings).runs())
    if not settings.store:
        with contextlib.suppress(NoProxy):
            return list(Remote(settings).runs())
    location = state.store_location(settings)
    if "://" not in location and not Path(location).expanduser().exists():  # opening would create the file
        click.echo(f"turnstop: there is no store at {location}", err=True)
        return []

    def read_all(transaction: Transaction) -> list[views.View]:
        repo = Repository(transaction, settings, time.time())
        runs, cursor = views.list_runs(repo, views.RunFilter(), None, 1000)
        while cursor:
            more, cursor = views.list_runs(repo, views.RunFilter(), cursor, 1000)
            runs += more
        return runs

    with contextlib.closing(open_store(location)) as store:
        try:
            return store.atomically(read_all, time.time(), writes=False)
        except store.faults as error:
            raise store.error(error) from None


def _introduction(found: Suggestion) -> str:
    counts = {"stopped": found.stopped, "still at work": found.unfinished, "one-shot calls": found.one_shot}
    left_out = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    lines = [f"Runs that finished: {found.finished}." + (f" Left out: {left_out}." if left_out else "")]
    if not found.measures:
        lines.append(f"That is too few to suggest limits from; it takes {suggestion.FEWEST_RUNS}.")
    if found.stopped:
        lines.append("A stopped run does not show what it needed. To learn that, run with `mode: observe` for a while.")
    return "\n".join(lines)


def _proposal(found: Suggestion) -> str:
    rows = [
        [measure.unit, *(short(measure.at(at), measure.unit) for at in _SPREAD.values())] for measure in found.measures
    ]
    spread = tabulate(rows, ["", *_SPREAD], tablefmt="plain", disable_numparse=True)
    priced = any(measure.unit == "cost" for measure in found.measures)
    return "\n".join(
        [
            f"\n{spread}",
            *([] if priced else ["Cost is left out: some turns used a model with no price. See `prices`."]),
            f"\n# {suggestion.HEADROOM:g} times the 99th percentile, rounded up",
            *(f"{measure.key}: {_as_typed(measure)}" for measure in found.measures),
            f"\nThese limits would have cut {found.cut} of the {found.finished} runs that finished.",
        ]
    )


def _as_typed(measure: Measure) -> str:
    return f"{measure.limit:.2f}" if measure.unit == "cost" else short(measure.limit, measure.unit)
