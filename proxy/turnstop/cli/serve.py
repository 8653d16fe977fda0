"""`turnstop serve`."""

import asyncio
import contextlib
import ctypes
import gc
import resource
import signal
import sys

import click

from turnstop.cli.options import with_settings
from turnstop.server.app import App
from turnstop.settings.schema import Settings
from turnstop.telemetry.log import EventLog

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@click.command()
@with_settings()
def serve(settings: Settings) -> None:
    """Run the proxy.

    Each flag is also a key in the settings file (max_turns) and a variable (TURNSTOP_MAX_TURNS). `off` lifts a limit.
    """
    with contextlib.suppress(ValueError, OSError):  # each stream takes two sockets, and the usual limit is 1,024
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _keep_freed_memory()
    with (
        open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as output,
        contextlib.closing(EventLog(output)) as log,
    ):
        asyncio.run(_serve(settings, log))


def _keep_freed_memory() -> None:
    """Stop glibc from returning each large body's pages, which the next request would fault in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            mallopt(option, 32 << 20)


async def _serve(settings: Settings, log: EventLog) -> None:
    proxy, ending = App(settings, [log]), asyncio.Event()

    def end(number: int) -> None:
        if ending.is_set() and number == signal.SIGINT:
            proxy.drain_seconds = 0
        ending.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, end, number)
    async with proxy:
        gc.freeze()  # what start-up made stays for good, and need not be looked through again
        gc.set_threshold(10_000)  # turns leave no cycles behind, so frequent passes find nothing
        observing = "" if settings.enforcing else "; observing only"
        click.echo(f"turnstop: listening on {proxy.url}; admin on {proxy.admin_url}{observing}", err=True)
        await ending.wait()
        click.echo("turnstop: letting turns in flight finish; Ctrl-C again cuts them", err=True)
