"""What the deployment tests share: the files under test, the tools that check them, and running a proxy."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import ClientSession
from ruamel.yaml import YAML

from tests.support.needs import ROOT, need

CONFIG = ROOT / "config"
DASHBOARDS = {file.stem: json.loads(file.read_text()) for file in sorted(ROOT.glob("grafana/dashboards/*.json"))}
TURNSTOP = [sys.executable, "-m", "turnstop"]
TURN = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}


def read_yaml(file):
    return YAML(typ="safe", pure=True).load(file)


def alert_rules():
    return [rule for group in read_yaml(CONFIG / "prometheus/alerts.yaml")["groups"] for rule in group["rules"]]


def panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def tool(name):
    """From `make deploy-tools`."""
    found = shutil.which(name, path=":".join(f"{ROOT}/.tools/{part}/bin" for part in ("deploy", "compose", "cluster")))
    need(found, f"{name}: run `make deploy-tools`")
    return found


def system_tool(name):
    found = shutil.which(name)
    need(found, f"{name} on the PATH")
    return found


def output_of(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def settings_in_force(environment, home):
    return read_yaml(output_of(*TURNSTOP, "config", env={**environment, "HOME": str(home)}))


async def until(condition, seconds=60):
    """The first true result of an async function, or its last false one."""
    deadline = time.monotonic() + seconds
    while not (result := await condition()) and time.monotonic() < deadline:
        await asyncio.sleep(0.2)
    return result


@asynccontextmanager
async def started(*argv, **options):
    """Ends the whole process group, so that a wrapper such as `unshare` leaves no child behind."""
    process = await asyncio.create_subprocess_exec(*argv, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


@dataclass(frozen=True)
class Served:
    process: asyncio.subprocess.Process
    url: str
    admin_url: str
    log: Path

    def events(self, kind):
        *whole_lines, _ = self.log.read_text().split("\n")
        return [event for event in map(json.loads, whole_lines) if event["event"] == kind]

    async def turn(self, run):
        """The status, and the reason if it was refused."""
        async with ClientSession() as http, http.post(f"{self.url}/r/{run}/v1/chat/completions", json=TURN) as reply:
            await reply.read()
            return reply.status, reply.headers.get("x-turnstop-reason")


@asynccontextmanager
async def serving(argv, log, **options):
    with log.open("w") as stdout:
        async with started(*argv, stdout=stdout, stderr=subprocess.PIPE, **options) as process:
            said = ""
            while not (ready := re.search(r"listening on (\S+); admin on ([^\s;]+)", said)):
                line = await process.stderr.readline()
                assert line, said
                said += line.decode()
            yield Served(process, *ready.groups(), log)
