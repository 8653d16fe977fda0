"""Metrics and the log say what happened, stay bounded, and give away nothing."""

import asyncio
import json
import re
from pathlib import Path

from tests.support.provider import APIS, Say
from tests.support.redis import PASSWORD
from tests.support.rig import TOKEN, as_process, busy, on_loopback, stuck
from turnstop.telemetry.metrics import MAX_TEAMS_AT_ZERO


async def test_metrics_follow_the_turns(start, provider):
    provider.script = stuck(cache_read=60, cache_write=10)
    rig = await start()
    assert await rig.metric("stops_total", reason="max_turns", mode="enforce") == 0
    looping, working = rig.agent("messages"), rig.agent("messages", "/r/job")
    await looping.until_stopped()
    await looping.turn()
    await looping.turn()
    await working.turns(2)
    expected = {
        "stops_total": 1,
        "refusals_total": 2,
        "steers_total": 1,
        "turns_total": 8,
        "active_runs": 1,
        "turns_in_flight": 0,
        "build_info": 1,
        "run_turns_sum": 6,
        "run_tokens_sum": 660,
        "run_duration_seconds_count": 1,
        "turn_duration_seconds_count": 8,
        "first_byte_seconds_count": 8,
        "overhead_seconds_count": 8,
    }
    assert {name: await rig.metric(name) for name in expected} == expected
    tokens = [await rig.metric("tokens_total", kind=kind) for kind in ("input", "cache_read", "cache_write", "output")]
    assert tokens == [240, 480, 80, 80]
    assert await rig.metric("run_budget_used_ratio", run="job", limit="max_turns") == 2 / 50


async def test_5000_made_up_names_leave_series_bounded_and_a_stop_in_place(start, provider):
    provider.script = busy()
    rig = await start(max_turns=2)
    stopped = rig.agent()
    await stopped.until_stopped()

    async def flood(numbers):
        for batch in range(numbers.start, numbers.stop, 50):
            agents = (rig.agent(at=f"/r/run-{n}", model=f'model-{n}"\n{{') for n in range(batch, batch + 50))
            await asyncio.gather(*(agent.turns(1) for agent in agents))
        return len(await rig.samples())

    assert await flood(range(200)) == await flood(range(200, 5000)) < 1000
    assert len({sample.labels["run"] for sample in await rig.samples() if "run" in sample.labels}) == 20
    assert (await stopped.turn()).reason == "max_turns"


async def test_no_secret_is_stored_logged_or_measured(request, provider, shared_store, tmp_path):
    provider.script = lambda seen: Say("SECRET reply", [("ls", {"SECRET name": "SECRET argument"})])
    entry = {"url": provider.url, "api_key_env": "HELD"}
    settings = {
        "providers": {"openai": entry},
        "store": shared_store,
        "preset": "coding",
        "client_token": "SECRET-token",
    }
    async with as_process(provider.url, tmp_path, {"HELD": "SECRET-held"}, **settings) as rig:
        for api in APIS:
            headers = {"authorization": "Bearer SECRET-token", "x-claude-code-session-id": f"SECRET {api}"}
            agent = rig.agent(
                api, stream=True, prompt="SECRET prompt", result=lambda _: "Error: SECRET", headers=headers
            )
            await agent.until_stopped()
        await rig.send("/v1/messages?key=SECRET-token", data=b'{"SECRET broken')
        shown = [(await rig.admin("GET", path)).body for path in ("/metrics", "/runs")]
        rig.process.terminate()
        shown.append(await rig.process.stderr.read())
        await rig.log_read
    if "://" in shared_store:
        server = request.getfixturevalue("redis").client
        stored = b"".join(
            key + (server.get(key) if server.type(key) == b"string" else b"") for key in server.scan_iter()
        )
    else:
        stored = b"".join(path.read_bytes() for path in Path(shared_store).parent.glob("store.db*"))
    assert (len(rig.logged("stop")), b"[turnstop]" in stored) == (4, True)
    everything = b"".join([stored, *shown, str(rig.events).encode()]).decode("latin-1")
    assert [secret for secret in ("SECRET", TOKEN, PASSWORD) if secret in everything] == []


async def test_teams_have_a_label_and_a_gauge_and_the_old_queries_keep_their_answers(start, provider):
    provider.script = busy()
    teams = {"search": {"window_max_tokens": 1100}, "support": {}}
    rig = await start(teams=teams, max_turns=2, window_max_tokens=6600)
    await rig.agent(at="/t/search/r/job").turn()
    assert await rig.metric("stops_total", team="search", reason="max_turns", mode="enforce") == 0
    for prefix in ("/t/search", "/t/support", ""):
        await rig.agent(at=f"{prefix}/r/job").until_stopped()
    for name, each in {"turns_total": 2, "tokens_total": 220, "stops_total": 1}.items():
        assert [await rig.metric(name, team=team) for team in ("search", "support", "")] == [each] * 3
        assert await rig.metric(name) == 3 * each
    assert await rig.metric("cost_usd_total", team="search") == await rig.metric("cost_usd_total", team="") > 0
    shares = [(s.labels, s.value) for s in await rig.samples() if re.match("turnstop_(window|team)_budget", s.name)]
    limit = {"limit": "window_max_tokens"}
    assert shares == [(limit, 0.1), (limit | {"team": "search"}, 0.2)]


async def test_many_teams_add_only_the_series_that_they_use(start):
    names = [f"team-{number}" for number in range(MAX_TEAMS_AT_ZERO + 10)]
    rig = await start(teams={name: {} for name in names})
    for name in names:
        await rig.agent(at=f"/t/{name}").turn()
    assert await rig.metric("turns_total") == len(names)
    last = [sample for sample in await rig.samples() if sample.labels.get("team") == names[-1]]
    assert len(last) == 4 and all(sample.value for sample in last)


async def test_the_prices_age_follows_the_clock(start, clock):
    rig = await start()
    age = await rig.metric("prices_age_seconds")
    clock.skip(86400)
    assert 86400 <= await rig.metric("prices_age_seconds") - age < 86500


async def test_a_reload_drops_the_shares_of_what_it_removed_and_starts_a_new_provider_at_zero(provider, tmp_path):
    settings = {"window_max_tokens": 1000, "teams": {"search": {"window_max_tokens": 100}}}
    async with as_process(provider.url, tmp_path, **settings) as rig:

        async def shares():
            return [s.name for s in await rig.samples() if re.match("turnstop_(window|team)_budget", s.name)]

        assert len(await shares()) == 2
        (file,) = tmp_path.glob("settings-*.json")
        file.write_text(json.dumps(on_loopback(provider.url, {"providers": {"local": {"url": provider.url}}})))
        await rig.control("POST", "/reload")
        assert await shares() == []
        assert await rig.metric("upstream_errors_total", provider="local") == 0
