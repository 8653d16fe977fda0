"""A reload puts new settings and keys in force, and drops no connection and no count."""

import asyncio
import contextlib
import json
import os
import signal

import pytest

from tests.access.test_team_choice import NOT_LOOPBACK
from tests.support.provider import Provider, Say
from tests.support.rig import Rig, as_process, busy, client, command, eventually, on_loopback
from tests.support.sockets import SocketAgent, SocketProvider
from turnstop.server import app
from turnstop.server.app import App
from turnstop.settings.load import load_settings


@pytest.fixture
async def start(provider, tmp_path):
    """The rig's `reload` writes the file anew with the settings that it is given."""
    provider.script, file = busy(), tmp_path / "settings.yaml"

    async def start_from_file(**settings):
        async def reload(**new):
            file.write_text(json.dumps(on_loopback(provider.url, new)))
            return await rig.admin("POST", "/reload")

        file.write_text(json.dumps(on_loopback(provider.url, settings)))
        proxy = App(load_settings({}, file), read_settings=lambda: load_settings({}, file))
        proxy.drain_seconds = 0
        await stack.enter_async_context(proxy)
        rig = Rig(await stack.enter_async_context(client()), proxy.url, proxy.admin_url, [])
        rig.proxy, rig.reload = proxy, reload
        return rig

    async with contextlib.AsyncExitStack() as stack:
        yield start_from_file


async def test_a_hundred_reloads_under_load_drop_no_stream_and_no_count(start, provider, sqlite):
    def settings(number):
        teams = {"ads": {"max_turns": 10_000 + number, "window_max_tokens": 10**9 + number}, f"new{number}": {}}
        return {"store": sqlite, "teams": teams}

    async def work(api):
        count = 0
        while reloading:
            count += len(await rig.agent(api, f"/t/ads/r/{api}", stream=True).turns(2))
        return count

    rig, reloading = await start(**settings(0)), True
    provider.script = busy(text="Some words.", midway=(gate := asyncio.Event()))
    throughout = asyncio.create_task(rig.agent(at="/t/ads", stream=True).turns(1))
    await eventually(lambda: provider.open_streams)
    provider.script = busy()
    workers = asyncio.gather(*map(work, ("chat", "responses", "messages", "gemini")))
    statuses = [(await rig.reload(**settings(number))).status for number in range(1, 101)]
    reloading = False
    gate.set()
    turns = sum(await workers) + len(await throughout)
    (row,), team = (await rig.control("GET", "/report"))["rows"], await rig.control("GET", "/teams/ads")
    assert (statuses, team["limits"]["window_max_tokens"]) == ([200] * 100, 10**9 + 100)
    assert len(provider.turns) == row["turns"] == sum(run["turns"] for run in await rig.runs()) == turns > 8
    assert team["used"]["window_max_tokens"] == await rig.metric("tokens_total", team="ads") == 110 * turns


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ({"teams": {"ads": {"max_turn": 3}}}, "teams.ads.max_turn"),
        ({"teams": {"ads": {"token_file": "no-such-file"}}}, "teams.ads.token_file"),
        ({"providers": {"openai": {"url": "http://127.0.0.1:1/v1/chat/completions"}}}, "must be a base URL"),
    ],
)
async def test_a_bad_file_changes_nothing(start, caplog, bad, said):
    rig = await start(max_turns=1)
    answer = await rig.reload(max_turns=5, **bad)
    assert (answer.status, await rig.metric("config_reload_success")) == (400, 0)
    assert said in answer.error
    assert said in caplog.text
    await (agent := rig.agent()).turns(1)
    assert (await agent.turn()).reason == "max_turns"
    assert ((await rig.reload(max_turns=5)).status, await rig.metric("config_reload_success")) == (200, 1)
    await agent.turns(1)


async def test_keys_that_need_a_restart_are_named_until_they_are_changed_back(start, sqlite):
    rig = await start()
    for _ in range(2):
        answer = await rig.reload(listen="1", admin_listen="2", store=sqlite, admin_token=None, force_run="job")
        assert answer.events == [{"needs_restart": ["listen", "admin_listen", "store", "admin_token"]}]
    assert (await rig.agent().turn()).run == "job"
    assert (await rig.reload()).events == [{"needs_restart": []}]
    assert (await rig.agent(at="/r/own").turn()).run == "own"


async def test_a_new_listen_address_does_not_open_the_held_key_on_the_old_one(start, provider, monkeypatch):
    monkeypatch.setenv("HELD_KEY", "held-key")
    providers = {"openai": {"url": provider.url, "api_key_env": "HELD_KEY"}}
    rig = await start(listen=NOT_LOOPBACK, client_token="secret", providers=providers)
    rig.url = rig.url.replace("127.1", "127.0.0.1")
    assert "needs client_token" in (await rig.reload(providers=providers)).error
    assert (await rig.agent().turn()).status == 401


async def test_keys_and_tokens_are_read_again(start, provider, tmp_path):
    key, token = tmp_path / "key", tmp_path / "token"
    given = {"providers": {"openai": {"url": provider.url, "api_key_file": str(key)}}}
    given |= {"teams": {"ads": {"token_file": str(token)}}}
    key.write_text("old-key\n")
    token.write_text("old-token\n")
    rig = await start(**given)
    key.write_text("new-key")
    token.write_bytes(b"\xef\xbb\xbfnew-token\r\n")
    await rig.reload(admin_token="new-admin", **given)
    agents = [rig.agent(at="/t/ads", headers={"authorization": f"Bearer {age}-token"}) for age in ("old", "new")]
    assert [(await agent.turn()).status for agent in agents] == [401, 200]
    assert provider.turns[0].headers["authorization"] == "Bearer new-key"
    assert [(await rig.admin("GET", "/runs")).status, (await rig.admin("GET", "/runs", "new-admin")).status] == [
        401,
        200,
    ]


@pytest.mark.parametrize("key", ["max_total_tokens", "window_max_tokens"])
async def test_a_raised_limit_ends_a_pause(start, key):
    rig = await start(teams={"ads": {key: 100}}, pause_for="20m")
    await (agent := rig.agent(at="/t/ads")).turns(1)
    turn = asyncio.create_task(agent.turn())
    await eventually(rig.proxy.runtime.paused.runs)
    await rig.reload(teams={"ads": {key: 1000}}, pause_for="20m")
    assert (await asyncio.wait_for(turn, 10)).ok


@pytest.fixture
def holding(tmp_path):
    """Settings with a provider whose key the proxy holds."""

    def settings(url, key):
        (tmp_path / "key").write_text(key)
        return {"providers": {"one": {"url": url, "api_key_file": str(tmp_path / "key")}}, "pause_for": "20m"}

    return settings


@pytest.mark.parametrize(("api", "model"), [("messages", "new"), ("gemini", None), ("invoke", "new"), ("chat", None)])
async def test_a_paused_request_goes_out_with_the_new_url_key_and_model(start, provider, holding, api, model):
    rig = await start(**holding(provider.url, "old-key"), model="old", max_turns=1)
    [first] = await (agent := rig.agent(api, "/p/one", stream=api == "chat")).turns(1)
    turn = asyncio.create_task(agent.turn())
    await eventually(rig.proxy.runtime.paused.runs)
    async with Provider() as other:
        await rig.reload(**holding(other.url, "new-key"), model=model, max_turns=2)
        assert ((await turn).ok, (await turn).run) == (True, first.run)
    [seen] = other.turns
    assert (seen.model, "new-key" in str(seen.headers), len(provider.turns)) == (model or agent.model, True, 1)


async def test_a_paused_message_goes_out_on_a_socket_to_the_new_url_with_the_new_key(
    start, holding, aiohttp_raw_server
):
    hosts = SocketProvider(busy()), SocketProvider(busy())
    old, new = [f"http://127.0.0.1:{(await aiohttp_raw_server(host.handle)).port}" for host in hosts]
    rig = await start(**holding(old, "old-key"), max_turns=1)
    async with rig.http.ws_connect(f"{rig.url}/p/one/r/job/v1/responses") as socket:
        agent = SocketAgent(socket)
        assert not await agent.turn()
        for limit in (2, 3):  # the second reload leaves the socket as it is
            turn = asyncio.create_task(agent.turn())
            await eventually(rig.proxy.runtime.paused.runs)
            await rig.reload(**holding(new, "new-key"), model="new", max_turns=limit)
            assert not await turn
    assert [[turn["model"] for turn in host.turns] for host in hosts] == [["gpt-4o"], ["new", "new"]]
    assert [headers["authorization"] for headers in hosts[1].upgrades] == ["Bearer new-key"]


async def test_a_paused_request_whose_token_is_withdrawn_is_refused(start, provider):
    rig = await start(client_token="old-token", max_turns=1, pause_for="20m")
    await (agent := rig.agent(headers={"authorization": "Bearer old-token"})).turns(1)
    turn = asyncio.create_task(agent.turn())
    await eventually(rig.proxy.runtime.paused.runs)
    await rig.reload(client_token="new-token", max_turns=2)
    assert ((await turn).status, len(provider.turns)) == (401, 1)


async def test_requests_that_wait_on_a_reservation_go_once_the_budget_is_raised(start, provider):
    provider.script = busy(text="Some words.", midway=(gate := asyncio.Event()))
    rig = await start(max_total_tokens=1000)
    turns = asyncio.gather(*(rig.agent(at="/r/job", prompt=f"Task {n}", max_tokens=5000).turn() for n in range(4)))
    await eventually(lambda: provider.open_streams)
    await rig.catch_up()
    assert provider.open_streams == 1
    await rig.reload(max_total_tokens="1M", model="new")
    await eventually(lambda: provider.open_streams == 4)
    gate.set()
    assert [answer.ok for answer in await turns] == [True] * 4
    assert [seen.model for seen in provider.turns] == ["gpt-4o", "new", "new", "new"]


async def test_a_lowered_time_limit_reaches_a_turn_in_flight(start, provider):
    rig = await start()
    provider.script = lambda seen: Say("Some words.", midway=asyncio.Event())
    turn = asyncio.create_task(rig.agent(stream=True).turn())
    await eventually(lambda: provider.open_streams)
    await rig.reload(max_duration="1ms")
    assert "max_duration" in (await asyncio.wait_for(turn, 10)).error


async def test_a_removed_team_keeps_its_history_and_its_window(start, provider):
    teams = {"ads": {"window_max_tokens": 220, "window": "month"}}
    rig = await start(teams=teams)
    await (agent := rig.agent(at="/t/ads/r/job", stream=True)).turns(1)
    provider.script = busy(text="Some words.", midway=(gate := asyncio.Event()))
    in_flight = asyncio.create_task(agent.turns(1))
    await eventually(lambda: provider.open_streams)
    await rig.reload()
    gate.set()
    await in_flight
    assert (await agent.turn()).status == 400
    assert [(row["team"], row["turns"]) for row in (await rig.control("GET", "/report"))["rows"]] == [("ads", 2)]
    assert [run["turns"] for run in (await rig.control("GET", "/runs?team=ads"))["runs"]] == [2]
    await rig.reload(teams=teams)
    assert (await agent.turn()).reason == "window_max_tokens"


async def test_the_price_refresh_follows_its_url(start, monkeypatch):
    log = []

    async def refresh(url):
        log.append(url)
        try:
            await asyncio.Event().wait()
        finally:
            log.append("ended")

    monkeypatch.setattr(app, "keep_prices_fresh", refresh)
    rig = await start(prices_url=(old := "http://127.0.0.1:1/old"))
    for url in (old, new := "http://127.0.0.1:1/new", None):
        await rig.reload(prices_url=url)
    assert log == [old, "ended", new, "ended"]


async def test_sighup_reloads_with_a_stream_in_flight_and_variables_still_beat_the_file(provider, tmp_path):
    async def hang_up(text):
        file.write_text(text)
        rig.process.send_signal(signal.SIGHUP)
        return (await asyncio.wait_for(rig.process.stderr.readline(), 10)).decode()

    provider.script = lambda seen: Say("Some words.", midway=gate)
    gate = asyncio.Event()
    async with as_process(provider.url, tmp_path, env={"TURNSTOP_MAX_TURNS": "7"}) as rig:
        (file,) = tmp_path.glob("settings-*.json")
        new = json.loads(file.read_text()) | {"max_turns": 1, "max_total_tokens": 5000}
        turn = asyncio.create_task(rig.agent(at="/r/job", stream=True).turns(1))
        await eventually(lambda: provider.open_streams)
        assert "the reload failed" in await hang_up("max_turns: [")
        assert "is now empty" in await hang_up("")
        assert await hang_up(json.dumps(new)) == "turnstop: reloaded the settings\n"
        gate.set()
        await turn
        run = await rig.run("job")
    assert (run["turns"], run["limits"]["max_turns"], run["limits"]["max_total_tokens"]) == (1, 7, 5000)


async def test_settings_that_came_through_a_pipe_are_not_read_again(provider, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    process = await command(tmp_path, "serve", "--config", pipe)
    try:
        await asyncio.to_thread(pipe.write_text, json.dumps(on_loopback(provider.url, {})))
        assert b"listening" in await process.stderr.readline()
        process.send_signal(signal.SIGHUP)
        assert b"not a regular file" in await asyncio.wait_for(process.stderr.readline(), 10)
    finally:
        process.kill()
        await process.communicate()
