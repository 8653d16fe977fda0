"""What people are told of a run is true, and any run can be found."""

import asyncio
import re
from datetime import UTC, datetime

import pytest
from aiohttp import web

from tests.support.commands import turnstop
from tests.support.provider import Say, reply_json
from tests.support.rig import as_process, busy, eventually, in_order, stuck
from turnstop.limits import presence, search
from turnstop.server.control import lists

CLAUDE = {"user-agent": "claude-cli/2.0.0 (external, cli)"}


@pytest.fixture(autouse=True)
def working(provider):
    provider.script = busy(prompt=90, output=10)


async def becomes(rig, run, activity):
    async def has_it():
        return (await rig.run(run))["activity"] == activity

    await eventually(has_it)


async def found(rig, **query):
    return [run["id"] for run in (await rig.control("GET", "/runs", params=query))["runs"]]


async def test_a_run_is_at_work_and_then_quiet_since_its_last_turn(start, provider, clock):
    rig = await start(max_duration="off")
    assert (await rig.control("PUT", "/runs/job", json={}))["activity"] == "unstarted"
    await (agent := rig.agent(at="/r/job")).turns(1)
    run = await rig.run("job")
    assert (run["activity"], run["quiet_since"], run["last_tool"]) == ("working", None, "ls")
    clock.skip(61)
    quiet = await rig.run("job")
    assert (quiet["activity"], quiet["quiet_since"]) == ("quiet", run["last_at"])
    assert re.search(r"quiet since [\d: -]+$", (await turnstop(rig, "runs")).stdout)

    provider.script = lambda seen: Say("Done.", before=gate)
    gate, turn = asyncio.Event(), asyncio.create_task(agent.turn())
    await eventually(lambda: provider.open_streams)
    clock.skip(5)
    assert (await rig.run("job")).items() >= {"activity": "working", "in_flight": 1}.items()
    gate.set()
    await turn
    assert (await rig.run("job"))["activity"] == "finished"


async def test_a_named_run_is_at_work_while_its_sub_agent_is(start, provider):
    rig = await start()
    main, sub = rig.agent(at="/r/job"), rig.agent(at="/r/job", prompt="Look closer.")
    await main.turns(1)
    await sub.turns(1)
    provider.script = lambda seen: Say("Done.")
    await main.turns(1)
    assert "at work, 1 sub-agent" in (await turnstop(rig, "runs")).stdout
    await sub.turns(1)
    assert (await rig.run("job"))["activity"] == "finished"
    roles = [turn["role"] for turn in (await rig.control("GET", "/runs/job/turns"))["turns"]]
    assert roles == ["main", "sub_agent"] * 2


async def test_the_overview_of_any_replica_has_the_one_run_that_works(start, provider, sqlite, clock):
    one, two = await start(store=sqlite), await start(store=sqlite)
    await one.agent(at="/r/working").turns(1)
    provider.script = lambda seen: Say("Done.")
    await asyncio.gather(*(one.agent(at=f"/r/done-{number}").turn() for number in range(110)))

    async def shown(rig):
        overview = await rig.control("GET", "/overview")
        at_work = [run["id"] for run in overview["runs"] if run["activity"] == "working"]
        return (at_work, overview["capped"]) == (["working"], [])

    clock.skip(2)
    await eventually(lambda: shown(one))
    await eventually(lambda: shown(two))


async def test_retries_after_provider_errors_are_one_run_that_shows_them(start, provider):
    provider.script = in_order(Say(status=500), Say(status=500), Say(status=429), Say(calls=[("ls", {})]))
    rig = await start()
    agent = rig.agent()
    for _ in range(3):
        await agent.turn()
    [run] = await rig.runs()
    assert (run["activity"], run["errors"]["count"], run["errors"]["status"], run["turns"]) == ("failing", 3, 429, 0)
    assert "3 provider errors (429)" in (await turnstop(rig, "runs")).stdout
    await agent.turns(1)
    assert [(run["activity"], run["errors"]) for run in await rig.runs()] == [("working", None)]


async def test_a_pause_says_when_its_client_has_gone_and_when_it_is_back(start, sqlite, clock):
    one, two = [await start(store=sqlite, max_turns=1, pause_for="1h") for _ in range(2)]
    await (agent := one.agent(at="/r/job")).turns(1)
    for _ in range(2):
        waiting = asyncio.create_task(agent.turn())
        await eventually(one.proxy.runtime.paused.runs)
        clock.skip(60)
        await becomes(two, "job", "waiting")
        waiting.cancel()
        await becomes(two, "job", "gone")
    assert (await two.run("job"))["state"] == "paused"


async def test_first_requests_that_a_killed_proxy_held_take_their_own_places(start, provider, sqlite, clock, tmp_path):
    settings = {"store": sqlite, "window_max_tokens": 0, "window": "1000d", "pause_for": "1h"}
    prompts = [f"Task {number % 10}." for number in range(20)]
    async with as_process(provider.url, tmp_path, **settings) as old:
        lost = asyncio.gather(*(old.agent(prompt=each).turn() for each in prompts), return_exceptions=True)

        async def all_paused():
            return len(await found(old, state="paused")) == 20

        await eventually(all_paused)
        before = await found(old)
        old.process.kill()
        await lost
    new = await start(**settings)
    retries = asyncio.gather(*(new.agent(prompt=each).turn() for each in prompts))
    await new.catch_up()
    clock.skip(5)
    await eventually(lambda: new.proxy.runtime.paused.runs() == 20)
    await new.control("POST", "/resume", json={"tokens": "1M"})
    assert sorted(answer.run for answer in await retries) == sorted(before) == sorted(await found(new))


async def test_the_same_first_prompt_on_a_live_replica_is_another_run(start, sqlite, monkeypatch):
    monkeypatch.setattr(presence, "BEAT_SECONDS", 0.1)
    rigs, turns = [await start(store=sqlite, window_max_tokens=0, window="1000d", pause_for="1h") for _ in "ab"], []
    for rig in rigs:
        turns.append(asyncio.create_task(rig.agent().turn()))
        await eventually(rig.proxy.runtime.paused.runs)
    await rigs[0].control("POST", "/resume", json={"tokens": "1M"})
    assert len({answer.run for answer in await asyncio.gather(*turns)}) == 2


async def test_the_timeline_marks_the_calls_that_a_rule_counted_and_no_other_repeat(start, provider):
    tests, others = Say(calls=[("test", {})]), [Say(calls=[("edit", {"n": n})], prompt=900 - n) for n in range(2)]
    provider.script = in_order(tests, others[0], tests, others[1], tests, *map(stuck(), range(6)))
    rig = await start(max_stale_turns="off")
    await rig.agent(at="/r/job").until_stopped()
    page = await rig.control("GET", "/runs/job/turns")
    assert [turn["judged"] for turn in page["turns"]] == [None] * 5 + ["identical"] * 6
    [note] = [turn for turn in page["turns"] if turn["note_text"]]
    assert (note["n"], "`ls` 3 times" in note["note_text"], page["dearest"]) == (9, True, 2)


async def test_a_stale_stop_blames_the_turns_that_brought_nothing(start, provider):
    polls = [Say(calls=[("poll", {})]), Say(calls=[("edit", {})])] * 8
    circle = [Say(calls=[(tool, {})]) for tool in ("grep", "read")] * 9
    provider.script = in_order(*polls, *circle)
    rig = await start(max_stale_turns=2)
    agent = rig.agent(at="/r/job", result=lambda n: "ghijklmnopqrstuv"[n] if n < 16 else "same")
    assert (await agent.until_stopped()).reason == "max_stale_turns"
    said = (await turnstop(rig, "runs", "job")).stdout
    assert "nothing new, in turns 19-22: grep x2, read x2" in said
    assert re.search(r"note at turn 21 +\[turnstop\] Your last 2 turns", said)


async def test_a_background_turn_shows_its_real_cost(behind):
    finished = reply_json("responses", Say(calls=[("ls", {})], prompt=400_000), "gpt-4o") | {"id": "resp_1"}
    queued = finished | {"status": "queued", "output": [], "usage": None}
    replies = iter([queued, reply_json("responses", Say("Meanwhile."), "gpt-4o"), finished])

    async def handler(request):
        return web.json_response(next(replies))

    rig = await behind(handler)
    await rig.agent("responses", "/r/job", background=True).ask()
    await rig.agent("responses", "/r/job", prompt="Another thing.").ask()
    await rig.send("/v1/responses/resp_1", "GET")
    turns = (await rig.control("GET", "/runs/job/turns"))["turns"]
    assert (turns[0]["outcome"], turns[0]["cost_usd"] > 1, turns[0]["calls"][0]["tool"]) == ("ok", True, "ls")
    assert sum(turn["cost_usd"] for turn in turns) == pytest.approx((await rig.run("job"))["cost_usd"])


async def test_a_search_finds_a_run_by_whatever_is_known_of_it(start, provider, store, clock, monkeypatch):
    monkeypatch.setattr(search, "_EXAMINED_AT_ONCE", 2)
    provider.script = in_order(Say(calls=[("mcp__Jira__create", {})]), Say(calls=[("ls", {})]), *[Say("Done.")] * 9)
    rig = await start(store=store)
    headers = CLAUDE | {"x-turnstop-user": "Zoë", "x-turnstop-labels": "repo=acme/api,note=%22hi%22"}
    await rig.agent("messages", "/s/night/r/old", model="claude-haiku-4-5", headers=headers).turns(2)
    clock.skip(7200)
    for name in ("build-4", "build-41", "build-42", "other"):
        await rig.agent(at=f"/r/{name}").turns(1)

    for q in ("OLD", "night", "ZOË", "repo=acme/api", '"hi"', "claude", "haiku", "jira", " jira  zoë "):
        assert await found(rig, q=q) == ["night:old"], q
    for q in ("counters", "jira build", "%", "\x00", "ü"):
        assert await found(rig, q=q) == [], q
    assert await found(rig, q="build-4") == ["build-4", "build-42", "build-41"]
    first = await rig.control("GET", "/runs?q=build-4&limit=1&count=true")
    assert ([run["id"] for run in first["runs"]], first["count"], first["capped"]) == (["build-4"], 3, False)
    assert await found(rig, q="build-4", cursor=first["next"]) == ["build-42", "build-41"]
    monkeypatch.setattr(lists, "MOST_COUNTED", 2)
    assert (await rig.control("GET", "/runs?count=true")).items() >= {"count": 2, "capped": True}.items()

    between = datetime.fromtimestamp(clock() - 3600, UTC).isoformat()
    assert await found(rig, until=between) == await found(rig, until="1h") == ["night:old"]
    assert await found(rig, since=between) == ["other", "build-42", "build-41", "build-4"]
    assert await found(rig, q="night:old", since="1h") == await found(rig, since="9999-01-01") == []
    assert "night:old" in (await turnstop(rig, "runs", "--search", "jira", "--since", "1d")).stdout
    for query in ("since=soon", "until=2026-13-01", "activity=asleep", f"q={'x' * 513}"):
        assert (await rig.admin("GET", f"/runs?{query}")).status == 400


async def test_the_table_tells_unnamed_agents_apart(start, provider):
    provider.script = in_order(*(Say(calls=[(f"mcp__a_server_with_a_long_name__{tool}", {})]) for tool in ("a", "b")))
    rig = await start(teams={"ads": {}})
    await rig.agent("messages", "/t/ads/s/night", headers=CLAUDE).turns(1)
    await rig.agent(headers={"x-turnstop-user": "kim"}).turns(1)
    header, second, first = (await turnstop(rig, "runs")).stdout.splitlines()
    assert re.search("AGENT +TEAM +USER +SESSION +LAST TOOL +NOW$", header)
    assert re.search(r"claude +ads +night +…\w+name__a +at work$", first)
    assert re.search(r" kim +…\w+name__b +at work$", second)


async def test_helper_calls_are_left_out_unless_asked_for(start, provider):
    rig = await start()
    work = (await rig.agent("messages", headers=CLAUDE).turn()).run
    provider.script = lambda seen: Say("A title.")
    naming = {"tools": False, "prompt": "A task.", "system": "You are naming a coding session."}
    title = (await rig.agent("messages", headers=CLAUDE, **naming).turn()).run
    assert (await found(rig), await found(rig, helper="false")) == ([title, work], [work])
    for words in (["runs"], ["runs", "last"]):
        said = (await turnstop(rig, *words)).stdout
        assert (work in said, title in said) == (True, False)
    assert re.search(f"{title} .* claude \\(helper\\)", (await turnstop(rig, "runs", "--helpers")).stdout)


async def test_a_grant_does_not_put_a_run_whose_client_has_gone_back_to_work(start, clock):
    rig = await start(max_turns=1, pause_for="20m")
    await (agent := rig.agent(at="/r/job")).turns(1)
    waiting = asyncio.create_task(agent.turn())
    await becomes(rig, "job", "waiting")
    waiting.cancel()
    clock.skip(600)
    await becomes(rig, "job", "gone")
    assert (await rig.control("POST", "/runs/job/resume", json={"turns": 5}))["activity"] == "quiet"


async def test_since_and_until_take_today_a_month_and_a_unix_time(start, clock):
    rig = await start(timezone="Asia/Tokyo")
    await rig.agent(at="/r/job").turns(1)
    for earlier in ("today", "2024-03", str(int(clock()) - 60)):
        assert (await found(rig, since=earlier), await found(rig, until=earlier)) == (["job"], [])
    later = str(clock() + 60)
    assert (await found(rig, since=later), await found(rig, until=later)) == ([], ["job"])


async def test_within_a_team_a_runs_own_name_is_an_exact_id(start):
    rig = await start(teams={"ads": {}})
    for name in ("build-4", "build-41"):
        await rig.agent(at=f"/t/ads/r/{name}").turns(1)
    assert await found(rig, q="build-4", team="ads") == ["ads~build-4", "ads~build-41"]
    key = (await rig.control("POST", "/keys", json={"user": "ada", "team": "ads", "role": "viewer"}))["key"]
    assert (await rig.control("GET", "/runs?q=build-4", token=key))["runs"][0]["id"] == "ads~build-4"
