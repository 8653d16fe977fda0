"""A person's home folder, and `turnstop` run in it with an empty environment."""

import asyncio
import contextlib
import os
import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.support.agents import assert_isolated

PROXY = "http://127.0.0.1:8787"


@dataclass
class Laptop:
    """Its PATH has only what a test puts there, so this machine's service manager and agents are out of reach."""

    folder: Path
    python: str = sys.executable
    variables: dict = field(default_factory=dict)

    def __post_init__(self):
        self.home, self.work, self.bin = (self.folder / name for name in ("home", "work", "bin"))
        self.state = self.home / ".local/state/turnstop"
        for folder in (self.home, self.work, self.bin):
            folder.mkdir(exist_ok=True)

    @property
    def environment(self):
        return {"HOME": str(self.home), "PATH": str(self.bin)} | self.variables

    def write(self, name, text):
        (file := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
        return file

    def read(self, name):
        return (self.home / name).read_bytes().decode()

    def install(self, program, script=""):
        (self.bin / program).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / program).chmod(0o755)

    def snapshot(self):
        """Each file's bytes and mode, and each link's target, apart from the proxy's history."""
        found = (each for each in self.home.rglob("*") if not (each.is_dir() or each.is_relative_to(self.state)))
        return {
            each: each.readlink() if each.is_symlink() else (each.read_bytes(), each.stat().st_mode) for each in found
        }

    async def turnstop(self, *words, typed="", status=0, **variables):
        assert_isolated()
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *(self.python, "-m", "turnstop", *map(str, words)),
            env=self.environment | variables,
            cwd=self.work,
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await process.communicate(typed.encode()))[0].decode()
        assert process.returncode == status, output
        return output

    @property
    def keeper(self):
        return psutil.Process(int((self.state / "service.pid").read_text()))

    def end_service(self):
        with contextlib.suppress(FileNotFoundError, psutil.Error, ValueError):
            if str(self.state) in self.keeper.cmdline():
                os.killpg(self.keeper.pid, signal.SIGKILL)
