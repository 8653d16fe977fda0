"""`turnstop serve` as a process: killed, asked to end, and with nothing configured."""

import asyncio
import json
import stat

from tests.support.provider import Say
from tests.support.rig import as_process, busy, eventually, in_process, stuck


async def test_counts_stops_streaks_notes_and_links_outlive_kill_9(provider, shared_store, tmp_path):
    async with as_process(provider.url, tmp_path, store=shared_store, max_turns=7) as rig:
        provider.script = busy()
        spent, looping = rig.agent(prompt="Another task."), rig.agent("messages", stream=True)
        await spent.until_stopped()
        provider.script = stuck()
        *_, before = await looping.turns(5)
        rig.process.kill()
    async with in_process(provider.url, store=shared_store, max_turns=7) as rig:
        for agent in (spent, looping):
            agent.http, agent.url = rig.http, rig.url
        assert (await rig.run(before.run))["tokens"]["total"] == 550
        assert (await spent.turn()).reason == "max_turns"
        after = await looping.turn()
    assert (after.run, "max_consecutive_identical_tool_calls" in after.error) == (before.run, True)
    assert provider.turns[-1].body.count(b"[turnstop]") == 1


async def test_the_reservation_of_a_dead_proxy_expires(start, provider, shared_store, clock, tmp_path):
    provider.script = lambda seen: Say("Hello.", before=asyncio.Event())
    async with as_process(provider.url, tmp_path, store=shared_store) as dying:
        lost = asyncio.gather(dying.agent(at="/r/job").turn(), return_exceptions=True)
        await eventually(lambda: provider.turns)
        dying.process.kill()
        await lost
    provider.script = busy()
    rig = await start(store=shared_store, max_total_tokens=1000)
    waiting = asyncio.create_task(rig.agent(at="/r/job").turn())
    await asyncio.sleep(0.3)
    assert len(provider.turns) == 1
    clock.skip(15)
    assert (await waiting).ok
    run = await rig.run("job")
    assert (run["turns"], run["estimated_turns"]) == (2, 1)


async def test_a_long_turn_of_a_live_proxy_keeps_its_reservation(start, provider, sqlite, clock):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("Hello.", before=go_on)
    one, other = [await start(store=sqlite, max_total_tokens=1000) for _ in range(2)]
    turns = [asyncio.create_task(one.agent(at="/r/job").turn())]
    await eventually(lambda: provider.turns)
    clock.skip(60)
    await asyncio.sleep(2.5)  # a lease is renewed every 2 s
    turns.append(asyncio.create_task(other.agent(at="/r/job").turn()))
    await asyncio.sleep(0.3)
    assert len(provider.turns) == 1
    go_on.set()
    assert all(answer.ok for answer in await asyncio.gather(*turns))


async def test_sigterm_lets_a_stream_finish_and_keeps_its_usage(start, provider, sqlite, tmp_path):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("A long reply.", midway=go_on)
    async with as_process(provider.url, tmp_path, store=sqlite) as rig:
        turn = asyncio.create_task(rig.agent(at="/r/job", stream=True).turn())
        await eventually(lambda: provider.open_streams)
        rig.process.terminate()

        async def unready():
            return (await rig.admin("GET", "/readyz")).status == 503

        await eventually(unready)
        assert (await rig.admin("GET", "/healthz")).status == 200
        go_on.set()
        assert (await turn).body.endswith(b"[DONE]\n\n")
        assert await rig.process.wait() == 0
    assert [(event["event"], event["run"]) for event in rig.events] == [("turn", "job"), ("run_end", "job")]
    assert (await (await start(store=sqlite)).run("job"))["tokens"]["total"] == 110


async def test_a_stream_that_outlasts_the_drain_is_cut_and_counted(start, provider, sqlite):
    provider.script = lambda seen: Say("A long reply.", midway=asyncio.Event())
    other = await start(store=sqlite)
    async with in_process(provider.url, store=sqlite) as rig:
        agent = other.agent(stream=True)
        agent.url = f"{rig.url}/r/job"
        turn = asyncio.create_task(agent.turn())
        await eventually(lambda: provider.open_streams)
    assert "shutting down" in (await turn).error
    run = await other.run("job")
    assert (run["state"], run["turns"], run["estimated_turns"]) == ("open", 1, 1)


async def test_the_store_and_the_token_are_made_once_in_the_state_folder(provider, tmp_path):
    folder, tokens = tmp_path / "state", []
    for turns in (1, 2):
        async with as_process(
            provider.url, tmp_path, {"XDG_STATE_HOME": str(folder)}, store=None, admin_token=None
        ) as rig:
            await rig.agent(at="/r/job").turns(1)
            tokens.append((folder / "turnstop/admin_token").read_text().strip())
            assert json.loads((await rig.admin("GET", "/runs/job", token=tokens[0])).body)["turns"] == turns
    assert tokens[0] == tokens[1]
    assert stat.S_IMODE((folder / "turnstop/admin_token").stat().st_mode) == 0o600


async def test_sigterm_refuses_waiting_requests_and_outlasts_a_store_outage(start, provider, redis, tmp_path):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("Hello.", before=go_on)
    async with as_process(provider.url, tmp_path, store=redis.url, max_total_tokens=1000) as rig:
        first = asyncio.create_task(rig.agent(at="/r/job").turn())
        await eventually(lambda: provider.turns)
        waiting = asyncio.create_task(rig.agent(at="/r/job").turn())
        await asyncio.sleep(0.3)
        rig.process.terminate()
        assert (await asyncio.wait_for(waiting, 10)).status == 503
        redis.stop()
        go_on.set()
        assert (await first).ok
        await asyncio.sleep(2.5)
        redis.start()
        assert await rig.process.wait() == 0
    assert (await (await start(store=redis.url)).run("job"))["tokens"]["total"] == 110
