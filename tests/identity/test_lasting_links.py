"""Every link but a quotation is in the store, so it holds when each request meets another proxy."""

import contextlib
import json
import uuid

import pytest

from tests.support.provider import Say
from tests.support.rig import busy, in_process
from tests.support.world import agent


@pytest.fixture(params=["restarts", "replicas"])
async def hop(request, start, provider, shared_store, clock):
    """Sends an agent's next turn through a proxy other than the one before, under `max_turns: 3`."""
    replicas = [await start(store=shared_store, max_turns=3) for _ in range(2 * (request.param == "replicas"))]

    async def turn(agent):
        replicas.reverse()
        fresh = in_process(provider.url, clock, store=shared_store, max_turns=3)
        async with contextlib.nullcontext(replicas[0]) if replicas else fresh as rig:
            agent.http, agent.url, before = rig.http, rig.url, len(rig.logged("unlinked"))
            answer = await agent.turn()
            turn.reports += len(rig.logged("unlinked")) - before
            return answer

    turn.reports = 0
    return turn


async def test_calls_written_back_as_text_are_stopped_and_so_is_a_restart(hop, provider):
    provider.script = busy()
    worker, answers = agent(), []
    for _ in range(3):
        answers.append(await hop(worker))
        call = worker.history[-2]["tool_calls"]
        del worker.history[1:]
        worker.say(f"Calling tools: {call}", "assistant").say("Observation: ok")
    answers += [await hop(worker), await hop(agent())]
    assert [answer.reason for answer in answers] == [None] * 3 + ["max_turns"] * 2
    assert len({answer.run for answer in answers}) == 1


async def test_the_tenth_unlinked_request_is_reported_once(hop):
    reports = []
    for _ in range(11):
        forgetful = agent(prompt=str(uuid.uuid4()))
        forgetful._run("", [("1", "ls", json.dumps({"page": str(uuid.uuid4())}))])
        await hop(forgetful)
        reports.append(hop.reports)
    assert reports == [0] * 9 + [1, 1]


async def test_a_hooks_nudges_are_stopped(hop, provider, clock, monkeypatch):
    now = clock()
    monkeypatch.setattr(type(clock), "__call__", lambda _: now)  # a restart on a busy machine may take over 2 s
    provider.script = lambda seen: Say(f"Done {len(provider.turns)}.")
    nudged = agent()
    reasons = [(await hop(nudged.say("Go on.") if number else nudged)).reason for number in range(6)]
    assert reasons == [None] * 5 + ["max_turns"]
