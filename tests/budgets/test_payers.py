"""Whose request it is: the user and the labels, from its headers or its body."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from tests.support.rig import all_apis, stuck
from turnstop.server.routing.payer import read_payer

PER_USER = {"daily": {"per": "user", "period": "day", "turns": 100}}


@all_apis
async def test_a_run_and_its_events_carry_them_and_no_metric_or_provider_gets_them(start, provider, api):
    provider.script = stuck()
    rig = await start(budgets=PER_USER)
    await rig.agent(api, headers={"x-turnstop-user": "Zoë", "x-turnstop-labels": "repo=acme/api,pr=12"}).until_stopped()
    carriers = [*await rig.runs(), *rig.events]
    assert {event["event"] for event in rig.events} >= {"turn", "steer", "stop", "run_end"}
    assert [(each["user"], each["labels"]) for each in carriers] == [("Zoë", {"repo": "acme/api", "pr": "12"})] * len(
        carriers
    )
    assert not [name for name in provider.turns[0].headers if "turnstop" in name.lower()]
    assert not [sample for sample in await rig.samples() if {"Zoë", "acme/api"} & set(sample.labels.values())]


@pytest.mark.parametrize(
    ("api", "body", "headers", "budgets", "user"),
    [
        ("chat", {"user": "u"}, {}, PER_USER, "u"),
        ("chat", {"user": 42}, {}, PER_USER, "42"),
        ("responses", {"safety_identifier": "s", "user": "u"}, {}, PER_USER, "s"),
        ("messages", {"metadata": {"user_id": "m"}}, {}, PER_USER, "m"),
        ("chat", {"metadata": "no object", "user": None}, {}, PER_USER, None),
        ("chat", {"user": "u"}, {"x-turnstop-user": "h"}, PER_USER, "h"),
        ("chat", {"user": "u"}, {"user-agent": "pydantic-ai/1.0"}, PER_USER, "u"),
        ("chat", {"user": "u"}, {}, {"all": {"turns": 100}}, None),
        ("messages", {"metadata": {"user_id": "d" * 300}}, {"user-agent": "claude-cli/2.1.0"}, PER_USER, None),
    ],
)
async def test_the_body_names_the_user_only_for_a_budget_per_user(start, api, body, headers, budgets, user):
    rig = await start(budgets=budgets)
    assert (await rig.run((await rig.agent(api, headers=headers, **body).turn()).run))["user"] == user


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"headers": {"x-turnstop-labels": "repo=a,oops"}}, "'oops'"),
        ({"headers": {"x-turnstop-labels": "my repo=a"}}, "'my repo'"),
        ({"headers": {"x-turnstop-labels": "=a"}}, "label's name"),
        ({"headers": {"x-turnstop-labels": "repo=" + "a" * 257}}, "repo: 'aaa"),
        ({"headers": {"x-turnstop-labels": "repo=a%0Ab"}}, "repo: 'a?b'"),
        ({"headers": {"x-turnstop-labels": ",".join(f"k{number}=v" for number in range(65))}}, "more than 64"),
        ({"headers": {"x-turnstop-user": "a" * 257}}, "x-turnstop-user"),
        ({"user": "a" * 257}, "user: 'aaa"),
    ],
)
async def test_a_malformed_one_is_refused_by_name(start, provider, options, names):
    answer = await (await start(budgets=PER_USER)).agent(**options).turn()
    assert (answer.status, names in answer.error, provider.turns) == (400, True, []), answer.error


printable = st.text(min_size=1, max_size=256).filter(lambda text: text.isprintable() and text == text.strip())


@given(st.dictionaries(st.from_regex(r"[a-z][a-z0-9._-]{0,9}", fullmatch=True), printable, max_size=4))
def test_any_printable_value_comes_through_percent_encoding(labels):
    headers = CIMultiDict(("x-turnstop-labels", f"{name}={quote(value, safe='')}") for name, value in labels.items())
    assert read_payer(headers).labels == labels
