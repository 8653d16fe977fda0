"""Fresh ids, actions in text, compaction loops and replies that repeat, each with the healthy work that looks alike."""

import asyncio
import itertools
import json
import uuid

import pytest
from aiohttp import web

from tests.support import aws
from tests.support.provider import STREAM_TYPES, Say
from tests.support.rig import all_apis, busy, eventually, in_order, streamed_or_not, stuck

IDENTICAL, STALE, REPETITION = "max_consecutive_identical_tool_calls", "max_stale_turns", "max_reply_repetition"
PROSE = "The service has looked at the request, and has found that it cannot be served for the time being. " * 3
CLAUDE = {"x-claude-code-session-id": "one"}
MARKED = "Your task is to create a detailed summary of the conversation so far."


def notes_in(provider):
    return [seen.body.count(b"[turnstop]") for seen in provider.turns]


async def assert_reported(rig, kind, reason, mode="enforce"):
    [steer], [stop] = [each for each in rig.logged("steer") if each["reason"] == reason], rig.logged("stop")
    assert (steer["loop"], steer["reason"]) == (stop["loop"], stop["reason"]) == (kind, reason)
    assert stop["mode"] == mode
    assert await rig.metric("loops_total", kind=kind, action="steer") == len(rig.logged("steer"))
    assert await rig.metric("loops_total", kind=kind, action="stop") == 1
    assert await rig.metric("stops_total", reason=reason, mode=mode) == 1
    assert kind in [turn["loop"] for turn in (await rig.control("GET", f"/runs/{stop['run']}/turns"))["turns"]]


def assert_untouched(rig):
    assert rig.logged("steer") + rig.logged("stop") == []


# Fresh ids


@all_apis
async def test_the_same_call_with_a_fresh_id_in_each_result_is_stopped(start, provider, api):
    provider.script = stuck()
    rig = await start(preset="coding")
    agent = rig.agent(api, result=lambda number: f"Sent as {uuid.uuid4()}")
    assert "whose results had fresh ids" in (await agent.until_stopped()).error
    assert len(agent.ran) == 5
    await assert_reported(rig, "fresh_ids", IDENTICAL)


async def test_errors_that_differ_only_in_clocks_and_counters_are_stale(start, provider):
    provider.script = busy()
    rig = await start(preset="coding")
    agent = rig.agent(result=lambda n: f"Error at 2026-01-02T03:04:{n:02}Z after {n}.5s, try {n + 500}. {PROSE}")
    assert "nothing new but ids or numbers" in (await agent.until_stopped()).error
    await assert_reported(rig, "fresh_ids", STALE)


@pytest.mark.parametrize(
    ("script", "result"),
    [
        (busy, lambda n: f"Saved as {uuid.uuid4()}"),
        (busy, lambda n: f"Error: page {n} is empty"),
        (stuck, lambda n: f"{n}% done"),
        (stuck, lambda n: f"Running for {n}s"),
        (stuck, lambda n: f"{10_000_000 + n} bytes copied"),
        (stuck, lambda n: f"Error: not ready, step {n}. {PROSE}"),
        (stuck, lambda n: json.dumps([str(uuid.uuid4()) for _ in range(10)])),
    ],
    ids=["bulk writes", "paging", "a poll", "a clock", "a download", "a poll's error", "pages of ids"],
)
@all_apis
async def test_healthy_calls_go_on(start, provider, api, script, result):
    provider.script = script()
    rig = await start(preset="coding")
    await rig.agent(api, result=result).turns(10)
    assert_untouched(rig)


@pytest.mark.parametrize("api", ["gemini", "converse", "interactions"])
async def test_a_poll_in_json_shows_progress_beside_a_field_named_text(start, provider, api):
    provider.script = stuck()
    rig = await start(preset="coding")
    agent = rig.agent(api, result=lambda number: {"text": "Building", "percent": number})
    await agent.turns(10)
    assert_untouched(rig)


@pytest.mark.parametrize("first", [10, 12345678])
async def test_errors_about_what_each_call_asked_for_are_new(start, provider, first):
    provider.script = in_order(*(Say(calls=[("ls", {"order": first + n})]) for n in range(10)))
    rig = await start(max_stale_turns=2)
    await rig.agent(result=lambda n: f"Error: no order {first + n}. {PROSE}").turns(10)
    assert_untouched(rig)


# Actions written as text


async def act_in_text(agent, result, turns):
    """Gives the refusal, if there is one."""
    for number in range(turns):
        if not (answer := await agent.turn()).ok:
            return answer
        agent.say(result(number))
    return None


def numbered(form):
    numbers = itertools.count()
    return lambda seen: Say(form.format(next(numbers)))


@all_apis
@streamed_or_not
async def test_a_text_loop_is_steered_at_n_and_stopped_at_5n(start, provider, api, stream):
    provider.script = in_order(*(Say("```\nls\n```" + "\n" * (n % 2)) for n in range(20)))
    rig = await start(max_stale_turns=2)
    stop = await act_in_text(rig.agent(api, stream=stream, tools=False), lambda n: "a.py", 20)
    assert (stop.reason, "written as text" in stop.error) == (STALE, True)
    assert notes_in(provider) == [0] * 3 + [1] * 8
    await assert_reported(rig, "text", STALE)


async def test_new_text_that_brings_the_same_error_is_stale(start, provider):
    provider.script = numbered("Attempt {}")
    rig = await start(max_stale_turns=1)
    assert (await act_in_text(rig.agent(tools=False), lambda n: "The command FAILED.", 8)).reason == STALE


async def test_a_text_loop_is_only_reported_in_observe_mode(start, provider):
    rig = await start(max_stale_turns=1, mode="observe")
    assert not await act_in_text(rig.agent(tools=False), lambda n: "a.py", 8)
    assert not any(notes_in(provider))
    await assert_reported(rig, "text", STALE, "observe")


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ("Chapter {}", "continue"),
        ("status", "{}% done"),
        ("Some words. " * 400 + "x = {}" + " and more." * 200, "Saved."),
        ("Attempt {}", "." * 200 + " error"),
    ],
    ids=["a chat", "a poll", "edits in the middle of a long reply", "a late word"],
)
@all_apis
async def test_healthy_text_goes_on(start, provider, api, reply, result):
    provider.script = numbered(reply)
    rig = await start(max_stale_turns=1)
    assert not await act_in_text(rig.agent(api, "/r/job", tools=False), result.format, 8)
    assert_untouched(rig)


@all_apis
async def test_a_fixed_reminder_after_each_result_hides_no_progress_and_no_loop(start, provider, api):
    provider.script = lambda seen: Say("status")
    rig = await start(max_stale_turns=1)

    async def poll(name, result):
        agent = rig.agent(api, f"/r/{name}", tools=False)

        def reminder(number):
            agent.say(result.format(number))
            return "Answer with one command, also after an error."

        return await act_in_text(agent, reminder, 8)

    assert not await poll("healthy", "{}% done")
    assert (await poll("stuck", "Waiting")).reason == STALE
    provider.script = numbered("edit {}")
    assert not await poll("editing", "Saved.")


async def test_a_new_screenshot_is_a_new_result(start, provider):
    rig = await start(max_stale_turns=1)
    shown = [[{"type": "text", "text": "Done."}, {"type": "image_url", "image_url": {"url": f"{n}"}}] for n in range(8)]
    assert not await act_in_text(rig.agent(tools=False), shown.__getitem__, 8)
    assert_untouched(rig)


async def test_sampling_one_prompt_with_examples_is_no_loop(start, provider):
    provider.script = lambda seen: Say("yes")
    rig = await start(max_stale_turns=1)
    agent = rig.agent(at="/r/job", tools=False).say("yes", "assistant").say("Is this an error?")
    assert all([(await agent.ask()).ok for _ in range(8)])
    assert_untouched(rig)


# Compaction loops


async def compact_often(rig, provider, api, how, files_of, rounds, **options):
    """Read some files, have the history summarised, and start again from the summary. Gives the refusal, if any."""
    prompt = "Fix the bug."
    for number in range(rounds):
        agent = rig.agent(api, prompt=prompt, **options)
        for file in files_of(number):
            provider.script = lambda seen, file=file: Say(calls=[("ls", {"path": file})])
            if not (answer := await agent.turn()).ok:
                return answer
        summary = f"In round {number} the agent has read through the files and has yet to find the cause of the bug."
        provider.script = lambda seen, summary=summary: Say(summary)
        agent.tools = how != "without tools"
        if not (answer := await agent.say(MARKED if how == "marked" else "Sum it up.").turn()).ok:
            return answer
        prompt = f"Go on from this summary: {summary}"
    return None


ways_to_compact = pytest.mark.parametrize("how", ["marked", "unmarked", "without tools"])
with_and_without_ids = pytest.mark.parametrize(
    "ids", [{}, {"headers": CLAUDE}, {"at": "/r/job"}], ids=["no ids", "a session", "a named run"]
)


async def assert_compaction_loop_stops(start, provider, api, how, ids):
    rig = await start(preset="coding")
    stop = await compact_often(rig, provider, api, how, lambda number: "abc", 8, **ids)
    assert (stop.reason, "compaction loop" in stop.error) == (STALE, True)
    assert notes_in(provider) == [0] * 16 + [1] * 4
    assert b"compacted 3 times" in provider.turns[-1].body
    await assert_reported(rig, "compaction", STALE)


@ways_to_compact
@with_and_without_ids
async def test_a_compaction_loop_is_steered_then_stopped(start, provider, how, ids):
    await assert_compaction_loop_stops(start, provider, "chat", how, ids)


@all_apis
async def test_a_compaction_loop_is_stopped_on_every_api(start, provider, api):
    await assert_compaction_loop_stops(start, provider, api, "marked", {})


async def test_a_compaction_loop_is_only_reported_in_observe_mode(start, provider):
    rig = await start(preset="coding", mode="observe")
    assert not await compact_often(rig, provider, "chat", "marked", lambda number: "ab", 7)
    await assert_reported(rig, "compaction", STALE, "observe")


async def test_a_compaction_that_only_the_token_count_shows_is_counted(start, provider):
    rounds = ([Say(calls=[("ls", {"path": file})], prompt=1000 * size) for size, file in [(1, "a"), (3, "b")]],) * 8
    provider.script = in_order(*itertools.chain(*rounds))
    assert "compaction loop" in (await (await start(max_stale_turns=2)).agent().until_stopped(16)).error


@with_and_without_ids
@all_apis
async def test_reading_eight_files_again_after_each_compaction_is_healthy(start, provider, api, ids):
    rig = await start(preset="coding")
    files = lambda number: [*"abcdefgh", *[f"new-{number}"] * (number == 3)]  # noqa: E731
    assert not await compact_often(rig, provider, api, "marked", files, 6, **ids)
    assert_untouched(rig)


async def test_only_the_first_reading_after_a_compaction_is_free(start, provider):
    rig = await start(max_stale_turns=2)
    stop = await compact_often(rig, provider, "chat", "marked", lambda n: "ab" * (1 + 4 * n), 2, headers=CLAUDE)
    assert ("4 turns in a row" in stop.error, len(provider.turns)) == (True, 3 + 2 + 4)


async def test_agents_that_take_turns_at_the_same_files_are_no_compaction_loop(start, provider):
    rig = await start(preset="coding")
    for number in range(7):
        provider.script = in_order(*(Say(calls=[("ls", {"path": file})]) for file in "ab"), Say("Fine."), Say("A."))
        await rig.agent(at="/r/job", prompt=f"Review {number}").turns(3)
        await rig.agent(at="/r/job", prompt=f"Grade {number}", tools=False).turns(1)
    assert_untouched(rig)


# Replies that repeat

DEGENERATE = "Let me look at the file again. " * 300


@all_apis
@pytest.mark.parametrize("say", [Say(DEGENERATE), Say(calls=[("ls", {"path": DEGENERATE})])], ids=["text", "call"])
async def test_a_reply_that_repeats_is_cut_and_the_second_stops_the_run(start, provider, api, say):
    provider.script = lambda seen: say
    rig = await start(preset="coding")
    agent = rig.agent(api, stream=True)
    first, second, third = [await agent.turn() for _ in range(3)]

    assert f"cut by {REPETITION}; try again" in first.error
    assert f"is stopped: {REPETITION} reached again (a second reply repeated itself" in second.error
    assert (third.reason, first.run, agent.ran) == (REPETITION, second.run, [])
    assert [turn["outcome"] for turn in rig.logged("turn")] == ["cut", "cut"]
    await assert_reported(rig, "reply", REPETITION)


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat", {"choices": [{"delta": {"reasoning_content": "Hm. " * 99}}]}),
        ("responses", {"type": "response.reasoning_summary_text.delta", "delta": "Hm. " * 99}),
        ("messages", {"type": "content_block_delta", "index": 0, "delta": {"thinking": "Hm. " * 99}}),
        ("gemini", {"candidates": [{"content": {"parts": [{"thought": True, "text": "Hm. " * 99}]}}]}),
        ("converse", {"contentBlockIndex": 0, "delta": {"reasoningContent": {"text": "Hm. " * 99}}}),
        ("invoke", {"type": "content_block_delta", "index": 0, "delta": {"thinking": "Hm. " * 99}}),
        ("ollama", {"message": {"content": "", "thinking": "Hm. " * 99}, "done": False}),
        ("interactions", {"event_type": "step.delta", "index": 0, "delta": {"content": {"text": "Hm. " * 99}}}),
    ],
)
async def test_endless_reasoning_is_cut_and_the_upstream_closed(behind, api, event):
    closed, line = [], json.dumps(event).encode() + b"\n"
    framed = {"converse": aws.frame("contentBlockDelta", event), "invoke": aws.chunk(event), "ollama": line}

    async def endless(request):
        response = web.StreamResponse(headers={"content-type": STREAM_TYPES.get(api, "text/event-stream")})
        await response.prepare(request)
        try:
            while True:
                await response.write(framed.get(api, b"data: %b\n" % line))
                await asyncio.sleep(0)
        except ConnectionError:  # a write may come between the hang-up and the handler's cancellation
            return response
        finally:
            closed.append(True)

    rig = await behind(endless, preset="coding")
    assert REPETITION in (await asyncio.wait_for(rig.agent(api, stream=True).ask(), 10)).error
    await eventually(lambda: closed)


async def test_a_reply_that_repeats_is_only_reported_in_observe_mode(start, provider):
    provider.script = lambda seen: Say(DEGENERATE)
    rig = await start(preset="coding", mode="observe")
    agent = rig.agent(at="/r/job", stream=True)
    await agent.turns(2)
    assert agent.history[-1]["content"] == DEGENERATE
    await assert_reported(rig, "reply", REPETITION, "observe")


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"| {n} | pending | pending | pending | pending | pending |\n" for n in range(500)),
        json.dumps([{"id": n, "name": "test", "tags": ["a", "b"], "active": True} for n in range(500)]),
        "=" * 7900 + " and so on" + "=" * 7900,
    ],
    ids=["a table", "a fixture", "just too short"],
)
@all_apis
async def test_a_long_regular_reply_goes_on(start, provider, api, text):
    provider.script = lambda seen: Say(text, [("ls", {"content": text})])
    rig = await start(preset="coding")
    await rig.agent(api, stream=True).turns(1)
    assert_untouched(rig)
