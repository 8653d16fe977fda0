"""`hard_limits`, step by step: the bound, the count route, the cap, and how a capped reply ends."""

import asyncio
import base64
import json
from itertools import cycle, product

import pytest
from aiohttp import web

from tests.support import aws
from tests.support.billing import COUNT_ROUTES, MODEL, PRICES, BillingProvider, cap_field, cap_of
from tests.support.provider import ALL_APIS, STREAM_TYPES, TEXT_DELTA, Say, reply_events, reply_json
from tests.support.rig import all_apis, as_process, eventually, streamed_or_not

LONG = "Read this. " * 4000  # 44,000 bytes, and 11,000 tokens
COUNTING_APIS = ["responses", "messages", "gemini", "converse", "invoke"]


@pytest.fixture
async def provider():
    async with BillingProvider() as provider:
        yield provider


@pytest.fixture
def hard(start):
    return lambda **settings: start(**{"hard_limits": True, "prices": PRICES} | settings)


def agent_of(rig, api="chat", at="/r/job", cap=None, **options):
    return rig.agent(api, at, **{"model": MODEL} | cap_field(api, cap) | options)


def is_retried(answer):
    """By its status, or by the kind of error that ends its stream."""
    if answer.status != 200:
        return answer.status == 503
    if answer.headers["content-type"] == aws.EVENT_STREAM:
        return b"serviceUnavailableException" in answer.body
    error = next(event["error"] for event in answer.events if event.get("error"))
    if "event_type" in answer.events[-1] or isinstance(error, str):  # Interactions and Ollama have no kinds
        return "try again" in answer.error
    kinds = {error.get("code"), error.get("type")}
    return bool(kinds & {503, "server_error", "api_error", "overloaded_error"})


@all_apis
@streamed_or_not
async def test_a_request_whose_cap_fits_is_left_alone(hard, provider, api, stream):
    rig = await hard(max_cost_usd=1)
    agent = agent_of(rig, api, cap=4000, stream=stream, stream_options={"include_usage": True})
    sent = json.dumps(agent.body()).encode()
    await agent.turns(1)
    assert (provider.turns[0].body, provider.counts) == (sent, [])


@all_apis
@streamed_or_not
async def test_a_reply_at_the_clients_own_cap_is_the_clients_affair(hard, provider, api, stream):
    provider.wants = lambda seen: 5000
    rig = await hard(max_cost_usd=1)
    assert (await agent_of(rig, api, cap=4000, stream=stream).ask()).ok


@all_apis
@pytest.mark.parametrize(
    ("limit", "least", "most"), [(200_000, 99_000, 100_000), (15_000, 8192, 8192), (5000, 3000, 5000)]
)
async def test_the_cap_is_half_of_what_is_free_or_8192_or_all_of_it(hard, provider, api, limit, least, most):
    rig = await hard(max_total_tokens=limit)
    for asked in (None, 128_000, 2_147_483_647):
        await agent_of(rig, api, f"/r/asks-{asked}", cap=asked).turns(1)
        assert least <= cap_of(provider.turns[-1]) <= most


@all_apis
@streamed_or_not
@pytest.mark.parametrize("at", ["/r/job", ""], ids=["named", "unnamed"])
async def test_a_reply_at_its_share_is_retried_and_the_retry_may_take_all(hard, provider, api, stream, at):
    provider.wants = lambda seen: 100_000
    rig = await hard(max_total_tokens=60_000)
    agent = agent_of(rig, api, at, cap=128_000, stream=stream)
    first = await agent.turn()
    assert "turnstop" in first.error and is_retried(first)
    assert b'"ls"' not in first.body and not rig.logged("stop")
    provider.wants = lambda seen: 10
    await agent.turns(2)
    share, retry, after = map(cap_of, provider.turns)
    assert share == 30_000 and retry > 28_000 and 14_000 < after < 15_000
    [run] = await rig.runs()
    assert run["tokens"]["total"] == provider.billed("tokens")


@pytest.mark.parametrize("api", COUNTING_APIS)
async def test_a_retry_that_needs_a_count_is_still_a_retry(hard, provider, api):
    provider.wants = lambda seen: 10 if len(provider.turns) > 1 else 100_000
    rig = await hard(max_total_tokens=100_000)
    agent = agent_of(rig, api, "", cap=128_000, prompt=LONG)
    assert is_retried(await agent.turn())
    await agent.turns(1)
    assert len(await rig.runs()) == 1


async def test_a_retry_that_has_to_wait_is_still_a_retry(hard, provider):
    provider.wants = lambda seen: 10 if len(provider.turns) > 1 else 20_000
    rig = await hard(window="365d", window_max_tokens=26_000)
    agent = agent_of(rig, at="")
    assert is_retried(await agent.turn())
    provider.gate = asyncio.Event()
    other = asyncio.create_task(agent_of(rig, at="/r/other", prompt="Hello.").turn())
    await eventually(lambda: len(provider.turns) == 2)
    retry = asyncio.create_task(agent.turn())
    await rig.catch_up()
    assert len(provider.turns) == 2
    provider.gate.set()
    assert (await other).ok and (await retry).ok
    assert len(await rig.runs()) == 2


SCOPES = {
    "max_total_tokens": 6000,
    "session_max_total_tokens": 6000,
    "window_max_tokens": 6000,
    "max_cost_usd": 0.1,
    "session_max_cost_usd": 0.1,
    "window_max_cost_usd": 0.1,
}


@pytest.mark.parametrize(
    ("api", "stream", "limit"), [(*way, limit) for way, limit in zip(product(ALL_APIS, [False, True]), cycle(SCOPES))]
)
async def test_a_reply_that_takes_all_that_is_left_ends_in_the_stop(hard, provider, api, stream, limit):
    provider.wants = lambda seen: 100_000
    rig = await hard(window="365d", **{limit: SCOPES[limit]})
    agent = agent_of(rig, api, "/s/night/r/job", cap=128_000, stream=stream)
    answer = await agent.turn()
    assert f"{limit} reached, and a reply cut short" in answer.error
    assert not is_retried(answer) and b'"ls"' not in answer.body
    assert 0.7 < provider.billed("dollars" if "cost" in limit else "tokens") / SCOPES[limit] <= 1
    assert (await agent.turn()).reason == limit


async def test_a_team_may_have_hard_limits_of_its_own(hard, provider):
    provider.wants = lambda seen: 100_000
    team = {"hard_limits": True, "window": "365d", "window_max_tokens": 6000}
    rig = await hard(hard_limits=False, max_total_tokens=10_000, teams={"search": team})
    assert "window_max_tokens of team search" in (await agent_of(rig, at="/t/search").turn()).error
    assert provider.billed("tokens") <= 6000
    assert (await agent_of(rig).turn()).ok


async def test_observe_mode_caps_and_refuses_nothing(hard, provider):
    rig = await hard(mode="observe", max_total_tokens=1000)
    await agent_of(rig, prompt=LONG).turns(1)
    assert cap_of(provider.turns[0]) is None


@all_apis
@streamed_or_not
async def test_a_prompt_that_does_not_fit_is_refused_with_what_it_needs(hard, provider, api, stream):
    rig = await hard(max_total_tokens=10_000)
    answer = await agent_of(rig, api, stream=stream, prompt=LONG).turn()
    assert (answer.reason, provider.turns) == ("max_total_tokens", [])
    assert "the next turn may need" in answer.error and "10000 tokens of 10000 is left" in answer.error


@pytest.mark.parametrize("api", COUNTING_APIS)
@streamed_or_not
async def test_a_prompt_whose_bound_does_not_fit_is_counted_by_the_provider(hard, provider, api, stream):
    rig = await hard(max_total_tokens=30_000)
    await agent_of(rig, api, stream=stream, prompt=LONG).turns(1)
    assert (len(provider.counts), cap_of(provider.turns[0]), (await rig.run("job"))["turns"]) == (1, 15_000, 1)


async def test_a_count_that_is_a_little_low_does_not_pass_the_limit(hard, provider):
    """Anthropic calls its count an estimate."""
    exact = provider.prompt_of
    provider.prompt_of = lambda request: exact(request) + 40 * ("max_tokens" in request)
    provider.wants = lambda seen: 100_000
    rig = await hard(max_total_tokens=15_000)
    await agent_of(rig, "messages", cap=128_000, prompt=LONG).turn()
    assert 14_000 < provider.billed("tokens") <= 15_000


async def test_a_count_route_that_fails_leaves_the_bound(behind):
    async def handler(request):
        assert request.path.endswith("count_tokens")
        return web.Response(status=404)

    rig = await behind(handler, hard_limits=True, max_total_tokens=30_000)
    assert (await agent_of(rig, "messages", prompt=LONG).turn()).reason == "max_total_tokens"


async def test_what_the_provider_has_counted_is_not_bounded_again(hard, provider):
    rig = await hard(max_total_tokens=60_000)
    await agent_of(rig, prompt=LONG).turns(5)


async def test_a_history_that_was_rewritten_is_bounded_afresh(hard, provider):
    rig = await hard(max_total_tokens=30_000)
    agent = agent_of(rig)
    await agent.turns(2)
    agent.history[2]["content"] = LONG
    assert (await agent.turn()).reason == "max_total_tokens"


async def test_a_turn_is_priced_at_the_tier_that_it_asks_for(hard, provider):
    rig = await hard(max_cost_usd=0.1)
    for tier in ("default", "priority"):
        await agent_of(rig, at=f"/r/{tier}", model="gpt-5.5", service_tier=tier).turns(1)
    plain, dear = map(cap_of, provider.turns)
    assert dear < plain / 2


async def test_a_turn_that_reported_nothing_is_charged_at_the_tier_that_it_asked_for(hard, provider):
    provider.gate = asyncio.Event()
    rig = await hard(max_cost_usd=5, max_duration=0.3)
    assert (await agent_of(rig, model="gpt-5.5", service_tier="priority", cap=4000).turn()).reason == "max_duration"
    await eventually(lambda: rig.logged("turn"))
    assert (await rig.run("job"))["cost_usd"] >= 4000 * 75 / 1e6


async def test_the_cap_is_shared_among_choices(hard, provider):
    rig = await hard(max_total_tokens=20_000)
    await agent_of(rig, cap=8000, n=4).turns(1)
    await agent_of(rig, "gemini", "/r/other", generationConfig={"candidateCount": 4}).turns(1)
    assert [cap_of(seen) for seen in provider.turns] == [2500, 2500]


async def test_a_thinking_budget_is_kept_whole_or_refused(hard, provider):
    thinking = {"type": "enabled", "budget_tokens": 20_000}
    options = {"cap": 32_000, "thinking": thinking}
    await agent_of(await hard(max_total_tokens=30_000), "messages", **options).turns(1)
    assert (cap_of(provider.turns[0]), provider.turns[0].json["thinking"]) == (20_001, thinking)
    assert (await agent_of(await hard(max_total_tokens=20_000), "messages", **options).turn()).reason


@streamed_or_not
async def test_a_request_that_only_warms_the_cache_passes(hard, provider, stream):
    provider.script = lambda seen: Say(output=0, capped=True)
    rig = await hard(max_total_tokens=30_000)
    assert (await agent_of(rig, "messages", cap=0, stream=stream).ask()).ok
    assert cap_of(provider.turns[0]) == 0


@all_apis
@streamed_or_not
async def test_a_models_own_maximum_is_not_taken_for_the_cap(hard, provider, api, stream):
    provider.script = lambda seen: Say("As far as it goes.", output=4096, capped=True)
    rig = await hard(max_total_tokens=800_000)
    assert (await agent_of(rig, api, stream=stream).ask()).ok


def streaming(api, pieces, piece="word" * 100, rejects=lambda body: None, status=400):
    """A host that writes `pieces` pieces whatever the cap, and as fast as they are read."""

    async def handler(request):
        if request.path.endswith(COUNT_ROUTES):
            return web.Response(status=404)
        handler.bodies.append(body := await request.json())
        if complaint := rejects(body):
            return web.json_response({"error": {"message": complaint}}, status=status)
        say = Say(piece * 2, output=handler.output)
        if not (body.get("stream") or "stream" in request.path):
            return web.json_response(reply_json(api, say))
        events = reply_events(api, say)
        at = next(index for index, event in enumerate(events) if TEXT_DELTA[api] in event)
        response = web.StreamResponse(headers={"content-type": STREAM_TYPES.get(api, "text/event-stream")})
        await response.prepare(request)
        for event in events[:at] + [events[at]] * (pieces - 1) + events[at + 1 :]:
            await response.write(event)
            await asyncio.sleep(0.001)
        return response

    handler.bodies, handler.output = [], 1
    return handler


@all_apis
async def test_a_stream_that_ignores_the_cap_is_cut(behind, api):
    rig = await behind(streaming(api, 1000), hard_limits=True, max_total_tokens=9000)
    agent = agent_of(rig, api, stream=True, prompt="Think. " * 200)
    assert "max_total_tokens reached" in (await agent.ask()).error
    run = await rig.run("job")
    assert run["state"] == "stopped" and run["tokens"]["total"] < 20_000


async def test_a_stream_from_a_host_that_takes_no_cap_is_cut_near_the_limit(behind):
    def rejects(body):
        return "max_output_tokens" in body and "Unsupported parameter: max_output_tokens"

    rig = await behind(host := streaming("responses", 1000, rejects=rejects), hard_limits=True, max_total_tokens=9000)
    assert "max_total_tokens reached" in (await agent_of(rig, "responses", stream=True).ask()).error
    assert ["max_output_tokens" in body for body in host.bodies] == [True, False]
    assert 7000 < (await rig.run("job"))["tokens"]["total"] < 11_000


@streamed_or_not
@pytest.mark.parametrize(("model", "unknown"), [("gpt-4o", "max_completion_tokens"), (MODEL, "max_tokens")])
async def test_a_chat_host_that_rejects_one_cap_field_gets_the_other(behind, stream, model, unknown):
    host = streaming("chat", 2, rejects=lambda body: unknown in body and f"Unsupported parameter: '{unknown}'")
    rig = await behind(host, hard_limits=True, max_total_tokens=20_000)
    await agent_of(rig, model=model, stream=stream).turns(1)
    [other] = {"max_tokens", "max_completion_tokens"} - {unknown}
    assert (host.bodies[-1][other], (await rig.run("job"))["turns"]) == (10_000, 1)


@all_apis
async def test_long_words_under_a_small_cap_are_not_cut(behind, api):
    rig = await behind(streaming(api, 8, " internationalization"), hard_limits=True, max_total_tokens=20_000)
    assert (await agent_of(rig, api, cap=16, stream=True).ask()).ok


async def test_a_free_model_is_neither_capped_nor_cut(behind):
    host = streaming("chat", 20, "word" * 1000)
    rig = await behind(host, hard_limits=True, max_cost_usd=1, prices={MODEL: {"input": 0, "output": 0}})
    assert (await agent_of(rig, cap=64_000, stream=True).ask()).ok
    assert host.bodies[0]["max_tokens"] == 64_000


async def test_the_hold_of_a_dead_proxy_is_charged_in_full(hard, provider, shared_store, clock, tmp_path):
    settings = {"store": shared_store, "window": "365d", "window_max_tokens": 6000, "max_cost_usd": 1}
    provider.gate = asyncio.Event()
    async with as_process(provider.url, tmp_path, hard_limits=True, prices=PRICES, **settings) as dying:
        lost = asyncio.gather(agent_of(dying).turn(), return_exceptions=True)
        await eventually(lambda: provider.turns)
        dying.process.kill()
        await lost
    clock.skip(15)
    rig = await hard(**settings)
    assert (await agent_of(rig, at="/r/next").turn()).reason == "window_max_tokens"
    run = await rig.run("job")
    assert run["estimated_turns"] == 1 and run["cost_usd"] >= cap_of(provider.turns[0]) * 20 / 1e6


@all_apis
@streamed_or_not
async def test_six_agents_that_ask_for_128000_under_five_dollars_do_not_wait(hard, provider, api, stream):
    """Where there is a count route, their prompts are as long as Claude Code's first."""
    provider.gate = asyncio.Event()
    rig = await hard(max_cost_usd=5)
    prompts = [f"Task {number}. {LONG * (2 if api in COUNTING_APIS else 1)}" for number in range(6)]
    options = {"cap": 128_000, "stream": stream, "model": "claude-opus-5-5"}
    turns = asyncio.gather(*(agent_of(rig, api, prompt=prompt, **options).turn() for prompt in prompts))
    try:
        await eventually(lambda: provider.open_streams == 6, 5)
    finally:
        provider.gate.set()
    assert all(answer.ok for answer in await turns)


@streamed_or_not
async def test_a_capped_run_pauses_and_finishes_its_reply_after_a_grant(hard, provider, stream):
    provider.wants = lambda seen: 7000
    rig = await hard(max_total_tokens=6000, pause_for="10m")
    agent = agent_of(rig, stream=stream)
    assert is_retried(await agent.turn())
    retry = asyncio.create_task(agent.turn())
    await eventually(lambda: rig.logged("pause"))
    await rig.control("POST", "/runs/job/resume", json={"tokens": 10_000})
    assert (await asyncio.wait_for(retry, 8)).ok


@all_apis
async def test_a_raised_limit_lifts_the_stop_of_a_turn_that_did_not_fit(hard, api):
    rig = await hard(max_total_tokens=10_000)
    agent = agent_of(rig, api, prompt=LONG)
    assert (await agent.turn()).reason == "max_total_tokens"
    await rig.control("PUT", "/runs/job", json={"max_total_tokens": 100_000})
    await agent.turns(1)


async def test_a_prompt_too_large_for_a_window_keeps_no_smaller_one_out(hard):
    rig = await hard(window="365d", window_max_tokens=20_000)
    assert (await agent_of(rig, prompt=LONG).turn()).reason == "window_max_tokens"
    await agent_of(rig, at="/r/small").turns(1)


@pytest.mark.parametrize("api", ["converse", "ollama"])
async def test_a_photo_is_bounded_as_an_image_and_not_as_text(hard, provider, api):
    photo = base64.b64encode(bytes(range(256)) * 4000).decode()
    provider.script = lambda seen: Say("A cat.", prompt=1500)
    agent = agent_of(await hard(max_total_tokens=100_000), api)
    block = {"image": {"format": "png", "source": {"bytes": photo}}}
    agent.history[0] |= {"images": [photo]} if api == "ollama" else {"content": [{"text": "Look."}, block]}
    await agent.turns(1)
    assert provider.counts == []
