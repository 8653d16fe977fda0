"""The `turnstop` command. Each subcommand is imported when it is used, so none pays for the others at start-up."""

import importlib
from typing import Any

import click

from turnstop import __version__
from turnstop.errors import SetupError, StoreError

COMMANDS = {
    "serve": "turnstop.cli.serve:serve",
    "demo": "turnstop.cli.demo:demo",
    "exec": "turnstop.cli.exec:exec_command",
    "runs": "turnstop.cli.runs:runs",
    "stop": "turnstop.cli.control:stop",
    "resume": "turnstop.cli.control:resume",
    "ui": "turnstop.cli.ui:ui",
    "report": "turnstop.cli.report:report",
    "reload": "turnstop.cli.reload:reload",
    "suggest": "turnstop.cli.suggest:suggest",
    "config": "turnstop.cli.config:config",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(module), name)
        return command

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
