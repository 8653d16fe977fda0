"""Grants, raised limits, teams and timelines, through the admin listener's routes."""

import asyncio
import json
from datetime import datetime

import pytest

from tests.support.rig import busy, eventually, stuck
from turnstop.limits import search, timeline
from turnstop.server.control import lists

TEAMS = {"search": {"window_max_tokens": 250}, "search.nightly": {}, "ads": {}}


@pytest.fixture(autouse=True)
def turns_of_100_tokens(provider):
    provider.script = busy(prompt=90, output=10)


async def turns_until_refused(agent):
    before = len(agent.ran)
    refusal = await agent.until_stopped()
    return len(agent.ran) - before, refusal.reason


@pytest.mark.parametrize(
    ("path", "key", "limit", "grant"),
    [
        ("/runs/night:job", "max_turns", 2, {"turns": 3}),
        ("/runs/night:job", "max_total_tokens", 150, {"tokens": "0.3k"}),
        ("/runs/night:job", "max_cost_usd", 0.00075, {"cost_usd": 0.0011}),
        ("/sessions/night", "session_max_turns", 2, {"turns": "3"}),
        ("/sessions/night", "session_max_cost_usd", 0.00075, {"cost_usd": "$0.0011"}),
        ("", "window_max_tokens", 150, {"tokens": 300}),
    ],
)
async def test_a_grant_allows_exactly_that_much_more(start, store, path, key, limit, grant):
    rig = await start(store=store, **{key: limit})
    agent = rig.agent(at="/s/night/r/job")
    assert await turns_until_refused(agent) == (2, key)
    before = await rig.run("night:job")
    assert (await rig.control("POST", f"{path}/resume", json=grant))["spent"] == []
    assert (await rig.run("night:job"))["used"]["max_total_tokens"] == before["used"]["max_total_tokens"] == 200
    assert await turns_until_refused(agent) == (3, key)


async def test_a_grant_of_time_counts_from_the_grant(start, clock):
    rig = await start()
    agent = rig.agent(at="/r/job")
    await agent.turns(1)
    clock.skip(900)
    await agent.until_stopped()
    clock.skip(5000)
    assert (await rig.run("job"))["used"]["max_duration"] == pytest.approx(900, abs=30)
    await rig.control("POST", "/runs/job/resume", json={"duration": "5m"})
    clock.skip(250)
    await agent.turns(1)
    clock.skip(60)
    assert (await agent.turn()).reason == "max_duration"


@pytest.mark.parametrize("path", ["/runs/night:job"])
async def test_the_wait_for_a_grant_does_not_use_up_the_runs_time(start, clock, path):
    rig = await start(**{"max_turns" if "runs" in path else "session_max_turns": 2})
    agent = rig.agent(at="/s/night/r/job")
    await agent.until_stopped()
    clock.skip(1200)
    await rig.control("POST", f"{path}/resume", json={"turns": 2})
    await agent.turns(2)


async def test_a_grant_says_which_limit_is_still_spent(start):
    rig = await start(max_turns=2, max_total_tokens=200)
    agent = rig.agent(at="/r/job")
    await agent.until_stopped()
    run = await rig.control("POST", "/runs/job/resume", json={"turns": 5, "cost_usd": 1})
    assert (run["spent"], run["limits"]["max_turns"], run["limits"]["max_cost_usd"]) == (["max_total_tokens"], 7, None)
    assert (await agent.turn()).reason == "max_total_tokens"


async def test_a_bad_grant_changes_nothing_and_names_the_cause(start):
    rig = await start(max_turns=1)
    await rig.agent(at="/r/job").until_stopped()
    before = await rig.run("job")
    bad = {
        '{"turns": -1}': "turns: expected an amount above 0",
        '{"turns": 0}': "above 0",
        '{"turns": 1.5}': "whole number",
        '{"turns": true}': "turns",
        '{"turns": null}': "turns",
        '{"turns": "off"}': "turns",
        '{"turns": [1]}': "turns",
        '{"turns": 5, "tokens": "many"}': "tokens",
        '{"cost_usd": NaN}': "JSON object",
        '{"cost_usd": "nan"}': "cost_usd",
        '{"cost_usd": 1e99}': "up to",
        '{"duration": "-5m"}': "duration",
        '{"max_turns": 5}': "unknown key 'max_turns'; use turns",
        "turns=5": "JSON object",
        "null": "JSON object",
    }
    for body, cause in bad.items():
        answer = await rig.admin("POST", "/runs/job/resume", data=body)
        assert (answer.status, cause in answer.error) == (400, True), body
    assert (await rig.admin("POST", "/runs/job/resume?turns=5")).status == 400
    assert (await rig.admin("POST", "/runs/jo/resume", json={"turns": 5})).status == 404
    assert await rig.run("job") == before


async def test_a_limit_raised_by_a_restart_lifts_the_stop_and_keeps_the_count(start, shared_store):
    old = await start(store=shared_store, session_max_cost_usd=0.00075)
    await old.agent(at="/s/night").until_stopped()
    new = await start(store=shared_store, session_max_cost_usd=5)
    session = await new.control("GET", "/sessions/night")
    assert (session["state"], session["used"]["session_max_cost_usd"]) == ("open", 0.00065)
    await new.agent(at="/s/night").turns(1)


async def test_a_put_lifts_only_a_stop_that_it_no_longer_justifies(start):
    rig = await start(max_turns=2)
    agent = rig.agent(at="/r/job")
    await agent.until_stopped()
    for limits in ({"max_total_tokens": "2M"}, {"max_turns": 2}):
        assert (await rig.control("PUT", "/runs/job", json=limits))["state"] == "stopped"
    assert (await rig.control("PUT", "/runs/job", json={"max_turns": 3}))["state"] == "open"
    assert await turns_until_refused(agent) == (1, "max_turns")
    await rig.control("POST", "/runs/job/stop")
    assert (await rig.control("PUT", "/runs/job", json={"max_turns": 9}))["stop_reason"] == "operator"


async def test_a_spent_window_is_one_stop_and_shows_in_its_runs(start, clock):
    rig = await start(window_max_tokens=150, window="1000d", max_duration="off")
    await rig.agent(at="/r/a").until_stopped()
    await rig.agent(at="/r/b").until_stopped()
    assert [(stop["reason"], stop["scope"]) for stop in rig.logged("stop")] == [("window_max_tokens", "window")]
    assert {(run["state"], run["stop_reason"]) for run in await rig.runs()} == {("stopped", "window_max_tokens")}
    assert (await rig.control("POST", "/resume"))["spent"] == ["window_max_tokens"]
    assert (await rig.run("a"))["spent"] == [(await rig.agent(at="/r/a").turn()).reason] == ["window_max_tokens"]
    await rig.control("POST", "/resume", json={"tokens": 100})
    assert [(run["stop_reason"], run["spent"]) for run in await rig.runs()] == [(None, [])] * 2


async def test_a_team_is_shown_stopped_and_topped_up(start, store):
    rig = await start(store=store, teams=TEAMS)
    nightly, ads = rig.agent(at="/t/search.nightly/s/night/r/job"), rig.agent(at="/t/ads/r/job")
    await nightly.turns(1)
    assert (await rig.control("POST", "/teams/search/stop"))["state"] == "stopped"
    assert ((await nightly.turn()).reason, (await ads.turn()).reason) == ("operator", None)
    assert (await rig.control("GET", "/sessions/search.nightly~night"))["blocked"]["id"] == "search"
    team = await rig.control("POST", "/teams/search/resume", json={"tokens": 100})
    assert (team["limits"]["window_max_tokens"], team["used"]["window_max_tokens"]) == (350, 100)
    assert await turns_until_refused(nightly) == (3, "window_max_tokens")
    teams = (await rig.control("GET", "/teams"))["teams"]
    assert {team["id"]: team["used"]["window_max_tokens"] for team in teams} == {
        "search": 400,
        "search.nightly": 400,
        "ads": 100,
    }
    first = await rig.control("GET", "/runs?limit=1")
    second = await rig.control("GET", "/runs", params={"cursor": first["next"]})
    assert [run["id"] for run in first["runs"] + second["runs"]] == ["ads~job", "search.nightly~night:job"]
    assert [run["id"] for run in (await rig.control("GET", "/runs?team=ads"))["runs"]] == ["ads~job"]
    for method, path in (
        ("GET", "/teams/x"),
        ("POST", "/teams/x/stop"),
        ("POST", "/teams/x/resume"),
        ("PUT", "/runs/x~a"),
    ):
        assert (await rig.admin(method, path, json={})).error == "there is no team x"


async def test_the_overview_lists_a_paused_run_and_a_grant_lets_it_go_on(start):
    rig = await start(max_turns=1, pause_for="5m", teams=TEAMS)
    agent = rig.agent(at="/r/job")
    await agent.turns(1)
    waiting = asyncio.create_task(agent.turn())
    await eventually(lambda: rig.logged("pause"))
    overview = await rig.control("GET", "/overview")
    (run,) = overview["runs"]
    assert (run["state"], run["started_at"]) == ("paused", (await rig.run("job"))["started_at"])
    assert [team["id"] for team in overview["teams"]] == list(TEAMS)
    await rig.control("POST", "/runs/job/resume", json={"turns": 1})
    assert (await waiting).ok


async def test_turns_show_repeats_and_notes_and_no_content(start, provider, store, clock):
    provider.script = stuck(prompt=90, output=10)
    rig = await start(store=store)
    await rig.agent(at="/r/job").until_stopped()
    first = await rig.control("GET", "/runs/job/turns?limit=4")
    rest = await rig.control("GET", "/runs/job/turns", params={"cursor": first["next"]})
    turns = first["turns"] + rest["turns"]
    assert ([turn["n"] for turn in turns], rest["next"]) == ([1, 2, 3, 4, 5, 6], None)
    assert [bool(turn["note"]) for turn in turns] == [False, False, False, True, False, False]
    assert (turns[0]["outcome"], turns[-1]["outcome"]) == ("ok", "blocked")
    assert len({(call["tool"], call["signature"]) for turn in turns for call in turn["calls"]}) == 1
    assert sum(turn["tokens"]["total"] for turn in turns) == (await rig.run("job"))["tokens"]["total"]
    assert abs(datetime.fromisoformat(turns[0]["at"]).timestamp() - clock()) < 60
    assert "same-place" not in json.dumps(turns)
    assert [(await rig.admin("GET", f"/runs/{path}")).status for path in ("x/turns", "job/turns?cursor=x")] == [
        404,
        400,
    ]


async def test_a_run_keeps_its_newest_turns(start, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_TURNS", 5)
    rig = await start()
    await rig.agent(at="/r/job").turns(12)
    assert [turn["n"] for turn in (await rig.control("GET", "/runs/job/turns"))["turns"]] == [8, 9, 10, 11, 12]


async def test_a_search_examines_a_bounded_number_of_runs_per_page(start, monkeypatch):
    monkeypatch.setattr(search, "_EXAMINED_AT_ONCE", 2)
    monkeypatch.setattr(lists, "_SECONDS_PER_PAGE", 0)
    rig = await start()
    for number in range(50):
        await rig.control("PUT", f"/runs/r{number:02}", json={})
    first = await rig.control("GET", "/runs?prefix=r00")
    second = await rig.control("GET", "/runs?prefix=r00", params={"cursor": first["next"]})
    assert (first["runs"], [run["id"] for run in second["runs"]], second["next"]) == ([], ["r00"], None)


async def test_the_page_is_open_and_its_data_is_not(start):
    rig = await start()
    assert (await rig.admin("GET", "/", token="")).status == 200
    guarded = [("GET", path) for path in ("/overview", "/report", "/teams", "/runs/a/turns")] + [("POST", "/reload")]
    assert {(await rig.admin(*route, token="")).status for route in guarded} == {401}
