"""Requests that no exact link finds: each is linked by a general rule, kept apart from strangers, or reported."""

import asyncio
import base64
import json
import uuid

import pytest
from aiohttp import web

from tests.support.provider import Say, reply_json
from tests.support.rig import all_apis, busy, streamed_or_not

LONG = "The committee found that the bridge had been inspected twice, and that neither report was read by anyone. "


def essays(provider, length=1):
    provider.script = lambda seen: Say(f"Draft {len(provider.turns)}: {LONG * length} Number {len(provider.turns)}.")


def text_of(agent):
    last = agent.history[-1]
    return last["parts"][0]["text"] if "parts" in last else last["content"]


async def lone(rig, prompt, api="chat", **options):
    """A call with no tools and no history. Gives its answer and its text."""
    agent = rig.agent(api, tools=False, prompt=prompt, **options)
    answer = await agent.turn()
    return answer, text_of(agent)


def with_field(provider, value):
    def script(seen):
        reply = reply_json("chat", Say(f"Step {len(provider.turns)}."))
        return web.json_response(reply | {"novel": {"state": value()}})

    provider.script = script


def state_token():
    return f"st/{uuid.uuid4().hex}=="


def web_token():
    """All of these start alike."""
    claims = {"iss": "https://models.example.com/" + "tenant/" * 20, "jti": str(uuid.uuid4())}
    parts = [b'{"alg":"HS256","typ":"JWT"}', json.dumps(claims).encode(), uuid.uuid4().bytes * 2]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


@pytest.mark.parametrize("token", [state_token, web_token])
@pytest.mark.parametrize("place", ["field", "item", "text"])
async def test_an_opaque_value_from_an_unknown_field_continues_its_conversation(
    start, provider, shared_store, place, token
):
    with_field(provider, token)
    rigs, value, reasons = [await start(store=shared_store, max_turns=3) for _ in range(2)], None, []
    for number in range(5):
        agent = rigs[number % 2].agent(tools=False, prompt=f"Part {number}")
        if value and place == "field":
            agent.extra = {"resume": {"from": [value]}}
        elif value:
            item = {"content": f"I was at {value}."} if place == "text" else {"content": "", "state": value}
            agent.history.insert(0, {"role": "assistant"} | item)
        answer = await agent.ask()
        value = answer.events[0]["novel"]["state"] if answer.ok else value
        reasons.append(answer.reason)
    assert reasons == [None] * 3 + ["max_turns"] * 2


@pytest.mark.parametrize("value", ["short-1", "the-same-for-everyone-1", "gpt-4o-2024-08-06"])
async def test_a_short_common_or_echoed_value_links_nothing(start, provider, value):
    with_field(provider, lambda: value)
    rig = await start()
    answers = [(await lone(rig, f"Task {number}", user=value))[0] for number in range(4)]
    assert len({answer.run for answer in answers}) == 4


@all_apis
@streamed_or_not
@pytest.mark.parametrize(
    "wrap", [str, json.dumps, lambda text: f"<d>\n{text[-230:]}</d>", lambda text: repr(text[:230])]
)
async def test_calls_that_quote_each_other_are_one_run(start, provider, api, stream, wrap):
    provider.script = lambda seen: Say(f'{uuid.uuid4()} "Café" & 你好\n{LONG * 3}{uuid.uuid4()}')
    rig, text, reasons = await start(max_turns=3), "", []
    for _ in range(9):
        answer, said = await lone(rig, f"Improve this: {wrap(text)}", api, stream=stream)
        text = said if answer.ok else text
        reasons.append(answer.reason)
    assert reasons == [None] * 3 + ["max_turns"] * 6


@pytest.mark.parametrize("length", [1, 3, 60])
@pytest.mark.parametrize(
    "write",
    [
        lambda text: json.dumps({"grade": "poor", "feedback": text}),
        lambda text: "```json\n" + json.dumps({"steps": ["Read it.", text]}, indent=2, ensure_ascii=False) + "\n```",
        lambda text: f"I'll ask for help.\n<code>\nprint(helper(task={text!r}))\n</code>",
        lambda text: f'task = """{text}"""\nhelper(task)',
    ],
    ids=["field", "list", "argument", "variable"],
)
async def test_a_string_in_a_reply_of_json_or_code_is_an_argument(start, provider, write, length):
    feedback = f'The "Café" isn\'t named.\n{LONG * length}That is all.'
    provider.script = lambda seen: Say(write(feedback))
    rig = await start()
    first, _ = await lone(rig, "Judge it.")
    assert (await lone(rig, f"Heed this: {feedback}"))[0].run == first.run


async def test_a_saying_that_a_reply_cites_in_prose_is_no_evidence(start, provider):
    provider.script = lambda seen: Say(f'As the judge said, "{LONG}" And the paper wrote: "{LONG}"')
    rig = await start()
    first, _ = await lone(rig, "What did the judge say?")
    assert (await lone(rig, f"Who said this? {LONG}"))[0].run != first.run


async def test_a_reply_that_a_batch_quotes_is_a_template(start, provider):
    essays(provider)
    rig = await start()
    first, rubric = await lone(rig, "Write a rubric.")
    provider.script = lambda seen: Say("Fine.")
    answers = [(await lone(rig, f"{rubric} Grade essay {number // 2}"))[0] for number in range(12)]
    assert [answer.run == first.run for answer in answers] == [True] * 4 + [False] * 8


@pytest.mark.parametrize("other", [{"headers": {"x-api-key": "other"}}, {"at": "/s/named"}, "late"])
async def test_a_quotation_needs_the_same_caller_the_same_session_and_a_fresh_reply(start, provider, clock, other):
    essays(provider)
    rig = await start()
    first, text = await lone(rig, "Write.")
    clock.skip(61 if other == "late" else 0)
    assert (await lone(rig, text, **({} if other == "late" else other)))[0].run != first.run


async def test_a_reply_that_repeats_its_request_is_no_evidence(start, provider):
    provider.script = lambda seen: Say(LONG)
    rig = await start()
    assert len({(await lone(rig, f"Say this back, {number}: {LONG}"))[0].run for number in range(3)}) == 3


async def test_a_grader_of_a_stopped_run_is_served_and_passes_the_link_on(start, provider):
    provider.script = lambda seen: Say(calls=[("write", {"text": f"{len(provider.turns)} {LONG}"})])
    rig = await start(max_turns=2)
    worker = rig.agent()
    stop = await worker.until_stopped()
    provider.script = lambda seen: Say("The work is poor, and the second paragraph must be written again.")
    graded, verdict = await lone(rig, f"Grade this: {worker.ran[-1][1]}")
    assert (graded.ok, graded.run != stop.run) == (True, True)
    again = await rig.agent(prompt=f"Mend it. {verdict}").turn()
    assert (again.run, again.reason) == (stop.run, "max_turns")


async def test_an_agent_that_began_with_a_quotation_starts_its_next_prompt_at_zero(start, provider, clock):
    essays(provider)
    rig = await start(max_turns=2)
    first, text = await lone(rig, "Write.")
    reader = rig.agent(prompt=f"Is this true? {text}")
    assert (await reader.turn()).run == first.run
    clock.skip(5)
    assert (await reader.say("Now something else.").turns(1))[0].run != first.run


@all_apis
@pytest.mark.parametrize(("pause", "stopped"), [(0, True), (3, False)], ids=["a hook", "a person"])
async def test_the_same_words_at_once_for_the_third_time_are_no_new_prompt(start, provider, clock, api, pause, stopped):
    provider.script = lambda seen: Say(f"Done {len(provider.turns)}.")
    agent = (await start(max_turns=4)).agent(api)
    for _ in range(8):
        if not (answer := await agent.turn()).ok:
            break
        clock.skip(pause)
        agent.say("yes")
    assert (answer.reason == "max_turns") == stopped


async def test_two_agents_that_answer_each_other_at_once_are_stopped(start, provider):
    essays(provider)
    rig = await start(max_turns=4)
    speaker, listener = rig.agent(prompt="Argue for it."), rig.agent(prompt="Argue against it.")
    await listener.turns(1)
    while (answer := await speaker.turn()).ok and len(provider.turns) < 30:
        speaker, listener = listener.say(text_of(speaker)), speaker
    assert (answer.reason, len(provider.turns)) == ("max_turns", 9)  # four each, after the listener's own prompt


async def test_a_prompt_that_the_client_marks_as_its_own_starts_no_run(start, provider):
    provider.script = lambda seen: Say("Still waiting.")
    agent, reasons = (await start(max_turns=3)).agent("responses"), []
    for number in range(4):
        metadata = {"root_turn_id": f"p{number}", "turn_trigger": "goal"}
        agent.headers = {"session-id": "one", "x-codex-turn-metadata": json.dumps(metadata)}
        reasons.append((await agent.say(f"Go on, {number}.").turn()).reason)
    assert reasons == [None] * 3 + ["max_turns"]


@all_apis
async def test_starting_again_lifts_no_stop(start, provider, shared_store, clock, api):
    provider.script = busy()
    one, other = [await start(store=shared_store, max_turns=2) for _ in range(2)]
    stop = await one.agent(api).until_stopped()
    again = await other.agent(api).turn()
    assert (again.run, again.reason, "/r/NAME" in again.error) == (stop.run, "max_turns", True)
    for stranger in ({"prompt": "Another task."}, {"model": "o3"}, {"at": "/s/a"}, {"headers": {"user-agent": "b"}}):
        await other.agent(api, **stranger).turns(1)
    clock.skip(61)
    await other.agent(api).turns(1)


@pytest.mark.parametrize("other", [Say("Done."), Say(calls=[("ls", {})])], ids=["finished", "at work"])
async def test_one_stop_in_a_batch_of_samples_stops_no_other(start, provider, other):
    rig = await start(max_turns=2)
    provider.script = lambda seen: other
    await rig.agent().turns(1)
    provider.script = busy()
    await rig.agent().until_stopped()
    await rig.agent().turns(1)


@pytest.mark.parametrize("agents", [20, 150])
@pytest.mark.parametrize("call_id", ["call_0", "call_the_same_for_all_1"])
async def test_agents_with_one_prompt_one_first_call_and_fixed_ids_stay_apart(start, provider, agents, call_id):
    def script(seen):
        first = len(seen.json["messages"]) == 1
        reply = reply_json("chat", Say(calls=[("ls", {} if first else {"page": len(provider.turns)})]))
        reply["choices"][0]["message"]["tool_calls"][0]["id"] = call_id
        return web.json_response(reply)

    provider.script = script
    rig = await start(max_turns=3)
    everyone = [rig.agent() for _ in range(agents)]
    for _ in range(3):
        await asyncio.gather(*(agent.turns(1) for agent in everyone))
    assert [run["turns"] for run in await rig.runs()] == [3] * agents


@all_apis
async def test_a_history_with_a_call_like_a_strangers_is_a_run_of_its_own(start, provider, api):
    provider.script = lambda seen: Say(calls=[("ls", {"path": LONG})])
    rig = await start(max_turns=1)
    stranger = rig.agent(api)
    await stranger.turns(1)
    made_elsewhere = rig.agent(api, prompt="My own task.", result=lambda number: "my own result")
    made_elsewhere._run(
        "", [("call_9", "ls", json.dumps({"path": LONG}) if api in ("chat", "responses") else {"path": LONG})]
    )
    await made_elsewhere.turns(1)
    assert (await stranger.turn()).reason == "max_turns"


@all_apis
@pytest.mark.parametrize("keeps_empty_reply", [True, False])
async def test_replies_with_no_text_and_no_call_are_one_run(start, provider, api, keeps_empty_reply):
    provider.script = lambda seen: Say(capped=True)
    agent, reasons = (await start(max_turns=3)).agent(api), []
    for _ in range(4):
        reasons.append((await agent.ask()).reason)
        (agent.say("", "assistant") if keeps_empty_reply else agent).say("Continue.")
    assert reasons == [None] * 3 + ["max_turns"]


async def test_what_still_escapes_is_reported_once_an_hour(start, provider, clock, caplog):
    rig = await start()

    async def send_histories(count):
        for _ in range(count):
            agent = rig.agent(prompt=str(uuid.uuid4()))
            agent._run("", [("1", "ls", json.dumps({"page": str(uuid.uuid4())}))])
            await agent.turns(1)
        return len(rig.logged("unlinked"))

    assert [await send_histories(count) for count in (9, 1, 15)] == [0, 1, 1]
    assert [event["unlinked"] for event in rig.logged("turn")] == [True] * 25
    assert "/r/NAME" in caplog.text
    clock.skip(3601)
    assert await send_histories(10) == 2


async def test_few_shot_examples_are_not_reported(start):
    rig = await start()
    for number in range(15):
        await rig.agent(tools=False).say("positive", "assistant").say(f"Text {number}").turns(1)
    assert (rig.logged("unlinked"), any(event["unlinked"] for event in rig.logged("turn"))) == ([], False)


@pytest.mark.parametrize(("given", "statuses"), [({}, [403, 400, 402]), ({"refusal_status": 418}, [418] * 3)])
async def test_a_refusals_status_is_chosen_by_client(start, given, statuses):
    rig = await start(max_turns=0, **given)
    mini = rig.agent()
    mini.history.insert(
        0, {"role": "system", "content": "You are a helpful assistant that can interact with a computer."}
    )
    agents = [mini, rig.agent(headers={"user-agent": "codex_exec/1"}), rig.agent()]
    assert [(await agent.turn()).status for agent in agents] == statuses


async def test_opencode_sees_no_number_that_it_would_retry(start, provider):
    provider.script = busy(prompt=504_290)
    agent = (await start(max_total_tokens=500_000)).agent(at="/r/job-503", headers={"user-agent": "opencode/1"})
    error = (await agent.until_stopped()).error
    assert not any(number in error for number in ("429", "500", "503", "504"))
    assert "of 500000 tokens" in error.replace("\N{WORD JOINER}", "")
    assert error.endswith("turnstop resume job-5''03")


async def test_a_loop_stop_names_its_tool(start, provider):
    provider.script = lambda seen: Say(calls=[("check_build", {})])
    assert "`check_build`" in (await (await start()).agent().until_stopped()).error
