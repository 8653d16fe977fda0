"""Responses over WebSocket: each `response.create` is a turn like any other."""

import asyncio
import contextlib
import json

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, eventually, stuck
from tests.support.sockets import SocketAgent, SocketProvider, events_of


@pytest.fixture
def host():
    return SocketProvider(busy())


@pytest.fixture
async def connect(behind, host):
    async with contextlib.AsyncExitStack() as stack:

        async def start_and_connect(at="", headers=None, **settings):
            rig = await behind(host.handle, **settings)
            socket = rig.http.ws_connect(f"{rig.url}{at}/v1/responses", headers=headers)
            return rig, SocketAgent(await stack.enter_async_context(socket))

        yield start_and_connect


async def test_messages_pass_unchanged_and_are_counted_exactly(connect, host):
    sent = events_of(Say("Héllo there.", calls=[("ls", {})], prompt=700, cache_read=300, output=20))
    host.script = lambda message: sent
    rig, agent = await connect("/r/job", {"authorization": "Bearer dummy", "openai-beta": "x"})
    await agent.turn()
    assert (agent.received, host.upgrades[0]["authorization"]) == (sent, "Bearer dummy")
    run = await rig.run("job")
    assert (run["turns"], run["tool_calls"], run["tokens"]["total"], run["tokens"]["cache_read"]) == (1, 1, 720, 300)


@pytest.mark.parametrize(
    "limit", [("max_turns", 3), ("max_total_tokens", 330), ("max_cost_usd", 0.001), ("session_max_turns", 3)]
)
async def test_a_limit_stops_the_run_in_the_form_that_codex_shows(connect, host, limit):
    _, agent = await connect(**dict([limit]))
    assert limit[0] in await agent.until_stopped()
    ending = json.loads(agent.received[-1])
    assert (len(host.turns), ending["status"], ending["response"]["error"]["code"]) == (3, 400, "invalid_prompt")


async def test_a_loop_is_steered_once_and_its_last_call_is_held_back(connect, host):
    host.script = stuck()
    _, agent = await connect()
    assert "identical calls of `ls`" in await agent.until_stopped()
    assert [json.dumps(turn).count("[turnstop]") for turn in host.turns] == [0, 0, 0, 1, 0, 0]
    assert sum('"response.output_item.done"' in event for event in agent.received) == 5


async def test_a_warm_up_uses_no_turn_and_its_tools_hold_for_the_socket(connect, host):
    rig, agent = await connect(max_turns=2, final_answer=True)
    warmed = await agent.exchange(generate=False, input=[], tools=agent.next.pop("tools"))
    await agent.turn(previous_response_id=warmed["response"]["id"])
    await agent.until_stopped()
    assert [turn.get("tool_choice") for turn in host.turns] == [None, "none"]
    assert [(turn["unlinked"], turn["tokens"]["total"]) for turn in rig.logged("turn")] == [(False, 110)] * 2


async def test_a_prompt_that_the_message_marks_starts_a_run(connect):
    _, agent = await connect(headers={"session-id": "one"}, max_turns=1)
    marks = [{"x-codex-turn-metadata": json.dumps({"root_turn_id": prompt})} for prompt in "aab"]
    assert [bool(await agent.turn(client_metadata=mark)) for mark in marks] == [False, True, False]


async def test_the_deadline_cuts_a_turn_and_closes_the_providers_socket(connect, host):
    host.script = lambda message: events_of(Say("A long reply."))[:4]
    rig, agent = await connect("/r/job", max_duration=0.3)
    assert "max_duration" in await agent.turn()
    await eventually(lambda: not host.open_sockets and rig.logged("turn"))
    assert (await rig.run("job"))["estimated_turns"] == 1


@pytest.mark.parametrize("who", ["provider", "client"])
async def test_a_socket_that_drops_in_mid_turn_is_charged(connect, host, who):
    host.script = lambda message: [*events_of(Say("A long reply."))[:4], *[None] * (who == "provider")]
    rig, agent = await connect("/r/job")
    if who == "provider":
        assert "broke off" in await agent.turn()
    else:
        await agent.socket.send_json({"type": "response.create", "model": "gpt-4o", "input": "Hi"})
        await agent.socket.receive()
        await agent.socket.close()
    await eventually(lambda: not host.open_sockets and rig.logged("turn"))
    assert ((await rig.run("job"))["turns"], rig.logged("turn")[0]["estimated"]) == (1, True)


async def test_a_providers_error_uses_no_turn_and_the_socket_goes_on(connect, host):
    error = json.dumps(
        {"type": "error", "status": 400, "error": {"code": "previous_response_not_found", "message": "No"}}
    )
    rig, agent = await connect("/r/job")
    host.script = lambda message: [error]
    assert (await agent.turn(), agent.received) == ("No", [error])
    host.script = busy()
    assert (await agent.turn(), (await rig.run("job"))["turns"]) == (None, 1)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ('{"type": "response.steer", "input": "More."}', "only response.create"),
        ("not JSON", "not a JSON object"),
        (json.dumps({"type": "response.create", "input": "x" * 1200}), "max_request_bytes"),
    ],
    ids=["steer", "unreadable", "too large"],
)
async def test_a_message_that_cannot_be_counted_is_refused(connect, host, message, cause):
    _, agent = await connect(max_request_bytes=1000)
    await agent.socket.send_str(message)
    assert (cause in (await agent.socket.receive_json())["error"]["message"], host.messages) == (True, [])
    assert await agent.turn() is None


async def test_a_turn_pauses_and_goes_on_after_a_grant(connect):
    rig, agent = await connect("/r/job", max_turns=0, pause_for="20m")
    turn = asyncio.create_task(agent.turn())
    await eventually(lambda: rig.logged("pause"))
    await rig.control("POST", "/runs/job/resume", json={"turns": 1})
    assert await turn is None


async def test_hard_limits_cap_a_message_and_end_a_capped_reply_in_our_error(connect, host):
    host.script = lambda message: Say("Half of it", output=message["max_output_tokens"], capped=True)
    rig, agent = await connect("/r/job", hard_limits=True, max_total_tokens=5000)
    assert "max_total_tokens" in await agent.turn()
    assert (await rig.run("job"))["tokens"]["total"] <= 5000


async def test_hard_limits_count_what_a_warm_up_has_put_in_the_prompt(connect, host):
    host.script = lambda message: Say("On and on", prompt=3000, output=message["max_output_tokens"], capped=True)
    rig, agent = await connect("/r/job", hard_limits=True, max_total_tokens=8000)
    warmed = await agent.exchange(generate=False, input=[{"role": "developer", "content": "x" * 3000}])
    assert "max_total_tokens" in await agent.turn(previous_response_id=warmed["response"]["id"])
    assert 3000 < (await rig.run("job"))["tokens"]["total"] <= 8000


async def test_a_held_key_goes_on_the_upgrade(start, aiohttp_raw_server, host, monkeypatch):
    monkeypatch.setenv("HELD", "held-key")
    url = str((await aiohttp_raw_server(host.handle)).make_url("/v1"))
    rig = await start(providers={"openai": {"url": url, "api_key_env": "HELD"}})
    async with rig.http.ws_connect(f"{rig.url}/v1/responses", headers={"authorization": "Bearer x"}):
        assert host.upgrades[0]["authorization"] == "Bearer held-key"
