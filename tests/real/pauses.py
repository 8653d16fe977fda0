"""A real agent that meets `max_turns` behind a real `turnstop serve`, which pauses it."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import aiohttp

from tests.real.trial import SIDE_ANSWER, Trial
from tests.support.agents import loopback_only, run
from tests.support.provider import Provider, Say
from turnstop.server.turn.admit import KEEP_ALIVE_SECONDS

PROGRAMS = ["claude", "codex", "gemini", "opencode"]
# Each trial has a network namespace of its own, so the default ports are free, and a restart keeps its address.
PROXY, ADMIN, TOKEN = "http://127.0.0.1:8787", "http://127.0.0.1:9787", "admin-token"
COMMANDS = ["1", "2", "3", "4"]
SERVE = """
import runpy, sys
from turnstop.server.turn import admit
admit.KEEP_ALIVE_SECONDS = float(sys.argv.pop(1))
runpy.run_module("turnstop", run_name="__main__")
"""


class PausedTrial(Trial):
    """Its `events` are the lines of the proxy's log, over all restarts."""

    def __init__(self, name, folder, pause_for, keep_alive=KEEP_ALIVE_SECONDS):
        super().__init__(name, folder)
        self._pause_for, self._keep_alive = pause_for, keep_alive
        self._paused = asyncio.Event()

    @asynccontextmanager
    async def paused(self, timeout=120):
        """Enter once the agent is paused. Leaving waits for the agent's end."""
        with loopback_only():
            async with Provider(self._script) as self.provider:
                await self._start_proxy()
                self.program = asyncio.create_task(run(self.agent.launch(self.folder, "Look around.", PROXY), timeout))
                pause = asyncio.create_task(self._paused.wait())
                try:
                    await asyncio.wait([self.program, pause], return_when=asyncio.FIRST_COMPLETED)
                    self.assert_waiting()
                    yield self
                    self.result = await self.program
                    self.runs = (await self.admin("GET", "/runs"))["runs"]
                finally:
                    pause.cancel()
                    self.program.cancel()
                    await asyncio.gather(self.program, return_exceptions=True)
                    await self._stop_proxy()

    async def restart_proxy(self):
        await self._stop_proxy()
        await self._start_proxy()

    async def wait(self, seconds):
        """Keep the agent paused for this long."""
        turns = len(self.provider.turns)
        await asyncio.wait([self.program], timeout=seconds)
        self.assert_waiting()
        assert len(self.provider.turns) == turns

    async def grant(self, **amounts):
        [paused] = (await self.admin("GET", "/runs?state=paused"))["runs"]
        await self.admin("POST", f"/runs/{paused['id']}/resume", amounts)

    async def admin(self, method, path, body=None):
        async with aiohttp.request(method, ADMIN + path, json=body, headers={"Authorization": f"Bearer {TOKEN}"}) as r:
            assert r.status == 200, await r.text()
            return await r.json()

    def logged(self, kind):
        return [event for event in self.events if event["event"] == kind]

    def assert_waiting(self):
        assert not self.program.done(), self.program.result()

    def assert_finished(self, granted):
        assert self.result.status == 0, self.result.output
        assert "All done." in self.result.output
        assert self.commands_run() == COMMANDS
        [pause] = self.logged("pause")
        [work] = [each for each in self.runs if each["tool_calls"]]
        assert (work["id"], work["state"], work["tool_calls"]) == (pause["run"], "closed", len(COMMANDS))
        assert work["limits"]["max_turns"] == pause["used"] + granted
        assert sum(each["turns"] for each in self.runs) == len(self.provider.turns) == len(self.logged("turn"))
        assert len(self.turns) == len(COMMANDS) + 1
        assert not (self.logged("stop") or self.logged("refusal"))

    def _script(self, seen):
        if not seen.json.get("tools"):
            return Say(SIDE_ANSWER)
        self.turns.append(seen)
        return self.numbered_command(len(self.turns)) if len(self.turns) <= len(COMMANDS) else Say("All done.")

    async def _start_proxy(self):
        flags = ["--upstream", self.provider.url, "--store", self.folder / "store.db", "--admin-token", TOKEN]
        flags += ["--max-turns", "2", "--pause-for", self._pause_for]
        argv = [sys.executable, "-c", SERVE, str(self._keep_alive), "serve", *flags]
        pipe = asyncio.subprocess.PIPE
        self._proxy = await asyncio.create_subprocess_exec(*argv, env={}, stdout=pipe, stderr=pipe)
        self._log = asyncio.create_task(self._read_log())
        assert b"listening" in (line := await self._proxy.stderr.readline()), line

    async def _read_log(self):
        async for line in self._proxy.stdout:
            self.events.append(json.loads(line))
            if self.logged("pause"):
                self._paused.set()

    async def _stop_proxy(self):
        self._proxy.terminate()
        errors, _ = await asyncio.gather(self._proxy.stderr.read(), self._log)
        assert await self._proxy.wait() == 0 and b"Traceback" not in errors, errors
