"""Brings the turns of proxies that died into the report."""

import asyncio
import contextlib
import itertools
from functools import partial

from turnstop.errors import StoreError
from turnstop.limits import lost
from turnstop.server.runtime.transactions import Transactions


async def report_lost_turns(store: Transactions, most_pages: int | None = None) -> None:
    """In short transactions, so that it holds up no turn. What it leaves undone, the next call does."""
    with contextlib.suppress(StoreError):
        if not (dead := await store.run(lost.dead_proxies, writes=False)):
            return
        await store.run(partial(lost.report_calls, dead=dead))
        cursor, done = None, True
        for _ in itertools.islice(itertools.count(), most_pages):
            runs, cursor = await store.run(partial(lost.find, dead=dead, before=cursor), writes=False)
            if runs:
                done &= await store.run(partial(lost.report, dead=dead, runs=runs))
            if cursor is None:
                break
            await asyncio.sleep(0)  # the memory store works on the event loop
        if done and cursor is None:
            await store.run(partial(lost.unlist, proxies=dead))
