"""`turnstop demo`."""

import asyncio
import os

import click

from turnstop.demo.once import run_once
from turnstop.demo.report import report


@click.command()
def demo() -> None:
    """Watch each limit stop a scripted agent. Needs no key or network."""
    # Keep the demo's traffic on loopback, whatever HTTP proxy the environment names.
    os.environ["no_proxy"] = "*"
    click.echo("Scripted agents are calling a scripted provider through a real turnstop proxy.\n")
    click.echo(report(asyncio.run(run_once())))
    click.echo("\nTo guard your own agent, run `turnstop serve` and use http://127.0.0.1:8787 as its base URL.")
