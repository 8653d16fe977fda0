"""`turnstop status`. Claude Code runs `--line` every few seconds, so each form imports only what it needs."""

from pathlib import Path

import click


@click.command()
@click.option("--line", is_flag=True, help="Read Claude Code's status JSON on standard input, and print one line.")
@click.option("--config", envvar="TURNSTOP_CONFIG", type=Path, metavar="PATH", help="A YAML file of settings.")
@click.option("--admin-listen", envvar="TURNSTOP_ADMIN_LISTEN", metavar="VALUE", help="Where the proxy serves control.")
@click.option("--admin-token", envvar="TURNSTOP_ADMIN_TOKEN", metavar="VALUE", help="Bearer token for control.")
def status(line: bool, config: Path | None, **admin: str | None) -> None:
    """Show whether the proxy runs, which agents use it, what is waiting, and what today has cost.

    The exit status is 1 if the proxy does not answer, and with --line always 0.
    """
    given = {key: value for key, value in admin.items() if value}
    if line:
        from turnstop.cli.status_line import status_line

        click.echo(status_line(given, config))
    else:
        from turnstop.cli.status_report import report

        report(given, config)
