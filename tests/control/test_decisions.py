"""A decision holds to what its maker saw, does exactly what it says, and is recorded."""

import asyncio
import json
import shlex

import pytest
from aiohttp import web

from tests.support.commands import turnstop
from tests.support.provider import Say
from tests.support.receiver import receivers
from tests.support.rig import busy, eventually, stuck
from turnstop.events import PauseEvent, WarnEvent
from turnstop.telemetry import webhooks

DAY = 86400
TEAMS = {"ads": {"window_max_tokens": 1000}}
SCOPES = ["/runs/ads~night:job", "/sessions/ads~night", "/teams/ads", ""]
JOB = "/t/ads/s/night/r/job"


@pytest.fixture(autouse=True)
def turns_of_100_tokens(provider):
    provider.script = busy(prompt=90, output=10)


@pytest.fixture
async def receiver():
    async with receivers() as start:
        yield start


async def version(rig, scope):
    return (await rig.control("GET", scope or "/overview"))["version"]


async def run_what_it_names(rig, message):
    for command in message.partition("To go on: ")[2].split(" && "):
        assert (await turnstop(rig, *shlex.split(command)[1:])).exit_code == 0, message


@pytest.mark.parametrize("scope", SCOPES)
async def test_a_late_grant_does_not_lift_a_colleagues_stop(start, scope):
    rig = await start(teams=TEAMS)
    await (agent := rig.agent(at=JOB)).turns(1)
    seen = await version(rig, scope)
    await agent.turns(2)
    stopped = await rig.control("POST", f"{scope}/stop", json={"version": seen})

    late = await rig.admin("POST", f"{scope}/resume", json={"tokens": 500, "version": seen})
    now = json.loads(late.body)
    assert (late.status, now["state"], now["version"]) == (409, "stopped", stopped["version"])
    assert late.error.startswith("admin stopped ") and now["decided"]["action"] == "stop"
    assert (await agent.turn()).reason == "operator"
    await rig.control("POST", f"{scope}/resume", json={"version": now["version"]})
    await agent.turns(1)


async def test_of_many_grants_on_two_replicas_one_holds(start, shared_store):
    rigs = [await start(store=shared_store, max_turns=1) for _ in range(2)]
    await rigs[0].agent(at="/r/job").until_stopped()
    body = {"turns": 5, "version": await version(rigs[1], "/runs/job")}
    answers = await asyncio.gather(*(rig.admin("POST", "/runs/job/resume", json=body) for rig in rigs * 3))
    assert sorted(answer.status for answer in answers) == [200, *[409] * 5]
    assert "granted run job another 5 turns, so it now has 6 turns" in max(answers, key=lambda each: each.status).error
    assert (await rigs[0].run("job"))["limits"]["max_turns"] == 6
    assert len((await rigs[1].control("GET", "/decisions"))["decisions"]) == 1


@pytest.mark.parametrize("at", ["", "/r/job"])
async def test_a_run_that_has_finished_meanwhile_is_not_stopped(start, provider, at):
    rig = await start()
    path = f"/runs/{(await (agent := rig.agent(at=at)).turn()).run}"
    seen, provider.script = await version(rig, path), lambda seen: Say("Done.")
    await agent.turns(1)
    late = await rig.admin("POST", f"{path}/stop", json={"version": seen})
    assert (late.status, "is finished" in late.error) == (409, True)
    assert (await rig.control("GET", path))["activity"] == "finished"


async def test_the_commands_take_a_version(start, sqlite):
    rig = await start(store=sqlite)
    await rig.agent(at="/r/job").turns(1)
    assert (await turnstop(rig, "stop", "job", "--if-version", 0)).exit_code == 0
    for flags in ([], ["--direct", "--store", sqlite]):
        late = await turnstop(rig, "resume", "job", "--if-version", 0, *flags)
        assert (late.exit_code, "admin stopped run job" in late.stderr) == (1, True)
    assert (await rig.run("job"))["state"] == "stopped"


async def test_a_bad_version_or_amount_changes_nothing(start):
    rig = await start(max_cost_usd=10)
    await rig.agent(at="/r/job").turns(1)
    for verb, body in [
        *(("stop", {"version": bad}) for bad in ("x", -1, 0.5, True, [0])),
        ("stop", {"verison": 0}),
        ("stop", {"turns": 1}),
        ("resume", {"cost_usd": "2,50"}),
        ("resume", {"cost_usd": "0,500"}),
    ]:
        assert (await rig.admin("POST", f"/runs/job/{verb}", json=body)).status == 400, body
    assert (await rig.admin("POST", "/runs/job/stop?version=0")).status == 400
    assert await version(rig, "/runs/job") == 0


async def test_a_grant_adds_before_a_limit_is_spent(start):
    rig = await start(max_cost_usd=10)
    await rig.agent(at="/r/job").turns(1)
    await rig.control("POST", "/runs/job/resume", json={"turns": "1,000", "cost_usd": 1})
    run = await rig.control("POST", "/runs/job/resume", json={"turns": 5})
    assert (run["limits"]["max_turns"], run["limits"]["max_cost_usd"]) == (1055, 11)
    assert run["decided"]["totals"] == {"turns": 1055}


@pytest.mark.parametrize("scope", SCOPES)
async def test_stop_and_resume_change_no_count_no_grant_and_no_clock(start, clock, scope):
    rig = await start(teams=TEAMS, max_turns=3, session_max_turns=9)
    await (agent := rig.agent(at=JOB)).turns(2)
    before = await rig.control("POST", f"{SCOPES[0]}/resume", json={"turns": 1})
    for _ in range(2):
        clock.skip(100)
        await rig.control("POST", f"{scope}/stop")
        clock.skip(5000)
        await rig.control("POST", f"{scope}/resume")
    after = await rig.control("GET", SCOPES[0])
    assert (after["limits"], after["used"]["max_turns"]) == (before["limits"], 2)
    await agent.turns(2)
    assert (await rig.control("GET", SCOPES[0]))["used"]["max_duration"] == pytest.approx(200, abs=20)
    assert (await rig.control("GET", SCOPES[1]))["used"]["session_max_turns"] == 4
    assert (await agent.turn()).reason == "max_turns"


@pytest.mark.parametrize("scope", SCOPES[1:])
async def test_a_wide_resume_undoes_only_its_own_stop(start, scope):
    rig = await start(teams=TEAMS, max_turns=1)
    spent, by_name = rig.agent(at=JOB), rig.agent(at="/t/ads/s/night/r/other")
    await spent.until_stopped()
    await rig.control("POST", f"/runs/{(await by_name.turn()).run}/stop")
    await rig.control("POST", f"{scope}/stop")
    await rig.control("POST", f"{scope}/resume")
    assert [(await each.turn()).reason for each in (spent, by_name)] == ["max_turns", "operator"]
    await rig.control("POST", f"{scope}/resume")
    assert (await by_name.turn()).reason == "operator"


async def test_lifting_a_loops_stop_gives_no_fresh_allowance(start, provider):
    provider.script = stuck()
    rig = await start(max_turns=8)
    await (agent := rig.agent(at="/r/job")).until_stopped()
    assert "as they were" in (await turnstop(rig, "resume", "job")).stdout
    assert ((await agent.until_stopped()).reason, len(provider.turns)) == ("max_turns", 8)
    assert "fresh allowance" in (await turnstop(rig, "resume", "job")).stdout
    await agent.turns(1)
    assert "1/8 since it was resumed, 9 in all" in (await turnstop(rig, "runs", "job")).stdout


async def test_last_is_the_run_that_the_command_can_act_on(start, provider):
    rig = await start(max_turns=2)
    assert "no run is live" in (await turnstop(rig, "stop", "last")).stderr
    working = (await rig.agent(prompt="Work.").turn()).run
    assert "no run is paused or stopped" in (await turnstop(rig, "resume", "last")).stderr
    blocked = (await rig.agent().until_stopped()).run
    provider.script = lambda seen: Say("A title.")
    await rig.agent(prompt="Give this a title.", tools=False).turns(1)
    await rig.agent(at="/r/answered").turns(1)
    assert (await turnstop(rig, "stop", "last")).stdout == f"Stopped run {working}.\n"
    assert f"Resumed run {blocked}." in (await turnstop(rig, "resume", "last")).stdout
    assert f"Resumed run {working}." in (await turnstop(rig, "resume", working[-8:])).stdout


@pytest.mark.parametrize(
    "limits",
    [
        {"max_turns": 0},
        {"max_turns": 2, "max_total_tokens": 200, "session_max_turns": 2, "window_max_tokens": 200},
        {"max_turns": 2, "budgets": {"daily": {"turns": 2, "tokens": 200}}},
        {"max_turns": 6, "script": stuck()},
        {"max_turns": 2, "stop": "/runs/night:job/stop"},
        {"session_max_turns": 2, "stop": "/stop"},
    ],
    ids=lambda limits: " ".join(limits),
)
async def test_the_command_that_a_refusal_names_is_enough(start, provider, limits):
    limits = dict(limits)
    provider.script, stop = limits.pop("script", provider.script), limits.pop("stop", None)
    rig = await start(**limits)
    refusal = await (agent := rig.agent(at="/s/night/r/job")).until_stopped()
    if stop:
        await rig.control("POST", stop)
        refusal = await agent.turn()
    await run_what_it_names(rig, refusal.error)
    await agent.turns(1)


@pytest.mark.parametrize("scope", ["", "session_", "window_"])
async def test_an_oversize_request_passes_after_its_command_and_stops_no_wider_scope(start, scope):
    tokens = "window_max_tokens" if scope == "window_" else f"{scope}max_total_tokens"
    rig = await start(hard_limits=True, **{tokens: 2000, f"{scope}max_cost_usd": 0.01})
    agent = rig.agent(at="/s/night/r/job", prompt="word " * 20_000)
    refusal = await agent.until_stopped()
    if scope:
        assert not rig.logged("stop")
        await rig.agent(at="/s/night/r/small").turns(1)
    await run_what_it_names(rig, refusal.error)
    await agent.turns(1)


async def test_a_budget_is_spent_once_a_refusal_finds_under_a_tenth_left(start, provider):
    provider.script = busy(prompt=9400, output=10)
    rig = await start(hard_limits=True, teams={"ads": {"window_max_tokens": 10_000}})
    await rig.agent(at="/t/ads/r/first").turns(1)
    assert (await rig.control("GET", "/teams/ads"))["spent"] == []
    await rig.agent(at="/t/ads/r/large", prompt="word " * 2000).until_stopped()
    assert [stop["used"] for stop in rig.logged("stop")] == [9410]
    assert (await rig.control("GET", "/teams/ads"))["spent"] == ["window_max_tokens"]
    assert (await rig.control("POST", "/teams/ads/resume", json={"tokens": 100}))["spent"] == []


async def test_each_decision_is_logged_posted_and_kept_for_400_days(start, store, clock, receiver):
    hook = await receiver()
    rig = await start(store=store, teams=TEAMS, webhook_url=hook.url, retention="1h")
    await rig.control("PUT", "/runs/job", json={"max_turns": 7})
    await rig.control("POST", "/teams/ads/resume", json={"tokens": 400})
    await rig.control("POST", "/stop")
    await rig.control("POST", "/resume")
    await rig.control("POST", "/reload")
    wanted = [("limits", "run", "job"), ("grant", "team", "ads"), ("stop", "all", None), ("resume", "all", None)]
    wanted += [("reload", "all", None)]

    def brief(decisions):
        return [(each["action"], each["scope"], each["id"]) for each in decisions if each.get("actor") == "admin"]

    assert brief(rig.logged("decision")) == brief(post.event for post in await hook.received(6)) == wanted
    clock.skip(399 * DAY)
    first = await rig.control("GET", "/decisions?limit=3")
    rest = await rig.control("GET", "/decisions", params={"cursor": first["next"]})
    assert (brief(first["decisions"] + rest["decisions"]), rest["next"]) == (wanted[::-1], None)
    _, row = (await turnstop(rig, "decisions", "--team", "ads")).stdout.splitlines()
    assert row.endswith("admin granted team ads another 400 tokens, so it now has 1,400 tokens in all")
    clock.skip(2 * DAY)
    await rig.control("POST", "/stop")
    assert brief(json.loads((await turnstop(rig, "decisions", "--json")).stdout)["decisions"]) == [wanted[2]]


@pytest.mark.parametrize(
    ("limits", "place"),
    [
        ({"teams": {"ads": {"max_turns": 1}}}, "runs/ads~night%3Ajob"),
        ({"teams": {"ads": {"session_max_turns": 1}}}, "sessions/ads~night"),
        ({"teams": {"ads": {"window_max_tokens": 50}}}, "teams/ads"),
        ({"teams": {"ads": {}}, "budgets": {"daily": {"turns": 1}}}, "budgets"),
    ],
)
async def test_a_webhook_links_to_what_is_to_be_decided(start, receiver, limits, place):
    hook = await receiver()
    rig = await start(webhook_url=hook.url, public_url="https://stop.example.com/", **limits)
    await rig.agent(at=JOB).until_stopped()
    warning, stop = (post.event for post in await hook.received(2))
    assert warning["link"] == stop["link"] == f"https://stop.example.com/#/{place}"
    assert f". {stop['link']} To go on: turnstop resume " in stop["text"]
    assert "has reached" in warning["text"]


async def test_a_pause_is_delivered_ahead_of_a_full_queue_of_warnings(receiver, monkeypatch):
    async def slowly(request):
        await gate.wait()
        return web.Response()

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(webhooks, "MOST_WAITING", 20)
    gate, hook = asyncio.Event(), await receiver(slowly)
    sink = webhooks.Webhooks(lambda event: [(hook.url, None)])
    about = {"reason": "max_turns", "scope": "run", "used": 1, "allowed": 1, "message": ""}
    for _ in range(20):
        sink(WarnEvent(**about))
    await eventually(lambda: hook.posts)
    sink(PauseEvent(seconds=8, **about))
    gate.set()
    assert [post.event["event"] for post in await hook.received(21)] == ["warn", "pause", *["warn"] * 19]
    await sink.close()


@pytest.mark.parametrize("period", ["1h", "month"])
@pytest.mark.parametrize("scope", ["/teams/ads", "", "/budgets/all"])
async def test_a_grant_that_was_meant_for_the_last_period_does_not_swell_the_next(start, clock, scope, period):
    window = {"window": period, "window_max_tokens": 100}
    budget = {"all": {"period": period, "tokens": 100}}
    rig = await start(**{"/teams/ads": {"teams": {"ads": window}}, "": window}.get(scope, {"budgets": budget}))
    refusal = await rig.agent(at="/t/ads/r/job" if "teams" in scope else "/r/job").until_stopped()
    seen = (await rig.run(refusal.run))["way_on"]["version"]
    now = await rig.control("POST", f"{scope}/resume", json={"tokens": 1, "version": seen})
    clock.skip(now["seconds_left"] + 1)
    for old in (seen, now["version"]):
        late = await rig.admin("POST", f"{scope}/resume", json={"tokens": 500, "version": old})
        assert late.status == 409
    assert "has begun a new period" in late.error
    await rig.control("POST", f"{scope}/resume", json={"tokens": 500, "version": json.loads(late.body)["version"]})


async def test_a_decision_on_the_store_itself_is_posted_too(start, sqlite, receiver):
    rig, hook = await start(store=sqlite), await receiver()
    await rig.agent(at="/r/job").turns(1)
    env = {"TURNSTOP_WEBHOOK_URL": hook.url, "TURNSTOP_PUBLIC_URL": "https://page.example", "no_proxy": "*"}
    assert (await turnstop(rig, "resume", "job", "--turns", 5, "--direct", "--store", sqlite, **env)).exit_code == 0
    (event,) = [post.event for post in hook.posts]
    assert (event["event"], event["action"], event["link"]) == ("decision", "grant", "https://page.example/#/runs/job")


async def test_the_record_takes_a_short_id_and_owns_up_to_a_grant_that_raised_nothing(start):
    rig = await start(max_turns=10)
    await rig.agent(at="/r/job-41").turns(1)
    await rig.control("POST", "/runs/job-41/resume", json={"turns": 5, "cost_usd": 3})
    told = "granted run job-41 another 5 turns and $3.00, so it now has 15 turns in all, but it has no dollar limit"
    for name in ("job-41", "job", "last"):
        assert told in (await turnstop(rig, "decisions", name)).stdout
    assert (await turnstop(rig, "decisions", "other")).stdout == "No decisions.\n"


@pytest.mark.parametrize(("scope", "wider"), [(SCOPES[0], SCOPES[1]), (SCOPES[0], ""), (SCOPES[1], SCOPES[2])])
async def test_a_late_grant_is_told_of_a_colleagues_stop_of_a_wider_scope(start, scope, wider):
    rig = await start(teams=TEAMS)
    await rig.agent(at=JOB).turns(1)
    seen = await version(rig, scope)
    await rig.control("POST", f"{wider}/stop")
    late = await rig.admin("POST", f"{scope}/resume", json={"turns": 5, "version": seen})
    assert (late.status, "and is stopped: an operator stopped" in late.error) == (409, True)


async def test_a_teams_record_has_its_kinds_of_job_and_writes_amounts_as_people_do(start):
    rig = await start(teams={"ads": {}, "ads.nightly": {}, "search": {}})
    await rig.control("POST", "/teams/search/stop")
    await rig.control("PUT", "/runs/ads.nightly~job", json={"max_duration": 600, "max_cost_usd": 2})
    (decided,) = (await rig.control("GET", "/decisions?team=ads"))["decisions"]
    assert "max_duration 10m" in decided["message"] and "max_cost_usd $2.00" in decided["message"]
