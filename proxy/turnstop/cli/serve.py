"""`turnstop serve`."""

import asyncio
import contextlib
import ctypes
import gc
import io
import resource
import signal
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, cast

import click
import uvloop

from turnstop.cli.options import with_settings
from turnstop.errors import SetupError
from turnstop.server.app import App
from turnstop.settings import places
from turnstop.settings.load import load_settings
from turnstop.settings.schema import Settings
from turnstop.telemetry.log import EventLog
from turnstop.telemetry.output import QueuedOutput, fill_closed_descriptors

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@click.command()
@with_settings()
def serve(settings: Settings) -> None:
    """Run the proxy.

    Each flag is also a key in the settings file (max_turns) and a variable (TURNSTOP_MAX_TURNS). `off` lifts a limit.
    SIGHUP reads the settings file and the key files again. SIGUSR2 ends the proxy once no turn is in flight.
    """
    fill_closed_descriptors()
    with contextlib.suppress(ValueError, OSError):  # each stream takes two sockets, and the usual limit is 1,024
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _keep_freed_memory()
    with (  # no write may block the event loop
        io.TextIOWrapper(cast(BinaryIO, QueuedOutput(2)), errors="backslashreplace", write_through=True) as errors,
        contextlib.redirect_stderr(errors),
        QueuedOutput(1) as output,
        contextlib.closing(EventLog(cast(BinaryIO, output))) as log,
    ):
        uvloop.run(_serve(settings, _settings_reader(click.get_current_context().params), log))


def _settings_reader(options: Mapping[str, Any]) -> Callable[[], Settings]:
    """Reads the file again. Flags and variables still beat it."""
    given = {key: value for key in Settings.model_fields if (value := options.get(key)) is not None}
    file = options["config"] or places.existing_settings_file()
    began_empty = file and file.is_file() and not file.stat().st_size

    def read() -> Settings:
        # A used pipe, or a file that a failed write left empty, would remove every team and token.
        with contextlib.suppress(OSError):  # loading names the cause
            if file and not began_empty and not file.stat().st_size:
                raise SetupError(f"{file} is now empty, or is not a regular file; for the defaults, write {{}} in it")
        return load_settings(given, file)

    return read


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


async def _end_when_idle(asked: asyncio.Event, proxy: App, ending: asyncio.Event) -> None:
    """For an upgrade, which must cut no turn and end no pause."""
    await asked.wait()
    while proxy.runtime.reservations.unsettled or proxy.runtime.paused.runs():
        await asyncio.sleep(0.25)
    ending.set()


async def _serve(settings: Settings, read_settings: Callable[[], Settings], log: EventLog) -> None:
    proxy, ending, hung_up = App(settings, [log], read_settings=read_settings), asyncio.Event(), asyncio.Event()

    def end(number: int) -> None:
        if ending.is_set() and number == signal.SIGINT:
            proxy.drain_seconds = 0
        ending.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, end, number)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, (outdated := asyncio.Event()).set)
    async with proxy:
        gc.freeze()  # what start-up made stays for good, and need not be looked through again
        gc.set_threshold(10_000)  # turns leave no cycles behind, so frequent passes find nothing
        observing = "" if settings.enforcing else "; observing only"
        click.echo(f"turnstop: listening on {proxy.url}; admin on {proxy.admin_url}{observing}", err=True)
        tasks = [*map(asyncio.create_task, (_reload_when(hung_up, proxy), _end_when_idle(outdated, proxy, ending)))]
        await ending.wait()
        for task in tasks:
            task.cancel()
        click.echo("turnstop: letting turns in flight finish; Ctrl-C again cuts them", err=True)
