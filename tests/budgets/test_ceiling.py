"""A dollar limit by default: what is admitted, what cap it gets, and what ends a reply that has none."""

import asyncio
import json

import pytest

from tests.budgets.test_hard_limits import is_retried, streaming
from tests.support.billing import MODEL, BillingProvider, cap_field, cap_of
from tests.support.provider import Say
from tests.support.rig import all_apis, busy, eventually, in_order

PRICES = {MODEL: {"input": 3, "cache_read": 0.3, "cache_write": 3.75, "output": 15}, "free": {"input": 0, "output": 0}}
A_FILE = [{"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]}]


@pytest.fixture
async def provider():
    async with BillingProvider() as provider:
        yield provider


@pytest.fixture
def limited(start):
    return lambda **settings: start(**{"max_cost_usd": 1, "max_total_tokens": "off", "prices": PRICES} | settings)


def agent_of(rig, api="chat", at="/r/job", cap=None, **options):
    return rig.agent(api, at, **{"model": MODEL} | cap_field(api, cap) | options)


def billed(provider):
    return sum(3 * item.prompt + 15 * item.output for item in provider.bill) / 1e6


@all_apis
async def test_a_request_that_fits_its_share_passes_byte_for_byte(limited, provider, api):
    rig = await limited(max_cost_usd=5)
    for cap in (None, 128_000):
        agent = agent_of(rig, api, f"/r/{cap}", cap)
        sent = json.dumps(agent.body()).encode()
        await agent.turns(1)
        assert (provider.turns[-1].body, provider.counts) == (sent, [])


@all_apis
async def test_one_huge_turn_is_capped_at_what_is_left(limited, provider, api):
    provider.wants = lambda seen: 64_000
    answer = await agent_of(await limited(), api, cap=64_000, prompt="word " * 120_000, stream=api < "m").turn()
    assert "max_cost_usd reached, and a reply cut short" in answer.error or is_retried(answer)
    assert 0.85 < billed(provider) <= 1


async def test_forty_parallel_turns_with_no_cap_are_billed_no_more_than_the_limit(limited, provider):
    provider.wants, provider.delay = lambda seen: 64_000, lambda: 0.01
    rig = await limited()
    answers = await asyncio.gather(*(agent_of(rig, prompt=f"Task {number}").turn() for number in range(40)))
    assert (any(answer.ok for answer in answers), 0.99 < billed(provider) <= 1) == (False, True)


async def test_each_prompt_of_a_batch_takes_a_part_of_the_cap(behind):
    rig = await behind(host := streaming("chat", 1), max_cost_usd=1, prices=PRICES)
    for prompt in (["Once"] * 20, [[1, 2]] * 20, [1, 2] * 20):
        await rig.send("/v1/completions", json={"model": MODEL, "prompt": prompt, "max_tokens": 16_000})
    assert [body["max_tokens"] for body in host.bodies] == [1666, 1666, 16_000]


async def test_of_two_caps_the_higher_is_the_one_to_fear(limited, provider):
    await agent_of(await limited(), cap=128_000, max_completion_tokens=100).turns(1)
    assert (cap_of(provider.turns[0]), provider.turns[0].json["max_completion_tokens"]) == (33_333, 100)


async def test_parallel_turns_that_ask_for_much_do_not_go_two_at_a_time(limited, provider):
    provider.gate, rig = asyncio.Event(), await limited()
    turns = asyncio.gather(*(agent_of(rig, cap=64_000, prompt=f"Task {number}").turn() for number in range(10)))
    await eventually(lambda: provider.open_streams >= 4)
    provider.gate.set()
    assert all(answer.ok for answer in await turns)
    assert sorted(map(cap_of, provider.turns[:4])) == [8192, 8192, 8192, 33_333]
    assert min(map(cap_of, provider.turns)) == 8192


async def test_beside_another_turn_the_share_is_an_eighth(limited, provider):
    provider.gate, rig = asyncio.Event(), await limited(max_cost_usd=6)
    turns = asyncio.gather(*(agent_of(rig, cap=100_000, prompt=f"Task {number}").turn() for number in range(2)))
    await eventually(lambda: provider.open_streams == 2)
    provider.gate.set()
    await turns
    assert sorted(map(cap_of, provider.turns)) == [pytest.approx(4.5 / 8 / 15e-6, abs=10), 100_000]


@pytest.mark.parametrize("hard", [False, True])
async def test_a_reply_that_costs_under_half_of_what_is_left_is_whole(limited, provider, hard):
    provider.wants = lambda seen: 33_000
    await agent_of(await limited(hard_limits=hard), "messages", cap=64_000, prompt="word " * 20_000).turns(1)
    assert len(provider.turns) == 1


async def test_the_retry_of_a_capped_first_request_takes_all_under_a_runs_own_limit(limited, provider):
    provider.wants = lambda seen: 10 if len(provider.turns) > 1 else 64_000
    rig = await limited(max_cost_usd="off")
    await rig.control("PUT", "/runs/job", json={"max_cost_usd": 1})
    agent = agent_of(rig)
    assert is_retried(await agent.turn())
    await agent.turns(1)
    assert cap_of(provider.turns[1]) > 33_000


async def test_a_host_that_ends_a_reply_far_below_a_lowered_cap_is_believed(limited, provider):
    provider.script = lambda seen: Say("As far as it goes.", output=8192, capped=True)
    assert (await agent_of(await limited(), cap=128_000).ask()).ok


async def test_a_reply_says_how_many_dollars_are_left(limited, provider):
    provider.script = busy(prompt=1000, output=1000)
    answers = await agent_of(await limited(window="365d", window_max_cost_usd=0.5)).turns(2)
    assert [answer.headers["x-turnstop-cost-usd-left"] for answer in answers] == ["0.5", "0.482"]
    [free] = await agent_of(await limited(max_cost_usd="off")).turns(1)
    assert "x-turnstop-cost-usd-left" not in free.headers


@pytest.mark.parametrize("change", ["nothing", "time", "model", "no cache"])
async def test_the_seen_prompt_is_priced_as_a_cache_read_while_that_can_be_expected(limited, provider, clock, change):
    provider.script = busy(prompt=200_000, cache_write=0 if change == "no cache" else 200_000)
    rig = await limited(max_duration="off", prices=PRICES | {"twin": PRICES[MODEL]})
    agent = agent_of(rig, "messages", cap=1000, cache_control={"type": "ephemeral"})
    await agent.turns(1)
    clock.skip(301 * (change == "time"))
    agent.model = "twin" if change == "model" else MODEL
    answer = await agent.turn()
    assert answer.ok if change == "nothing" else "max_cost_usd would be passed" in answer.error


async def test_parallel_prompts_that_are_larger_than_they_look_pass_the_limit_by_one_error(limited, provider):
    provider.bytes_per_token, provider.delay, rig = 2, lambda: 0.02, await limited()
    agents = [agent_of(rig, cap=10, prompt=f"Task {number} " + "word " * 8000) for number in range(40)]
    await asyncio.gather(*(agent.ask() for agent in agents))
    assert 0.9 < billed(provider) < 1.031


@pytest.mark.parametrize(
    ("api", "picture"),
    [
        ("chat", {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}),
        ("messages", {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}}),
    ],
)
async def test_the_errors_of_parallel_prompts_with_pictures_do_not_add_up(limited, provider, api, picture):
    provider.prompt_of, provider.delay, rig = lambda request: 8 * 1600, lambda: 0.02, await limited(max_cost_usd=0.3)
    pictures = [{"role": "user", "content": [picture] * 8}]
    await asyncio.gather(*(agent_of(rig, api, cap=10, messages=pictures).ask() for _ in range(30)))
    assert 0.25 < billed(provider) < 0.34


@pytest.mark.parametrize(
    "stored",
    [{"input": A_FILE}, {"input": [{"type": "item_reference", "id": "msg_1"}]}, {"previous_response_id": "resp_1"}],
    ids=["file", "item", "history"],
)
async def test_what_is_stored_is_counted_by_the_provider_when_a_full_window_would_not_fit(limited, provider, stored):
    for dollars, counts in ((100, 0), (1, 1)):
        await agent_of(await limited(max_cost_usd=dollars), "responses", **stored).ask()
        assert len(provider.counts) == counts


async def test_a_plain_turn_waits_for_one_whose_file_may_take_all_that_is_left(limited, provider):
    provider.gate, rig = asyncio.Event(), await limited()
    file = [{"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}]
    first = asyncio.create_task(agent_of(rig, cap=10, messages=file).ask())
    await eventually(lambda: provider.turns)
    second = asyncio.create_task(agent_of(rig, cap=10).ask())
    await asyncio.sleep(0.2)  # nothing shows that a request waits
    assert len(provider.turns) == 1
    provider.gate.set()
    assert [(await each).ok for each in (first, second)] == [True, True]


@pytest.mark.parametrize(("tier", "fits"), [("default", True), ("priority", False)])
async def test_a_prompt_must_fit_at_the_tier_that_it_asks_for(limited, provider, tier, fits):
    agent = agent_of(await limited(max_cost_usd=0.15), model="gpt-5", prompt="word" * 100_000, service_tier=tier)
    assert (await agent.ask()).ok == fits


async def test_a_reference_in_a_history_that_was_counted_needs_no_new_count(limited, provider):
    agent = agent_of(await limited(), "responses")
    await agent.turns(1)
    agent.history.insert(1, {"type": "item_reference", "id": "rs_1"})
    await agent.turns(1)
    assert provider.counts == []


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("chat", {"type": "file", "file": {"file_id": "file-1"}}),
        ("chat", {"type": "video_url", "video_url": {"url": "https://example.com/talk.mp4"}}),
        ("chat", {"type": "document_url", "document_url": "https://example.com/book.pdf"}),
        ("interactions", {"type": "video", "uri": "https://example.com/talk.mp4"}),
    ],
)
async def test_a_stored_or_linked_file_goes_alone_where_nothing_counts(limited, provider, api, part):
    async def script(seen):
        most.append(provider.open_streams)
        await asyncio.sleep(0.02)
        return Say("Read.", prompt=100_000)

    provider.script, most, rig = script, [], await limited()
    file = {"messages": [{"role": "user", "content": [part]}]} if api == "chat" else {"input": [part]}
    await asyncio.gather(*(agent_of(rig, api, cap=10, **file).ask() for _ in range(8)))
    assert len(most) > 1 == max(most)


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize(
    ("api", "budget"),
    [
        ("chat", {"reasoning": {"max_tokens": 16_000}}),
        ("chat", {"thinking": {"budget_tokens": 16_000}}),
        ("responses", {"reasoning": {"max_tokens": 16_000}}),
        ("gemini", {"generationConfig": {"thinkingConfig": {"thinkingBudget": 16_000}}}),
    ],
)
async def test_the_cap_stays_above_a_reasoning_budget(limited, provider, api, budget, hard):
    await agent_of(await limited(max_cost_usd=0.3, hard_limits=hard), api, **budget).turns(1)
    assert cap_of(provider.turns[0]) == 16_001


async def test_a_reasoning_budget_that_does_not_fit_goes_unchanged_and_is_cut_at_what_is_left(behind):
    rig = await behind(host := streaming("messages", 1000), max_cost_usd=0.15, prices=PRICES)
    agent = agent_of(rig, "messages", cap=64_000, stream=True, thinking={"type": "enabled", "budget_tokens": 32_000})
    assert "max_cost_usd reached, and a reply cut short" in (await agent.ask()).error
    assert (host.bodies[0]["max_tokens"], (await rig.run("job"))["cost_usd"]) == (64_000, pytest.approx(0.15, 0.02))


def no_caps(body):
    return "max_output_tokens" in body and "Unsupported parameter: max_output_tokens"


async def test_a_host_that_rejected_the_cap_gets_none_and_its_stream_may_pass_its_share(behind):
    rig = await behind(host := streaming("responses", 30, "word" * 1500, no_caps), max_cost_usd=1, prices=PRICES)
    for run in "ab":
        assert (await agent_of(rig, "responses", f"/r/{run}", stream=True).ask()).ok
    assert ["max_output_tokens" in body for body in host.bodies] == [True, False, False]


@pytest.mark.parametrize("limit", ["max_cost_usd", "window_max_cost_usd"])
async def test_parallel_streams_with_no_cap_share_what_is_left(start, aiohttp_raw_server, limit):
    server = await aiohttp_raw_server(host := streaming("responses", 1000, "word" * 400))
    providers = {"chatgpt": {"url": str(server.make_url(""))}}
    rig = await start(providers=providers, prices=PRICES, window="365d", **{limit: 1})
    agents = [agent_of(rig, "responses", "/r/job/p/chatgpt", stream=True, prompt=f"Task {n}") for n in range(4)]
    assert not any(answer.ok for answer in await asyncio.gather(*(agent.ask() for agent in agents)))
    assert not any("max_output_tokens" in body for body in host.bodies)
    assert 0.95 < (await rig.run("job"))["cost_usd"] < 1.05


async def test_reasoning_beyond_the_requests_own_cap_is_not_cut(behind):
    rig = await behind(streaming("chat", 30), max_cost_usd=1, prices=PRICES)
    assert (await agent_of(rig, cap=100, stream=True).ask()).ok


@pytest.mark.parametrize(
    "complaint",
    [
        "max_tokens is too large: {}. This model supports at most 16384 completion tokens.",
        "`max_tokens` must be less than or equal to `16384`, which is less than the `context_window` for this model",
        "'max_tokens' is too large: {}. The maximum context length is 16384 tokens, and the input has 1200.",
    ],
)
async def test_no_cap_is_added_above_what_a_rejection_showed_the_model_can_write(behind, complaint):
    def rejects(body):
        return (cap := body.get("max_tokens", 0)) > 16_384 and complaint.format(cap)

    rig = await behind(host := streaming("chat", 1, rejects=rejects), max_cost_usd=1, prices=PRICES)
    await rig.control("PUT", "/runs/low", json={"max_cost_usd": 0.3})
    for run in ("a", "b", "low"):
        await agent_of(rig, at=f"/r/{run}").turns(1)
    assert [body.get("max_tokens") for body in host.bodies] == [33_333, None, None, 10_000]


@pytest.mark.parametrize(
    ("status", "complaint", "caps"),
    [
        (429, "Request too large for it on tokens per min (TPM): Limit 30000, Requested 33333.", [33_333, None]),
        (413, "Request too large for it on tokens per minute (TPM): Limit 8000, Requested 33400", [33_333, None]),
        (429, "Too many tokens a minute. Reduce the prompt or the maximum tokens requested.", [33_333]),
    ],
)
async def test_an_added_cap_that_a_hosts_rate_limit_can_never_take_is_left_out(behind, status, complaint, caps):
    host = streaming("chat", 1, rejects=lambda body: "max_tokens" in body and complaint, status=status)
    answer = await agent_of(await behind(host, max_cost_usd=1, prices=PRICES), stream=True).ask()
    assert [body.get("max_tokens") for body in host.bodies] == caps
    assert answer.error == (complaint if caps[-1] else None)


async def test_far_from_the_limit_a_small_models_calls_are_not_held_back(limited, provider):
    midway = asyncio.Event()
    provider.script = lambda seen: Say(calls=[("ls", {"page": page}) for page in range(4)], midway=midway)
    rig = await limited(max_cost_usd=100, max_consecutive_identical_tool_calls="off")
    async with agent_of(rig, model="gpt-4", stream=True).request() as reply, asyncio.timeout(2):
        await reply.content.readuntil(b"tool_calls")
    midway.set()


async def test_the_size_of_a_prompt_in_a_rejection_is_not_taken_for_what_the_model_can_write(behind):
    def rejects(body):
        complaint = "`inputs` tokens + `max_new_tokens` must be <= 34000. Given: 1200 and 33333"
        return "max_tokens" in body and len(host.bodies) == 1 and complaint

    rig = await behind(host := streaming("chat", 1, rejects=rejects), max_cost_usd=1, prices=PRICES)
    for run in "ab":
        await agent_of(rig, at=f"/r/{run}").turns(1)
    assert [body.get("max_tokens") for body in host.bodies] == [33_333, None, 33_333]


@pytest.mark.parametrize("limit", ["max_cost_usd", "session_max_cost_usd", "window_max_cost_usd"])
async def test_a_free_model_is_served_when_the_dollars_are_spent(limited, provider, limit):
    provider.script = busy(prompt=400_000)
    rig = await limited(**{"max_cost_usd": "off", "window": "365d", limit: 1})
    paid, free = (agent_of(rig, at="/s/night/r/job", model=model, prompt=model) for model in (MODEL, "free"))
    assert (await paid.until_stopped()).reason == limit
    await free.turns(2)
    assert ((await paid.turn()).reason, cap_of(provider.turns[-1])) == (limit, None)
    await rig.control("POST", "/runs/night:job/stop")
    assert (await free.turn()).reason == "operator"


async def test_a_free_model_for_which_a_paid_one_has_answered_gets_its_price(limited, provider):
    provider.script = in_order(*(Say(calls=[("ls", {"n": n})], output=30_000, model=MODEL) for n in range(9)))
    rig = await limited(window="365d", window_max_cost_usd=1, max_cost_usd="off")
    assert (await agent_of(rig, model="free").until_stopped()).reason == "window_max_cost_usd"
    assert (await agent_of(rig, at="/r/next", model="free").turn()).reason == "window_max_cost_usd"
    assert cap_of(provider.turns[1]) < 20_000


async def test_the_final_answer_is_asked_for_while_it_still_fits(limited, provider):
    provider.script = busy(prompt=80_000)
    agent = agent_of(await limited(final_answer=True))
    await agent.until_stopped()
    assert [seen.json.get("tool_choice") for seen in provider.turns] == [None, None, None, "none"]
