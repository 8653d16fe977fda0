"""`turnstop report` and `GET /report`."""

import csv
import json
from datetime import UTC, datetime

import pytest

from tests.support.commands import turnstop
from tests.support.rig import Clock, busy, in_process

DAY = 86400
NOTHING_ELSE = {"unpriced_turns": 0, "paid_calls": 0}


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
        assert await rows(rig, "--since", "1e20d") == []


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
        for query, cause in {"by=run": "by:", "by=team,": "by:", "since=-1d": "since:", "until=1": "until"}.items():
            answer = await rig.admin("GET", f"/report?{query}")
            assert (answer.status, cause in answer.error) == (400, True)
        assert (await turnstop(rig, "report", "--json", "--csv")).exit_code == 2
        assert (await turnstop(rig, "report", "--since", "2028-13-01")).exit_code == 2
