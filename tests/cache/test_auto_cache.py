"""`auto_cache` asks for caching where a client does not."""

import json

import pytest

from tests.cache.support import MARK, Worker, causes, misses
from tests.support.caching import BY_MARKS
from tests.support.provider import Say
from tests.support.rig import busy

MARKS = (b"cache_control", b"cachePoint")


def marked(provider):
    return [any(mark in seen.body for mark in MARKS) for seen in provider.turns]


@pytest.mark.parametrize("api", BY_MARKS)
async def test_the_bill_of_thirty_turns_falls_by_three_quarters(start, provider, api):
    bills = []
    for auto_cache in (False, True):
        rig = await start(auto_cache=auto_cache)
        provider.bill.clear()
        await Worker(rig, api, marks=False, stream=True).turns(30)
        bills.append(provider.dollars)
    assert bills[1] <= 0.25 * bills[0]
    assert misses(rig) == [None] * 30


@pytest.mark.parametrize("api", [*BY_MARKS, "chat", "gemini"])
async def test_a_request_that_has_a_mark_or_needs_none_passes_byte_for_byte(start, provider, api):
    rig = await start(auto_cache=True)
    worker = Worker(rig, api)
    sent = json.dumps(worker.body()).encode()
    await worker.turns(1)
    assert provider.turns[0].body == sent


async def test_a_mark_on_the_system_prompt_alone_is_the_clients_choice(start, provider):
    worker = Worker(await start(auto_cache=True), "messages", marks=False)
    worker.system = [{"type": "text", "text": worker.system, "cache_control": MARK}]
    await worker.turns(2)
    assert [seen.body.count(b"cache_control") for seen in provider.turns] == [1, 1]


async def test_a_lone_call_gets_no_mark_and_a_chat_gets_one_once_it_goes_on(start, provider):
    rig = await start(auto_cache=True)
    await Worker(rig, "messages", marks=False, prompt="Sort.", tool_choice={"type": "tool", "name": "ls"}).turns(1)
    chat = Worker(rig, "messages", marks=False, tools=False)
    for number in range(3):
        provider.says = lambda seen, number=number: Say(f"This is my answer number {number}, and it is a long one.")
        await chat.turns(1)
        chat.say("And then?")
    assert marked(provider) == [False, False, True, True]
    assert misses(rig) == [None] * 4 and provider.bill[-1].read


@pytest.mark.parametrize("api", BY_MARKS)
async def test_a_turn_that_adds_more_blocks_than_the_cache_looks_back_still_reads(start, provider, api):
    rig = await start(auto_cache=True)
    provider.says = lambda seen: Say(calls=[("ls", {"of": len(provider.turns), "part": n}) for n in range(12)])
    await Worker(rig, api, marks=False).turns(3)
    assert [line.read for line in provider.bill[1:]] == [line.prompt for line in provider.bill[:-1]]


@pytest.mark.parametrize(("api", "status"), [("messages", 400), ("converse", 403), ("invoke", 422)])
async def test_a_host_that_rejects_the_mark_gets_the_request_without_it(start, provider, api, status):
    work = busy()
    provider.says = lambda seen: Say("No.", status=status) if marked(provider)[-1] else work(seen)
    rig = await start(auto_cache=True, max_cost_usd=1)
    await Worker(rig, api, marks=False).turns(3)
    assert marked(provider) == [True, False, False, False]
    assert causes(rig) == [None] * 3


async def test_an_error_that_is_not_about_the_mark_reaches_the_client_and_marks_go_on(start, provider):
    worker, work = Worker(await start(auto_cache=True), "messages", marks=False), provider.says
    provider.says = lambda seen: Say("The prompt is too long.", status=400)
    assert (await worker.turn()).error == "The prompt is too long."
    provider.says = work
    await worker.turns(1)
    assert marked(provider) == [True, False, True]


async def test_a_null_in_place_of_a_mark_is_none(start, provider):
    worker = Worker(await start(auto_cache=True), "messages", marks=False)
    worker.system = [{"type": "text", "text": worker.system, "cache_control": None}]
    worker.history[0]["content"] = [{"type": "text", "text": "Fix it.", "cache_control": None}]
    await worker.turns(1)
    assert provider.bill[0].marked
