"""Threads, references and odd framing keep a run whole, and the client gets what it would get without the proxy."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.agent import TOOLS
from tests.support.provider import Say, reply_events, reply_json
from tests.support.rig import busy, every_api, streamed_or_not, stuck


class ThreadAgent:
    """Sends only what is new, with no tools, and the whole history again when its thread is gone."""

    def __init__(self, rig, stream=False):
        self.agent, self.previous = rig.agent("messages", stream=stream), None
        self.agent.body = self.body

    def body(self):
        head = {"model": self.agent.model, "stream": self.agent.stream, "max_tokens": 100}
        if not self.previous:
            return head | {"messages": self.agent.history, "tools": TOOLS["messages"], "thread": {"type": "create"}}
        thread = {"type": "continue", "previous_message_id": self.previous}
        return head | {"messages": self.agent.history[-1:], "thread": thread}

    async def turn(self):
        answer = await self.agent.turn()
        if answer.status == 404:
            self.previous = None
            return await self.turn()
        if answer.ok:
            self.previous = answer.events[0].get("message", answer.events[0])["id"]
        return answer


def notes_in(seen):
    return [at for at, message in enumerate(seen.json["messages"]) if "[turnstop]" in json.dumps(message)]


@streamed_or_not
async def test_a_thread_is_steered_and_stopped_like_any_history(start, provider, stream):
    provider.script = stuck()
    rig = await start()
    agent = ThreadAgent(rig, stream)
    assert [(await agent.turn()).ok for _ in range(6)] == [True] * 5 + [False]
    assert [notes_in(seen) for seen in provider.turns[:4]] == [[], [], [], [0]]
    assert len(await rig.runs()) == 1


async def test_a_note_is_in_the_history_that_replaces_an_expired_thread(start, provider):
    provider.script = stuck()
    rig = await start()
    agent = ThreadAgent(rig)
    for _ in range(4):
        await agent.turn()
    provider.threads.clear()
    assert (await agent.turn()).ok
    assert len(provider.turns[-1].json["messages"]) == 9
    assert 6 in notes_in(provider.turns[-1])
    assert len(await rig.runs()) == 1


async def test_the_last_turn_of_a_thread_forbids_tools(start, provider):
    provider.script = busy()
    agent = ThreadAgent(await start(max_turns=3, final_answer=True))
    for _ in range(3):
        await agent.turn()
    assert [seen.json.get("tool_choice") for seen in provider.turns] == [None, None, {"type": "none"}]
    assert "tools" not in provider.turns[-1].json


@every_api
@pytest.mark.parametrize(
    ("before", "after"), [(b"{", b"\xef\xbb\xbf{"), (b"Voila", b"Voil\xe0")], ids=["mark", "latin"]
)
async def test_a_whole_reply_that_clients_read_is_read(start, provider, api, before, after):
    script = busy(text="Voila")
    provider.script = lambda seen: web.Response(
        body=json.dumps(reply_json(api, script(seen))).encode().replace(before, after, 1)
    )
    rig = await start()
    agent = rig.agent(api)
    for _ in range(3):
        answer = await agent.ask()
        assert after in answer.body
        answer.body = answer.body.decode("utf-8-sig", "replace").encode()
        agent.take(answer)
    [run] = await rig.runs()
    assert (run["turns"], run["estimated_turns"], run["tool_calls"]) == (3, 0, 3)


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        ([("ls", '{"a":1}'), ("ls", '{"a":2}'), ("cat", "{}")], 3),
        ([("ls", '{"a":'), ("ls", '{"b":1}'), ("ls", "}"), ("ls", "")], 1),
        ([("ls", ""), ("", '{"a":1}'), ("cat", ""), ("", "{}")], 2),
    ],
)
async def test_calls_with_one_index_and_no_id_are_told_apart(start, provider, pieces, calls):
    deltas = [{"tool_calls": [{"index": 0, "id": "", "function": {"name": n, "arguments": a}}]} for n, a in pieces]
    body = "".join(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas)
    provider.script = lambda seen: web.Response(text=body + "data: [DONE]\n\n")
    rig = await start()
    await rig.agent(at="/r/job", stream=True).ask()
    assert (await rig.run("job"))["tool_calls"] == calls


@every_api
@streamed_or_not
async def test_blank_lines_before_a_slow_reply_arrive_as_they_come(behind, api, stream):
    arrived, say = asyncio.Queue(), Say("Hello.")
    body = b"".join(reply_events(api, say)) if stream else json.dumps(reply_json(api, say)).encode()

    async def slow(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream" if stream else "application/json"})
        await response.prepare(request)
        for _ in range(2):
            await response.write(b" \n")
            await arrived.get()
        await response.write(body)
        return response

    rig = await behind(slow)
    agent = rig.agent(api, "/r/job", stream=stream, stream_options={"include_usage": True})
    async with asyncio.timeout(10), agent.request() as reply:
        for _ in range(2):
            assert await reply.content.readexactly(2) == b" \n"
            arrived.put_nowait(None)
        assert await reply.read() == body
    assert (await rig.run("job"))["tokens"]["total"] == 110


async def test_a_stop_after_blank_lines_is_an_error_in_the_shape_of_the_reply(behind):
    async def slow(request):
        response = web.StreamResponse(headers={"content-type": "application/json"})
        await response.prepare(request)
        await response.write(b"\n")
        await rig.catch_up()
        await response.write(json.dumps(reply_json("chat", stuck()(None))).encode())
        return response

    rig = await behind(slow)
    answer = await rig.agent().until_stopped()
    assert json.loads(answer.body)["error"]["code"] == "max_consecutive_identical_tool_calls"


async def test_chunks_without_choices_reach_only_a_client_that_asked_for_usage(start, provider):
    empty = b'data: {"id": "c", "choices": [], "usage": null}\n\n'
    provider.script = lambda seen: web.Response(body=empty.join(reply_events("chat", Say("Hello."))))
    rig = await start()
    unasked = await rig.agent(stream=True).turn()
    asked = await rig.agent(stream=True, stream_options={"include_usage": True}).turn()
    assert all(event["choices"] for event in unasked.events)
    assert asked.body.count(empty) == 5


@pytest.mark.parametrize("fallbacks", ["default", [{"model": "claude-opus-4-8"}]])
async def test_a_pinned_model_has_no_fallbacks(start, provider, fallbacks):
    await (await start(model="claude-haiku-4-5")).agent("messages", fallbacks=fallbacks).turns(1)
    await (await start()).agent("messages", fallbacks=fallbacks).turns(1)
    assert [seen.json.get("fallbacks") for seen in provider.turns] == [None, fallbacks]


async def test_the_last_of_a_thousand_calls_is_still_judged(start, provider):
    calls = [("ls", {"page": page}) for page in range(1000)] + [("rm", {})] * 6
    provider.script = lambda seen: Say(calls=calls)
    answer = await (await start()).agent("messages", stream=True).ask()
    assert "max_consecutive_identical_tool_calls" in answer.error
    assert answer.body.count(b'"rm"') < 6
