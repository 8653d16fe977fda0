"""`turnstop demo`."""

import asyncio
import contextlib
import os

import click

from turnstop.demo.once import run_once
from turnstop.demo.page import run_for_page
from turnstop.demo.report import report


@click.command()
@click.option("--ui", is_flag=True, help="Keep running, with live, paused and stopped runs to try the page on.")
def demo(ui: bool) -> None:
    """Watch each limit stop a scripted agent. Needs no key or network."""
    # Keep the demo's traffic on loopback, whatever HTTP proxy the environment names.
    os.environ["no_proxy"] = "*"
    click.echo("Scripted agents are calling a scripted provider through a real turnstop proxy.\n")
    if ui:
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(run_for_page(_show_link))
    else:
        click.echo(report(asyncio.run(run_once())))
        click.echo("\nTo grant a paused agent more in your browser, run `turnstop demo --ui`.", nl=False)
    click.echo("\nTo guard your own agent, run `turnstop serve` and use http://127.0.0.1:8787 as its base URL.")


def _show_link(link: str) -> None:
    click.echo(f"Two of them pause at a limit and wait for you. Open this link; Ctrl-C ends the demo.\n\n  {link}")
