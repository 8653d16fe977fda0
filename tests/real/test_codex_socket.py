"""The real Codex, over its WebSocket."""

import json

from aiohttp.test_utils import RawTestServer

from tests.real.serving import proxy_for
from tests.support.agents import AGENTS, loopback_only, run
from tests.support.provider import Say
from tests.support.sockets import SocketProvider
from turnstop.events import RefusalEvent, TurnEvent

CODEX = AGENTS["codex"]


async def run_codex(folder, script, **settings):
    host, events = SocketProvider(script), []
    with loopback_only():
        async with (
            RawTestServer(host.handle) as server,
            proxy_for(str(server.make_url("")), events, **settings) as proxy,
        ):
            result = await run(CODEX.launch(folder, "Look around.", proxy.url))
    return host, events, result


async def test_a_loop_is_steered_then_stopped(tmp_path):
    host, _, result = await run_codex(tmp_path, lambda message: Say(calls=[CODEX.shell("echo again >> ran")]))
    assert [json.dumps(turn).count("[turnstop]") for turn in host.turns] == [0, 0, 0, 1, 0, 0]
    assert (tmp_path / "work/ran").read_text().split() == ["again"] * 5
    assert (result.status != 0, "is stopped: max_consecutive_identical_tool_calls" in result.output) == (True, True)


async def test_its_warm_up_uses_no_turn_and_it_stops_at_the_first_refusal(tmp_path):
    numbers = iter(range(99))
    host, events, result = await run_codex(
        tmp_path, lambda message: Say(calls=[CODEX.shell(f"echo {next(numbers)}")]), max_turns=3
    )
    turns = [event for event in events if isinstance(event, TurnEvent)]
    assert (len(host.messages), len(host.turns), len({turn.run for turn in turns})) == (4, 3, 1)
    assert not any(turn.unlinked for turn in turns)
    assert sum(isinstance(event, RefusalEvent) for event in events) == 1
    assert "max_turns reached (3 of 3 turns used)" in result.output
