"""Prices that the list alone would get wrong. Each expected figure follows from the provider's own page."""

import pytest
from aiohttp import web

from tests.support.provider import Say, reply_json
from turnstop.model import FREE_HOST, Usage
from turnstop.prices import Prices, price_url

NOW = 1_798_700_000
MILLION = Say("Done.", prompt=1_000_000, output=0)
ASKS = {"messages": [{"role": "user", "content": "Hi."}], "stream": False}
CLAUDE = ASKS | {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 10}
ARN = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/abc"
TIER = "X-Amzn-Bedrock-Service-Tier"


def dollars(model, usage):
    return Prices({}).charge([usage], model, model, "http://gateway", NOW).cost / 1e9


async def cost_of(rig, path, body, headers=None):
    assert (await rig.send(path, json=body, headers=headers)).status == 200
    return rig.logged("turn")[-1]["cost_usd"]


@pytest.mark.parametrize(("model", "fee"), [("gemini-2.5-flash", 0.035), ("gemini-3-flash-preview", 2 * 0.014)])
def test_a_search_fee_is_for_each_prompt_before_gemini_3(model, fee):
    assert dollars(model, Usage(1000, 1000, searches=2)) - dollars(model, Usage(1000, 1000)) == pytest.approx(fee)


def test_a_write_for_12_hours_costs_two_and_a_half_times_the_input():
    assert dollars("gpt-6.2-astra", Usage(100_000, 0, cache_write=100_000, cache_write_12h=100_000)) == 2


@pytest.mark.parametrize("api", ["gemini", "interactions"])
async def test_video_that_a_turn_makes_costs_the_rate_for_video(behind, api):
    model, usage = "gemini-omni-1.1-flash", {"modality": "video", "tokens": 100_000, "tokenCount": 100_000}
    reply = reply_json(api, Say("Done.", prompt=0, output=100_000), model)
    details = {"candidatesTokensDetails": [usage | {"modality": "VIDEO"}], "output_tokens_by_modality": [usage]}
    reply["usageMetadata" if api == "gemini" else "usage"] |= details

    async def answer(request):
        return web.json_response(reply)

    rig = await behind(answer)
    await rig.agent(api, model=model).ask()
    assert rig.logged("turn")[0]["cost_usd"] == pytest.approx(1.75, abs=0.001)


@pytest.mark.parametrize("stream", [False, True])
async def test_the_entry_for_a_profile_holds_whatever_model_the_reply_names(start, provider, stream):
    provider.script = lambda seen: Say("Done.", prompt=1_000_000, output=0, model="claude-opus-4-6")
    rig = await start(prices={ARN: {"input": 1, "output": 2}})
    path = f"/model/{ARN.replace('/', '%2F')}/invoke{'-with-response-stream' * stream}"
    assert await cost_of(rig, path, CLAUDE) == 1


@pytest.mark.parametrize("api", ["converse", "invoke"])
@pytest.mark.parametrize(
    ("asked", "served", "factor"),
    [("priority", "", 1.75), ("", "priority", 1.75), ("flex", "flex", 0.5), ("priority", "default", 1)],
)
async def test_bedrocks_tiers_move_the_price(start, provider, api, asked, served, factor):
    def named(tier):
        given = {"serviceTier": {"type": tier}} if api == "converse" else {}
        return (given, {} if given else {TIER: tier}) if tier else ({}, {})

    more, given = named(served)
    provider.script = lambda seen: web.json_response(reply_json(api, MILLION) | more, headers=given)
    fields, headers = named(asked)
    cost = await cost_of(await start(), f"/model/global.anthropic.claude-sonnet-4-6/{api}", CLAUDE | fields, headers)
    assert cost == pytest.approx(3 * factor)


@pytest.mark.parametrize(
    ("path", "model", "rate"),
    [
        ("/v1/projects/p/locations/us-east5/publishers/anthropic/models/{}:rawPredict", "claude-sonnet-4-6", 3.3),
        ("/v1/projects/p/locations/eu/publishers/anthropic/models/{}:rawPredict", "claude-haiku-4-5", 1.1),
        ("/v1/projects/p/locations/global/publishers/anthropic/models/{}:rawPredict", "claude-sonnet-4-6", 3),
        ("/v1/projects/p/locations/us-east5/publishers/anthropic/models/{}:rawPredict", "claude-opus-4-1", 15),
        ("/model/{}/invoke", "eu.anthropic.claude-sonnet-4-6", 3.3),
        ("/v1/messages", "anthropic.claude-sonnet-4-6", 3.3),
        ("/v1/messages", "global.anthropic.claude-sonnet-4-6", 3),
        ("/v1/messages", "claude-sonnet-4-6", 3),
    ],
)
async def test_newer_claude_models_cost_a_tenth_more_in_a_region(behind, path, model, rate):
    reply = reply_json("messages", MILLION, model.rpartition(".")[2])

    async def answer(request):
        return web.json_response(reply)

    rig = await behind(answer)
    assert await cost_of(rig, path.format(model), CLAUDE | {"model": model}) == pytest.approx(rate)


@pytest.mark.parametrize("path", ["/api/chat", "/v1/chat/completions", "/v1/messages"])
async def test_ollama_is_free_by_any_route_but_not_for_its_cloud(start, provider, path):
    provider.script = lambda seen: MILLION
    prices = {"glm-5:cloud": {"input": 0.5, "output": 1}}
    rig = await start(providers={"ollama": {"url": provider.url}}, max_cost_usd=1, prices=prices)
    for model, cost in {"llama3.1": 0, "deepseek-r1:8b": 0, "glm-5:cloud": 0.5}.items():
        assert await cost_of(rig, f"/p/ollama{path}", ASKS | {"model": model}) == cost
    for model in ("kimi-k3:cloud", "gpt-oss:120b-cloud"):
        assert (await rig.send(f"/p/ollama{path}", json=ASKS | {"model": model})).reason == "unpriced"


async def test_a_local_name_for_a_cloud_model_is_not_taken_for_free(start, provider):
    reply = reply_json("ollama", MILLION, "mine") | {"remote_host": "https://ollama.com:443"}
    provider.script = lambda seen: web.json_response(reply)
    assert await cost_of(await start(), "/api/chat", ASKS | {"model": "mine"}) is None


@pytest.mark.parametrize(
    ("host", "free"),
    [("127.0.0.1", 1), ("[::1]", 1), ("10.0.0.5", 1), ("ollama", 1), ("gpu.local", 1), ("ollama.com", 0)],
)
def test_ollama_is_free_only_on_a_local_host(host, free):
    assert (price_url(FREE_HOST, "upstream", f"http://{host}", "/api/chat", "llama3.1") == FREE_HOST) == free
