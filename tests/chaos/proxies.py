"""Proxy processes that can be killed, frozen and measured."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from tests.support.redis import free_port

SOURCE = Path(__file__).resolve().parents[2] / "proxy"
ADMIN_TOKEN = "admin-token-of-the-fault-test"
NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError, ConnectionError)


async def until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := await condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        await asyncio.sleep(0.1)
    return result


class Footprint(NamedTuple):
    mib: float
    sockets: int
    threads: int
    tasks: int

    def __str__(self):
        return f"{self.mib:.1f} MiB, {self.sockets} sockets, {self.threads} threads, {self.tasks} tasks"


class Proxy:
    """Keeps its ports and its folder when it is started again."""

    def __init__(self, http, folder, settings, environment=None):
        self._http, self.folder, self.settings = http, folder, settings
        self._environment = {"HOME": str(folder), "PYTHONPATH": str(SOURCE)} | (environment or {})
        self.url, self.admin_url = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        folder.mkdir()

    async def __aenter__(self):
        try:
            await self.start()
        except BaseException:
            self.kill()
            raise
        return self

    async def __aexit__(self, *_):
        self.kill()

    async def start(self):
        self._write_settings()
        command = [sys.executable, Path(__file__).with_name("serve.py"), "serve", "--config", "settings.yaml"]
        with (self.folder / "events").open("ab") as events, (self.folder / "errors").open("ab") as errors:
            self.process = psutil.Popen(
                command, cwd=self.folder, env=self._environment, stdin=subprocess.DEVNULL, stdout=events, stderr=errors
            )
        await until(self.is_ready, "a proxy to start")

    def _write_settings(self):
        own = {"listen": self.url, "admin_listen": self.admin_url}
        own = {key: url.removeprefix("http://") for key, url in own.items()} | {"admin_token": ADMIN_TOKEN}
        (self.folder / "settings.part").write_text(json.dumps(self.settings | own))
        (self.folder / "settings.part").rename(self.folder / "settings.yaml")

    @property
    def errors(self):
        return (self.folder / "errors").read_text()

    async def is_ready(self):
        assert self.process.poll() is None, f"a proxy ended by itself:\n{self.errors[-2000:]}"
        return await self.call("GET", "/readyz") is not None

    async def call(self, method, path, body=None):
        """The control API's answer, or None if there was no good one."""
        headers = {"authorization": f"Bearer {ADMIN_TOKEN}", "connection": "close"}
        with contextlib.suppress(*NETWORK_ERRORS):
            async with self._http.request(method, self.admin_url + path, json=body, headers=headers) as reply:
                if reply.ok:
                    return await (reply.json() if reply.content_type == "application/json" else reply.text())
        return None

    def reload(self, **changes):
        self.settings = self.settings | changes
        self._write_settings()
        self.process.send_signal(signal.SIGHUP)

    def kill(self):
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    async def footprint(self):
        file = self.folder / "tasks"
        file.unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        await until(lambda: asyncio.to_thread(file.exists), "a count of tasks")
        mib, sockets = self.process.memory_info().rss / 2**20, len(self.process.net_connections("tcp"))
        return Footprint(mib, sockets, self.process.num_threads(), int(file.read_text()))
