"""`turnstop stop` and `resume`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import click

from turnstop.apis.lenient_json import dumps
from turnstop.cli import budgets, lookup
from turnstop.cli.api import Api, Rejected
from turnstop.cli.local import Local
from turnstop.cli.options import Command, refuse_when_unattended, typed_flags, with_control_settings
from turnstop.cli.output import Failure, warn
from turnstop.limits import messages, words
from turnstop.limits.budgets.budget import LIMITS
from turnstop.limits.state.records import BUDGET
from turnstop.limits.views import View
from turnstop.server.control.calls import AMOUNTS, amount
from turnstop.settings.schema import Settings
from turnstop.settings.teams import lineage

_FLAGS = {unit: f"--{key.replace('_', '-')}" for key, (unit, _) in AMOUNTS.items()}


class Target(NamedTuple):
    api: Api
    kind: str  # run, session, team or all
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" if self.name else "everything"

    def post(self, action: str, body: bytes = b"") -> View:
        return self.api.call(
            "POST", f"/{self.kind}s/{{id}}/{action}" if self.name else f"/{action}", self.name, body=body
        )


def _target(
    settings: Settings, run: str | None, session: str | None, team: str | None, everything: bool, last: lookup.Last
) -> Target:
    named = [name for name in (run, session, team) if name is not None]
    if len(named) + everything != 1 or "" in named:
        raise click.UsageError("give one of a run's ID, --session ID, --team NAME or --all")
    if everything:  # a stop of the default store would lie in wait for every later `serve` and `exec`
        return Target(lookup.connect(settings, or_default_store=False), "all")
    if team:
        if isinstance(api := lookup.connect(settings), Local) and not settings.teams:
            raise Failure(f"there is no team {team} in this command's settings; give it the proxy's --config")
        return Target(api, "team", team)
    api, view = lookup.find(settings, kind := "run" if run else "session", named[0], last=last)
    return Target(api, kind, view["id"])


def _on_a_scope(verb: str) -> Callable[[Command], click.Command]:
    def decorate(command: Command) -> click.Command:
        seen = "Do nothing if its version, as `turnstop runs ID` shows it, is no longer N."
        command = click.option("--if-version", "version", type=click.IntRange(0), metavar="N", help=seen)(command)
        command = click.option("--all", "everything", is_flag=True, help=f"{verb} everything in the store.")(command)
        command = click.option("--team", metavar="NAME", help=f"{verb} this team, with its kinds of job.")(command)
        command = click.option("--session", metavar="ID", help=f"{verb} this session, with all its runs.")(command)
        return click.command()(click.argument("run", metavar="[ID]", required=False)(command))

    return decorate


@_on_a_scope("Stop")
@with_control_settings
def stop(
    settings: Settings, run: str | None, session: str | None, team: str | None, everything: bool, version: int | None
) -> None:
    """Stop a run, and cut its turns in flight.

    ID may be a unique start or end of an id, or `last` for the newest that is live.
    """
    target = _target(settings, run, session, team, everything, "live")
    view = target.post("stop", dumps({"version": version}))
    click.echo(f"Stopped {target}.")
    if view["mode"] == "observe":
        warn("this proxy only observes, so it will refuse nothing")


@_on_a_scope("Resume")
@click.option("--budget", metavar="NAME", help="Grant more of this budget. That of a team is TEAM~NAME.")
@click.option(
    "--for", "value", metavar="VALUE", help="The user, or the labels' values, whose allowance of it is meant."
)
@click.option("--turns", metavar="N", help="Allow this many more turns.")
@click.option("--tokens", metavar="N", help="Allow this many more tokens, such as 500k.")
@click.option("--cost-usd", metavar="X", help="Allow this many more US dollars.")
@click.option("--duration", metavar="D", help="Allow this much more time, such as 10m.")
@with_control_settings
def resume(
    settings: Settings,
    run: str | None,
    session: str | None,
    team: str | None,
    everything: bool,
    version: int | None,
    budget: str | None,
    value: str | None,
    **typed: str | None,
) -> None:
    """Lift a stop or a pause, and allow more.

    An amount is added to the limit, or to what is used if that is more. With none, a stop is lifted, and only a run
    or a session that its own limit stopped gets a fresh allowance. ID may be a unique start or end of an id, or `last`
    for the newest that is paused or stopped.
    """
    refuse_when_unattended()
    amounts = {key: amount(key, given) for key, given in typed.items() if given is not None}
    if budget or value is not None:
        if not (budget and amounts) or run or session or team or everything:
            raise click.UsageError("give --budget NAME with an amount, such as --cost-usd 5, and no other target")
        budgets.grant(settings, budget, value, amounts, version)
        return
    target = _target(settings, run, session, team, everything, "paused or stopped")
    view = target.post("resume", dumps({**amounts, "version": version}))
    click.echo(f"Resumed {target}.")
    if not amounts and target.kind in ("run", "session"):
        click.echo(
            "It has a fresh allowance." if view["decided"]["afresh"] else "Its counts and grants are as they were."
        )
    limit_keys = {LIMITS[key][1]: key for key in view["used"] if view["limits"][key] is not None}
    for unit in (AMOUNTS[key][0] for key in amounts):
        if key := limit_keys.get(unit):
            allowed, used = words.quantity(view["limits"][key], unit), words.number(view["used"][key], unit)
            click.echo(f"Now allowed: {allowed}, with {used} used ({key}).")
        else:
            owner = {"team": f"the window of {target}", "all": "the top-level window"}.get(target.kind, target)
            warn(f"{owner} has no limit on {unit}, so {_FLAGS[unit]} changed nothing")
    for obstacle in _obstacles(target, view):
        warn(messages.with_flags(obstacle, typed_flags()))


def _obstacles(target: Target, view: View) -> Iterator[str]:
    """What would still refuse the next turn."""
    if blocked := view["blocked"]:
        flag = f"--{blocked['scope']} {blocked['id'] or ''}".strip()
        wider = view.get("stop_message") or f"an operator's. To go on: turnstop resume {flag}"
        yield f"a wider stop still holds: {wider.removeprefix('turnstop: ')}"
    elif target.kind == "session" and view["run"]:
        with contextlib.suppress(Rejected):  # the run may have expired
            if own := target.api.call("GET", "/runs/{id}", view["run"])["stop_message"]:
                yield own
    if BUDGET in view["spent"] and not blocked:
        yield "a budget is still spent, and `turnstop budgets` shows which"
    for key in filter(LIMITS.__contains__, dict.fromkeys(view["spent"])):
        grant = f"{_flag(key, target, view)} {_FLAGS[LIMITS[key][1]]} AMOUNT"
        yield f"{key} is still spent. To allow more: turnstop resume {grant}"


def _flag(key: str, target: Target, view: View) -> str:
    """How to name the narrowest scope around the target in which this limit is spent."""
    scope = LIMITS[key][0]
    if scope == "run":
        return target.name
    if scope == "session":
        return f"--session {view.get('session') or target.name}"
    for team in lineage(target.name if target.kind == "team" else view.get("team") or ""):
        with contextlib.suppress(Rejected):  # a reload may have removed it
            if key in target.api.call("GET", "/teams/{id}", team)["spent"]:
                return f"--team {team}"
    return "--all"
