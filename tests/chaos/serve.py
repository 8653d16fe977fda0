"""`turnstop serve`, which on SIGUSR1 also writes how many asyncio tasks it has to the file `tasks`."""

import asyncio
import runpy
import signal
from pathlib import Path


def write_task_count(*_):
    Path("tasks.part").write_text(str(len(asyncio.all_tasks())))
    Path("tasks.part").rename("tasks")


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, write_task_count)
    runpy.run_module("turnstop", run_name="__main__")
