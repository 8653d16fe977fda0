"""Run the real `turnstop exec` in a folder of its own, on agents that are shell scripts."""

import asyncio
import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE

EXEC = [sys.executable, "-m", "turnstop", "exec"]
FIX, DIE, IDLE = "touch fixed", "kill -KILL $$", "true"
FIXED = ("--check", "test -e fixed")
# Each leaves pids in `pids`. The stubborn child ignores SIGTERM; the daemon has its own session and no parent.
CHILDREN = "sleep 300 & echo $! $$ >> pids;"
STUBBORN = "trap '' TERM; sleep 300 & echo $! >> pids; trap - TERM;"
DAEMON = "(setsid sh -c 'echo $$ >> pids; exec sleep 300' &); until test -s pids; do sleep 0.05; done"


@dataclass
class Done:
    status: int
    stdout: str
    stderr: str
    report: dict | None

    @property
    def verdict(self):
        return self.status, self.report["outcome"]

    @property
    def kinds(self):
        return [invocation["kind"] for invocation in self.report["invocations"]]

    @property
    def runs(self):
        return [invocation["run"] for invocation in self.report["invocations"]]

    def checks(self, index=-1):
        return {check["name"]: check for check in self.report["invocations"][index]["checks"]}


class Bench:
    def __init__(self, folder, provider):
        self.folder, self.provider, self.started = folder, provider, []
        for name in "turn", "chat":
            self.write(f"bin/{name}", f'#!/bin/sh\nexec {sys.executable} -IS {Path(__file__).parent}/{name}.py "$@"\n')
        self.env = {
            "HOME": str(folder / "home"),
            "PATH": f"{folder / 'bin'}:/usr/bin:/bin",
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "ANTHROPIC_BASE_URL": provider.url,
            "GOOGLE_GEMINI_BASE_URL": provider.url,
        }

    def write(self, name, content):
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        file.chmod(0o755)
        return name

    def read(self, name):
        return (self.folder / name).read_bytes().decode()

    def agent(self, *steps, name="agent"):
        """The words of an agent that notes its prompt, then runs its next step; the last step repeats."""
        cases = "".join(f"{number}) {step}\n;;\n" for number, step in enumerate(steps[:-1]))
        note = f'mkdir -p {name}.prompts; n=$(($(ls {name}.prompts | wc -l))); printf %s "$1" > {name}.prompts/$n'
        self.write(f"bin/{name}", f"#!/bin/sh\n{note}\ncase $n in\n{cases}*) {steps[-1]}\n;;\nesac\n")
        return [name, "{prompt}"]

    def prompts(self, name="agent"):
        return [file.read_bytes().decode() for file in sorted(self.folder.glob(f"{name}.prompts/*"))]

    def contract(self, *checks):
        return "--contract", self.write("contract.json", json.dumps({"checks": checks}))

    def survivors(self):
        pids = self.read("pids").split()
        assert pids
        return [pid for pid in map(int, pids) if _exists(pid)]

    async def start(self, *words, stdin=DEVNULL, stderr=PIPE):
        streams = {"stdin": stdin, "stdout": PIPE, "stderr": stderr}
        process = await asyncio.create_subprocess_exec(
            *EXEC, "--report", "report.json", *words, env=self.env, cwd=self.folder, start_new_session=True, **streams
        )
        self.started.append(process)
        return process

    async def finish(self, process, stdin=None):
        stdout, stderr = await asyncio.wait_for(process.communicate(stdin), 90)
        assert b"Traceback" not in stderr, stderr.decode()
        return Done(process.returncode, stdout.decode(), stderr.decode(), self.report())

    def report(self):
        return json.loads(self.read("report.json")) if (self.folder / "report.json").exists() else None

    async def exec(self, *words):
        return await self.finish(await self.start(*words))

    async def task(self, steps, *flags):
        return await self.exec("--task", "Fix it", *flags, "--", *self.agent(*steps))

    async def appears(self, name):
        await until((self.folder / name).exists)


async def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        await asyncio.sleep(0.05)


def _exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
