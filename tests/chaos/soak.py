"""One proxy with every feature on, under steady traffic. It fails if its memory, sockets, threads or tasks grow."""

import asyncio
import collections
import json
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp
import click

from tests.chaos.proxies import Footprint, Proxy
from tests.chaos.traffic import SOCKET, Sink, Traffic, settings_for
from tests.support.provider import ALL_APIS

SAMPLES = 60
ALLOWED_GROWTH = Footprint(mib=5, sockets=10, threads=2, tasks=20)  # from the third quarter to the last


def median(samples):
    return Footprint(*(statistics.median_low(column) for column in zip(*samples, strict=True)))


async def soak(folder, minutes, jobs):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http, Sink() as sink:
        traffic, samples = Traffic(http, seed=1, pace=1), []
        async with traffic.provider:
            settings, environment = settings_for(traffic.provider, sink, str(folder / "store.db"))
            async with Proxy(http, folder / "proxy", settings | {"retention": "5m"}, environment) as proxy:
                traffic.proxies.append(proxy)
                workers, began = asyncio.gather(*(traffic.work() for _ in range(jobs))), time.monotonic()
                for number in range(1, SAMPLES + 1):
                    await asyncio.wait([workers], timeout=began + number * minutes * 60 / SAMPLES - time.monotonic())
                    if workers.done():
                        workers.result()
                    samples.append(await proxy.footprint())
                    turns = traffic.counts["turns delivered"]
                    print(f"{time.monotonic() - began:5.0f} s, {turns} turns: {samples[-1]}", flush=True)
                    traffic.jobs.clear()
                    for path in ("/metrics", "/overview", "/runs", "/report"):
                        assert await proxy.call("GET", path), f"{path} failed"
                    proxy.reload(session_max_turns=2000 + number, prices_url=f"{sink.url}/prices?{number}")
                traffic.ending = True
                await workers
                check_that_all_was_used(proxy, traffic, sink)
    return samples


def check_that_all_was_used(proxy, traffic, sink):
    with (proxy.folder / "events").open() as lines:
        events = collections.Counter(json.loads(line)["event"] for line in lines)
    for counts in (traffic.counts, traffic.delivered_on, sink.posts, events):
        print(dict(counts))
    assert "Traceback" not in proxy.errors, proxy.errors[-4000:]
    assert "failed" not in proxy.errors, proxy.errors[-4000:]
    assert "reloaded" in proxy.errors
    assert traffic.delivered_on.keys() == {*ALL_APIS, SOCKET}
    assert sink.posts.keys() == {"/hook", "/v1/traces", "/prices"}
    assert events.keys() >= {"turn", "steer", "warn", "pause", "stop", "refusal", "run_end"}
    assert min(traffic.counts["grants"], traffic.counts["stops"]) > 0


@click.command(help=__doc__)
@click.option("--minutes", default=30.0)
@click.option("--jobs", default=20, help="How many run at once.")
def main(minutes, jobs):
    with tempfile.TemporaryDirectory() as folder:
        samples = asyncio.run(soak(Path(folder), minutes, jobs))
    quarters = [median(samples[start : start + SAMPLES // 4]) for start in range(0, SAMPLES, SAMPLES // 4)]
    print("The median of each quarter:", *quarters, sep="\n")
    for name, before, after, allowed in zip(Footprint._fields, *quarters[2:], ALLOWED_GROWTH, strict=True):
        assert after - before <= allowed, f"{name} grew from {before} to {after}"


if __name__ == "__main__":
    main()
