"""The admin listener's routes, on every store."""

import asyncio
import json
from datetime import datetime

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, eventually, stuck

SCOPES = ["/runs/night:job", "/sessions/night", ""]


async def test_a_run_is_shown_with_all_its_fields(start, provider, store, clock):
    provider.script = busy(prompt=100, cache_read=60, cache_write=10, output=5)
    rig = await start(store=store)
    await rig.agent("messages", "/s/night/r/job").turns(2)
    run = await rig.run("night:job")
    assert abs(datetime.fromisoformat(run["started_at"]).timestamp() - clock()) < 60
    assert run["limits"].items() >= {"max_turns": 50, "max_total_tokens": 10**6, "max_duration": 600}.items()
    assert run.items() >= {"id": "night:job", "session": "night", "state": "open", "stop_reason": None}.items()
    assert run.items() >= {"would_stop": None, "turns": 2, "estimated_turns": 0, "tool_calls": 2, "steers": 0}.items()
    assert run["tokens"] == {"input": 60, "cache_read": 120, "cache_write": 20, "output": 10, "total": 210}
    assert (await rig.control("GET", "/sessions/night"))["tokens"] == run["tokens"]


async def test_lists_are_filtered_and_paged(start, store):
    rig = await start(store=store, max_turns=1)
    for number in range(7):
        await rig.agent(at=f"/s/s{number % 2}/r/r{number}").turn()
    await rig.agent(at="/s/s1/r/r3").turn()

    async def listed(query):
        pages = [await rig.control("GET", f"/runs?limit=3&{query}")]
        while pages[-1]["next"]:
            pages.append(await rig.control("GET", f"/runs?limit=3&{query}", params={"cursor": pages[-1]["next"]}))
        return "".join(run["id"][-1] for page in pages for run in page["runs"])

    assert [await listed(query) for query in ("", "session=s0", "state=stopped", "state=closed")] == [
        "6543210",
        "6420",
        "3",
        "",
    ]


async def test_only_health_and_metrics_need_no_token(start, provider):
    rig = await start()
    guarded = [
        ("GET", "/runs"),
        ("GET", "/runs/a"),
        ("PUT", "/runs/a"),
        ("POST", "/stop"),
        ("POST", "/sessions/a/resume"),
    ]
    assert {(await rig.admin(*route, token=token)).status for route in guarded for token in ("", "wrong", "é")} == {401}
    assert {(await rig.admin("GET", path, token="")).status for path in ("/healthz", "/readyz", "/metrics")} == {200}
    await rig.send("/stop")
    await rig.agent().turns(1)


@pytest.mark.parametrize("scope", SCOPES)
async def test_a_stop_cuts_turns_in_flight_and_lasts_until_resume(start, provider, store, clock, scope):
    provider.script = lambda seen: Say("A long reply.", midway=asyncio.Event())
    rig = await start(store=store)
    agent = rig.agent(at="/s/night/r/job", stream=True)
    turn = asyncio.create_task(agent.turn())
    await eventually(lambda: provider.open_streams)
    await rig.control("POST", f"{scope}/stop")
    assert "an operator stopped" in (await turn).error
    await eventually(lambda: not provider.open_streams)

    provider.script = busy()
    clock.skip(700)
    others = [rig.agent(at=at) for at in ("/s/night/r/job", "/s/night/r/other", "/s/day")]
    stopped = SCOPES.index(scope) + 1
    assert [(await other.turn()).reason for other in others] == ["operator"] * stopped + [None] * (3 - stopped)
    await rig.control("POST", f"{scope}/resume")
    await agent.turns(1)
    assert await rig.metric("stops_total") == 1


@pytest.mark.parametrize("scope", SCOPES[:2])
async def test_resume_resets_the_budget_and_the_clock(start, provider, store, clock, scope):
    provider.script = busy()
    rig = await start(store=store, max_turns=2)
    agent = rig.agent(at="/s/night/r/job")
    await agent.until_stopped()
    clock.skip(700)
    await rig.control("POST", f"{scope}/resume")
    await agent.until_stopped()
    assert len(provider.turns) == (await rig.run("night:job"))["turns"] == 4


async def test_resume_clears_the_loop_rules_memory(start, provider):
    provider.script = stuck()
    rig = await start()
    agent = rig.agent()
    await rig.control("POST", f"/runs/{(await agent.until_stopped()).run}/resume")
    await agent.until_stopped()
    assert len(provider.turns) == 12


async def test_a_new_prompt_does_not_lift_an_operators_stop(start, clock):
    rig = await start()
    agent = rig.agent()
    await rig.control("POST", f"/runs/{(await agent.turn()).run}/stop")
    clock.skip(120)
    assert (await agent.say("Another prompt.").turn()).reason == "operator"


async def test_a_run_gets_its_own_limits_before_or_during_its_life(start, provider, store):
    provider.script = busy()
    rig = await start(store=store, max_turns=1)
    await rig.control("PUT", "/runs/night:job", json={"max_turns": "3", "max_duration": "1h"})
    agent = rig.agent(at="/s/night/r/job")
    await agent.turns(2)
    run = await rig.control("PUT", "/runs/night:job", json={"max_turns": None, "max_total_tokens": 500})
    assert (run["limits"]["max_turns"], run["limits"]["max_duration"]) == (None, 3600)
    assert ((await agent.until_stopped()).reason, len(provider.turns)) == ("max_total_tokens", 5)


async def test_a_shorter_duration_reaches_a_turn_in_flight(start, provider):
    provider.script = lambda seen: Say("Hello.", before=asyncio.Event())
    rig = await start()
    turn = asyncio.create_task(rig.agent(at="/r/job").turn())
    await eventually(lambda: provider.open_streams)
    await rig.control("PUT", "/runs/job", json={"max_duration": 0.1})
    assert (await turn).reason == "max_duration"


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "/runs/nothing", None, 404, "no run nothing"),
        ("POST", "/sessions/nothing/stop", None, 404, "no session nothing"),
        ("PUT", "/runs/-x", "{}", 400, "1 to 128"),
        ("PUT", "/runs/a", '{"max_turn": 3}', 400, "'max_turns'"),
        ("PUT", "/runs/a", '{"max_turns": -1}', 400, "max_turns"),
        ("PUT", "/runs/a", '{"max_turns": true}', 400, "max_turns"),
        ("PUT", "/runs/a", '{"upstream": "x"}', 400, "upstream"),
        ("PUT", "/runs/a", "[]", 400, "JSON object"),
        ("PUT", "/runs/a", "", 400, "JSON object"),
        ("GET", "/runs?state=asleep", None, 400, "state"),
        ("GET", "/runs?cursor=x", None, 400, "cursor"),
        ("GET", "/runs?limit=0", None, 400, "limit"),
        ("GET", "/stop", None, 405, "Not Allowed"),
    ],
)
async def test_a_bad_request_is_told_the_cause(start, method, path, body, status, cause):
    rig = await start()
    answer = await rig.admin(method, path, data=body)
    assert (answer.status, cause in json.loads(answer.body)["error"]["message"]) == (status, True)
    assert await rig.runs() == []
