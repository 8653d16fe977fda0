"""`turnstop report` and `GET /report`."""

import csv
import json
from datetime import UTC, datetime

import pytest

from tests.support.commands import turnstop
from tests.support.rig import Clock, busy, in_process
from turnstop.limits import totals
from turnstop.limits.budgets import crowding

DAY = 86400
NOTHING_ELSE = {"unpriced_turns": 0, "paid_calls": 0, "wasted_usd": 0}


@pytest.fixture
def clock():
    return Clock(datetime(2028, 2, 28, 12, tzinfo=UTC).timestamp())


async def rows(rig, *words):
    return json.loads((await turnstop(rig, "report", "--json", *words)).stdout)["rows"]


async def test_the_report_groups_by_team_model_and_day(provider, store, clock):
    provider.script = busy(prompt=90, output=10)
    async with in_process(provider.url, clock, store=store, max_turns=2, teams={"ads": {}}) as rig:
        await rig.agent(at="/t/ads").until_stopped()
        clock.skip(DAY)
        await rig.agent(at="/t/ads", model="gpt-4o-mini").turn()
        await rig.agent().turn()
        assert await rows(rig) == [
            {"team": None, "turns": 1, "tokens": 100, "cost_usd": 0.000325, "stops": 0} | NOTHING_ELSE,
            {"team": "ads", "turns": 3, "tokens": 300, "cost_usd": 0.0006695, "stops": 1} | NOTHING_ELSE,
        ]
        assert [list(row.values())[:3] for row in await rows(rig, "--by", "day, model")] == [
            ["2028-02-28", "gpt-4o", 2],
            ["2028-02-29", "gpt-4o", 1],
            ["2028-02-29", "gpt-4o-mini", 1],
        ]
        assert [row["turns"] for row in await rows(rig, "--since", "2028-02-29")] == [1, 1]
        assert await rows(rig, "--since", "20280229") == await rows(rig, "--since", "2028-02-29")
        table = [line.split() for line in (await turnstop(rig, "report")).stdout.splitlines()]
        assert table[2:] == [["ads", "3", "300", "$0.00067", "1"], ["TOTAL", "4", "400", "$0.00099", "1"]]


async def test_the_report_groups_by_user_client_and_label(provider, store, clock, monkeypatch):
    monkeypatch.setattr(totals, "_PAYERS_AT_ONCE", 2)
    provider.script = busy()
    async with in_process(provider.url, clock, store=store, teams={"ads": {}, "ads.nightly": {}}) as rig:

        async def spend(turns, at="", user="", labels="", **headers):
            await rig.agent(at=at, headers={"x-turnstop-user": user, "x-turnstop-labels": labels, **headers}).turns(
                turns
            )

        async def turns(by, *flags):
            return {
                tuple(row.values())[: by.count(",") + 1]: row["turns"] for row in await rows(rig, "--by", by, *flags)
            }

        await spend(1, "/t/ads", "ann", "Repo=api")
        await spend(2, "", "ann", "Repo=web,pr=1", **{"user-agent": "claude-cli/2.1.0"})
        clock.skip(2 * DAY)
        await spend(3, "/t/ads.nightly", "", "Repo=api")
        await spend(4)
        await spend(5, "", "=bob")
        assert await turns("user") == {(None,): 7, ("=bob",): 5, ("ann",): 3}
        assert await turns("label:Repo") == {(None,): 9, ("api",): 4, ("web",): 2}
        assert await turns("client") == {(None,): 13, ("claude",): 2}
        assert await turns("client,user", "--until", "2028-02") == {(None, "ann"): 1, ("claude", "ann"): 2}
        assert await turns("user,day", "--team", "ads") == {(None, "2028-03-01"): 3, ("ann", "2028-02-28"): 1}
        assert (
            await turns("user", "--since", "today")
            == await turns("user", "--since", "2028-03")
            == {(None,): 7, ("=bob",): 5}
        )
        assert await turns("user", "--since", "2028-02-29", "--until", "2028-02-29") == {}
        assert "\n'=bob,5," in (await turnstop(rig, "report", "--by", "user", "--csv")).stdout
        assert len(await rig.runs()) == 5


async def test_past_the_bound_new_users_share_one_line(provider, monkeypatch):
    monkeypatch.setattr(crowding, "MAX_VALUES", 2)
    monkeypatch.setattr(crowding, "SAMPLE", 1)
    async with in_process(provider.url) as rig:
        for user in "abcda":
            await rig.agent(headers={"x-turnstop-user": user}).turn()
        assert {row["user"]: row["turns"] for row in await rows(rig, "--by", "user")} == {"a": 2, "b": 1, "(others)": 2}
        assert ["share one line" in warning["message"] for warning in rig.logged("warn")] == [True]


async def test_a_model_with_no_price_is_told_from_a_free_one(provider):
    provider.script = busy(prompt=90, output=10)
    async with in_process(provider.url, prices={"gift": {"input": 0, "output": 0}}) as rig:
        for model in ("gift", "gpt-4o", "mystery"):
            await rig.agent(model=model).turn()
        assert [row["unpriced_turns"] for row in await rows(rig, "--by", "model")] == [0, 0, 1]
        lines = (await turnstop(rig, "report", "--by", "model")).stdout.splitlines()
        assert [" ".join(line.split()[3:]) for line in lines] == [
            "COST STOPS UNPRICED",
            "$0.00 0 0",
            "$0.00032 0 0",
            "no price 0 1",
            ">$0.00032 0 1",
        ]


async def test_totals_outlive_retention_for_400_days(provider, sqlite, clock):
    async with in_process(provider.url, clock, store=sqlite, retention="1h") as rig:
        await rig.agent().turn()
        clock.skip(399 * DAY)
        assert (await rig.runs(), await rows(rig), len(await rows(rig, "--since", "400d"))) == ([], [], 1)
        clock.skip(3 * DAY)
        assert await rows(rig, "--since", "30000d") == []


async def test_a_models_name_stays_text_in_a_spreadsheet(provider, sqlite):
    names = {"=1+1": "'=1+1", "@a": "'@a", "-2": "'-2", " =1": "' =1", "1e5": "'1e5", "a;=1": "a;'=1", 'a,"b"': 'a,"b"'}
    async with in_process(provider.url, store=sqlite) as rig:
        for name in names:
            await rig.agent(model=name).turn()
    said = await turnstop(None, "report", "--by", "model", "--csv", "--store", sqlite)
    found = list(csv.DictReader(said.stdout.splitlines()))
    assert {row["model"] for row in found} == set(names.values())
    assert {(row["turns"], row["cost_usd"]) for row in found} == {("1", "0")}


async def test_a_bad_question_is_told_the_cause(provider):
    async with in_process(provider.url) as rig:
        causes = {"until=soon": "until:", "until=2020-01": "until:", "by=label:": "by:", "since=2028-13": "since:"}
        for query, cause in (
            causes | {"by=run": "by:", "by=team,": "by:", "since=-1d": "since:", "to=1": "'to'"}
        ).items():
            answer = await rig.admin("GET", f"/report?{query}")
            assert (answer.status, cause in answer.error) == (400, True)
        assert (await turnstop(rig, "report", "--json", "--csv")).exit_code == 2
        assert (await turnstop(rig, "report", "--since", "2028-13-01")).exit_code == 2
