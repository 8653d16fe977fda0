"""What a frozen store, many paused requests and a long history cost the proxy, and what runs take in Valkey."""

import asyncio
import contextlib
import json
import signal
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import click
import psutil
from valkey import Valkey

from tests.benchmarks.cost.programs import Program, Programs
from tests.benchmarks.cost.traffic import AGENT, LONE, SMALL, Conversation, Request

_TOKEN = "token-of-the-benchmark"
_ROUNDS = 9
COPY_RUN = """
WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < :runs)
INSERT INTO records
SELECT replace(key, 'seed', id), expires,
       CASE WHEN rank IS NOT NULL THEN printf('%017.6f:%s', :now - (:runs - n) * 0.5, id) END,
       CAST(replace(CAST(value AS TEXT), 'seed', id) AS BLOB), format
FROM (SELECT n, printf('old-%07d', n) AS id FROM counted) CROSS JOIN seed
"""


class Figure(NamedTuple):
    name: str
    value: float
    most: float | None = None

    @property
    def missed(self) -> bool:
        return self.most is not None and self.value > self.most

    def __str__(self) -> str:
        verdict = "" if self.most is None else f" (at most {self.most:g}: {'missed' if self.missed else 'met'})"
        return f"{self.name}: {self.value:,.2f}{verdict}"


class Bench(NamedTuple):
    programs: Programs
    http: aiohttp.ClientSession

    def proxy(self, *flags: str) -> Program:
        """Its admin listener is 1,000 ports above its own."""
        serve = [sys.executable, "-m", "turnstop", "serve", "--upstream", self.programs.provider.url, *flags]
        proxy = self.programs.start(
            "turnstop", lambda port, _: [*serve, "--listen", f"127.0.0.1:{port}", *_admin_flags(port)]
        )
        for _ in range(500):  # that listener opens last
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", proxy.port + 1000)):
                return proxy
            time.sleep(0.01)
        raise SystemExit("the admin listener did not open")

    async def send(self, proxy: Program, request: Request, run: str = "") -> int:
        headers = {"authorization": f"Bearer {request.key}"} | ({"x-turnstop-run": run} if run else {})
        async with self.http.post(f"{proxy.url}/v1/chat/completions", data=request.body, headers=headers) as reply:
            await reply.read()
            return reply.status

    async def turn(self, proxy: Program, request: Request, run: str = "") -> None:
        if (status := await self.send(proxy, request, run)) != 200:
            raise SystemExit(f"a turn got {status}")

    async def get(self, proxy: Program, path: str) -> str:
        url, headers = f"http://127.0.0.1:{proxy.port + 1000}{path}", {"authorization": f"Bearer {_TOKEN}"}
        async with self.http.get(url, headers=headers, raise_for_status=True) as reply:
            return await reply.text()


def _admin_flags(port: int) -> list[str]:
    return ["--admin-listen", f"127.0.0.1:{port + 1000}", "--admin-token", _TOKEN]


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome


async def frozen(bench: Bench) -> AsyncIterator[Figure]:
    """300 agents send 240 KB each, and again a second after each 503, while the store is frozen for a minute."""
    redis = bench.programs.redis()
    proxy = bench.proxy("--store", f"redis://127.0.0.1:{redis.port}")
    server = psutil.Process(Valkey(port=redis.port).info()["process_id"])  # type: ignore[index]
    await bench.turn(proxy, Conversation(AGENT).next())
    served, refused, before = asyncio.Event(), 0, proxy.mib()

    async def agent(request: Request) -> None:
        nonlocal refused
        while (status := await bench.send(proxy, request)) == 503:
            refused += 1
            await asyncio.sleep(1)
        if status == 200:
            served.set()

    requests, peak = [Conversation(AGENT).next() for _ in range(300)], before
    server.send_signal(signal.SIGSTOP)
    try:
        agents, began = [asyncio.create_task(agent(request)) for request in requests], time.monotonic()
        while time.monotonic() < began + 60:
            await asyncio.sleep(0.5)
            peak = max(peak, proxy.mib())
    finally:
        server.send_signal(signal.SIGCONT)
    thawed = time.monotonic()
    await asyncio.wait_for(served.wait(), 60)
    yield Figure("Frozen store: seconds from the thaw to the first whole reply", time.monotonic() - thawed, 2)
    yield Figure("Frozen store: MiB of growth at the peak", peak - before, 150)
    yield Figure("Frozen store: requests that got 503", refused)
    await _cancel(agents)


async def paused(bench: Bench) -> AsyncIterator[Figure]:
    """1,000 streamed requests of 240 KB wait for a grant, and get their keep-alives."""
    proxy, waiting = bench.proxy("--max-turns", "1", "--pause-for", "20m"), []
    for number in range(1000):
        await bench.turn(proxy, Conversation(SMALL).next(), f"job-{number}")
        waiting.append(asyncio.create_task(bench.send(proxy, Conversation(AGENT).next(), f"job-{number}")))
    await asyncio.sleep(12)
    before, began = await proxy.cpu_seconds(), time.monotonic()
    await asyncio.sleep(30)
    used = await proxy.cpu_seconds() - before
    if "\nturnstop_paused_runs 1000.0\n" not in await bench.get(proxy, "/metrics"):
        raise SystemExit("not all requests are paused")
    yield Figure("1,000 paused requests: % of a core", 100 * used / (time.monotonic() - began), 2)
    yield Figure("1,000 paused requests: MiB", proxy.mib(), 400)
    await _cancel(waiting)


async def _with_history(bench: Bench, file: Path, runs: int) -> Program:
    """A proxy whose store has this many copies of a real run and its session."""
    proxy = bench.proxy("--store", str(file))
    await bench.turn(proxy, Conversation(SMALL).next(), "seed")
    proxy.stop()
    with contextlib.closing(sqlite3.connect(file)) as store:
        store.execute("PRAGMA journal_mode = OFF")
        store.execute("CREATE TEMP TABLE seed AS SELECT * FROM records WHERE key LIKE '%seed%'")
        store.execute(COPY_RUN, {"runs": runs, "now": time.time() - 7200})
        store.commit()
    proxy = bench.proxy("--store", str(file))
    await bench.get(proxy, f"/runs/old-{runs:07}")
    return proxy


async def history(bench: Bench) -> AsyncIterator[Figure]:
    """The CPU of each action with a million runs in SQLite, over that with a thousand, in alternating rounds."""

    async def list_runs(proxy: Program) -> None:
        command = [sys.executable, "-m", "turnstop", "runs", *_admin_flags(proxy.port)]
        if b"old-" not in subprocess.check_output(command, env={"HOME": folder}, stderr=subprocess.STDOUT):
            raise SystemExit("`turnstop runs` listed no stored run")

    async def cost(proxy: Program, action: Callable[[Program], Awaitable[object]], times: int) -> float:
        before = await proxy.cpu_seconds() + sum(psutil.Process().cpu_times()[2:4])
        for _ in range(times):
            await action(proxy)
        return 1000 * (await proxy.cpu_seconds() + sum(psutil.Process().cpu_times()[2:4]) - before) / times

    actions: dict[str, tuple[Callable[[Program], Awaitable[object]], int]] = {
        "`turnstop runs`, command and proxy": (list_runs, 1),
        "GET /runs": (lambda proxy: bench.get(proxy, "/runs"), 10),
        "GET /overview": (lambda proxy: bench.get(proxy, "/overview"), 10),
        "A small turn": (lambda proxy: bench.turn(proxy, Conversation(SMALL).next()), 100),
    }
    with tempfile.TemporaryDirectory() as folder:
        proxies = [await _with_history(bench, Path(folder, f"{runs}.db"), runs) for runs in (1000, 1_000_000)]
        for name, (action, times) in actions.items():
            rounds = [[await cost(proxy, action, times) for proxy in proxies] for _ in range(_ROUNDS)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            yield Figure(f"{name}: {many:.2f} ms with a million runs, over {few:.2f} with a thousand", many / few, 1.5)
        for proxy in proxies:
            proxy.stop()


async def search(bench: Bench) -> AsyncIterator[Figure]:
    """With 100,000 runs in SQLite: how long answers take, and what a search of them all adds to a turn meanwhile."""

    async def ms(action: Awaitable[object]) -> float:
        began = time.monotonic()
        await action
        return 1000 * (time.monotonic() - began)

    async def first_results(query: str) -> None:
        cursor = ""
        while not (page := json.loads(await bench.get(proxy, f"/runs?{query}&cursor={cursor}")))["runs"]:
            if not (cursor := page["next"]):
                raise SystemExit(f"{query} found nothing")

    async def keep_searching() -> None:
        while True:
            await first_results("q=-0000001")

    async def turn_ms() -> float:
        return statistics.median([await ms(bench.turn(proxy, Conversation(SMALL).next())) for _ in range(300)])

    with tempfile.TemporaryDirectory() as folder:
        proxy = await _with_history(bench, Path(folder, "runs.db"), 100_000)
        for name, action in {
            "the overview": lambda: bench.get(proxy, "/overview"),
            "a search that many runs match, with its count": lambda: first_results("q=old&count=true"),
            "a search for the oldest run's id": lambda: first_results("q=old-0000001"),
            "a search that only the oldest run matches": lambda: first_results("q=-0000001"),
        }.items():
            median = statistics.median([await ms(action()) for _ in range(_ROUNDS)])
            yield Figure(f"100,000 runs: ms for {name}", median, 1000)
        alone, searching = await turn_ms(), asyncio.create_task(keep_searching())
        yield Figure("100,000 runs: ms that a search adds to the median turn", await turn_ms() - alone, 10)
        await _cancel([searching])
        proxy.stop()


async def sizes(bench: Bench) -> AsyncIterator[Figure]:
    """The growth of the server's `used_memory`, over 1,000 turns."""
    redis = bench.programs.redis()
    proxy = bench.proxy("--store", f"redis://127.0.0.1:{redis.port}", "--max-total-tokens", "off")
    client: Any = Valkey(port=redis.port)
    lone = LONE._replace(manner="whole")
    for name, shape, turns in (
        ("a lone call", lone, 1),
        ("an agent's turn, in runs of 20", lone._replace(tools=2), 20),
    ):
        await bench.turn(proxy, Conversation(shape).next())
        before, earlier = client.info()["used_memory"], set(client.keys())
        for _ in range(1000 // turns):
            conversation = Conversation(shape)
            await bench.turn(proxy, conversation.first())
            for _ in range(turns - 1):
                await bench.turn(proxy, conversation.next())
        grown, keys = client.info()["used_memory"] - before, set(client.keys()) - earlier
        brief = sum(client.memory_usage(key) or 0 for key in keys if client.ttl(key) <= 86400)
        yield Figure(f"Bytes in Valkey of {name}", grown / 1000)
        yield Figure("  of which gone within a day", brief / 1000)


PARTS = {part.__name__: part for part in (frozen, paused, history, search, sizes)}


async def measure(names: list[str]) -> bool:
    missed = False
    for name in names:
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
        with Programs() as programs:
            async with aiohttp.ClientSession(connector=connector, timeout=timeout) as http:
                async for figure in PARTS[name](Bench(programs, http)):
                    print(figure, flush=True)
                    missed |= figure.missed
    return missed


@click.command(help=__doc__)
@click.argument("names", type=click.Choice(list(PARTS)), nargs=-1)
def main(names: list[str]) -> None:
    sys.exit(asyncio.run(measure(names or list(PARTS))))


if __name__ == "__main__":
    main()
