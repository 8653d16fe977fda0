"""`budgets`: an allowance for each user or label, which holds, pauses and takes grants like any other budget."""

import asyncio
import json
import shlex
from collections import Counter

import pytest
from ruamel.yaml import YAML

from tests.support.commands import turnstop
from tests.support.rig import Clock, busy, eventually
from turnstop.limits import budget_views
from turnstop.limits.budgets import crowding
from turnstop.server.config import Config
from turnstop.settings.load import load_settings

NOON = 1_800_014_400  # 2027-01-15, UTC
DAILY = {"daily": {"per": "user", "period": "day", "turns": 2}}


@pytest.fixture
def clock():
    return Clock(NOON)


@pytest.fixture(autouse=True)
def working(provider):
    provider.script = busy()


def as_user(rig, user, at="", labels=None, **options):
    headers = ({"x-turnstop-user": user} if user else {}) | ({"x-turnstop-labels": labels} if labels else {})
    return rig.agent(at=at, headers=headers, **options)


async def served(rig, *who, most=6, **options):
    """How many fresh agents of this payer get a turn."""
    return sum([(await as_user(rig, *who, **options).turn()).ok for _ in range(most)])


async def listed(rig, query=""):
    return (await rig.control("GET", f"/budgets{query}"))["budgets"]


async def test_of_200_calls_through_two_replicas_each_of_five_users_gets_exactly_ten(start, provider, shared_store):
    budgets = {"daily": {"per": "user", "period": "day", "turns": 10}}
    replicas = [await start(store=shared_store, budgets=budgets) for _ in range(2)]
    users = [f"user-{number % 5}" for number in range(200)]
    calls = [as_user(replicas[at // 5 % 2], user, prompt=f"Item {at}").turn() for at, user in enumerate(users)]
    answers = await asyncio.gather(*calls)
    assert Counter(user for user, answer in zip(users, answers, strict=True) if answer.ok) == dict.fromkeys(users, 10)
    assert len(provider.turns) == 50
    assert {answer.reason for answer in answers} == {None, "budget"}


async def test_a_refusal_names_the_budget_and_when_it_refills(start, clock):
    rig = await start(budgets=DAILY)
    refusal = await as_user(rig, "alice").until_stopped()
    assert (refusal.status, refusal.reason, refusal.headers["x-turnstop-budget"]) == (402, "budget", "daily")
    assert "the budget daily for alice" in refusal.error and "It refills in 12h" in refusal.error
    assert await served(rig, "bob") == 2
    (stop, _) = rig.logged("stop")
    assert (stop["reason"], stop["budget"], stop["for"], stop["user"]) == ("budget", "daily", "alice", "alice")
    clock.skip(12 * 3600)
    assert await served(rig, "alice") == 2


async def test_requests_with_no_user_share_one_allowance_and_an_exception_has_its_own(start):
    exceptions = {"ci-bot": {"turns": 4}, "boss": {"turns": "off"}, "rich": {"cost_usd": 100}}
    rig = await start(budgets={"daily": DAILY["daily"] | {"for": exceptions}})
    assert [await served(rig, user) for user in (None, "ci-bot", "boss", "rich")] == [2, 4, 6, 2]


async def test_a_budget_per_labels_binds_only_requests_that_have_them_all(start):
    rig = await start(budgets={"review": {"per": ["repo", "pr"], "turns": 2}})
    labels = (
        "repo=acme/api,pr=12",
        "pr = 12 , repo=acme%2Fapi;ttl=5",
        "repo=acme/api,pr=13",
        "repo=acme/api,pr=",
        "x=y",
    )
    assert [await served(rig, None, labels=each, most=3) for each in labels] == [2, 0, 2, 3, 3]
    assert [await served(rig, None, labels=each, most=3) for each in ("repo=a%2Cb,pr=c", "repo=a,pr=b%2Cc")] == [2, 2]
    assert {row["for"] for row in await listed(rig)} == {"acme/api,12", "acme/api,13", "a%2Cb,c", "a,b%2Cc"}


@pytest.mark.parametrize("at", ["", "/r/nightly"])  # the refusals of a named run are stored
async def test_a_budget_with_no_period_lasts_until_retention_after_its_last_turn(start, clock, at):
    rig = await start(budgets={"once": {"per": "user", "turns": 2}}, retention="7d")
    for days, turns in ((0, 2), (6, 0), (2, 2)):
        clock.skip(days * 86400)
        assert await served(rig, "alice", at, most=3) == turns
    assert (await listed(rig))[0]["seconds_left"] is None


async def test_a_refused_paid_call_is_told_when_its_users_budget_refills(start):
    budgets = {"daily": {"per": "user", "period": "day", "cost_usd": 0.05}}
    rig = await start(budgets=budgets, prices={"painter": {"per_request": 0.04}})
    bodies = [{"model": "painter", "prompt": "A cat", "user": user} for user in ("alice", "bob", "alice")]
    answers = [await rig.send("/v1/images/generations", json=body) for body in bodies]
    assert ([answer.status for answer in answers], "It refills in 12h" in answers[2].error) == ([200, 200, 402], True)


async def test_what_config_prints_gives_the_same_budgets(tmp_path):
    exceptions = {"boss": {"turns": "off"}, "007": {"turns": "off", "cost_usd": 5}, "no": {"tokens": "1M"}}
    budgets = {"daily": DAILY["daily"] | {"for": exceptions}, "review": {"per": ["repo", "pr"], "cost_usd": 15}}
    given = {"budgets": budgets, "teams": {"ads": {"budgets": budgets}}}
    (file := tmp_path / "settings.json").write_text(json.dumps(given))
    printed = YAML(typ="safe").load((await turnstop(None, "config", "--config", file)).stdout)
    before, after = (load_settings({key: each[key] for key in given}) for each in (given, printed))
    for old, new in ((before, after), (before.teams["ads"], after.teams["ads"])):
        assert old.budgets == new.budgets
        assert [new.budgets["daily"].limits_for(user)["turns"] for user in exceptions] == [None, None, 2]


async def test_a_teams_budget_binds_its_kinds_of_job_and_no_other_team(start):
    rig = await start(teams={"ads": {"budgets": DAILY}, "ads.nightly": {}, "mail": {"budgets": DAILY}})
    assert [await served(rig, "alice", at) for at in ("/t/ads.nightly", "/t/ads", "/t/mail", "")] == [2, 0, 2, 6]
    assert (await as_user(rig, "alice", "/t/ads").turn()).headers["x-turnstop-budget"] == "ads~daily"
    assert [row["name"] for row in await listed(rig, "?team=mail")] == ["mail~daily"]


async def test_observe_only_reports_a_teams_budget_and_the_top_level_one_still_binds(start):
    rig = await start(budgets={"all": {"turns": 4}}, teams={"ads": {"mode": "observe", "budgets": DAILY}})
    assert await served(rig, "alice", "/t/ads") == 4
    assert {(stop["budget"], stop["mode"]) for stop in rig.logged("stop")} == {
        ("ads~daily", "observe"),
        ("all", "enforce"),
    }


def test_a_teams_enforced_budget_needs_the_store_though_all_around_it_observe():
    teams = {"ads": {"mode": "enforce", "budgets": DAILY}, "ads.nightly": {"mode": "observe"}, "mail": {}}
    config = Config.of(load_settings({"mode": "observe", "teams": teams}), "")
    assert [config.needs_store(team) for team in teams] == [True, True, False]


async def test_the_list_is_fullest_first_and_pages_through_every_allowance(start, store, monkeypatch):
    monkeypatch.setattr(budget_views, "_READ_AT_ONCE", 2)
    budgets = {"daily": {"per": "user", "period": "day", "turns": 8}, "unused": {"per": "x", "turns": 1}}
    rig = await start(store=store, budgets=budgets | {"all": {"period": "month", "cost_usd": 100}})
    turns = {"a": 1, "b": 4, "c": 2, "d": 2, "e": 3}
    for user, count in turns.items():
        await as_user(rig, user).turns(count)
    rows, cursor = [], ""
    while cursor is not None:
        page = await rig.control("GET", "/budgets", params={"limit": 2, "cursor": cursor})
        rows, cursor = rows + page["budgets"], page["next"]
    assert [row["used"]["turns"] for row in rows] == [4, 3, 2, 2, 1, 12]
    assert {row["for"]: row["used"]["turns"] for row in rows} == turns | {None: 12}
    assert (rows[0]["name"], rows[0]["limits"], round(rows[0]["seconds_left"], -2)) == ("daily", {"turns": 8}, 43200)
    assert await rig.metric("budget_used_ratio", budget="daily", limit="turns") == 0.5
    assert len(await rig.runs()) == 5
    monkeypatch.delattr(budget_views, "allowances")  # one value is found with no scan
    assert [(row["name"], row["used"]["turns"]) for row in await listed(rig, "?for=e")] == [("daily", 3)]
    assert await listed(rig, "?for=stranger") == []


async def test_a_paused_user_goes_on_after_a_grant_and_a_late_second_grant_is_told(start):
    rig = await start(budgets=DAILY, pause_for="20m")
    await (agent := as_user(rig, "alice")).turns(2)
    waiting = asyncio.create_task(agent.turn())
    await eventually(lambda: rig.logged("pause"))
    (run,), (row,) = await rig.runs(), await listed(rig)
    assert (run["state"], run["blocked"]["id"], run["blocked"]["for"]) == ("paused", "daily", "alice")
    body = {"for": "alice", "turns": 3, "version": row["version"]}
    assert (await rig.control("POST", "/budgets/daily/resume", json=body))["limits"] == {"turns": 5}
    assert (await waiting).ok
    assert (await rig.admin("POST", "/budgets/daily/resume", json=body)).status == 409
    (decision,) = (await rig.control("GET", "/decisions"))["decisions"]
    assert [decision[key] for key in ("action", "scope", "id", "for")] == ["grant", "budget", "daily", "alice"]


@pytest.mark.parametrize("user", ["alice", "o'brien; rm -rf $HOME", "--all"])
async def test_the_command_that_a_refusal_names_lets_that_user_go_on(start, user):
    rig = await start(budgets=DAILY)
    refusal = await (agent := as_user(rig, user)).until_stopped()
    done = await turnstop(rig, *shlex.split(refusal.error.partition("To go on: turnstop ")[2]))
    assert (done.exit_code, done.stderr) == (0, "")
    assert (await agent.turn()).ok
    assert "3 of 3 turns" in (await turnstop(rig, "budgets")).stdout


@pytest.mark.parametrize(
    ("name", "body", "status", "says"),
    [
        ("weekly", {"for": "alice", "turns": 1}, 404, "no budget weekly"),
        ("daily", {"for": "alice"}, 400, "amount"),
        ("all", {"for": "alice", "turns": 1}, 400, "for"),
        ("review", {"turns": 1}, 400, "repo,pr"),
        ("review", {"for": "acme/api", "turns": 1}, 400, "repo,pr"),
        ("daily", {"for": "x" * 257, "turns": 1}, 400, "256"),
    ],
)
async def test_a_grant_that_cannot_be_meant_says_why(start, name, body, status, says):
    rig = await start(budgets=DAILY | {"all": {"turns": 9}, "review": {"per": ["repo", "pr"], "turns": 9}})
    answer = await rig.admin("POST", f"/budgets/{name}/resume", json=body)
    assert (answer.status, says in answer.error) == (status, True), answer.error


async def test_a_caller_reads_its_own_budgets_and_no_one_elses(start):
    teams = {"ads": {"budgets": {"own": {"turns": 9}}, "window_max_tokens": 10_000}, "mail": {"budgets": DAILY}}
    rig = await start(budgets=DAILY | {"review": {"per": "pr", "turns": 9}}, teams=teams)
    await as_user(rig, "alice", "/t/ads").turns(1)
    await as_user(rig, "bob", "/t/ads").turns(2)
    answer = await rig.send("/t/ads/r/job/turnstop/budgets", "GET", headers={"x-turnstop-user": "alice"})
    own = json.loads(answer.body)
    assert [(row["name"], row["for"], row["used"]["turns"]) for row in own["budgets"]] == [
        ("daily", "alice", 1),
        ("ads~own", None, 3),
    ]
    assert [(row["team"], row["limits"]) for row in own["windows"]] == [("ads", {"tokens": 10_000})]


async def test_past_the_bound_new_users_share_one_allowance_and_that_is_said(start, clock, monkeypatch):
    monkeypatch.setattr(crowding, "MAX_VALUES", 3)
    monkeypatch.setattr(crowding, "SAMPLE", 1)
    rig = await start(budgets={"daily": DAILY["daily"] | {"for": {"ci-bot": {"turns": 1}}}})
    assert [await served(rig, user, most=1) for user in [*"abcdef", "a", "ci-bot"]] == [1, 1, 1, 1, 1, 0, 1, 1]
    assert {row["for"]: row["used"]["turns"] for row in await listed(rig)}[crowding.OTHERS] == 2
    (warning,) = (each for each in rig.logged("warn") if each["budget"] == "daily")
    assert "share one allowance" in warning["message"]
    clock.skip(86400)
    assert await served(rig, "f") == 2


async def test_a_limit_that_is_added_later_finds_what_was_spent_without_one(start, sqlite):
    await (await start(store=sqlite)).agent().turns(10)
    rig = await start(store=sqlite, window_max_tokens=550)
    assert (await rig.agent().turn()).reason == "window_max_tokens"
