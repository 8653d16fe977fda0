"""`turnstop exec`: read the flags into a plan, and hand it to the supervisor."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path

import click
import uvloop
from click.core import ParameterSource

from turnstop.cli.options import with_settings
from turnstop.errors import SetupError
from turnstop.limits.budgets.payer import Payer
from turnstop.settings import values
from turnstop.settings.budgets import label, payer_value
from turnstop.settings.load import load_settings, read_yaml
from turnstop.settings.schema import Settings
from turnstop.supervisor.contract import load_checks
from turnstop.supervisor.messages import say, unblocked_errors, warn
from turnstop.supervisor.plan import LONGEST_TIMEOUT, Plan, read_task, split_fallback
from turnstop.supervisor.session import supervise
from turnstop.telemetry.output import fill_closed_descriptors

_FILE = click.Path(path_type=Path, readable=False)
_DEFAULTS = {"max_duration": "off"}
_DEFAULT_TIMEOUT, _DEFAULT_DEADLINE = 30 * 60.0, 2 * 3600.0


def _load(given: Mapping[str, object], file: Path | None) -> Settings:
    """The preset in the user's own file is for a person at the keys, and would lift a job's limits."""
    in_file = read_yaml(file) if file else {}
    if not click.get_current_context().params["config"]:
        in_file.pop("preset", None)
    return load_settings({**in_file, **given}, defaults=_DEFAULTS)


def _timeout(text: str) -> float:
    return values.above_zero(values.or_off(values.duration)(text)) or math.inf


def _unattended_timeout(given: float | None) -> float:
    if given and given > LONGEST_TIMEOUT:
        say(f"--timeout is clamped to {values.show_duration(LONGEST_TIMEOUT)}")
    return min(given or _DEFAULT_TIMEOUT, LONGEST_TIMEOUT)


def _check_interactive(context: click.Context, settings: Settings) -> None:
    def given(*names: str) -> list[str]:
        chosen = [name for name in names if context.get_parameter_source(name) is not ParameterSource.DEFAULT]
        return [f"--{name.replace('_', '-')}" for name in chosen]

    if flags := given("task", "task_file", "check", "contract", "fallback"):
        raise SetupError(f"--interactive runs CMD once, for a person, and takes no {' or '.join(flags)}")
    if settings.force_run:
        raise SetupError("--interactive gives each prompt a run of its own, and takes no force_run")
    for flag in given("repair_invokes", "transient_retries"):
        warn(f"{flag} has no effect, since --interactive runs CMD once")


class _Exec(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reject words before `--`. Otherwise `--check make test -- agent` would run `test` as the agent."""
        after = args[args.index("--") + 1 :] if "--" in args else args.copy()
        rest = super().parse_args(ctx, args)
        if len(command := list(ctx.params["command"] or ())) > len(after):
            ctx.fail(f"{command[0]!r} stands before `--` and is no flag's value; put a value with spaces in quotes")
        return rest


@click.command("exec", cls=_Exec, context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option(
    "--interactive", is_flag=True, help="A person is at the keys: one run for each prompt, and no default time limit."
)
@click.option("--task", metavar="TEXT", help="Replaces {prompt} in CMD; with no {prompt}, goes to its standard input.")
@click.option("--task-file", type=_FILE, metavar="FILE", help="Read the task from a file.")
@click.option("--check", multiple=True, metavar="CMD", help="A shell command that must exit 0. May be repeated.")
@click.option("--contract", type=_FILE, metavar="FILE", help="A YAML file of checks and baselines.")
@click.option(
    "--repair-invokes", type=values.count, default="2", metavar="N", help="Fresh invocations after red checks."
)
@click.option(
    "--transient-retries", type=values.count, default="1", metavar="N", help="Fresh invocations after CMD died."
)
@click.option(
    "--timeout", type=_timeout, metavar="D", help="Time per invocation, pauses aside; 1h at most.  [default: 30m]"
)
@click.option("--fallback", multiple=True, metavar="'CMD...'", help="The next agent to try. May be repeated.")
@click.option(
    "--user",
    type=payer_value,
    default="",
    show_default=False,
    metavar="NAME",
    help="Whose job this is, for budgets and the report.",
)
@click.option(
    "--label", "labels", type=label, multiple=True, metavar="NAME=VALUE", help="A label of this job. May be repeated."
)
@click.option("--report", type=_FILE, metavar="FILE", help="Write the outcome and each invocation here, as JSON.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- CMD...")
@with_settings(defaults=_DEFAULTS, load=_load)
def exec_command(
    settings: Settings,
    command: tuple[str, ...],
    interactive: bool,
    task: str | None,
    task_file: Path | None,
    check: tuple[str, ...],
    contract: Path | None,
    repair_invokes: int,
    transient_retries: int,
    timeout: float | None,
    fallback: tuple[str, ...],
    user: str,
    labels: tuple[tuple[str, str], ...],
    report: Path | None,
) -> None:
    """Run an agent under limits, check its work and let it repair.

    CMD runs behind a private proxy. The base URL variables point at it, and so does {base_url} in CMD's words.
    --session-deadline is one clock, from the start, for every invocation, check and fallback, and is 2h by
    default. --listen, --admin-listen and --client-token are not used.

    Exit status: 0 passed, 1 failed, 2 wrong usage, 3 stopped by a limit or the deadline, 4 agent unavailable.
    """
    context = click.get_current_context()
    fill_closed_descriptors()
    context.with_resource(unblocked_errors())
    if interactive:
        _check_interactive(context, settings)
    elif "session_deadline" not in settings.model_fields_set:
        settings = settings.model_copy(update={"session_deadline": _DEFAULT_DEADLINE})
    checks = load_checks(contract, check)
    plan = Plan(
        agents=(command, *map(split_fallback, fallback)),
        task=read_task(task, task_file),
        checks=checks,
        repairs=repair_invokes if checks else 0,
        retries=transient_retries,
        timeout=(timeout or math.inf) if interactive else _unattended_timeout(timeout),
        report=report and report.absolute(),
        interactive=interactive,
        config=context.params["config"],
        payer=Payer(user, {name: value for name, value in labels if value}),
    )
    sys.exit(uvloop.run(supervise(plan, settings)))
