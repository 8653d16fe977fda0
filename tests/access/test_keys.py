"""Issued keys: what they bind, and that they end on every replica at once."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.access.support import HELD, bearer, count_transactions, holding, issue, teams_in
from tests.access.test_tokens import status
from tests.support.commands import turnstop
from tests.support.rig import all_apis, busy, eventually
from turnstop.limits.access import keys

TEAMS = {"ads": {}, "ads.nightly": {}, "open": {}}


@all_apis
async def test_a_key_gives_its_team_user_and_labels_and_goes_no_further(start, provider, tmp_path, api):
    rig = await start(teams=TEAMS, providers=holding(provider.url, tmp_path))
    key = (await issue(rig, team="ads", user="ada", labels={"repo": "acme/api"}))["key"]
    claimed = {"x-turnstop-user": "grace", "x-turnstop-labels": "repo=other,pr=12"}
    run = await rig.run((await rig.agent(api, headers=bearer(key) | claimed).turn()).run)
    assert (run["team"], run["user"], run["labels"]) == ("ads", "ada", {"repo": "acme/api", "pr": "12"})
    assert (HELD in str(provider.turns[0].headers), "tsk_" in str(provider.turns[0].headers)) == (True, False)


async def test_a_key_works_and_ends_on_every_replica_at_once(start, provider, shared_store):
    first, second, third = [await start(store=shared_store, models=["gpt-4o"]) for _ in range(3)]
    issued = await issue(first)
    assert [await status(rig, issued["key"]) for rig in (first, second, third)] == [200] * 3
    await second.control("DELETE", f"/keys/{issued['id']}")
    headers = bearer(issued["key"])
    assert await status(first, issued["key"]) == 401
    assert (await second.send("/v1/models", "GET", headers=headers)).status == 401
    assert (await third.agent(model="other", headers=headers).turn()).status == 401
    assert (len(provider.requests), len(await first.runs())) == (3, 3)


async def test_an_unknown_or_expired_key_gets_401(start, provider, clock):
    rig = await start(mode="observe")
    key = (await issue(rig, expires="90d"))["key"]
    assert [await status(rig, each) for each in (key, key[:-1], "tsk_")] == [200, 401, 401]
    clock.skip(90 * 86400)
    assert (await status(rig, key), len(provider.requests)) == (401, 1)
    assert [each["expired"] for each in (await rig.control("GET", "/keys"))["keys"]] == [True]


async def test_a_paused_request_whose_key_was_revoked_does_not_go_on(start, provider):
    provider.script, rig = busy(), await start(max_turns=1, pause_for="1h")
    issued = await issue(rig)
    agent = rig.agent(at="/r/job", headers=bearer(issued["key"]))
    await agent.turns(1)
    waiting = asyncio.create_task(agent.turn())
    await eventually(lambda: rig.logged("pause"))
    await rig.control("DELETE", f"/keys/{issued['id']}")
    await rig.control("POST", "/runs/job/resume", json={"turns": 5})
    assert ((await waiting).status, len(provider.requests)) == (401, 1)


async def test_once_an_agent_has_a_key_the_held_key_serves_no_stranger(start, provider, tmp_path, sqlite):
    first, *others = [
        await start(store=sqlite, teams=TEAMS, providers=holding(provider.url, tmp_path)) for _ in range(3)
    ]
    await issue(first, role="viewer")
    assert await status(others[0], "dummy") == 200
    await first.control("DELETE", f"/keys/{(await issue(first, team='ads'))['id']}")
    assert [await status(others[0], "dummy", at) for at in ("", "/t/ads.nightly", "/t/open")] == [401, 401, 200]
    assert (await others[1].send("/p/openai/v1/models", "GET")).status == 401


async def test_a_key_stays_in_its_team(start, tmp_path):
    rig = await start(teams=TEAMS | teams_in(tmp_path, "search"), client_token="client-token")
    ads, teamless = (await issue(rig, team="ads"))["key"], (await issue(rig))["key"]
    ats = ("", "/t/ads.nightly", "/t/open", "/t/search")
    assert [await status(rig, ads, at) for at in ats] == [200, 200, 403, 403]
    assert [await status(rig, teamless, at) for at in ats] == [200, 403, 200, 403]
    for other in (teamless, "search-token"):
        assert (await rig.agent(headers=bearer(ads) | {"x-turnstop-key": other}).turn()).status == 403


async def test_each_key_spends_and_reads_its_own_users_budget(start):
    rig = await start(budgets={"daily": {"per": "user", "period": "day", "turns": 1}})
    ada, grace = [(await issue(rig, user=user))["key"] for user in ("ada", "grace")]
    assert [await status(rig, key) for key in (ada, ada, grace)] == [200, 402, 200]
    own = await rig.send("/turnstop/budgets", "GET", headers=bearer(ada) | {"x-turnstop-user": "grace"})
    assert [each["for"] for each in json.loads(own.body)["budgets"]] == ["ada"]


async def test_a_turn_with_a_known_key_takes_two_transactions(start, monkeypatch):
    rig = await start()
    agent = rig.agent(headers=bearer((await issue(rig))["key"]))
    await agent.turns(1)
    counted = count_transactions(rig, monkeypatch)
    await agent.turns(3)
    assert len(counted) == 6


async def test_a_key_is_shown_once_and_its_decisions_are_recorded(start, sqlite):
    rig = await start(store=sqlite, teams=TEAMS)
    issued = await issue(rig, team="ads", user="ada", role="approver")
    assert (await rig.admin("POST", "/teams/ads/stop", token=issued["key"])).status == 200
    listed = await rig.control("GET", "/keys")
    assert listed == {"keys": [{name: value for name, value in issued.items() if name != "key"}], "next": None}
    await rig.control("DELETE", f"/keys/{issued['id']}")
    decisions = (await rig.control("GET", "/decisions"))["decisions"]
    assert [(each["actor"], each["action"], each["id"]) for each in decisions] == [
        ("admin", "key_revoked", issued["id"]),
        ("ada", "stop", "ads"),
        ("admin", "key_issued", issued["id"]),
    ]
    stored = b"".join(file.read_bytes() for file in Path(sqlite).parent.glob("store.db*"))
    assert issued["key"][4:] not in f"{stored}{rig.events}{decisions}"
    assert (await rig.admin("DELETE", f"/keys/{issued['id']}")).status == 404


async def test_the_list_is_paged_past_revoked_keys(start, monkeypatch):
    monkeypatch.setattr(keys, "_PER_PAGE", 2)
    monkeypatch.setattr(keys, "_PAGES_AT_ONCE", 2)
    rig = await start()
    ids = [(await issue(rig))["id"] for _ in range(14)]
    for each in ids[3:10]:
        await rig.control("DELETE", f"/keys/{each}")
    found, cursor = [], ""
    while cursor is not None:
        page = await rig.control("GET", f"/keys?limit=2&cursor={cursor}")
        found, cursor = found + [key["id"] for key in page["keys"]], page["next"]
    assert found == (ids[:3] + ids[10:])[::-1]


async def test_bad_input_is_named_and_issues_nothing(start):
    rig = await start(teams=TEAMS)
    bad = [
        {"team": "nobody"},
        {"team": ""},
        {"user": "a\nb"},
        {"user": "x" * 257},
        {"user": ["ada"]},
        {"role": "admin"},
    ]
    bad += [
        {"labels": {"a b": "c"}},
        {"labels": "a=b"},
        {"expires": "3M"},
        {"expires": 0},
        {"expires": ""},
        {"tem": "ads"},
    ]
    for body in bad:
        answer = await rig.admin("POST", "/keys", json=body)
        assert (answer.status, next(iter(body)) in answer.error) == (400, True), body
    assert (await rig.admin("POST", "/keys?team=ads")).status == 400
    assert (await rig.control("GET", "/keys"))["keys"] == []


async def test_the_commands(start):
    rig = await start(teams=TEAMS)
    flags = ["--team", "ads", "--user", "Zoë", "--label", "repo=a=b", "--role", "Viewer", "--expires", "90d"]
    added = await turnstop(rig, "keys", "add", *flags)
    key, [listed] = added.stdout.strip(), json.loads((await turnstop(rig, "keys", "list", "--json")).stdout)["keys"]
    assert (key.startswith("tsk_"), listed["id"] in added.stderr, listed["labels"]) == (True, True, {"repo": "a=b"})
    assert (await turnstop(rig, "keys", "list")).stdout.splitlines()[1].split()[:4] == [
        listed["id"],
        "viewer",
        "ads",
        "Zoë",
    ]
    assert (await turnstop(rig, "runs", TURNSTOP_ADMIN_TOKEN=key)).exit_code == 0
    assert "needs admin_token" in (await turnstop(rig, "keys", "add", TURNSTOP_ADMIN_TOKEN=key)).stderr
    assert (await turnstop(rig, "keys", "add", "--label", "repo")).exit_code == 2
    assert "refused inside" in (await turnstop(rig, "keys", "add", TURNSTOP_UNATTENDED="1")).stderr
    assert listed["id"] in (await turnstop(rig, "keys", "revoke", key)).stdout
    assert "revoked" in (await turnstop(rig, "runs", TURNSTOP_ADMIN_TOKEN=key)).stderr


async def test_a_key_can_be_issued_before_the_first_start(start, sqlite):
    key = (await turnstop(None, "keys", "add", "--store", sqlite)).stdout.strip()
    assert await status(await start(store=sqlite), key) == 200


@pytest.mark.parametrize("header", ["x-api-key", "x-turnstop-key"])
async def test_under_exec_a_key_is_for_the_turnstop_upstream(start, header):
    company = await start(client_token="client-token")
    private = await start(upstream=company.url)
    private.proxy.runtime.private = True
    await private.agent("messages", headers={header: (await issue(company, user="ada"))["key"]}).turns(1)
    assert [run["user"] for run in await company.runs()] == ["ada"]
