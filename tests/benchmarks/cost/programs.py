"""Start the programs under test, each with an empty environment and a home of its own, and read what they use."""

import asyncio
import itertools
import json
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[3]
_NGINX = """daemon off; worker_processes 1; pid nginx.pid; error_log stderr; worker_rlimit_nofile 8192;
events {{ worker_connections 4096; }}
http {{
  access_log off; client_max_body_size 0; client_body_buffer_size 256k; keepalive_requests 1000000;
  upstream provider {{ server 127.0.0.1:{provider}; keepalive 64; }}
  server {{
    listen 127.0.0.1:{port} backlog=4096;
    location / {{
      proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_buffering off; proxy_request_buffering off;
    }}
  }}
}}"""

Command = Callable[[int, Path], list[object]]  # given its port and its home
SettingsFile = Callable[[Path], dict[str, object]]  # its content, given the program's home
_ADMIN_PORT_OFFSET = 10_000


class Program:
    def __init__(self, name: str, port: int, command: Command, folder: Path) -> None:
        self.name, self.port, self.url = name, port, f"http://127.0.0.1:{port}"
        self.admin_url = f"http://127.0.0.1:{port + _ADMIN_PORT_OFFSET}"  # if it is turnstop
        self.turns = 0  # that it has relayed
        self._home = tempfile.TemporaryDirectory()
        home = Path(self._home.name)
        environment = {"HOME": str(home), "PATH": "/usr/sbin:/usr/bin", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        words, began = [str(word) for word in command(port, home)], time.monotonic()
        with (home / "output").open("wb") as output:
            self._process = subprocess.Popen(words, cwd=folder, env=environment, stdout=output, stderr=output)
        while not self._listens():
            if self._process.poll() is not None:
                raise SystemExit(f"{name} did not start:\n{(home / 'output').read_text()[-2000:]}")
            time.sleep(0.005)
        self.start_seconds = time.monotonic() - began

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _family(self) -> list[psutil.Process]:
        process = psutil.Process(self._process.pid)
        return [process, *process.children(recursive=True)]

    def mib(self) -> float:
        return float(sum(process.memory_info().rss for process in self._family())) / 2**20

    def stored_bytes(self) -> int:
        """The size of all rows in its SQLite store, at 8 bytes a number. Indexes and free pages are left out."""
        total = 0
        for file in Path(self._home.name).rglob("store.db"):
            with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as store:
                for (table,) in store.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
                    values = itertools.chain.from_iterable(store.execute(f'SELECT * FROM "{table}"'))
                    total += sum(8 if isinstance(value, int | float) else len(value or "") for value in values)
        return total

    async def cpu_seconds(self) -> float:
        """Of all its threads and children, once they have come to rest. psutil's own figure has 10 ms steps."""
        clocks, before = [~process.pid << 3 | 2 for process in self._family()], -1.0  # as clock_getcpuclockid(3)
        while (used := sum(map(time.clock_gettime, clocks))) - before > 0.002:
            before = used
            await asyncio.sleep(0.07)
        return used

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()
        self._home.cleanup()


class Programs(ExitStack):
    """Ends all that it started. Ports are simply counted up, since the network namespace is the benchmark's own."""

    def __init__(self) -> None:
        super().__init__()
        self._ports = itertools.count(9000)
        self.provider = self.start(
            "provider", lambda port, _: [sys.executable, "-m", "tests.benchmarks.cost.provider", port]
        )

    def start(self, name: str, command: Command, folder: Path = ROOT) -> Program:
        program = Program(name, next(self._ports), command, folder)
        self.callback(program.stop)
        return program

    def floor(self) -> Program:
        script = Path(__file__).with_name("floor.py")
        return self.start("floor", lambda port, _: [sys.executable, script, port, self.provider.url])

    def turnstop(self, *flags: str, at: Path | None = None, settings: SettingsFile = lambda home: {}) -> Program:
        """Starts this checkout's turnstop, or that of the checkout `at`."""
        checkout = at or ROOT
        serve = [sys.executable, "-m", "turnstop", "serve", "--upstream", self.provider.url, *flags]

        def command(port: int, home: Path) -> list[object]:
            (file := home / "settings.json").write_text(json.dumps(settings(home)))
            return [*serve, "--config", file, "--listen", port, "--admin-listen", port + _ADMIN_PORT_OFFSET]

        # `python -m` looks in the working folder before any installed copy.
        return self.start("the baseline" if at else "turnstop", command, checkout / "proxy")

    def redis(self) -> Program:
        return self.start(
            "redis-server", lambda port, home: ["redis-server", "--port", port, "--dir", home, "--save", ""]
        )

    def nginx(self) -> Program:
        def command(port: int, home: Path) -> list[object]:
            (home / "nginx.conf").write_text(_NGINX.format(port=port, provider=self.provider.port))
            return ["nginx", "-p", home, "-c", "nginx.conf"]

        return self.start("nginx", command)

    def litellm(self) -> Program:
        def command(port: int, home: Path) -> list[object]:
            model = {"model": "openai/gpt-4o", "api_base": f"{self.provider.url}/v1", "api_key": "dummy"}
            settings = {
                "model_list": [{"model_name": "gpt-4o", "litellm_params": model}],
                "general_settings": {"master_key": "sk-dummy"},
            }
            (file := home / "litellm.yaml").write_text(json.dumps(settings))
            return [ROOT / ".tools/bench/bin/litellm", "--config", file, "--host", "127.0.0.1", "--port", port]

        return self.start("LiteLLM", command)
