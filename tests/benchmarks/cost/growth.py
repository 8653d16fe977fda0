"""What another store and an edit change, and how turnstop's cost grows with the work and with time."""

import asyncio
import statistics

from tests.benchmarks.cost.loads import Client, Series
from tests.benchmarks.cost.programs import Programs
from tests.benchmarks.cost.traffic import AGENT, LARGE, PACED, SMALL, TEN_TIMES_LARGE, Conversation

Rows = list[tuple[str, str, float, float]]  # what changes, the unit, and the figure without and with the change

_SOAKERS = 20


async def additions(client: Client, programs: Programs) -> Rows:
    redis, plain = programs.redis(), programs.turnstop()
    remote = programs.turnstop("--store", f"redis://127.0.0.1:{redis.port}")
    rows: Rows = []
    for name, shape in (("small", SMALL), ("agent", AGENT)):
        on_sqlite, on_redis = Series.of(plain, shape), Series.of(remote, shape)
        on_redis.beside = redis
        await client.in_turns([on_sqlite, on_redis])
        rows += [
            (f"Redis in place of SQLite, {name}", "CPU ms", on_sqlite.cpu, on_redis.cpu),
            (f"Redis in place of SQLite, {name}", "the server's CPU ms", 0, statistics.median(on_redis.beside_ms)),
            (f"Redis in place of SQLite, {name}", "added median ms", on_sqlite.added_ms(50), on_redis.added_ms(50)),
        ]
    forgetful = programs.turnstop("--store", "memory")
    for name, usual, changed in [
        ("Memory in place of SQLite, small", Series.of(plain, SMALL), Series.of(forgetful, SMALL)),
        ("Memory in place of SQLite, agent", Series.of(plain, AGENT), Series.of(forgetful, AGENT)),
        ("Usage not asked for, agent", Series.of(plain, AGENT), Series.of(plain, AGENT._replace(asks_for_usage=False))),
    ]:
        await client.in_turns([usual, changed])
        rows.append((name, "CPU ms", usual.cpu, changed.cpu))
    return rows


async def scaling(client: Client, programs: Programs) -> Rows:
    program = programs.turnstop()
    shapes = (AGENT, AGENT._replace(size=LARGE.size), LARGE, TEN_TIMES_LARGE)
    await client.in_turns(all_series := [Series.of(program, shape) for shape in shapes])
    usual, larger, longer, longest = (series.cpu for series in all_series)
    few, many = [(await client.streams(program, PACED, count))[1] for count in (20, 200)]
    return [
        ("Messages ten times as large", "CPU ms", usual, larger),
        ("Ten times as many messages", "CPU ms", usual, longer),
        ("An unlinked request at ten times the large load", "CPU ms", longer, longest),
        ("200 paced streams in place of 20", "CPU s", few, many),
    ]


async def soak(client: Client, programs: Programs, runs: int) -> Rows:
    """Each turn leaves a run open, which is the most that the proxy has to remember."""
    soaked, mib = programs.turnstop(), []

    async def keep_sending(turns: int) -> None:
        for _ in range(turns):
            await client.send(soaked, Conversation(SMALL).next())

    for _ in range(10):
        await asyncio.gather(*(keep_sending(runs // 10 // _SOAKERS) for _ in range(_SOAKERS)))
        mib.append(soaked.mib())
    empty, full = Series.of(programs.turnstop(), SMALL), Series.of(soaked, SMALL)
    await client.in_turns([empty, full])
    return [
        (f"{runs:,} runs in the store, small", "CPU ms", empty.cpu, full.cpu),
        (f"{runs:,} runs in the store, small", "added median ms", empty.added_ms(50), full.added_ms(50)),
        (f"After {runs:,} turns in place of {runs // 10:,}", "MiB", mib[0], mib[-1]),
        (f"After {runs:,} turns in place of {runs // 2:,}", "MiB", mib[4], mib[-1]),
    ]
