"""`turnstop status` in full: what the proxy says of itself, and what the agents' files say of them."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from turnstop import __version__
from turnstop.cli.output import Failure
from turnstop.cli.remote import NoProxy, Remote
from turnstop.cli.status_line import today
from turnstop.cli.tables import table
from turnstop.digest import printable
from turnstop.errors import SetupError
from turnstop.laptop import agents
from turnstop.laptop.addresses import Addresses
from turnstop.laptop.agents import Survey
from turnstop.laptop.journal import Journal
from turnstop.laptop.service import Service
from turnstop.limits.views import View
from turnstop.settings import places
from turnstop.settings.load import load_settings, read_yaml
from turnstop.settings.schema import Settings
from turnstop.settings.values import show_duration

Row = tuple[str, str]
_PATIENCE_SECONDS = 3


def report(given: Mapping[str, str], named: Path | None) -> None:
    file = named or places.existing_settings_file()
    variables = {key: value for key in Settings.model_fields if (value := os.environ.get(f"TURNSTOP_{key.upper()}"))}
    settings, view = load_settings(variables | dict(given), file), None
    try:
        view = Remote(settings, _PATIENCE_SECONDS).call("GET", "/status")
        settings = settings.model_copy(update={"listen": load_settings({"listen": view["listen"]}).listen})
        rows = list(_of_the_proxy(view))
    except (Failure, SetupError) as error:
        down = isinstance(error, NoProxy)
        rows = [("Proxy", f"not running: {error}"), ("", _how_to_start())] if down else [("Proxy", str(error))]
    written = (entry.new for entry in Journal(places.journal_file()).entries if entry.file != str(file))
    for survey in agents.surveys(os.environ, Addresses(settings, written)):
        rows += _labelled(survey.name, list(_of_an_agent(survey, up=bool(view))))
    if file:
        overridden = [key for key in variables if key in read_yaml(file)]
        notes = [f"the variable TURNSTOP_{key.upper()} overrides its {key} in this shell" for key in overridden]
        rows += _labelled("Settings", [places.short(file), *notes])
    click.echo(table([[label, printable(text, 2000)] for label, text in rows], []))
    sys.exit(0 if view else 1)


def _labelled(label: str, lines: list[str]) -> list[Row]:
    return [(label if number == 0 else "", line) for number, line in enumerate(lines)]


def _how_to_start() -> str:
    service = Service(places.settings_file(), places.state_folder(), {})
    if service.running:
        return f"its service runs, so see {places.short(service.log)}"
    return "to start it and keep it on, run `turnstop setup`"


def _of_the_proxy(view: View) -> Iterator[Row]:
    observing = ", observing only" * (view["mode"] == "observe")
    older = f"; this command is {__version__}" * (view["version"] != __version__)
    yield "Proxy", f"running at http://{view['listen']}{observing} (version {view['version']}{older})"
    day = view["today"]
    unpriced = f", and {day['unpriced_turns']:,} had no price" * bool(day["unpriced_turns"])
    yield "Today", f"{today(view)}, in {day['turns']:,} turns{unpriced}"
    for plan in view["plans"]:
        if shares := [_share(window) for window in plan["windows"]]:
            yield f"{plan['name']} plan", "; ".join(shares)
    if held := view["held"]:
        yield "Stopped", f"everything, by {held['reason']}. {held['remedy']}"
    yield from _labelled("Waiting", [each.removeprefix("turnstop: ") for each in view["waiting"]] or ["nothing"])


def _share(window: View) -> str:
    left = window["resets_at"] and max(60, round((window["resets_at"] - time.time()) / 60) * 60)
    resets = f", which starts again in {show_duration(left)}" if left else ""
    return f"{window['used']:.0%} of the {window['name']} limit{resets}"


def _of_an_agent(survey: Survey, up: bool) -> Iterator[str]:
    if survey.fault:
        yield f"cannot be set up: {survey.fault}"
    elif survey.changes:
        change = survey.changes[0]
        where = f"{'.'.join(change.keys)} in {places.short(change.file)}"
        yield f"goes around the proxy: {where} does not point at it. Run `turnstop setup`"
    elif not survey.gaps:
        yield "points at the proxy" + ("" if up else ", so its calls fail until that runs")
    yield from (f"goes around the proxy: {gap}" for gap in survey.gaps)
    yield from survey.remarks
