"""Measure what turnstop costs. `make bench` runs this in a network namespace that has only loopback."""

import argparse
import asyncio
import json
import resource
import socket
import warnings
from pathlib import Path

import aiohttp

from tests.benchmarks.cost import baseline, growth, peers, report, targets
from tests.benchmarks.cost.loads import Client
from tests.benchmarks.cost.programs import Programs

PARTS = ("targets", "peers", "additions", "scaling", "soak")
ROUNDS, SECONDS = 7, 1.5
QUICK_PARTS, QUICK_ROUNDS, QUICK_SECONDS = ("targets", "baseline"), 5, 0.5


async def measure(options: argparse.Namespace) -> None:
    headers = {"authorization": "Bearer sk-dummy", "content-type": "application/json"}
    parts = [*options.part, "baseline"] if options.baseline else options.part or PARTS
    for part in parts:
        rounds, seconds = (QUICK_ROUNDS, QUICK_SECONDS) if part in QUICK_PARTS else (ROUNDS, SECONDS)
        async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:
            with Programs() as programs:
                client = Client(session, programs.provider, options.rounds or rounds, options.seconds or seconds)
                print(await _measure_part(part, client, programs, options), flush=True)


async def _measure_part(part: str, client: Client, programs: Programs, options: argparse.Namespace) -> str:
    if part == "targets":
        return report.targets(await targets.measure(client, programs, options.case))
    if part == "baseline":
        with baseline.checked_out(options.baseline) as checkout:
            return report.baseline(await baseline.compare(client, programs, checkout, options.case))
    if part == "additions":
        return report.changes(await growth.additions(client, programs))
    if part == "scaling":
        return report.changes(await growth.scaling(client, programs))
    if part == "soak":
        return report.changes(await growth.soak(client, programs, options.runs))
    figures = await peers.compare(client, programs)
    if options.figures:
        options.figures.write_text(json.dumps(figures))
    return f"{report.peers(figures)}\n{report.litellm_targets(figures)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.cost", description=__doc__)
    parser.add_argument("--part", action="append", default=[], choices=PARTS, help="repeats; all of them by default")
    parser.add_argument(
        "--baseline",
        metavar="COMMIT",
        help="compare with this commit, and run no other part unless it is named",
    )
    parser.add_argument("--case", action="append", default=[], help="compare only the cases with these words; repeats")
    parser.add_argument("--rounds", type=int, help="each CPU figure is the median of this many")
    parser.add_argument("--seconds", type=float, help="the length of a round")
    parser.add_argument("--runs", type=int, default=100_000, help="how many runs the soak puts in the store")
    parser.add_argument("--figures", type=Path, help="where to write the comparison as JSON, for the chart")
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("this machine's network is in reach; use `make bench`")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    warnings.simplefilter("ignore", ResourceWarning)  # aiohttp's advice on large bodies
    asyncio.run(measure(options))


main()
