"""turnstop with its default settings, beside the floor, nginx and LiteLLM."""

import statistics

from tests.benchmarks.cost.loads import HELD_STREAMS, PACED_STREAMS, Client, Series
from tests.benchmarks.cost.programs import Programs
from tests.benchmarks.cost.traffic import CHUNKS, PACED, SHAPES

Figures = dict[str, dict[str, float]]  # by program, then by measure


async def compare(client: Client, programs: Programs) -> Figures:
    starters = (programs.nginx, programs.floor, programs.turnstop, programs.litellm)
    for start in starters:  # so that none is timed while its files come from the disk
        start().stop()
    peers = [start() for start in starters]
    figures: Figures = {peer.name: {"start": peer.start_seconds, "idle": peer.mib()} for peer in peers}
    for name, shape in SHAPES.items():
        await client.in_turns(all_series := [Series.of(peer, shape) for peer in peers])
        for series in all_series:
            found = {"cpu": series.cpu, "p50": series.added_ms(50), "p99": series.added_ms(99)}
            found["requests"] = len(series.through)
            figures[series.program.name] |= {f"{name} {measure}": value for measure, value in found.items()}

    *light, litellm = peers
    seconds: dict[str, list[float]] = {peer.name: [] for peer in peers}
    for peer in [*light * client.rounds, litellm]:  # one round takes LiteLLM most of a minute
        seconds[peer.name].append((await client.streams(peer, PACED, PACED_STREAMS))[1])
    for name, rounds in seconds.items():
        figures[name]["paced"] = 1e6 * statistics.median(rounds) / (PACED_STREAMS * CHUNKS)
    for peer in light:
        figures[peer.name]["held"], _ = await client.streams(peer, PACED._replace(manner="held"), HELD_STREAMS)
    for peer in peers:
        peer.stop()
    return figures
