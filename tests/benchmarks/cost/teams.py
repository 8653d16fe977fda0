"""A company's worth of teams: settings and traffic for them, and the time of a report over all their history."""

import itertools
import json
import statistics
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.cost.loads import Client, Series
from tests.benchmarks.cost.programs import Program, Programs
from tests.benchmarks.cost.traffic import SMALL, Conversation, Shape
from turnstop.limits import totals
from turnstop.limits.state.records import Totals
from turnstop.limits.state.repository import DAY, Repository
from turnstop.settings.schema import Settings
from turnstop.stores.base import Transaction
from turnstop.stores.opening import open_store

NAMES = [f"team-{number}" for number in range(1000)]
ADMIN_TOKEN = "admin-dummy"  # not the agents' key, since the agents' port refuses the admin token


def settings(home: Path) -> dict[str, object]:
    """Each team has a token, a run limit and a monthly budget of its own."""
    for name in NAMES:
        (home / name).write_text(f"token-of-{name}")
    own = {"max_turns": 200, "window": "month", "window_max_cost_usd": 1_000_000}
    return {"teams": {name: own | {"token_file": str(home / name)} for name in NAMES}}


async def each_in_turn(client: Client, program: Program, shape: Shape) -> Series:
    """Each request is a new conversation of the next team. All teams have had a turn before any is measured."""
    names = itertools.cycle(NAMES)
    series = Series(program, lambda: Conversation(shape).next()._replace(key=f"token-of-{next(names)}"))
    for _ in NAMES:
        await client.send(program, series.request())
    return series


async def report_seconds(client: Client, programs: Programs) -> float:
    """Every team has used one model on each of the days that are kept."""
    with TemporaryDirectory() as folder:
        _fill(store := f"{folder}/store.db")
        program = programs.turnstop("--store", store, "--admin-token", ADMIN_TOKEN, settings=settings)
        url = f"{program.admin_url}/report?by=team&since={totals.DAYS_KEPT}d"
        await client.send(program, Conversation(SMALL).next())  # by then the admin listener is up too
        seconds = []
        for _ in range(client.rounds):
            began = time.perf_counter()
            async with client.session.get(url, headers={"authorization": f"Bearer {ADMIN_TOKEN}"}) as reply:
                body = await reply.read()
            seconds.append(time.perf_counter() - began)
            turns = [row["turns"] for row in json.loads(body).get("rows", ()) if row["team"]]
            if turns != [totals.DAYS_KEPT] * len(NAMES):
                raise SystemExit(f"the report is wrong: {body[:500]!r}")
        program.stop()
    return statistics.median(seconds)


def _fill(location: str) -> None:
    def add_day(now: float, transaction: Transaction) -> None:
        repo = Repository(transaction, defaults, now)
        for name in NAMES:
            totals.add(repo, totals.Line(name, "gpt-4o"), Totals(1, 1000, 2_500_000))

    defaults, today = Settings.model_validate({}), time.time()
    with closing(open_store(location)) as store:
        for day in range(totals.DAYS_KEPT):
            store.atomically(partial(add_day, today - day * DAY), today, writes=True)
