"""Traffic for the Compose `demo` profile: serve the scripted provider, and run every agent over and over."""

import asyncio
import contextlib
import itertools
import secrets
import signal
from collections.abc import Sequence

import click
from aiohttp import ClientError, ClientSession

from turnstop.demo.agent import Target, run_agent
from turnstop.demo.provider import scripted_provider
from turnstop.demo.scripts import MISHAPS, SCRIPTS, Script
from turnstop.settings.values import ListenAddress, address

_TURNS_OF_REST = 20


@click.command()
@click.option("--listen", type=address, required=True, help="Where the provider listens: the proxies' upstream.")
@click.option("--proxy", "proxies", type=(str, str), multiple=True, required=True, metavar="URL ADMIN_URL")
@click.option("--admin-token", required=True)
@click.option("--pace", default=1.5, help="About how many seconds a turn takes.")
def main(listen: ListenAddress, proxies: Sequence[tuple[str, str]], admin_token: str, pace: float) -> None:
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_keep_busy(listen, [Target(url, admin_url, admin_token) for url, admin_url in proxies], pace))


async def _keep_busy(listen: ListenAddress, targets: Sequence[Target], pace: float) -> None:
    async with scripted_provider(listen, pace), ClientSession() as http:
        pairs = itertools.product(targets, (*SCRIPTS, *MISHAPS))
        agents = asyncio.gather(*(_repeat(http, target, script, pace) for target, script in pairs))
        # A container's first process gets no default handler.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, agents.cancel)
        await agents


async def _repeat(http: ClientSession, target: Target, script: Script, pace: float) -> None:
    while True:
        try:
            # A named run stays open after its final answer, and finished ones would fill the dashboards for an hour.
            await run_agent(http, target, script, f"/s/{script.name}-{secrets.token_hex(4)}", pace)
        except ClientError as error:
            click.echo(f"{script.name} could not use {target.url}: {error}", err=True)
        await asyncio.sleep(_TURNS_OF_REST * pace)


if __name__ == "__main__":
    main()
