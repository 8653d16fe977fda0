"""All that a reply reports is priced."""

import asyncio
import json
import re

import pytest
from aiohttp import web
from yarl import URL

from tests.support.agent import send
from tests.support.billing import cap_field
from tests.support.provider import Say
from tests.support.recordings import recorded
from tests.support.rig import busy, eventually, every_api
from tests.support.wire import reply_json

DECEMBER_27 = 1_798_372_800  # list prices change with the date


@pytest.fixture(autouse=True)
def on_a_fixed_day(clock):
    clock.skip(DECEMBER_27 - clock())


def reporting(api, model, usage=None, top=None, prompt=1000, output=1000):
    async def handler(request):
        reply = reply_json(api, Say("Hello.", prompt=prompt, output=output), model) | (top or {})
        counts = reply["usageMetadata" if api == "gemini" else "usage"]
        if "cache_read_input_tokens" in (usage or {}):
            counts.pop("prompt_tokens_details", None)
        counts.update(usage or {})
        return web.json_response(reply)

    return handler


def cached(read, written):
    usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"usage": usage, "prompt": 100_000, "output": 100}


IMAGE = {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1000}]}
AUDIO = {"prompt_tokens_details": {"audio_tokens": 1000}, "completion_tokens_details": {"audio_tokens": 1000}}
SEARCH = {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "x"}}
HOUR = {"input_tokens": 0, "cache_creation_input_tokens": 100_000}
HOUR["cache_creation"] = {"ephemeral_1h_input_tokens": 100_000}
HALF_DAY = {"cache_write_tokens": 100_000, "cache_write_tokens_details": {"ttl_12h_tokens": 100_000}}


@pytest.mark.parametrize(
    ("api", "model", "reply", "dollars"),
    [
        ("chat", "claude-sonnet-4-5", cached(95_000, 0), 0.045),
        ("chat", "claude-sonnet-4-5", cached(0, 95_000), 0.37275),
        ("chat", "gpt-5.5", {"top": {"service_tier": "priority"}}, 0.0875),
        ("responses", "gpt-5.5", {"top": {"service_tier": "flex"}}, 0.0175),
        ("messages", "claude-opus-5-5", {"usage": {"speed": "fast"}}, 0.048),
        ("messages", "claude-opus-5-5", {"usage": {"inference_geo": "us"}}, 0.0264),
        ("messages", "claude-opus-5-5", {"usage": {"inference_geo": "global", "service_tier": "standard"}}, 0.024),
        ("gemini", "gemini-4-argon", {"usage": {"serviceTier": "priority"}}, 0.0432),
        ("gemini", "gemini-3-pro-image", {"usage": IMAGE}, 0.122),
        ("chat", "gpt-audio", {"usage": AUDIO}, 0.096),
        ("messages", "claude-haiku-5-5", {"usage": {"server_tool_use": {"web_search_requests": 5}}}, 0.0506),
        ("responses", "gpt-6-luna", {"top": {"output": [SEARCH | {"id": f"ws_{n}"} for n in range(5)]}}, 0.0506),
        (
            "responses",
            "gpt-6.3-astra",
            {"usage": {"input_tokens_details": HALF_DAY}, "prompt": 100_000, "output": 0},
            2.0,
        ),
        ("messages", "own-model", {"usage": HOUR, "output": 0}, 0.8),
        ("chat", "gpt-4o", {"usage": {"cost": 0.5}}, 0.5),
        ("chat", "own-model", {"usage": {"cost": 0.5}}, 0.004),
    ],
)
async def test_a_reply_is_charged_what_it_reports(behind, api, model, reply, dollars):
    prices = {"own-model": {"input": 4, "cache_write": 5, "output": 0}}
    rig = await behind(reporting(api, model, **reply), prices=prices, max_cost_usd=5)
    assert (await rig.agent(api, "/r/job", model=model).ask()).ok
    assert (await rig.run("job"))["cost_usd"] == pytest.approx(dollars, abs=5e-5)


async def test_a_new_model_of_a_known_family_takes_its_price_and_is_named_once(start, provider, caplog):
    provider.script = busy(prompt=1000, output=1000)
    rig = await start(max_cost_usd=5)
    await rig.agent("messages", "/r/known", model="claude-opus-5-6").turns(2)
    await rig.agent("messages", "/r/new", model="claude-opus-5-8").turns(2)
    known, new = await rig.run("known"), await rig.run("new")
    assert new["cost_usd"] == known["cost_usd"] > 0
    assert (known["estimated_turns"], new["estimated_turns"]) == (0, 2)
    [line] = [record.message for record in caplog.records if record.name == "turnstop"]
    assert "'claude-opus-5-8'" in line and "claude-opus-5-6" in line


async def test_an_azure_deployment_in_the_path_has_its_own_price(behind):
    rig = await behind(reporting("chat", "gpt-4o"), max_cost_usd=5, prices={"prod": {"input": 10, "output": 20}})
    body = {"messages": [{"role": "user", "content": "Hi."}]}
    assert (await rig.send("/r/job/openai/deployments/prod/chat/completions?api-version=1", json=body)).ok
    assert (await rig.run("job"))["cost_usd"] == pytest.approx(0.03)


async def test_a_router_is_held_to_the_costs_that_it_reports(behind):
    rig = await behind(reporting("chat", "some/model", {"cost": 0.25}), max_cost_usd=1)
    answers = [await rig.agent(at="/r/job", model="openrouter/auto").ask() for _ in range(5)]
    assert [answer.reason for answer in answers] == [None] * 4 + ["max_cost_usd"]


async def test_a_host_that_has_reported_a_cost_may_serve_any_model(behind):
    rig = await behind(reporting("chat", "gpt-4o", {"cost": 0.25}), max_cost_usd=1)
    answers = [await rig.agent(at="/r/job", model=model).ask() for model in ("home-made", "gpt-4o", "home-made")]
    assert [answer.reason for answer in answers] == ["unpriced", None, None]


async def test_a_free_model_that_another_stands_in_for_is_not_free(behind):
    rig = await behind(reporting("chat", "gpt-4o"), prices={"free": {"input": 0, "output": 0}})
    await rig.agent(at="/r/job", model="free").ask()
    assert (await rig.run("job"))["cost_usd"] == pytest.approx(0.0125)


async def test_an_advisor_with_no_price_is_not_charged_as_its_executor(behind):
    counts = {"input_tokens": 1000, "output_tokens": 1000}
    passes = [counts | {"type": "message"}, counts | {"type": "advisor_message", "model": "home-made"}]
    rig = await behind(reporting("messages", "claude-haiku-4-5", {"iterations": passes}))
    await rig.agent("messages", "/r/job", model="claude-haiku-4-5").ask()
    assert (await rig.run("job"))["unpriced_turns"] == 1


@pytest.mark.parametrize("hard", [False, True])
async def test_an_advisor_with_no_price_is_refused_under_a_dollar_limit(start, hard):
    async def consulting(model):
        tools = [{"type": "advisor_20260301", "name": "advisor", "model": model}]
        body = {"model": "claude-haiku-4-5", "max_tokens": 1000, "tools": tools}
        return await rig.send("/v1/messages", json=body | {"messages": [{"role": "user", "content": "Hi."}]})

    rig = await start(max_cost_usd=5, hard_limits=hard)
    assert (await consulting("claude-opus-5-5")).ok
    assert (await consulting("home-made")).reason == "unpriced"


@pytest.mark.parametrize("hard", [False, True])
async def test_background_responses_are_held_to_their_caps(behind, hard):
    async def queue(request):
        reply = reply_json("responses", Say(usage=False), "gpt-4o")
        return web.json_response(reply | {"status": "queued", "background": True})

    rig = await behind(queue, max_cost_usd=1, hard_limits=hard)
    agents = [rig.agent("responses", "/r/job", background=True, max_output_tokens=30_000) for _ in range(20)]
    started = sum(answer.ok for answer in await asyncio.gather(*(agent.ask() for agent in agents)))
    cost = (await rig.run("job"))["cost_usd"]
    assert started >= 3 and 0.9 < cost <= 1.001


@every_api
@pytest.mark.parametrize("hard", [False, True])
async def test_an_absurd_cap_or_count_takes_no_window_from_others(start, provider, api, hard):
    go_on = asyncio.Event()
    provider.script = lambda seen: Say("Hi.", output=2**32 - 1, before=go_on) if b"Greedy" in seen.body else Say("Hi.")
    rig = await start(window="365d", window_max_tokens=10**6, hard_limits=hard)
    greedy = asyncio.create_task(rig.agent(api, prompt="Greedy.", **cap_field(api, 2**31 - 1)).ask())
    await eventually(lambda: provider.turns)
    assert (await asyncio.wait_for(rig.agent(api).ask(), 8)).ok
    go_on.set()
    assert (await greedy).ok and (await rig.agent(api, prompt="Later.").ask()).ok


def cost_in(response):
    def last(field):
        return float(["0", *re.findall(rf'"{field}": ?([\d.e-]+)', response)][-1])

    upstream = last("upstream_inference_cost") if re.search(r'"is_byok": ?true', response) else 0
    return last("cost") + upstream + last("cost_in_usd_ticks") / 1e10


async def test_every_recording_with_a_reported_cost_is_charged_that_cost(behind):
    async def replay(request):
        return web.Response(body=exchange["response"].encode(), headers={"content-type": exchange["content_type"]})

    rig, charged, reported = await behind(replay), {}, {}
    for exchange in recorded("wire/exchanges.jsonl"):
        if re.search(r'"cost(_in_usd_ticks)?": ?\d', exchange.get("response", "")):
            name = exchange["id"]
            url = URL(f"{rig.url}/r/{name}{exchange['path']}", encoded=True)
            await send(rig.http, "POST", url, data=json.dumps(exchange["request"]))
            charged[name], reported[name] = (await rig.run(name))["cost_usd"], cost_in(exchange["response"])
    assert len(charged) > 10
    assert charged == pytest.approx(reported, abs=1e-9)
