"""`pause_for`: a request that a budget would refuse waits for a person."""

import asyncio

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, eventually, every_api, in_process, on_loopback, streamed_or_not, stuck
from turnstop.server.runtime import paused as waiting
from turnstop.server.turn import admit
from turnstop.settings.load import load_settings

KEEP_ALIVES = {"chat": b": ", "messages": b"event: ping", "responses": b"event: keepalive", "gemini": b"\n"}


@pytest.fixture(autouse=True)
def working(provider):
    provider.script = busy()


@pytest.fixture
def quick_keep_alives(monkeypatch):
    monkeypatch.setattr(admit, "KEEP_ALIVE_SECONDS", 0.02)


async def pause(rig, agent, runs=1):
    """Sends the agent's next turn, and gives its task once it waits."""
    turn = asyncio.create_task(agent.turn())
    await eventually(lambda: turn.done() or rig.proxy.runtime.paused.runs() == runs)
    assert not turn.done(), turn.result()
    return turn


async def give_up(rig, turn):
    turn.cancel()
    await eventually(lambda: not rig.proxy.runtime.paused.runs())
    await rig.proxy.settled()


@every_api
@streamed_or_not
async def test_a_paused_request_goes_on_after_a_grant_of_exactly_that_much(start, provider, api, stream):
    rig = await start(max_turns=2, pause_for="20m")
    agent = rig.agent(api, stream=stream)
    run = (await agent.turns(2))[0].run
    turn = await pause(rig, agent)
    assert ((await rig.run(run))["state"], await rig.metric("paused_runs")) == ("paused", 1)
    await rig.control("POST", f"/runs/{run}/resume", json={"turns": 2})
    assert (await turn).ok
    await agent.turns(1)
    await give_up(rig, await pause(rig, agent))
    assert (await rig.run(run))["turns"] == len(provider.turns) == 4
    assert ([event["used"] for event in rig.logged("pause")], rig.logged("stop")) == ([2, 4], [])


@pytest.mark.parametrize(
    ("limit", "path", "grant"),
    [
        ({"max_total_tokens": 100}, "/runs/night:job", {"tokens": 500}),
        ({"max_cost_usd": 0.0004}, "/runs/night:job", {"cost_usd": 1}),
        ({"max_duration": 60}, "/runs/night:job", {"duration": "5m"}),
        ({"session_max_turns": 1}, "/sessions/night", {"turns": 1}),
        ({"session_deadline": 60}, "/sessions/night", {"duration": 60}),
        ({"session_max_turns": 1}, "/sessions/night", None),
        ({"window_max_tokens": 100, "window": "1000d"}, "", {"tokens": 500}),
    ],
)
async def test_a_grant_on_another_replica_ends_the_pause_of_any_scope(start, shared_store, clock, limit, path, grant):
    one, other = [await start(store=shared_store, pause_for="20m", **limit) for _ in range(2)]
    agent = one.agent(at="/s/night/r/job")
    await agent.turns(1)
    clock.skip(61)
    turn = await pause(one, agent)
    assert (await other.run("night:job"))["blocked"]["reason"] == next(iter(limit))
    await other.control("POST", f"{path}/resume", json=grant)
    assert (await turn).ok


@pytest.mark.parametrize("ending", ["time", "operator"])
async def test_a_pause_that_ends_with_no_grant_is_a_refusal(start, clock, ending):
    rig = await start(max_turns=1, pause_for="20m")
    agent = rig.agent(at="/r/job")
    await agent.turns(1)
    turn = await pause(rig, agent)
    clock.skip(1201) if ending == "time" else await rig.control("POST", "/runs/job/stop")
    reason = "max_turns" if ending == "time" else "operator"
    assert [(await turn).reason, (await agent.turn()).reason] == [reason] * 2
    assert [len(rig.logged(kind)) for kind in ("pause", "stop")] == [1, 1]


async def test_a_windows_pause_is_not_started_again_and_ends_with_the_window(start, clock):
    clock.skip(3600 - clock() % 3600)
    rig = await start(window="1h", window_max_tokens=100, pause_for="20m", max_duration="off")
    first, second = rig.agent(at="/r/a"), rig.agent(at="/r/b")
    await first.turns(1)
    turn = await pause(rig, first)
    clock.skip(3000)
    assert [(await turn).reason, (await first.turn()).reason] == ["window_max_tokens"] * 2
    turn = await pause(rig, second)
    clock.skip(601)
    assert (await turn).ok


async def test_a_loop_stops_at_once(start, provider):
    provider.script = stuck()
    rig = await start(pause_for="20m")
    assert "identical" in (await rig.agent().until_stopped()).error


async def test_paused_time_does_not_count_towards_max_duration(start, clock):
    rig = await start(max_turns=1, max_duration="10m", pause_for="1h")
    agent = rig.agent()
    [first] = await agent.turns(1)
    await give_up(rig, await pause(rig, agent))
    clock.skip(3000)
    turn = await pause(rig, agent)
    await rig.control("POST", f"/runs/{first.run}/resume", json={"turns": 1})
    assert ((await turn).run, (await rig.run(first.run))["used"]["max_duration"] < 60) == (first.run, True)


@pytest.mark.parametrize("limit", [{"max_turns": 0}, {"window_max_tokens": 0, "window": "1000d"}])
async def test_the_retry_of_a_first_request_takes_its_place_and_a_stranger_does_not(start, clock, limit):
    rig = await start(pause_for="20m", **limit)
    await give_up(rig, await pause(rig, rig.agent()))
    clock.skip(500)
    retry, stranger = await pause(rig, rig.agent()), await pause(rig, rig.agent(), runs=2)
    clock.skip(701)
    assert ((await retry).reason, len(await rig.runs()), stranger.done()) == (next(iter(limit)), 2, False)
    stranger.cancel()


async def test_a_pause_survives_a_restart_and_the_client_is_told_to_retry(start, provider, sqlite, clock):
    other = await start(store=sqlite, max_turns=1, pause_for="20m")
    agent = other.agent()
    [first] = await agent.turns(1)
    async with in_process(provider.url, clock, store=sqlite, max_turns=1, pause_for="20m") as rig:
        agent.url = rig.url
        turn = await pause(rig, agent)
    assert ((await turn).status, (await turn).headers["x-should-retry"]) == (503, "true")
    clock.skip(1000)
    agent.url = other.url
    turn = await pause(other, agent)
    assert (await other.run(first.run))["blocked"]["seconds_left"] <= 200
    clock.skip(201)
    assert (await turn).reason == "max_turns"


@every_api
@pytest.mark.parametrize(
    ("action", "say", "shown"),
    [("resume", Say("Hello."), b"Hel"), ("resume", Say(status=529), b"try again"), ("stop", None, b"an operator")],
    ids=["granted", "provider error", "refused"],
)
async def test_a_stream_is_kept_alive_and_then_ends_in_its_own_format(
    start, provider, quick_keep_alives, api, action, say, shown
):
    provider.script = lambda seen: say
    rig = await start(max_turns=0, pause_for="20m")
    async with rig.agent(api, "/r/job", stream=True).request() as reply:
        assert (reply.status, reply.content_type, reply.headers["x-turnstop-run"]) == (200, "text/event-stream", "job")
        assert (await reply.content.readany()).startswith(KEEP_ALIVES[api])
        await rig.control("POST", f"/runs/job/{action}", json={"turns": 1} if say else None)
        assert shown in await reply.read()


async def test_past_the_most_waiters_the_next_is_refused_at_once_and_not_stopped(start, monkeypatch):
    monkeypatch.setattr(waiting, "MAX_REQUESTS", 1)
    rig = await start(max_turns=0, pause_for="20m")
    turn = await pause(rig, rig.agent(at="/r/a"))
    assert "too many requests are paused" in (await rig.agent(at="/r/b").turn()).error
    await give_up(rig, turn)
    await give_up(rig, await pause(rig, rig.agent(at="/r/b")))


async def test_a_turn_in_flight_at_max_duration_gets_as_long_as_a_pause(start, provider):
    provider.script = lambda seen: Say("Slow.", before=asyncio.Event())
    rig = await start(max_duration=0.05, pause_for=0.4)
    assert (await rig.agent().turn()).reason == "max_duration"
    assert rig.logged("turn")[0]["seconds"] >= 0.4


async def test_a_burst_does_not_pass_the_most_waiters(start, sqlite, monkeypatch):
    monkeypatch.setattr(waiting, "MAX_REQUESTS", 2)
    rig = await start(store=sqlite, max_turns=0, pause_for="20m")
    turns = [asyncio.create_task(rig.agent(at=f"/r/job-{n}").turn()) for n in range(12)]
    await eventually(lambda: sum(turn.done() for turn in turns) + rig.proxy.runtime.paused.runs() == 12)
    assert rig.proxy.runtime.paused.runs() == 2
    assert all("too many requests are paused" in turn.result().error for turn in turns if turn.done())
    for turn in turns:
        turn.cancel()


async def test_a_pause_that_is_over_ends_in_its_stop_even_with_no_room_to_wait(start, clock, monkeypatch):
    rig = await start(max_turns=0, pause_for="20m")
    agent = rig.agent(at="/r/job")
    await give_up(rig, await pause(rig, agent))
    clock.skip(1201)
    monkeypatch.setattr(waiting, "MAX_REQUESTS", 0)
    assert "job is stopped" in (await agent.turn()).error


async def test_a_pause_longer_than_the_retention_gives_no_fresh_budget(start, provider, clock):
    rig = await start(max_turns=1, pause_for="90m", retention="1h")
    agent = rig.agent(at="/r/job")
    await agent.turns(1)
    turn = await pause(rig, agent)
    for _ in range(3):
        clock.skip(1801)
        await rig.proxy.runtime.paused.wake_due()
        await rig.catch_up()
        await rig.run("job")
    assert ((await turn).reason, len(provider.turns)) == ("max_turns", 1)


@pytest.mark.parametrize(
    ("limit", "path", "grant"),
    [
        ({"session_max_turns": 1}, "/sessions/a~night", {"turns": 5}),
        ({"session_max_turns": 1, "pause_for": 0.01}, "/sessions/a~night", {"turns": 5}),
        ({"window_max_tokens": 100}, "/teams/a", {"tokens": 5000}),
        ({"window_max_tokens": 100, "pause_for": 0.01}, "/teams/a", {"tokens": 5000}),
        ({}, "/teams/a", None),
    ],
)
async def test_a_runs_clock_stands_while_a_wider_scope_keeps_it_out(start, clock, limit, path, grant):
    rig = await start(max_duration="10m", teams={"a": {"window": "1000d", **limit}})
    agent = rig.agent(at="/t/a/s/night/r/job")
    await agent.turns(1)
    clock.skip(300)
    if not limit:
        await rig.control("POST", f"{path}/stop")
    for _ in range(2):
        assert (await agent.turn()).reason == next(iter(limit), "operator")
        clock.skip(3000)
    await rig.control("POST", f"{path}/resume", json=grant)
    await agent.turns(1)
    clock.skip(301)
    assert (await agent.turn()).reason == "max_duration"


async def reload(rig, monkeypatch, **changed):
    settings = load_settings(on_loopback(rig.proxy.config.settings.upstream, changed))
    monkeypatch.setattr(rig.proxy, "_read_settings", lambda: settings)
    await rig.control("POST", "/reload")


async def test_a_paused_request_is_refused_when_a_reload_removes_its_team(start, provider, monkeypatch):
    rig = await start(teams={"a": {"window_max_tokens": 0, "pause_for": "20m"}})
    turn = await pause(rig, rig.agent(at="/t/a/r/job"))
    await reload(rig, monkeypatch)
    assert ((await turn).status, provider.turns) == (400, [])


async def test_a_reload_that_turns_pausing_off_ends_a_windows_pause(start, monkeypatch):
    rig = await start(window_max_tokens=0, window="1000d", pause_for="20m")
    turn = await pause(rig, rig.agent(at="/r/job"))
    await reload(rig, monkeypatch, window_max_tokens=0, window="1000d")
    assert ((await turn).reason, (await rig.run("job"))["state"]) == ("window_max_tokens", "stopped")


async def test_a_late_grant_works_for_a_run_whose_client_left_during_the_pause(start, clock):
    rig = await start(max_turns=1, max_duration="10m", pause_for="20m")
    agent = rig.agent(at="/r/job")
    await agent.turns(1)
    await give_up(rig, await pause(rig, agent))
    clock.skip(5000)
    await rig.control("POST", "/runs/job/resume", json={"turns": 1})
    assert (await agent.turn()).ok


async def test_a_run_pauses_anew_when_others_have_spent_the_grant(start, clock):
    rig = await start(window_max_tokens=100, window="1000d", pause_for="20m")
    first, second = rig.agent(at="/r/a"), rig.agent(at="/r/b")
    await first.turns(1)
    await give_up(rig, await pause(rig, first))
    clock.skip(1201)
    await rig.control("POST", "/resume", json={"tokens": 50})
    await second.turns(1)
    await give_up(rig, await pause(rig, first))
    assert [event["allowed"] for event in rig.logged("pause")] == [100, 160]
