"""`turnstop suggest`."""

from collections.abc import Iterable

import click

from turnstop.cli import suggestion
from turnstop.cli.local import Local, store_exists
from turnstop.cli.options import with_control_settings
from turnstop.cli.output import warn
from turnstop.cli.remote import NoProxy, Remote
from turnstop.cli.suggestion import Measure, Suggestion
from turnstop.cli.tables import short, table
from turnstop.limits.views import View
from turnstop.settings import state
from turnstop.settings.schema import Settings
from turnstop.stores.opening import IN_MEMORY

_SPREAD = {"median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}


@click.command()
@with_control_settings
def suggest(settings: Settings) -> None:
    """Propose limits from the runs seen so far.

    It reads the store that `store` names. With none named it asks the running proxy, or else reads the default store.
    """
    found = suggestion.suggest(_runs(settings))
    click.echo(_introduction(found))
    if found.measures:
        click.echo(_proposal(found))
    if found.cache_advice:
        click.echo(f"\n{found.cache_advice}")


def _runs(settings: Settings) -> Iterable[View]:
    if not settings.store or settings.store in IN_MEMORY:
        try:
            (remote := Remote(settings)).check()
        except NoProxy:
            if settings.store:
                raise
        else:
            return remote.runs()
    if store_exists(settings):
        return Local(settings).runs()
    warn(f"there is no store at {state.store_location(settings)}")
    return []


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
    spread = table(rows, ["", *_SPREAD])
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
