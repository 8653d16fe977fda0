"""The `turnstop` command. Each subcommand is imported when it is used, so none pays for the others at start-up."""

import functools
import gc
import importlib
from types import ModuleType
from typing import Any

import click

from turnstop import __version__
from turnstop.errors import SetupError, StoreError

# Each command's place in this package, and its line in the help, which therefore imports none of them.
COMMANDS = {
    "setup": ("setup:setup", "Keep the proxy always on, and put your agents behind it."),
    "status": ("status:status", "Show whether the proxy runs, which agents use it, and what today has cost."),
    "serve": ("serve:serve", "Run the proxy."),
    "demo": ("demo:demo", "Watch each limit stop a scripted agent."),
    "exec": ("exec:exec_command", "Run an agent under limits, check its work and let it repair."),
    "runs": ("runs:runs", "List runs, newest first, or show one with its turns."),
    "stop": ("control:stop", "Stop a run, and cut its turns in flight."),
    "resume": ("control:resume", "Lift a stop or a pause, and allow more."),
    "budgets": ("budgets:budgets", "List the budgets, fullest first."),
    "decisions": ("decisions:decisions", "List who stopped, resumed or granted what."),
    "keys": ("keys:keys", "Issue, list and revoke keys for agents and people."),
    "ui": ("ui:ui", "Open the page that shows the runs."),
    "report": ("report:report", "Sum turns, tokens, dollars and stops over whole days."),
    "reload": ("reload:reload", "Make a running proxy read its settings and key files again."),
    "suggest": ("suggest:suggest", "Propose limits from the runs seen so far."),
    "config": ("config:config", "Check the settings and print those in force, without secrets."),
}


@functools.cache
def _load(module: str) -> ModuleType:
    """What imports make lasts to the end. Looking for garbage in it would take a third of a command's time."""
    gc.disable()
    try:
        return importlib.import_module(f"turnstop.cli.{module}")
    finally:
        gc.freeze()
        gc.enable()


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(_load(module), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (SetupError, StoreError) as error:
            click.echo(f"turnstop: {error}", err=True)
            ctx.exit(2)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="turnstop")
def main() -> None:
    """Stop AI agents that take too many turns, tokens, dollars or minutes, or that repeat themselves."""
