"""`turnstop serve`."""

import asyncio
import contextlib
import ctypes
import gc
import resource
import signal
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import click

from turnstop.cli.options import with_settings
from turnstop.errors import SetupError
from turnstop.server.app import App
from turnstop.settings.load import load_settings
from turnstop.settings.schema import Settings
from turnstop.telemetry.log import EventLog

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@click.command()
@with_settings()
def serve(settings: Settings) -> None:
    """Run the proxy.

    Each flag is also a key in the settings file (max_turns) and a variable (TURNSTOP_MAX_TURNS). `off` lifts a limit.
    SIGHUP reads the settings file and the key files again.
    """
    with contextlib.suppress(ValueError, OSError):  # each stream takes two sockets, and the usual limit is 1,024
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _keep_freed_memory()
    with (
        open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as output,
        contextlib.closing(EventLog(output)) as log,
    ):
        asyncio.run(_serve(settings, partial(_read_again, click.get_current_context().params), log))


def _read_again(options: Mapping[str, Any]) -> Settings:
    """Flags and variables still beat the file."""
    file = options["config"]
    if file and file.exists() and not file.is_file():  # a pipe would now be empty, and so lift all that it had set
        raise SetupError(f"{file} is not a regular file, so it cannot be read again")
    given = {key: value for key in Settings.model_fields if (value := options.get(key)) is not None}
    return load_settings(given, file)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each large body's pages, which the next request would fault in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            mallopt(option, 32 << 20)


async def _reload_when(asked: asyncio.Event, proxy: App) -> None:
    while await asked.wait():
        asked.clear()
        with contextlib.suppress(SetupError):  # the proxy has said why
            await proxy.reload()


async def _serve(settings: Settings, read_settings: Callable[[], Settings], log: EventLog) -> None:
    proxy, ending, hung_up = App(settings, [log], read_settings=read_settings), asyncio.Event(), asyncio.Event()

    def end(number: int) -> None:
        if ending.is_set() and number == signal.SIGINT:
            proxy.drain_seconds = 0
        ending.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, end, number)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
    async with proxy:
        gc.freeze()  # what start-up made stays for good, and need not be looked through again
        gc.set_threshold(10_000)  # turns leave no cycles behind, so frequent passes find nothing
        observing = "" if settings.enforcing else "; observing only"
        click.echo(f"turnstop: listening on {proxy.url}; admin on {proxy.admin_url}{observing}", err=True)
        reloads = asyncio.create_task(_reload_when(hung_up, proxy))
        await ending.wait()
        reloads.cancel()
        click.echo("turnstop: letting turns in flight finish; Ctrl-C again cuts them", err=True)
