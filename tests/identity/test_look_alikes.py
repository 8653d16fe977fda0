"""Healthy traffic that looks like one runaway agent. It keeps its own runs, and nothing of it is refused."""

import asyncio
import json
import re
import uuid
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.provider import Say, reply_json
from tests.support.rig import all_apis, busy, streamed_or_not

CANNED = "Thank you for getting in touch! Please tell me your order number, and I will look it up."


def lone(rig, prompt, api="chat", **options):
    return rig.agent(api, tools=False, prompt=prompt, **options)


def own_words():
    return f"I have looked up the order {uuid.uuid4()}, and it is on its way."


async def turns_of_runs(rig):
    return sorted(run["turns"] for run in await rig.runs())


@all_apis
@streamed_or_not
async def test_a_chat_services_users_with_canned_replies_stay_apart(start, provider, api, stream):
    provider.script = lambda seen: Say(CANNED)
    rig = await start(max_turns=3)
    users = [lone(rig, "Hello", api, stream=stream) for _ in range(8)]
    for words in ("Where is order {}?", "Hello?", "Thanks."):
        await asyncio.gather(*(user.turns(1) for user in users))
        for number, user in enumerate(users):
            user.say(words.format(number))
    assert await turns_of_runs(rig) == [3] * 8


async def test_users_who_keep_only_a_canned_reply_share_no_budget(start, provider):
    provider.script = lambda seen: Say(CANNED)
    rig = await start(max_turns=4)
    users = [lone(rig, f"Question {number}") for number in range(4)]
    for _ in range(4):
        for user in users:
            await user.turns(1)
            del user.say(own_words()).history[:-2]
    assert await turns_of_runs(rig) == [4] * 4


@all_apis
async def test_agents_with_the_same_examples_and_other_tasks_are_no_restart(start, provider, api):
    provider.script = busy()
    rig = await start(max_turns=2)

    def with_examples(task):
        return rig.agent(api, prompt="An example.").say("Its answer.", "assistant").say(task)

    stop = await with_examples("The first task.").until_stopped()
    assert (await with_examples("The first task.").turn()).run == stop.run
    await with_examples("The second task.").turns(2)


async def test_a_transcript_joins_its_own_run_though_a_stranger_has_just_had_its_canned_reply(start, provider):
    rig, own = await start(), own_words()
    provider.script = lambda seen: Say(CANNED)
    first = await lone(rig, "Ann: Hello").turn()
    provider.script = lambda seen: Say(own)
    await lone(rig, f"Ann: Hello\nBot: {CANNED}\nAnn: 17").turn()
    provider.script = lambda seen: Say(CANNED)
    await lone(rig, "Bob: Hi").turn()
    assert (await lone(rig, f"Ann: Hello\nBot: {CANNED}\nAnn: 17\nBot: {own}\nAnn: When?").turn()).run == first.run


@all_apis
async def test_samples_of_one_prompt_with_one_answer_are_runs_of_their_own(start, provider, api):
    provider.script = lambda seen: Say(CANNED)
    rig = await start(max_turns=1)
    for _ in range(10):
        await lone(rig, "Greet the customer.", api).turns(1)
    assert await turns_of_runs(rig) == [1] * 10


async def test_a_sample_that_finished_well_is_remembered_however_many_were_stopped(start, provider):
    rig = await start(max_turns=1)
    await rig.agent().turns(1)
    provider.script = busy()
    for _ in range(12):
        failing = rig.agent()
        assert [(await failing.turn()).ok for _ in range(2)] == [True, False]


@all_apis
async def test_a_batch_with_a_rubric_that_a_model_repeats_stays_apart(start, provider, api):
    rubric = "Award full marks only if the essay names its sources and weighs them."
    provider.script = lambda seen: Say(rubric)
    rig = await start(max_turns=1)
    for number in range(8):
        await lone(rig, f"Rules:\n- {rubric}\n- Be brief.\nWhich rule does essay {number} break?", api).turns(1)
    assert await turns_of_runs(rig) == [1] * 8


@all_apis
@pytest.mark.parametrize("show", [json.dumps, repr])
async def test_graders_of_a_stopped_runs_whole_transcript_are_served(start, provider, api, show):
    provider.script = lambda seen: Say(own_words(), calls=[("ls", {"note": own_words()})])
    rig = await start(max_turns=2)
    worker = rig.agent(api)
    stop = await worker.until_stopped()
    provider.script = lambda seen: Say("Poor.")
    graded = [(await lone(rig, f"Grade: {show(worker.history)}", api).turns(1))[0].run for _ in range(6)]
    assert len({stop.run, *graded}) == 7


@all_apis
async def test_an_agent_that_reads_what_a_stopped_one_wrote_goes_on(start, provider, api):
    provider.script = lambda seen: Say(calls=[("write", {"text": own_words()})])
    rig = await start(max_turns=3)
    writer = rig.agent(api, prompt="Write the notes.")
    stop = await writer.until_stopped()
    reader = rig.agent(api, prompt="Read the notes.", result=lambda number: json.dumps(writer.history))
    runs = {answer.run for answer in await reader.turns(3)}
    assert (len(runs), stop.run in runs) == (1, False)


async def test_a_person_who_is_quick_twice_and_pastes_another_chats_reply_starts_at_zero(start, provider, clock):
    provider.script = lambda seen: Say(own_words())
    rig = await start(max_turns=1)
    chat, other = rig.agent(), rig.agent(prompt="Another matter.")
    await chat.turns(1)
    for words in ("yes", "yes", "no", "yes", "yes"):
        await chat.say(words).turns(1)
    await other.turns(1)
    clock.skip(3)
    await chat.say(other.history[-1]["content"]).turns(1)


@pytest.mark.parametrize("made_by_a_reply", [False, True])
async def test_a_batch_that_shares_a_container_stays_apart(start, provider, made_by_a_reply):
    container = "container_011CPR5CNjB747bTd36fQLFk"
    provider.script = lambda seen: web.json_response(
        reply_json("messages", Say("OK")) | {"container": {"id": container}}
    )
    rig = await start(max_turns=2)
    if made_by_a_reply:
        await lone(rig, "Load the data.", "messages").turns(1)
    for number in range(6):
        await lone(rig, f"Plot column {number}.", "messages", container=container).turns(1)


@pytest.mark.parametrize("made_by_a_reply", [False, True])
async def test_a_batch_that_shares_a_file_stays_apart(start, provider, made_by_a_reply):
    file = "file_011CNha8iCJcU1wXNR6q4V8w"
    rig = await start(max_turns=2)
    if made_by_a_reply:
        reply = reply_json("messages", Say("Here it is."))
        output = {"type": "code_execution_result", "content": [{"type": "code_execution_output", "file_id": file}]}
        reply["content"].append({"type": "code_execution_tool_result", "content": output})
        provider.script = lambda seen: web.json_response(reply)
        await lone(rig, "Make the report.", "messages").turns(1)
    provider.script = lambda seen: Say("OK")
    for number in range(6):
        document = {"type": "document", "source": {"type": "file", "file_id": file}}
        await lone(rig, [document, {"type": "text", "text": f"Check page {number}."}], "messages").turns(1)


async def test_twins_on_hosts_with_and_without_call_ids_do_not_take_each_others_runs(start, provider):
    provider.script = lambda seen: Say(calls=[("ls", {})])
    rig = await start(max_turns=2)
    with_ids, without = rig.agent("chat"), rig.agent("gemini")
    for twin in (with_ids, without, without, with_ids):
        await twin.turns(1)
    assert await turns_of_runs(rig) == [2, 2]


async def test_the_store_holds_no_text_and_no_opaque_value(start, provider, sqlite):
    provider.script = lambda seen: Say(f"secretreply {CANNED}", calls=[("ls", {"secretkey": f"secretvalue {CANNED}"})])
    rig = await start(store=sqlite, max_turns=2)
    options = {"prompt": "secretprompt", "result": lambda number: "secretresult"}
    headers = {"authorization": "Bearer secrettoken", "user-agent": "secretprogram"}
    ids = []
    for api in ("chat", "responses", "messages", "gemini"):
        worker = rig.agent(api, headers=headers, **options)
        ids += re.findall(rb"[0-9a-f]{24}", (await worker.turn()).body)
        await worker.until_stopped()
        await rig.agent(api, headers=headers, **options).turn()
        await lone(rig, f"secretgrader {worker.history}", api, headers=headers).turn()
        await lone(rig, "secretshot", api, headers=headers).say("secretmade", "assistant").say("secretask").turn()
    stored = b"".join(file.read_bytes() for file in Path(sqlite).parent.glob("store.db*"))
    assert all(kind in stored for kind in (b"value:", b"opening:", b"caller:"))
    assert [text for text in (b"secret", b"order number", b"127.0.0.1", *ids) if text in stored] == []
