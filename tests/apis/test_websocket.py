"""Responses over WebSocket: each `response.create` is a turn like any other."""

import asyncio
import contextlib
import json

import aiohttp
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
    "limit", [("max_turns", 3), ("max_total_tokens", 330), ("max_cost_usd", 0.0014), ("session_max_turns", 3)]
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


def rejection(text):
    return json.dumps({"type": "error", "status": 400, "error": {"type": "invalid_request_error", "message": text}})


@pytest.mark.parametrize("own", [{}, {"max_output_tokens": 50}], ids=["added", "the client's own"])
async def test_a_rejected_cap_is_left_out_if_turnstop_added_it(connect, host, own):
    cause = "Unsupported parameter: max_output_tokens"
    events = ['{"type": "codex.rate_limits"}', rejection(cause)]
    host.script = lambda message: events if "max_output_tokens" in message else Say("Done.")
    rig, agent = await connect("/r/job", hard_limits=True, max_total_tokens=50_000)
    assert await agent.turn(**own) == (cause if own else None)
    assert ["max_output_tokens" in turn for turn in host.turns] == ([True] if own else [True, False])
    assert (await rig.run("job"))["turns"] == (0 if own else 1)


@pytest.mark.parametrize("headers", [{}, {"session-id": "one"}], ids=["unmarked", "as Codex"])
@pytest.mark.parametrize("turns", [4, 5])
async def test_a_note_is_put_back_in_a_history_that_is_sent_whole_on_a_new_socket(connect, host, headers, turns):
    host.script = stuck()
    rig, agent = await connect(headers=headers)
    whole = dict(agent.next)
    for _ in range(turns):
        await agent.turn()
        whole["input"] = [*whole["input"], *json.loads(agent.received[-1])["response"]["output"], *agent.next["input"]]
    host.script = busy()
    async with rig.http.ws_connect(f"{rig.url}/v1/responses", headers=headers) as socket:
        again = SocketAgent(socket)
        warmed = await again.exchange(generate=False, input=[], tools=whole.pop("tools"))
        again.next = whole | {"previous_response_id": warmed["response"]["id"]}
        assert await again.turn() is None
    result, note = host.turns[3]["input"]
    sent = host.turns[-1]["input"]
    assert (sent[sent.index(result) + 1], json.dumps(sent).count("[turnstop]")) == (note, 1)
    assert len(await rig.runs()) == 1


async def test_a_warm_up_between_turns_gives_no_fresh_budget(connect, host):
    _, agent = await connect(max_turns=2)
    endings = []
    for _ in range(3):
        warmed = await agent.exchange(**agent.next, generate=False)
        endings.append(await agent.turn(previous_response_id=warmed["response"]["id"], input=[]))
    assert ["max_turns" in (ending or "") for ending in endings] == [False, False, True]


async def test_a_warm_up_that_brings_a_call_is_dropped(connect, host):
    host.warm_up = lambda message: events_of(Say(calls=[("ls", {})]))[-1:]
    _, agent = await connect()
    assert "warm-up" in await agent.turn(generate=False)


@pytest.mark.parametrize("after", ["an error", "the end"])
async def test_output_that_follows_a_turn_never_reaches_the_client(connect, host, after):
    more = events_of(Say("Uncounted"))
    host.script = lambda message: (
        [more[0], rejection("No"), *more[1:]] if after == "an error" else [*events_of(Say("Done.")), *more]
    )
    _, agent = await connect()
    await agent.turn()
    async with asyncio.timeout(10):
        async for message in agent.socket:
            assert "Uncounted" not in message.data
    assert "Uncounted" not in "".join(agent.received)


async def test_a_cancel_reaches_the_provider_while_it_writes(connect, host):
    host.script = lambda message: events_of(Say("A long reply."))[:4]
    _, agent = await connect()
    await agent.socket.send_json({"type": "response.create", "model": "gpt-4o", "input": "Hi"})
    await agent.socket.receive()
    await agent.socket.send_json({"type": "response.cancel"})
    await eventually(lambda: host.messages[-1] == {"type": "response.cancel"}, 5)


async def test_a_grant_is_not_spent_on_a_socket_that_closed_during_the_pause(connect, host):
    rig, agent = await connect("/r/job", max_turns=0, pause_for="20m")
    turn = asyncio.create_task(agent.turn())
    await eventually(lambda: rig.logged("pause"))
    await host.socket.close()
    await rig.catch_up()
    await rig.control("POST", "/runs/job/resume", json={"turns": 1})
    await turn
    async with rig.http.ws_connect(f"{rig.url}/r/job/v1/responses") as socket:
        assert (await rig.run("job"))["turns"] == 0
        assert await SocketAgent(socket).turn() is None


@pytest.mark.parametrize(
    ("events", "kind", "outcome", "status"),
    [
        (['{"type": "error", "status": 429, "error": {"message": "Slow down"}}'], "http_429", "provider_error", 429),
        (
            ['{"type": "codex.rate_limits"}', '{"type": "error", "status": 500, "error": {"message": "Oh"}}'],
            "http_5xx",
            "provider_error",
            500,
        ),
        (['{"type": "error", "error": {"type": "server_error", "message": "Oh"}}'], "stream", "provider_error", 200),
        ([*events_of(Say("A long reply."))[:4], None], "stream", "incomplete", 200),
    ],
    ids=["429", "500", "no status", "cut"],
)
async def test_a_providers_fault_is_reported_as_over_http(connect, host, events, kind, outcome, status):
    host.script = lambda message: events
    rig, agent = await connect()
    assert await agent.turn()
    assert agent.received[: len(events) - 1] == events[:-1]
    assert [error["kind"] for error in rig.logged("upstream_error")] == [kind]
    assert [(turn["outcome"], turn["status"]) for turn in rig.logged("turn")] == [(outcome, status)]


async def test_the_headers_of_the_providers_handshake_reach_the_client(behind, host):
    host.headers = {"x-codex-turn-state": "abc", "x-reasoning-included": "true", "openai-model": "gpt-5"}
    rig, seen = await behind(host.handle), {}

    async def keep_headers(request, send):
        seen.update((reply := await send(request)).headers)
        return reply

    async with (
        aiohttp.ClientSession(middlewares=[keep_headers]) as http,
        http.ws_connect(f"{rig.url}/v1/responses") as socket,
    ):
        assert await SocketAgent(socket).turn() is None
    assert host.headers.items() <= seen.items()


async def test_a_reply_that_ignores_its_hard_cap_is_cut(connect, host):
    *start, delta = events_of(Say("Words and more words. "))[:5]
    assert "output_text.delta" in delta
    host.script = lambda message: [
        *start,
        *[json.dumps(json.loads(delta) | {"delta": f"{n} " * 200}) for n in range(300)],
    ]
    rig, agent = await connect("/r/job", hard_limits=True, max_total_tokens=5000)
    assert "max_total_tokens" in await asyncio.wait_for(agent.turn(), 10)
    await eventually(lambda: not host.open_sockets)
    assert [turn["outcome"] for turn in rig.logged("turn")] == ["cut"]
