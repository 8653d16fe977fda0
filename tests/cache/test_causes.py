"""Each cause of a miss is named and priced, against a provider that keeps a cache by the documented rules."""

import asyncio
import copy
import json

import pytest
from aiohttp import web

from tests.cache.support import MARK, RULES, Worker, causes, mark, misses
from tests.support.caching import BY_MARKS, GPT, MODELS, PRICES, CachingProvider
from tests.support.provider import Say
from tests.support.rig import all_apis, busy, eventually, in_process
from tests.support.sockets import SocketAgent, SocketProvider


def edit_the_result(worker, at=2):
    worker.history[at] = json.loads(json.dumps(worker.history[at]).replace("of the file", "OF THE FILE"))


def think(worker):
    budget = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    worker.extra |= {
        "chat": {"parallel_tool_calls": False},
        "responses": {"reasoning": {"effort": "high"}},
        "converse": {"additionalModelRequestFields": budget},
    }.get(worker.api, budget)


SETTING = {"chat": "parallel_tool_calls", "responses": "reasoning.effort", "messages": "thinking", "invoke": "thinking"}
SETTING["converse"] = "additionalModelRequestFields.thinking"


@all_apis
async def test_each_cause_is_named_and_the_turns_between_show_none(start, provider, clock, api):
    rig = await start()
    worker = Worker(rig, api, stream=api in ("messages", "responses", "converse"))
    faults = [
        (lambda: setattr(worker, "system", f"It is noon. {RULES}"), ("system", None)),
        (worker.tool_names.reverse, ("tools", "order")),
        (lambda: worker.tool_names.insert(0, "rm"), ("tools", None)),
        (lambda: edit_the_result(worker), ("history", "4" if api in ("chat", "ollama") else "3")),
        (lambda: clock.skip(90_000), ("expired", None)),
        (provider.forget, ("unknown", None)),
        (lambda: setattr(worker, "model", f"{worker.model}-other"), ("model", None)),
        *([(lambda: think(worker), ("settings", SETTING[api]))] if api in SETTING else []),
    ]
    await worker.turns(3)
    for fault, _ in faults:
        fault()
        await worker.turns(2)
    assert causes(rig) == [None] * 3 + [each for _, cause in faults for each in (cause, None)]


async def bill_of(clock, api, each_turn, turns=30, **options):
    """The provider's bill, and the run as turnstop shows it."""
    async with CachingProvider(clock) as provider, in_process(provider.url, clock, prices=PRICES) as rig:
        worker = Worker(rig, api, "/r/job", result=lambda number: f"Line {number}. " * 60, **options)
        for number in range(turns):
            each_turn(worker, number)
            await worker.turns(1)
        return provider.dollars, await rig.run("job")


def tell_the_time(worker, number):
    worker.system = f"It is 12:{number:02}. {RULES}"


@pytest.mark.parametrize("api", ["messages", "chat", "responses"])
async def test_the_waste_is_what_the_fault_added_to_the_bill(clock, api):
    healthy, run = await bill_of(clock, api, lambda *_: None, 15)
    assert (run["wasted_usd"], run["cache_misses"], run["cache_advice"]) == (0, {}, None)
    faulty, run = await bill_of(clock, api, tell_the_time, 15)
    assert run["wasted_usd"] == pytest.approx(faulty - healthy, rel=0.02)
    assert run["cache_misses"] == {"system": {"turns": 14, "cost_usd": run["wasted_usd"], "detail": None}}


async def test_the_waste_of_never_asking_is_within_a_tenth_of_the_difference(clock):
    healthy, _ = await bill_of(clock, "converse", lambda *_: None, 15)
    faulty, run = await bill_of(clock, "converse", lambda *_: None, 15, marks=False)
    assert run["wasted_usd"] == pytest.approx(faulty - healthy, rel=0.1)
    assert list(run["cache_misses"]) == ["not_requested"] and "auto_cache" in run["cache_advice"]


async def test_marks_that_leave_out_the_history_are_named(start):
    rig = await start()
    worker = Worker(rig, "messages", marks=False, result=lambda number: f"Line {number}. " * 800)
    worker.system = [{"type": "text", "text": RULES, "cache_control": MARK}]
    await worker.turns(3)
    assert causes(rig) == [None, None, ("not_requested", "history")]


@pytest.mark.parametrize("api", BY_MARKS)
async def test_marks_that_move_are_no_change(start, provider, clock, api):
    class Restless(Worker):
        def body(self):
            body = super().body()
            mark(api, body["messages"][len(self.history) // 4 * 2 - 2]) if len(self.history) > 4 else None
            return body

    rig = await start()
    worker = Restless(rig, api)
    for _ in range(8):
        await worker.turns(1)
        clock.skip(301)
    assert causes(rig) == [None] + [("expired", None)] * 7


@pytest.mark.parametrize(
    ("api", "asked", "lifetime"),
    [
        ("messages", {"cache_control": MARK}, 300),
        ("messages", {"cache_control": MARK | {"ttl": "1h"}}, 3600),
        ("responses", {}, 1800),
        ("responses", {"prompt_cache_options": {"ttl": "12h"}}, 43_200),
    ],
)
async def test_a_miss_within_the_lifetime_is_not_called_expired(start, provider, clock, api, asked, lifetime):
    rig = await start()
    worker = Worker(rig, api, "/r/job", marks=False, **asked)
    await worker.turns(2)
    for seconds in (lifetime - 20, lifetime + 20):
        clock.skip(seconds)
        provider.forget()
        await worker.turns(1)
    assert causes(rig)[2:] == [("unknown", None), ("expired", None)]


async def test_a_pause_that_outlasts_the_cache_is_named(start, clock):
    rig = await start(max_turns=2, pause_for="1h")
    worker = Worker(rig, "messages", "/r/job")
    await worker.turns(2)
    waiting = asyncio.create_task(worker.turns(1))
    await eventually(lambda: rig.logged("pause"))
    clock.skip(600)
    await rig.control("POST", "/runs/job/resume", json={"turns": 5})
    await waiting
    clock.skip(600)
    await worker.turns(1)
    assert causes(rig)[2:] == [("expired", "pause"), ("expired", None)]


@pytest.mark.parametrize("api", ["responses", "interactions", "messages"])
async def test_a_history_that_the_provider_keeps_is_followed(start, provider, clock, api):
    rig = await start()
    worker = Worker(rig, api, **({"thread": {"type": "create"}} if api == "messages" else {}))

    async def go_on(turns):
        for _ in range(turns):
            [answer] = await worker.turns(1)
            worker.history, reply = worker.history[-1:], answer.events[0]["id"]
            by_api = {"responses": {"previous_response_id": reply}, "interactions": {"previous_interaction_id": reply}}
            worker.extra = by_api.get(api, {"thread": {"type": "continue", "previous_message_id": reply}})

    await go_on(3)
    clock.skip(90_000)
    await go_on(2)
    assert causes(rig) == [None, None, None, ("expired", None), None]
    if api != "messages":  # whose threads keep the system prompt too
        worker.system = f"It is noon. {RULES}"
        await go_on(1)
        assert causes(rig)[-1] == ("system", None)


async def test_a_compaction_and_a_sub_agent_show_no_miss(start, provider):
    rig = await start()
    session = {"x-claude-code-session-id": "one"}
    worker = Worker(rig, "messages", headers=session, result=lambda number: f"Line {number}. " * 900)
    await worker.turns(6)
    helper = Worker(rig, "messages", prompt="Find it.", headers=session | {"x-claude-code-agent-id": "a"})
    helper.system = f"You search. {RULES}"
    await helper.turns(3)
    await worker.turns(1)
    worker.history[:-2] = [{"role": "user", "content": "So far, seven files were read."}]
    await worker.turns(3)
    turns = rig.logged("turn")
    assert turns[-3]["conversation"] == turns[0]["conversation"] and turns[-3]["tokens"]["cache_read"] == 0
    assert misses(rig) == [None] * 13


async def test_a_window_that_slides_is_a_change_of_history(start):
    rig = await start()
    worker = Worker(rig, "chat", result=lambda number: f"Line {number}. " * 500)
    await worker.turns(6)
    del worker.history[1:3]
    await worker.turns(1)
    assert causes(rig)[-1] == ("history", "3")


async def test_a_long_history_keeps_few_checksums_and_a_change_is_placed_closely(start, sqlite):
    rig = await start(store=sqlite)
    worker = Worker(rig, "responses")
    for number in range(500):
        worker.say(f"I have read part {number} of the file.", "assistant").say("Go on.")
    await worker.turns(2)
    edit_the_result(worker, 101)
    await worker.turns(1)
    assert causes(rig)[-1] == ("history", "97-112")
    conversation = rig.logged("turn")[-1]["conversation"]
    stored = await rig.proxy.runtime.transactions.run(lambda repo: repo.conversation(conversation), writes=False)
    assert len(stored.cached.prefix.spans) <= 256


@pytest.mark.parametrize(
    ("api", "adds", "cause"),
    [
        ("messages", {"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}, ("tools", None)),
        ("messages", {"diagnostics": {"cache_miss_reason": {"type": "unavailable"}}}, ("unknown", None)),
        ("responses", {"prompt_cache_diagnostics": {"reason": "service_tier_changed"}}, ("settings", "service_tier")),
        ("responses", {"prompt_cache_diagnostics": {"reason": "context_compacted"}}, None),
    ],
)
async def test_the_providers_own_diagnosis_is_taken(start, provider, api, adds, cause):
    rig = await start()
    worker = Worker(rig, api)
    await worker.turns(2)
    provider.forget()
    provider.adds = adds
    await worker.turns(1)
    assert causes(rig)[-1] == cause


@pytest.mark.parametrize("api", ["chat", "messages", "gemini"])
async def test_a_host_that_reports_no_cache_use_is_not_blamed_on_the_client(start, provider, api):
    usage = {"prompt_tokens": 9000, "completion_tokens": 9, "input_tokens": 9000, "output_tokens": 9}
    provider.adds = {"usage": usage, "usageMetadata": {"promptTokenCount": 9000, "candidatesTokenCount": 9}}
    rig = await start()
    worker = Worker(rig, api, marks=False)
    for number in range(3):
        tell_the_time(worker, number)
        await worker.turns(1)
    assert misses(rig) == [None] * 3


@pytest.mark.parametrize("api", ["chat", "messages"])
async def test_a_host_that_only_ever_reports_zeros_has_no_misses(start, provider, clock, api):
    provider.script, rig = busy(prompt=9000), await start()
    worker = Worker(rig, api)
    await worker.turns(2)
    clock.skip(4000)
    await worker.turns(1)
    assert misses(rig) == [None] * 3


@pytest.mark.parametrize(
    ("model", "prompt", "read", "missed"),
    [
        (GPT, 20_000, 18_000, None),
        (GPT, 20_000, 17_999, 2001),
        (GPT, 5000, 4000, None),  # under the least that is cached
        ("claude-haiku-4-5", 5000, 1000, None),
        ("claude-opus-5", 5000, 4400, 600),
        ("no-read-price", 20_000, 1, None),
    ],
)
async def test_a_miss_is_over_a_tenth_and_the_models_minimum(start, provider, model, prompt, read, missed):
    rig = await start(prices=PRICES | {"no-read-price": {"input": 3, "output": 15, "cache_write": 4}})
    worker = Worker(rig, "messages", model=model)
    for number, counts in enumerate([{"cache_write": prompt}, {"cache_read": read, "cache_write": prompt - read}]):
        provider.script = lambda seen, n=number, counts=counts: Say(calls=[("ls", {"n": n})], prompt=prompt, **counts)
        await worker.turns(1)
    assert (misses(rig)[-1] or {}).get("tokens") == missed


async def test_a_change_that_the_provider_ignores_is_not_blamed(start, provider, clock):
    """As from a client whose JSON keys come in any order."""
    provider.script, rig = busy(prompt=9000, cache_read=9000), await start()
    worker = Worker(rig, "chat", model=MODELS["chat"])
    for script in [provider.script] * 3 + [busy(prompt=9000, text="Again.")]:
        provider.script = script
        worker.history[0] = dict(reversed(worker.history[0].items()))
        await worker.turns(1)
    assert causes(rig)[-1] == ("unknown", None)


async def test_a_history_on_a_route_that_is_not_known_is_still_counted(behind):
    async def answer(request):
        return web.json_response({"usage": {"prompt_tokens": 9000, "completion_tokens": 9}})

    rig = await behind(answer)
    assert (await rig.send("/v2/talk", json={"model": GPT, "messages": [{"role": "system", "content": RULES}]})).ok
    assert misses(rig) == [None]


@pytest.mark.parametrize(("api", "place", "cause"), [("chat", "system", "system"), ("responses", "task", "history")])
async def test_a_change_that_cost_nothing_while_little_came_after_it_is_named_later(start, provider, api, place, cause):
    """The time stands at the end of the system prompt or in the task, so the cache serves all that is before it."""
    rig = await start()
    worker = Worker(rig, api)
    for number, prompt in enumerate([9000, 12_000, 15_000, 18_000]):
        if place == "system":
            worker.system = f"{RULES} It is 12:{number:02}."
        else:
            worker.history[0]["content"] = f"Fix the bug. It is 12:{number:02}."
        say = Say(calls=[("ls", {"page": number})], prompt=prompt, cache_read=8960 * bool(number))
        provider.script = lambda seen, say=say: say
        await worker.turns(1)
    assert [miss and miss["cause"] for miss in misses(rig)] == [None, None, cause, cause]


async def test_misses_on_a_socket_are_named_and_priced(behind, clock):
    provider = SocketProvider()
    rig = await behind(provider.handle)
    async with rig.http.ws_connect(f"{rig.url}/v1/responses") as socket:
        agent = SocketAgent(socket)
        for number, (wait, system, read) in enumerate(
            [(0, RULES, 0), (0, RULES, 10_000), (0, "It is noon.", 0), (2000, "It is noon.", 0)]
        ):
            clock.skip(wait)
            say = Say(calls=[("ls", {"page": number})], prompt=10_000 + 1000 * number, cache_read=read)
            provider.script = lambda message, say=say: say
            assert await agent.turn(model=GPT, instructions=system) is None
    await eventually(lambda: len(misses(rig)) == 4)
    assert causes(rig) == [None, None, ("system", None), ("expired", None)]
    assert [miss["cost_usd"] for miss in misses(rig)[2:]] == pytest.approx([11_000 * 2.7e-6, 12_000 * 2.7e-6])


async def test_a_mark_that_comes_and_goes_in_the_old_part_of_a_history_is_no_change(start, clock):
    rig = await start()
    worker = Worker(rig, "messages")
    await worker.turns(5)
    plain = copy.deepcopy(worker.history[2])
    mark("messages", worker.history[2])
    for _ in range(2):
        clock.skip(301)
        await worker.turns(1)
        worker.history[2] = plain
    assert causes(rig) == [None] * 5 + [("expired", None)] * 2


@pytest.mark.parametrize(("api", "bans"), [("chat", False), ("messages", False), ("messages", True)])
@pytest.mark.parametrize("asks", [True, False], ids=["a summary", "no new text"])
async def test_a_request_for_a_summary_may_take_the_tools_away(start, provider, api, bans, asks):
    rig = await start()
    worker = Worker(rig, api)
    await worker.turns(4)
    provider.says = lambda seen: Say("So far, four files were read, and the bug was found in the last of them.")
    worker.tools, worker.extra = bans, {"tool_choice": {"type": "none"}} if bans else {}
    await (worker.say("Summarize the conversation so far.") if asks else worker).turns(1)
    assert causes(rig)[-1] == (None if asks else ("settings", "tool_choice") if bans else ("tools", None))


@pytest.mark.parametrize("fewer", ["items", "tokens"])
async def test_a_compaction_is_known_by_fewer_items_or_by_fewer_tokens(start, provider, fewer):
    rig = await start()
    worker = Worker(rig, "messages", "/r/job")
    worker.system = RULES * 8 if fewer == "items" else RULES  # beside which the history is small
    await worker.turns(7)
    if fewer == "items":
        del worker.history[1:-4]
    else:
        for result in worker.history[2:-2:2]:
            result["content"][0]["content"] = "Cleared."
    provider.forget()
    await worker.turns(1)
    turns = rig.logged("turn")
    assert turns[-1]["conversation"] == turns[0]["conversation"] and turns[-1]["tokens"]["cache_read"] == 0
    assert misses(rig) == [None] * 8
