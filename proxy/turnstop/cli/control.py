"""`turnstop runs`, `stop` and `resume`."""

from collections.abc import Callable
from itertools import islice

import click

from turnstop.apis.lenient_json import dumps
from turnstop.cli import tables
from turnstop.cli.options import Command, with_settings
from turnstop.cli.remote import Remote, path_of
from turnstop.limits.views import STATES, View
from turnstop.settings.schema import Settings

_SHOWN = 50
_with_admin_settings = with_settings(shown=("admin_listen", "admin_token"))


@click.command()
@click.argument("run", metavar="[ID]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as the control API gives it.")
@click.option("--state", type=click.Choice(STATES), help="Only runs in this state.")
@click.option("--session", metavar="ID", help="Only runs of this session.")
@_with_admin_settings
def runs(settings: Settings, run: str | None, as_json: bool, state: str | None, session: str | None) -> None:
    """List a running proxy's runs, newest first, or show one."""
    remote = Remote(settings)
    if run is not None:
        view = remote.call("GET", path_of("run", run))
        click.echo(dumps(view, indent=True) if as_json else tables.details_of(view))
    elif as_json:
        click.echo(dumps({"runs": list(remote.runs(state=state, session=session)), "next": None}, indent=True))
    else:
        found = list(islice(remote.runs(_SHOWN + 1, state=state, session=session), _SHOWN + 1))
        click.echo(tables.list_of(found[:_SHOWN]) if found else "No runs.")
        if len(found) > _SHOWN:
            click.echo(f"turnstop: these are the newest {_SHOWN}; --json lists them all", err=True)


def _on_a_scope(verb: str) -> Callable[[Command], click.Command]:
    def decorate(command: Command) -> click.Command:
        command = _with_admin_settings(command)
        command = click.option("--all", "everything", is_flag=True, help=f"{verb} everything in the store.")(command)
        command = click.option("--session", metavar="ID", help=f"{verb} this session, with all its runs.")(command)
        return click.command()(click.argument("run", metavar="[ID]", required=False)(command))

    return decorate


@_on_a_scope("Stop")
def stop(settings: Settings, run: str | None, session: str | None, everything: bool) -> None:
    """Stop a run, and cut its turns in flight."""
    what, view = _act("stop", settings, run, session, everything)
    click.echo(f"Stopped {what}.")
    if view["mode"] == "observe":
        click.echo("turnstop: this proxy only observes, so it will refuse nothing", err=True)


@_on_a_scope("Resume")
def resume(settings: Settings, run: str | None, session: str | None, everything: bool) -> None:
    """Lift a run's stop, and give it its allowance and clock afresh."""
    what, view = _act("resume", settings, run, session, everything)
    click.echo(f"Resumed {what}.")
    if view["state"] == "stopped":
        wider = view.get("stop_message") or "turnstop: all runs are stopped. To go on: turnstop resume --all"
        click.echo(f"turnstop: a wider stop still holds: {wider.removeprefix('turnstop: ')}", err=True)


def _act(action: str, settings: Settings, run: str | None, session: str | None, everything: bool) -> tuple[str, View]:
    if [run is not None, session is not None, everything].count(True) != 1 or "" in (run, session):
        raise click.UsageError("give one of a run's ID, --session ID or --all")
    kind, name = ("run", run) if run else ("session", session)
    view = Remote(settings).call("POST", f"{path_of(kind, name) if name else ''}/{action}")
    return f"{kind} {name}" if name else "everything", view
