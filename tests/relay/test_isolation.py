"""A failure in an event sink, or in one store transaction, harms no other turn."""

import asyncio

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, eventually, in_process
from tests.support.sqlite import locked, records
from turnstop.errors import StoreError
from turnstop.limits.admit import admit
from turnstop.limits.decisions import Admitted
from turnstop.server.runtime import reservations


@pytest.mark.parametrize("kind", ["turn", "run_end"])
async def test_a_sink_that_raises_delays_no_reply_and_loses_no_event(provider, sqlite, kind):
    def broken_sink(event):
        if event["event"] == kind:
            raise RuntimeError("the sink is broken")

    go_on = asyncio.Event()
    provider.script = lambda seen: Say("Hello.", before=go_on)
    async with in_process(provider.url, sinks=[broken_sink], store=sqlite) as rig:
        turns = asyncio.gather(*(rig.agent(prompt=f"Task {number}").turn() for number in range(20)))
        await eventually(lambda: len(provider.turns) == 20)
        with locked(sqlite):  # the settlements queue up, and so share a commit
            go_on.set()
            await eventually(lambda: not provider.open_streams)
            await rig.catch_up()
        assert all(answer.ok for answer in await asyncio.wait_for(turns, 8))
        await eventually(lambda: len(rig.logged("turn")) == len(rig.logged("run_end")) == 20)
        assert [await rig.metric(name) for name in ("turns_total", "run_turns_count", "turns_in_flight")] == [20, 20, 0]


async def test_a_transaction_that_fails_after_a_write_stores_nothing_and_its_batch_commits(
    start, provider, sqlite, monkeypatch
):
    def admit_and_fail(repo, request):
        failed_after.append(admit(repo, request))
        raise StoreError("a record is corrupt")

    provider.script = busy()
    rig, failed_after = await start(store=sqlite), []
    agent = rig.agent(at="/s/night")
    await agent.turns(1)
    await rig.agent(at="/r/other").turns(1)
    monkeypatch.setattr(reservations, "admit", admit_and_fail)
    before = records(sqlite)

    requests = [rig.admin("PUT", "/runs/first", json={}), agent.turn()]
    requests.append(rig.admin("POST", "/runs/other/stop"))
    with locked(sqlite):  # the first request waits for the lock, and the other two queue up behind it
        sent = []
        for request in requests:
            sent.append(asyncio.create_task(request))
            await rig.catch_up()
    assert [answer.status for answer in await asyncio.gather(*sent)] == [200, 503, 200]
    assert [type(decision) for decision in failed_after] == [Admitted]
    changed = {key for key, value in records(sqlite).items() if key.startswith("run:") and before.get(key) != value}
    assert changed == {"run:first", "run:other"}
    assert (await rig.run("other"))["state"] == "stopped"
