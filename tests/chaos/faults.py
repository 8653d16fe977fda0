"""Three replicas serve agents through every fault in turn, on Redis and on SQLite. Then the counts are audited."""

import asyncio
import contextlib
import random
import signal
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import aiohttp
import click

from tests.chaos.audit import read_store, violations
from tests.chaos.proxies import Proxy, until
from tests.chaos.stores import RedisPair, SqliteFile
from tests.chaos.traffic import KINDS, POOLED, Sink, Traffic, settings_for

STORES = {"redis": RedisPair, "sqlite": SqliteFile}
ALLOWED_MIB = 32  # above a proxy that has served nothing yet; the allocator keeps this much freed memory


class Plan(NamedTuple):
    jobs: int  # at once, most of them with two agents
    pace: float
    freezes: tuple[float, ...]  # one round of all faults for each. A store times out at 3 s, and a lease at 10 s
    turns_between: int


SHORT, FULL = Plan(14, 0.7, (3.5,), 10), Plan(150, 6, (2, 12, 5), 60)


class Faults:
    def __init__(self, traffic, store, chance):
        self._traffic, self._store, self._chance = traffic, store, chance

    async def run(self, plan):
        for seconds in plan.freezes:
            names = ["freeze_proxy", "freeze_store", "reload", "drop_provider", *self._store.faults]
            self._chance.shuffle(names)
            names.insert(self._chance.randrange(3), "kill_proxy")  # early, so that its lease lapses under traffic
            for name in names:
                await self._recover(plan.turns_between)
                print(f"{datetime.now(UTC):%X.%f} {type(self._store).__name__}: {name}", flush=True)
                if name in self._store.faults:
                    await getattr(self._store, name)(self._traffic)
                else:
                    await getattr(self, name)(self._busiest(), seconds)
        await self._recover(plan.turns_between)

    async def _recover(self, turns):
        """Faults come one at a time: a proxy that dies while the store is away is allowed to lose usage."""
        traffic = self._traffic
        unsettled = {request for request in traffic.open.values() if request.billed}
        wanted = traffic.counts["turns delivered"] + turns

        async def all_serve():
            if traffic.counts["turns delivered"] < wanted or unsettled & set(traffic.open.values()):
                return False
            return all(await asyncio.gather(*map(traffic.is_served_by, traffic.proxies)))

        await until(all_serve, "all replicas to serve again")

    def _busiest(self):
        urls = [request.url for request in self._traffic.open.values() if request.billed]
        return max(self._traffic.proxies, key=lambda proxy: urls.count(proxy.url))

    async def kill_proxy(self, proxy, _):
        proxy.kill()
        await proxy.start()

    async def freeze_proxy(self, proxy, seconds):
        proxy.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        proxy.process.send_signal(signal.SIGCONT)

    async def freeze_store(self, _, seconds):
        await self._store.freeze(seconds)

    async def reload(self, *_):
        for proxy in self._traffic.proxies:
            proxy.reload(session_max_turns="many")
            await asyncio.sleep(0.1)
            proxy.reload(session_max_turns=self._chance.randrange(2000, 3000))

    async def drop_provider(self, _, seconds):
        self._traffic.provider_down = True
        await asyncio.sleep(seconds / 4)
        self._traffic.provider_down = False


async def serve_through_faults(traffic, store, plan, seed):
    workers = asyncio.gather(*(traffic.work() for _ in range(plan.jobs)))
    try:
        await Faults(traffic, store, random.Random(seed)).run(plan)
        traffic.ending = True
        await asyncio.wait_for(workers, 120)
    finally:
        workers.cancel()


async def trial(name, folder, plan, seed):
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        store, sink, admin = (
            await enter(STORES[name](folder)),
            await enter(Sink()),
            await enter(aiohttp.ClientSession()),
        )
        http = await enter(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        traffic = Traffic(http, seed, plan.pace, KINDS | POOLED)
        provider = await enter(contextlib.AsyncExitStack())
        settings, environment = settings_for(await provider.enter_async_context(traffic.provider), sink, store.url)
        traffic.proxies = proxies = [Proxy(admin, folder / f"proxy-{n}", settings, environment) for n in range(3)]
        await asyncio.gather(*map(enter, proxies))
        before = [await proxy.footprint() for proxy in proxies]

        await serve_through_faults(traffic, store, plan, seed)

        async def settled():
            stored = await asyncio.to_thread(read_store, store.url, settings)
            return not (stored.reserved or traffic.provider.open_streams) and stored

        stored = await until(settled, "nothing to be reserved or streaming", 60)
        events = [line for proxy in proxies for line in (proxy.folder / "events").read_text().splitlines()]
        problems = list(violations(traffic.jobs, stored, events))
        await asyncio.gather(http.close(), provider.aclose())  # and with them the idle connections
        for proxy, began in zip(proxies, before, strict=True):
            print(f"{name}: a replica went from {began} to {await at_rest(proxy, began)}")
            if "Traceback" in proxy.errors:
                problems.append(proxy.errors[-3000:])
        print(f"{name}: {len(traffic.jobs)} jobs,", dict(sorted(traffic.counts.items())), dict(sink.posts))
        print(f"{name}: turns delivered on", dict(traffic.delivered_on))
        return [f"{name}: {problem}" for problem in problems]


async def at_rest(proxy, began):
    async def is_back():
        now = await proxy.footprint()
        # The receivers of webhooks and traces each keep a connection.
        return (
            now.mib <= began.mib + ALLOWED_MIB and now.sockets <= began.sockets + 2 and now.tasks <= began.tasks and now
        )

    try:
        return await until(is_back, "a replica to come to rest", 60)
    except AssertionError as error:
        error.add_note(f"It went from {began} to {await proxy.footprint()}.")
        raise


async def trials(names, plan, seed):
    with contextlib.ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in names]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(trial(*each, plan, seed)) for each in zip(names, folders, strict=True)]
    return [problem for task in tasks for problem in task.result()]


@click.command(help=__doc__)
@click.option("--short", is_flag=True, help="Each fault once, under a few agents.")
@click.option("--seed", default=1, help="For the order of the faults and the agents' choices. Timing still varies.")
@click.option("--store", "names", type=click.Choice(list(STORES)), multiple=True, default=list(STORES))
def main(short, seed, names):
    if problems := asyncio.run(trials(names, SHORT if short else FULL, seed)):
        raise SystemExit("\n".join([*problems[:10], f"{len(problems)} violations"]))
    print("No violations")


if __name__ == "__main__":
    main()
