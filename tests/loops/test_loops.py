"""The loop rules, on every API."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web

from tests.support.provider import Say, reply_events
from tests.support.rig import busy, eventually, every_api, in_order, streamed_or_not, stuck

IDENTICAL = "max_consecutive_identical_tool_calls"
SAME, OTHER = ("ls", {"path": "same-place"}), ("ls", {"path": "elsewhere"})


def notes_in(provider):
    return [seen.body.count(b"[turnstop]") for seen in provider.turns]


def cycling(*calls):
    return in_order(*(Say(calls=[call]) for call in itertools.islice(itertools.cycle(calls), 60)))


@every_api
@streamed_or_not
async def test_the_third_call_steers_and_the_sixth_never_reaches_the_agent(start, provider, api, stream):
    provider.script = stuck(text="Looking again.")
    rig = await start()
    agent = rig.agent(api, stream=stream)
    stop = await agent.until_stopped()

    assert (len(agent.ran), notes_in(provider)) == (5, [0, 0, 0, 1, 1, 1])
    assert b"`ls` 3 times" in provider.turns[3].body
    assert IDENTICAL in stop.error
    assert b'"ls"' not in stop.body
    assert (b"Looking" in stop.body) == stream
    assert (await agent.turn()).reason == IDENTICAL
    run = await rig.run(stop.run)
    assert (run["turns"], run["steers"], run["tokens"]["total"], run["estimated_turns"]) == (6, 1, 660, 0)
    assert [event["event"] for event in rig.events if event["event"] != "turn"] == [
        "steer",
        "stop",
        "run_end",
        "refusal",
    ]


@every_api
async def test_text_flows_while_calls_are_held_and_a_new_call_is_let_go(start, provider, api):
    go_on = asyncio.Event()
    provider.script = in_order(*[Say(calls=[SAME])] * 3, Say("Trying something else.", [OTHER], midway=go_on))
    agent = (await start()).agent(api, stream=True)
    await agent.turns(3)
    async with agent.request() as reply:
        await asyncio.wait_for(reply.content.readuntil(b"Trying"), 10)
        go_on.set()
        assert b"where" in await reply.read()


async def test_a_ping_overtakes_a_held_call(start, provider):
    provider.script = stuck()
    agent = (await start()).agent("messages", stream=True)
    await agent.turns(5)
    opening, ping, *call, closing = reply_events("messages", Say(calls=[SAME]))
    body = b"".join([opening, *call[:2], ping, *call[2:], closing])
    provider.script = lambda seen: web.Response(body=body, content_type="text/event-stream")
    assert [event["type"] for event in (await agent.turn()).events] == ["message_start", "ping", "error"]


@every_api
@streamed_or_not
async def test_calls_count_within_one_reply(start, provider, api, stream):
    provider.script = in_order(Say(calls=[SAME] * 3 + [OTHER]), Say(calls=[OTHER] + [SAME] * 3))
    agent = (await start()).agent(api, stream=stream)
    await agent.turns(1)
    stop = await agent.turn()
    assert (IDENTICAL in stop.error, notes_in(provider)) == (True, [0, 1])
    assert stop.body.count(b'"ls"') < 4 * (2 if api == "responses" else 1)


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_key_order_and_spacing_do_not_matter(start, provider, api):
    provider.script = cycling(("f", '{"a":1,"b":[2]}'), ("f", '{ "b": [2.0], "a": 1 }'), ("f", '{"\\u0061":1,"b":[2]}'))
    await (await start()).agent(api).until_stopped()
    assert len(provider.turns) == 6


@pytest.mark.parametrize(("limit", "turns"), [(1, 2), (2, 4), (5, 10), (0, 20), ("off", 20)])
async def test_a_loop_stops_at_twice_the_identical_call_limit_unless_that_is_off(start, provider, limit, turns):
    provider.script = stuck()
    await (await start(max_turns=20, **{IDENTICAL: limit})).agent().until_stopped()
    assert len(provider.turns) == turns


@every_api
async def test_without_notes_a_loop_stops_where_it_would_have(start, provider, api):
    provider.script = stuck()
    await (await start(notes=False)).agent(api).until_stopped()
    assert notes_in(provider) == [0] * 6


@every_api
async def test_alternating_calls_are_left_to_the_stale_rule(start, provider, api):
    provider.script = cycling(SAME, OTHER)
    await (await start()).agent(api).turns(20)
    assert not any(notes_in(provider))


@every_api
@streamed_or_not
async def test_stale_turns_steer_after_n_and_stop_after_2n(start, provider, api, stream):
    provider.script = cycling(SAME, OTHER)
    rig = await start(max_stale_turns=3)
    stop = await rig.agent(api, stream=stream).until_stopped()
    assert (stop.reason, notes_in(provider)) == ("max_stale_turns", [0, 0, 0, 0, 0, 1, 1, 1])
    assert await rig.metric("steers_total", reason="max_stale_turns") == 1


@every_api
@pytest.mark.parametrize(
    ("result", "turns"), [("Error: no such table", 5), ("Traceback (most recent call last):", 5), ("0 rows", 12)]
)
async def test_new_arguments_with_the_same_error_are_stale(start, provider, api, result, turns):
    provider.script = busy()
    await (await start(max_stale_turns=2, max_turns=12)).agent(api, result=lambda number: result).until_stopped()
    assert len(provider.turns) == turns


async def test_an_error_that_only_the_api_flags_is_stale(start, provider):
    provider.script = busy()
    agent = (await start(max_stale_turns=1)).agent("messages", result=lambda number: "denied")
    for _ in range(3):
        await agent.turns(1)
        agent.history[-1]["content"][0]["is_error"] = True
    assert (await agent.turn()).reason == "max_stale_turns"


@every_api
async def test_editing_and_testing_in_turn_is_progress(start, provider, api):
    provider.script = cycling(*(call for step in range(15) for call in (("edit", {"step": step}), ("test", {}))))
    await (await start(max_stale_turns=2)).agent(api, result=lambda n: "Error: 1 failed" if n % 2 else "ok").turns(30)
    assert not any(notes_in(provider))


@every_api
@streamed_or_not
async def test_polling_with_changing_results_is_untouched(start, provider, api, stream):
    provider.script = stuck()
    rig = await start(allow_polling=True, max_stale_turns=2)
    await rig.agent(api, stream=stream, result=lambda number: f"{number}% built").turns(8)
    assert (any(notes_in(provider)), rig.logged("steer")) == (False, [])


@every_api
@pytest.mark.parametrize(
    "stamped",
    [
        "Chunk ID: a{0}\nWall time: 0.{0} seconds\nOutput:\nhi",
        '{{"chunk_id":"a{0}","wall_time_seconds":0.{0},"output":"hi"}}',
        "Output: hi\nProcess Group PGID: 1{0}",
        "x" * 5000 + "\n<system-reminder>\n<total_tokens>{0} tokens left</total_tokens>\n</system-reminder>",
    ],
    ids=["codex", "codex as JSON", "gemini", "claude"],
)
async def test_a_timestamp_or_duration_in_a_result_is_no_change(start, provider, api, stamped):
    provider.script = stuck()
    await (await start(allow_polling=True)).agent(api, result=lambda number: stamped.format(7**number)).until_stopped()
    assert notes_in(provider) == [0, 0, 0, 1, 1, 1]


@every_api
async def test_ignored_tools_neither_count_nor_break_a_streak(start, provider, api):
    rig = await start(ignore_tools="wait_*", max_stale_turns=4)
    provider.script = cycling(("wait_for_build", {}))
    await rig.agent(api).turns(12)
    provider.script = cycling(SAME, ("wait_for_build", {}))
    assert IDENTICAL in (await rig.agent(api, prompt="Another task.").until_stopped()).error
    assert len(provider.turns) == 12 + 11


@every_api
async def test_ignored_arguments_do_not_make_a_call_new(start, provider, api):
    provider.script = cycling(*(("bash", {"command": "make", "description": f"Try {n}"}) for n in range(20)))
    await (await start(ignore_arguments="description")).agent(api).until_stopped()
    assert len(provider.turns) == 6


async def test_the_coding_preset_lets_an_agent_wait(start, provider):
    provider.script = cycling(("write_stdin", {"chars": ""}))
    await (await start(preset="coding")).agent("responses").turns(55)
    assert not any(notes_in(provider))


@every_api
async def test_a_named_run_follows_a_client_that_keeps_no_history(start, provider, api):
    provider.script = stuck()
    agent = (await start()).agent(api, "/r/job")
    assert [(await agent.ask()).ok for _ in range(6)] == [True] * 5 + [False]
    assert notes_in(provider)[3] == 1


async def test_a_tools_name_stays_text(start, provider):
    provider.script = lambda seen: Say(calls=[('ls"\n\x1b[31m' + "x" * 5000, {})])
    rig = await start()
    await rig.agent().turns(4)
    [steer] = rig.logged("steer")
    assert steer["tool"].isprintable()
    assert len(json.dumps(provider.turns[3].json["messages"][-1])) < 500


@every_api
async def test_an_error_that_is_sent_again_is_not_seen_again(start, provider, api):
    provider.script = busy()
    rig = await start(max_stale_turns=2)
    agent = rig.agent(api, result=lambda number: "Error: no such page")
    await agent.turns(1)
    assert all([(await agent.ask()).ok for _ in range(6)])
    assert rig.logged("steer") == []


async def test_progress_clears_a_pollers_earlier_steer(start, provider):
    provider.script = stuck()
    agent = (await start(allow_polling=True)).agent(result=lambda number: f"{min(number // 4, 3)} built")
    await agent.turns(12)
    assert (await agent.until_stopped(8)).reason == IDENTICAL


async def test_the_calls_of_a_client_that_hangs_up_at_the_finish_reason_count(behind):
    async def handler(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"".join(reply_events("chat", Say(calls=[SAME]))[:-2]))
        await asyncio.Event().wait()

    rig = await behind(handler, max_consecutive_identical_tool_calls=1)
    async with rig.agent(stream=True).request() as reply:
        await reply.content.readuntil(b'"finish_reason": "tool_calls"')
    await eventually(lambda: rig.logged("turn"))
    assert (len(rig.logged("steer")), rig.logged("turn")[0]["estimated"]) == (1, True)
