"""`timezone`: days, weeks and months begin at its midnight, however long the clocks make them."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.rig import in_process
from turnstop.errors import SetupError
from turnstop.limits.budgets.periods import span
from turnstop.settings.load import load_settings


@pytest.mark.parametrize(
    ("zone", "period", "first", "next_first"),
    [
        ("Europe/Berlin", "day", "2027-03-28T00:00+01:00", "2027-03-29T00:00+02:00"),  # 23 hours
        ("Europe/Berlin", "day", "2027-10-31T00:00+02:00", "2027-11-01T00:00+01:00"),  # 25 hours
        ("America/Havana", "day", "2027-03-14T01:00-04:00", "2027-03-15T00:00-04:00"),  # it has no midnight
        ("Asia/Kathmandu", "week", "2027-01-04T00:00+05:45", "2027-01-11T00:00+05:45"),
        ("America/Los_Angeles", "month", "2027-03-01T00:00-08:00", "2027-04-01T00:00-07:00"),
    ],
)
@pytest.mark.parametrize("kind", ["budget", "window"])
async def test_a_period_lasts_from_one_local_midnight_to_the_next(provider, zone, period, first, next_first, kind):
    opens, ends = (datetime.fromisoformat(each).timestamp() for each in (first, next_first))
    limit = {"budgets": {"b": {"period": period, "turns": 1}}}
    limit = limit if kind == "budget" else {"window": period, "window_max_tokens": 100}
    now, served = 0, []
    async with in_process(provider.url, lambda: now, timezone=zone, **limit) as rig:
        for now in (opens - 0.001, opens, ends - 0.001, ends):  # noqa: B007 (the clock reads it)
            served.append((await rig.agent().turn()).ok)
        days = [row["day"] for row in (await rig.control("GET", "/report?by=day&since=60d"))["rows"] if row["turns"]]
    assert (served, days[1:]) == ([True, True, False, True], [first[:10], next_first[:10]])


zones = st.sampled_from(["UTC", "Europe/Berlin", "America/Havana", "America/Santiago", "Australia/Lord_Howe"])


@given(zones, st.sampled_from(["day", "week", "month"]), st.integers(1_700_000_000, 2_000_000_000))
def test_periods_follow_each_other_with_no_gap(zone, period, now):
    running = span(period, now, zone)
    assert now < running.ends and span(period, running.ends - 1, zone) == running != span(period, running.ends, zone)


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (
            {"timezone": "europe/berlim"},
            "timezone: there is no time zone 'europe/berlim'; use a name such as Europe/Berlin",
        ),
        ({"timezone": "utc"}, "such as UTC"),
        ({"budgets": {"a": {"per": "users", "turns": 1}}}, "write user, and not 'users'"),
        ({"budgets": {"a": {"max_cost_usd": 1}}}, "here it is called 'cost_usd'"),
        ({"timezone": "../etc/passwd"}, "timezone: there is no time zone"),
        ({"budgets": {"daily": {"per": "user"}}}, "budgets.daily: a budget needs a limit"),
        ({"budgets": {"daily": None}}, "budgets.daily: a budget needs a limit"),
        (
            {"teams": {"ads": {"budgets": {"daily": {"turns": "off"}}}}},
            "teams.ads.budgets.daily: a budget needs a limit",
        ),
        ({"budgets": {"daily": {"turns": 1, "period": "1M"}}}, "budgets.daily.period"),
        ({"budgets": {"daily": {"turns": 1, "period": ""}}}, "budgets.daily.period"),
        ({"budgets": {"daily": {"cost": 1}}}, "the nearest valid key is 'cost_usd'"),
        ({"budgets": {"daily": {"turns": 1, "for": {"a": {"turns": 2}}}}}, "needs `per`"),
        ({"budgets": {"daily": {"turns": 1, "per": "user", "for": {"a": {"turn": 2}}}}}, "valid key is 'turns'"),
        ({"budgets": {"daily": {"turns": 1, "per": "my repo"}}}, "'my repo' is no label's name"),
        ({"budgets": {"a~b": {"turns": 1}}}, "budgets.a~b"),
    ],
)
def test_a_bad_zone_or_budget_is_named(given, says):
    with pytest.raises(SetupError) as raised:
        load_settings(given)
    assert says in str(raised.value)
