"""Teams' windows: they hold on any replica, follow the calendar, and pause and take grants like any other budget."""

import asyncio
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support.provider import Say
from tests.support.receiver import receivers
from tests.support.rig import Clock, busy, eventually, in_process

TURN = 110  # tokens
SPENT = "window_max_tokens"


@pytest.fixture(autouse=True)
def working(provider):
    provider.script = busy()


async def turns_until_refused(rig, team):
    agent = rig.agent(at=f"/t/{team}" if team else "")
    assert (await agent.until_stopped()).reason == SPENT
    return len(agent.ran)


async def test_two_replicas_hold_three_teams_windows_and_the_report_equals_the_log(start, provider, redis):
    turns = {"ads": 7, "mail": 12, "search": 20}
    teams = {team: {"window": "month", SPENT: count * TURN} for team, count in turns.items()}
    replicas = [await start(store=redis.url, teams=teams) for _ in range(2)]
    jobs = [(rig, team) for rig in replicas for team in turns for _ in range(4)]
    served = Counter()
    for (_, team), count in zip(jobs, await asyncio.gather(*(turns_until_refused(*job) for job in jobs)), strict=True):
        served[team] += count
    assert (served, len(provider.turns)) == (turns, 39)

    def logged(kind, team):
        return [event for rig in replicas for event in rig.logged(kind) if event["team"] == team]

    rows = (await replicas[0].control("GET", "/report"))["rows"]
    assert {row.pop("team"): row for row in rows} == {
        team: {
            "turns": len(logged("turn", team)),
            "tokens": sum(event["tokens"]["total"] for event in logged("turn", team)),
            "cost_usd": pytest.approx(sum(event["cost_usd"] for event in logged("turn", team))),
            "stops": len(logged("stop", team)),
            "unpriced_turns": 0,
            "paid_calls": 0,
            "wasted_usd": 0,
        }
        for team in turns
    }
    assert sorted((row["turns"], row["tokens"], row["stops"]) for row in rows) == [
        (count, count * TURN, 1) for count in turns.values()
    ]


@pytest.mark.parametrize(
    ("window", "first", "next_first"),
    [
        ("month", "2027-01-01", "2027-02-01"),
        ("month", "2027-02-01", "2027-03-01"),
        ("month", "2028-02-01", "2028-03-01"),  # through a leap day
        ("Month", "2027-12-01", "2028-01-01"),
        ("day", "2028-02-28", "2028-02-29"),
        ("day", "2028-02-29", "2028-03-01"),
        ("week", "2028-02-28", "2028-03-06"),  # Mondays
        ("week", "2027-12-27", "2028-01-03"),
    ],
)
async def test_a_window_lasts_from_one_calendar_boundary_to_the_next(provider, window, first, next_first):
    opens, ends = (datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() for day in (first, next_first))
    now, served = 0, []
    teams = {"ads": {"window": window, SPENT: 2 * TURN}}
    async with in_process(provider.url, lambda: now, teams=teams, retention="1h") as rig:
        for now in (opens - 0.001, opens, ends - 0.001, ends):  # noqa: B007 (the clock reads it)
            served.append(await turns_until_refused(rig, "ads"))
    assert served == [2, 2, 0, 2]


async def test_a_turn_is_charged_to_the_window_that_admitted_it(start, provider, clock):
    rig = await start(teams={"ads": {"window": "day", SPENT: 5 * TURN}}, max_duration="off")
    provider.script = lambda seen: clock.skip(86400) or Say("Done.")
    assert (await rig.agent(at="/t/ads").turn()).status == 200
    assert (await rig.control("GET", "/teams/ads"))["used"][SPENT] == 0
    clock.skip(-86400)
    assert (await rig.control("GET", "/teams/ads"))["used"][SPENT] == TURN


async def test_the_report_has_the_leap_day(provider):
    clock = Clock(datetime(2028, 2, 28, 12, tzinfo=UTC).timestamp())
    async with in_process(provider.url, clock, teams={"ads": {}}, retention="1h") as rig:
        for count in (1, 2, 3):
            await rig.agent(at="/t/ads").turns(count)
            clock.skip(86400)
        rows = (await rig.control("GET", "/report?by=day"))["rows"]
    assert {row["day"]: row["turns"] for row in rows} == {"2028-02-28": 1, "2028-02-29": 2, "2028-03-01": 3}


async def test_a_kind_of_job_spends_its_own_window_its_teams_and_the_top_level_one(start):
    teams = {"ads": {SPENT: 5 * TURN}, "ads.nightly": {SPENT: 2 * TURN}, "ads.chat": {}, "mail": {SPENT: 20 * TURN}}
    rig = await start(teams=teams, **{SPENT: 9 * TURN})
    order = ("ads.nightly", "ads.chat", "ads", "mail", "")
    assert [await turns_until_refused(rig, team) for team in order] == [2, 3, 0, 4, 0]


async def test_a_team_that_observes_is_bound_by_the_top_level_window_and_by_an_operator(start):
    rig = await start(teams={"ads": {"mode": "observe", "max_turns": 1, SPENT: 1}}, **{SPENT: 4 * TURN})
    run = (await (agent := rig.agent(at="/t/ads")).turns(2))[0].run
    for path in ("", "/teams/ads", f"/runs/{run}"):
        await rig.control("POST", f"{path}/stop")
        assert (await agent.turn()).reason == "operator"
        await rig.control("POST", f"{path}/resume")
    assert await turns_until_refused(rig, "ads") == 2


async def test_a_team_that_enforces_does_so_under_a_top_level_that_observes(start):
    rig = await start(
        mode="observe", teams={"ads": {"mode": "enforce", SPENT: 2 * TURN}, "ads.try": {"mode": "observe"}}
    )
    assert [await turns_until_refused(rig, team) for team in ("ads.try", "ads")] == [2, 0]
    await rig.agent().turns(1)


async def test_a_teams_stop_reaches_its_kinds_of_job_and_no_other_team(start):
    rig = await start(teams={"ads": {}, "ads.nightly": {}, "adsense": {}})
    await rig.control("POST", "/teams/ads/stop")
    answers = [await rig.agent(at=at).turn() for at in ("/t/ads", "/t/ads.nightly", "/t/adsense", "")]
    assert [answer.reason for answer in answers] == ["operator", "operator", None, None]


async def test_a_grant_on_another_replica_ends_a_teams_pause_and_lasts_for_that_window(start, clock, shared_store):
    given = {"store": shared_store, "teams": {"ads": {"window": "day", SPENT: TURN, "pause_for": "20m"}, "mail": {}}}
    rig, other = await start(**given), await start(**given)
    await (agent := rig.agent(at="/t/ads")).turns(1)
    turn = asyncio.create_task(agent.turn())
    await eventually(rig.proxy.runtime.paused.runs)
    await rig.agent(at="/t/mail").turns(1)
    granted = await other.control("POST", "/teams/ads/resume", json={"tokens": 2 * TURN})
    assert ((await turn).ok, granted["limits"][SPENT]) == (True, 3 * TURN)
    assert [(event["team"], event["scope"]) for event in rig.logged("pause")] == [("ads", "team")]
    clock.skip(86400)
    assert (await rig.control("GET", "/teams/ads"))["limits"][SPENT] == TURN


@pytest.mark.parametrize("team", ["ads", "ads.nightly"])
async def test_hard_limits_keep_parallel_turns_within_a_teams_window(start, provider, team):
    def as_long_as_allowed(seen):
        return Say("Words.", prompt=20, output=seen.json["max_tokens"], capped=True)

    provider.script = as_long_as_allowed
    teams = {"ads": {"hard_limits": True, SPENT: 30_000}, "ads.nightly": {"hard_limits": False}}
    rig = await start(teams=teams)
    agents = [rig.agent("messages", f"/t/{team}/r/{number}", max_tokens=64_000) for number in range(8)]
    await asyncio.gather(*(agent.turn() for agent in agents))
    assert 25_000 < sum(20 + seen.json["max_tokens"] for seen in provider.turns) <= 30_000


async def test_a_teams_webhook_hears_of_that_team_alone_at_the_very_url_given(start):
    async with receivers() as receiver:
        own, top = await receiver(), await receiver()
        teams = {"ads": {"webhook_url": own.url + "/"}, "mail": {}}
        rig = await start(teams=teams, webhook_url=top.url, max_turns=0)
        for team in ("mail", "ads"):
            await rig.agent(at=f"/t/{team}/r/job").turn()
        assert sorted(post.event["team"] for post in await top.received(2)) == ["ads", "mail"]
        assert [(post.target, post.event["team"]) for post in await own.received(1)] == [("/hook/", "ads")]
