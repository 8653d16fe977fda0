"""Nothing unseen is free: clients that leave, connections that drop, and proxies that die."""

import asyncio

import pytest
from aiohttp import web

from tests.budgets.test_ceiling import PRICES, agent_of
from tests.support.provider import STREAM_TYPES, Say, reply_events
from tests.support.rig import all_apis, as_process, eventually, in_order, stuck
from turnstop.limits import lost
from turnstop.server import upstream
from turnstop.server.turn import stream, unseen


async def leave(agent, when):
    asking = asyncio.create_task(agent.ask())
    await eventually(when)
    asking.cancel()
    await asyncio.wait([asking])


async def reported(rig):
    return [(row["turns"], row["cost_usd"]) for row in (await rig.control("GET", "/report"))["rows"]]


@all_apis
@pytest.mark.parametrize("where", ["before", "midway"])
async def test_a_whole_reply_whose_client_left_is_charged_as_billed(start, provider, api, where):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("Done.", prompt=1000, output=20_000, **{where: go_on})
    rig = await start(max_cost_usd=1, prices=PRICES, hard_limits=where == "midway")
    await leave(agent_of(rig, api, cap=30_000), lambda: provider.turns)
    await rig.catch_up()
    go_on.set()
    await eventually(lambda: rig.logged("turn"))
    [turn] = rig.logged("turn")
    assert (turn["cost_usd"], turn["estimated"], turn["outcome"]) == (0.303, False, "disconnected")


async def test_a_client_that_times_out_and_asks_again_stays_in_one_run_and_is_not_taken_for_a_loop(start, provider):
    go_on = asyncio.Event()
    provider.script = stuck(output=4000, before=go_on)
    rig = await start(max_cost_usd=1, prices=PRICES)
    agent = agent_of(rig, at="", cap=4000)
    for count in range(1, 8):
        await leave(agent, lambda count=count: len(provider.turns) == count)
        await rig.catch_up()
    go_on.set()
    await eventually(lambda: len(rig.logged("turn")) == 7)
    [run] = await rig.runs()
    assert (run["cost_usd"], run["state"], rig.logged("steer")) == (pytest.approx(7 * 0.0603), "open", [])


async def test_the_wait_for_a_reply_ends_at_the_time_limit(start, provider):
    provider.script = lambda seen: Say(before=asyncio.Event())
    rig = await start(max_cost_usd=1, prices=PRICES, max_duration=0.3)
    await leave(agent_of(rig), lambda: provider.turns)
    await eventually(lambda: rig.logged("turn") and not provider.open_streams)
    assert rig.logged("turn")[0]["tokens"]["output"] >= 10


@pytest.mark.parametrize("usage_comes", [True, False])
@pytest.mark.parametrize(("api", "finish"), [("chat", b'"finish_reason": "stop"'), ("converse", b"messageStop")])
async def test_usage_that_follows_the_finish_reason_is_read_after_the_client_left(
    behind, monkeypatch, api, finish, usage_comes
):
    async def host(request):
        response = web.StreamResponse(headers={"content-type": STREAM_TYPES.get(api, "text/event-stream")})
        await response.prepare(request)
        for event in reply_events(api, Say("Done.", prompt=30_000, output=100)):
            await response.write(event)
            if finish in event:
                await go_on.wait()
        return response

    monkeypatch.setattr(unseen, "_USAGE_SECONDS", 5 if usage_comes else 0.05)
    rig, go_on = await behind(host), asyncio.Event()
    async with rig.agent(api, stream=True).request() as reply:
        await reply.content.readuntil(finish)
        reply.close()
    await rig.catch_up()
    if usage_comes:
        go_on.set()
    await eventually(lambda: rig.logged("turn"), 3)
    [turn] = rig.logged("turn")
    assert (turn["tokens"]["total"] == 30_100, turn["estimated"]) == (usage_comes, not usage_comes)


@pytest.mark.parametrize(
    ("hard", "cap", "least", "most"),
    [(False, 30_000, 1000, 20_000), (True, 30_000, 1000, 20_000), (False, 500, 500, 500)],
)
async def test_output_that_never_showed_is_estimated_from_the_time(
    start, provider, monkeypatch, hard, cap, least, most
):
    monkeypatch.setattr(unseen, "TOKENS_PER_SECOND", 10_000)
    provider.script = lambda seen: Say(before=asyncio.Event())
    rig = await start(max_cost_usd=1, prices=PRICES, hard_limits=hard)
    await leave(agent_of(rig, stream=True, cap=cap), lambda: asyncio.sleep(0.11, provider.turns))
    await eventually(lambda: rig.logged("turn") and not provider.open_streams)
    assert least <= rig.logged("turn")[0]["tokens"]["output"] <= most


async def test_a_silence_before_the_first_text_counts_as_output(start, provider, monkeypatch):
    async def thinks(seen):
        await asyncio.sleep(0.1)
        return Say("Here it is.", midway=asyncio.Event())

    monkeypatch.setattr(unseen, "TOKENS_PER_SECOND", 10_000)
    monkeypatch.setattr(stream, "SILENCE_SECONDS", 0.05)
    provider.script, rig = thinks, await start()
    async with rig.agent(stream=True).request() as reply:
        await reply.content.readuntil(b"Here")
        reply.close()
    await eventually(lambda: rig.logged("turn"))
    assert rig.logged("turn")[0]["tokens"]["output"] >= 1000


async def test_a_prompt_whose_usage_never_came_is_charged_as_it_was_foreseen(start, provider):
    cached = Say(calls=[("ls", {})], prompt=100_000, cache_write=100_000)
    provider.script = in_order(cached, Say(before=asyncio.Event()))
    rig = await start(max_cost_usd=5, prices=PRICES)
    agent = agent_of(rig, "messages", cap=100, stream=True, cache_control={"type": "ephemeral"})
    await agent.turns(1)
    await leave(agent, lambda: len(provider.turns) == 2)
    await eventually(lambda: len(rig.logged("turn")) == 2)
    assert rig.logged("turn")[1]["cost_usd"] == pytest.approx(0.03, abs=0.003)


async def test_a_connection_that_drops_late_is_a_turn_that_broke_off(behind, monkeypatch):
    async def host(request):
        taken.append(await request.read())
        await asyncio.sleep(0.1)
        request.transport.abort()
        return web.Response()

    monkeypatch.setattr(upstream, "_STALE_CONNECTION_SECONDS", 0.05)
    rig, taken = await behind(host, prices=PRICES), []
    assert (await agent_of(rig, prompt="word " * 8000).ask()).status == 502
    [turn] = rig.logged("turn")
    assert (len(taken), turn["outcome"], turn["tokens"]["output"] > 0, turn["cost_usd"] > 0.03) == (
        1,
        "incomplete",
        True,
        True,
    )


async def test_a_killed_proxys_turns_are_charged_their_prompts(start, provider, shared_store, clock, tmp_path):
    provider.script = lambda seen: Say("On and on.", midway=asyncio.Event())
    settings = {"store": shared_store, "prices": PRICES, "window": "365d", "window_max_tokens": 10**9}
    async with as_process(provider.url, tmp_path, **settings) as dying:
        places = ["/r/job"] * 10 + ["", ""]
        agents = [agent_of(dying, at=at, stream=True, prompt=f"{n} " + "word " * 40_000) for n, at in enumerate(places)]
        asking = asyncio.gather(*(agent.ask() for agent in agents), return_exceptions=True)
        await eventually(lambda: provider.open_streams == 12)
        dying.process.kill()
        await asking
    rig = await start(**settings)
    assert await reported(rig) == []
    clock.skip(15)
    assert await reported(rig) == await reported(rig) == [(12, pytest.approx(1.8, 0.01))]
    run = await rig.run("job")
    assert (run["cost_usd"], run["tokens"]["total"]) == (pytest.approx(1.5, 0.01), pytest.approx(500_000, 0.01))
    assert await rig.proxy.runtime.transactions.run(lost.dead_proxies) == set()


async def test_a_proxy_that_only_seemed_dead_has_its_turn_counted_once(start, provider, clock):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("Done.", prompt=1000, output=1000, before=go_on)
    rig = await start(prices=PRICES)
    turn = asyncio.create_task(agent_of(rig, prompt="word " * 8000).turn())
    await eventually(lambda: provider.turns)
    clock.skip(15)
    assert await reported(rig) == [(1, pytest.approx(0.03, 0.01))]
    go_on.set()
    await turn
    assert (await reported(rig), (await rig.run("job"))["cost_usd"]) == ([(1, 0.018)], 0.018)
