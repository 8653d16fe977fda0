"""`turnstop setup`."""

import contextlib
import fcntl
import math
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import click

from turnstop.cli.options import refuse_when_unattended, with_settings
from turnstop.cli.output import Failure, warn
from turnstop.cli.remote import Remote
from turnstop.errors import SetupError
from turnstop.laptop import plan as plans
from turnstop.laptop import service as services
from turnstop.laptop.formats import UnreadableError
from turnstop.laptop.journal import Change, Journal
from turnstop.laptop.plan import Plan
from turnstop.settings import places, values
from turnstop.settings.schema import Settings

_START_SECONDS = 30
_ANSWER_SECONDS = 5
_SHOWN = ("listen", "admin_listen", "max_cost_usd", "pause_for")


def _daily(text: str) -> float | None:
    """None leaves the budget as it is, and infinity takes it away."""
    if not text.strip():
        return None
    return math.inf if (dollars := values.or_off(values.dollars)(text)) is None else dollars


def _asked_daily(text: str) -> float | None:
    try:
        return _daily(text)
    except ValueError as error:
        raise click.UsageError(str(error)) from None  # it asks again


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Ask nothing.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@click.option("--undo", is_flag=True, help="Stop the service, and take back what setup changed.")
@click.option("--daily-usd", type=_daily, metavar="X", help="Allow all agents together this many US dollars a day.")
@with_settings(listed=_SHOWN, load=lambda given, file: given)
def setup(settings: Mapping[str, object], yes: bool, dry_run: bool, undo: bool, daily_usd: float | None) -> None:
    """Keep the proxy always on, and put your agents behind it.

    It finds Claude Code, Codex, Gemini CLI and opencode, shows its plan, and asks before it changes anything. Any flag
    of `serve` is written into the settings file.
    """
    refuse_when_unattended()
    given, named = settings, click.get_current_context().params["config"]
    file, manager = (named or places.settings_file()).absolute(), services.available()
    service = manager(file, places.state_folder(), os.environ)
    if undo:
        _undo(service, dry_run)
        return
    plan = plans.make(file, given, daily_usd, service, Journal(places.journal_file()))
    if plan.running and not plan.changes and _answers(plan.settings):
        click.echo(f"Nothing to change: the proxy runs at {plan.proxy}.")
    else:
        _show(plan)
        if dry_run:
            click.echo("\nNothing was changed.")
            return
        if not yes:
            click.confirm("\nGo ahead?", default=True, abort=True)
            if plan.first_time and daily_usd is None and sys.stdin.isatty():
                question = "US dollars a day for all agents together (Enter for no limit)"
                daily_usd = click.prompt(question, default="", show_default=False, value_proc=_asked_daily)
                plan = plans.make(file, given, daily_usd, service, Journal(places.journal_file()))
        with _journal() as journal:
            _carry_out(plan, service, journal)
    if not plan.settings.preset and {"max_turns", "max_duration"} - plan.settings.model_fields_set:
        warn(f"{places.short(file)} has no preset, and the defaults cut long prompts; add --preset interactive")
    for survey in plan.agents:
        for gap in survey.gaps:
            warn(f"{survey.name} can still go around the proxy: {gap}")
        if survey.fault:
            warn(f"{survey.name} was left alone, and does not use the proxy: {survey.fault}")
    if any(survey.fault for survey in plan.agents):
        sys.exit(1)


def _show(plan: Plan) -> None:
    click.echo("turnstop setup will:")
    _show_changes("turnstop", plan.own)
    if plan.unit or not (plan.running and plan.changes):
        click.echo(f"\n  {plan.service[0].upper()}{plan.service[1:]}.")
    for survey in plan.agents:
        _show_changes(survey.name, survey.changes + survey.comforts)
    if not plan.agents:
        click.echo(f"\n  Change no agent, since it found none. Give yours the base URL {plan.proxy}.")


def _show_changes(owner: str, changes: Sequence[Change]) -> None:
    for file, of_file in groupby(changes, lambda change: change.file):
        click.echo(f"\n  {'Edit' if file.exists() else 'Write'} {places.short(file)}, for {owner}:")
        for change in (change for change in of_file if change.keys):
            click.echo(f"    {'.'.join(change.keys)} = {plans.shown(change)}")


@contextlib.contextmanager
def _journal() -> Iterator[Journal]:
    """One setup at a time."""
    try:
        places.state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(places.state_folder(), os.O_RDONLY)
    except OSError as error:
        raise SetupError(f"cannot use {places.state_folder()}: {error.strerror}") from None
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield Journal(places.journal_file())
    finally:
        os.close(folder)


def _carry_out(plan: Plan, service: services.Service, journal: Journal) -> None:
    before = len(journal.entries)
    try:
        _apply(journal, plan.own + plan.unit)
        if not (plan.running and not plan.unit and _reloads(plan.settings)):
            _restart(service, plan.settings)
    except (UnreadableError, SetupError, KeyboardInterrupt) as error:
        if not plan.running:
            service.stop()
        for file in reversed(journal.files):
            with contextlib.suppress(UnreadableError):
                journal.undo(file, since=before)
        if plan.running:  # agents depend on it
            service.stop()
            service.start()
        raise Failure(f"{str(error) or 'interrupted'}\nNo agent was changed.") from None
    for survey in plan.agents:
        try:
            _apply(journal, survey.changes + survey.comforts)
        except UnreadableError as error:
            survey.fault = str(error)
    behind = ", ".join(survey.name for survey in plan.agents if not (survey.fault or survey.gaps))
    click.echo(f"\nThe proxy runs at {plan.proxy}." + f" Behind it, from their next start: {behind}." * bool(behind))
    click.echo("`turnstop status` shows today's cost, and `turnstop setup --undo` takes all this back.")


def _apply(journal: Journal, changes: Sequence[Change]) -> None:
    by_file: Mapping[Path, list[Change]] = {change.file: [] for change in changes}
    for change in changes:
        by_file[change.file].append(change)
    for file, of_file in by_file.items():
        try:
            journal.apply(file, of_file)
        except UnreadableError as error:
            raise UnreadableError(f"{file}: {error}") from None


def _answers(settings: Settings) -> bool:
    try:
        Remote(settings, _ANSWER_SECONDS).call("GET", "/runs", query={"limit": "1"})
    except (Failure, SetupError):
        return False
    return True


def _reloads(settings: Settings) -> bool:
    """A reload cuts no turn."""
    try:
        return not Remote(settings).call("POST", "/reload")["needs_restart"]
    except (Failure, SetupError):
        return False


def _restart(service: services.Service, settings: Settings) -> None:
    service.stop()
    plans.check_free(settings)
    deadline = time.monotonic() + _START_SECONDS
    service.forget_log()
    service.start()
    while time.monotonic() < deadline and not service.has_failed():
        if _answers(settings):
            return
        time.sleep(0.1)
    raise SetupError(f"the proxy did not come up. The end of {service.log}:\n{service.log_end() or '(nothing)'}")


def _undo(service: services.Service, dry_run: bool) -> None:
    if not (Journal(places.journal_file()).entries or service.running):
        click.echo("Nothing to undo.")
        return
    if dry_run:
        listed = "".join(f"\n  {places.short(file)}" for file in Journal(places.journal_file()).files)
        click.echo(f"turnstop setup --undo would stop the proxy, and take back its changes to:{listed}")
        return
    with _journal() as journal:
        service.stop()
        for file in reversed(journal.files):
            try:
                if journal.undo(file):
                    click.echo(f"{'Restored' if file.exists() else 'Removed'} {places.short(file)}")
                elif file.exists():
                    click.echo(f"Kept {places.short(file)}, as you have changed it")
            except UnreadableError as error:
                warn(f"{file} was left alone: {error}. Mend it, and run `turnstop setup --undo` again")
        history = places.short(places.state_folder())
        click.echo(f"The proxy is stopped; start your agents again. Its history stays in {history}.")
        if journal.entries:
            sys.exit(1)
