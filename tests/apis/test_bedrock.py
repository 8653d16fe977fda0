"""Bedrock: signatures and keys, model ids, probes, other vendors' bodies, and a corrupt stream."""

import asyncio
import json
import sys
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import getitem

import pytest
from aiohttp import WSServerHandshakeError, web
from multidict import CIMultiDict
from yarl import URL

from tests.support import aws
from tests.support.agent import TOOLS, Answer, path_of
from tests.support.provider import Say, reply_events, reply_json
from tests.support.rig import eventually, streamed_or_not, stuck
from turnstop.apis.routes import find_route
from turnstop.errors import SetupError
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing import signing
from turnstop.server.routing.providers import Providers
from turnstop.server.routing.url_prefix import UrlPrefix
from turnstop.settings.schema import Settings

both_apis = pytest.mark.parametrize("api", ["converse", "invoke"])
SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:"
PROBE = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 1, "messages": [{"role": "user", "content": "."}]}
PROBE["system"] = [{"type": "text", "text": "You are Claude Code."}]


@pytest.fixture(autouse=True)
def dummy_keys(monkeypatch, tmp_path):
    aws.use_dummy_keys(monkeypatch, tmp_path)


@pytest.fixture
def signs(provider):
    return {"providers": {"bedrock": {"url": provider.url + "/base", "sign": "aws"}}}


@both_apis
async def test_a_request_is_signed_anew_after_every_edit(start, provider, signs, api):
    provider.script = stuck()
    rig = await start(**signs, model=f"{ARN}inference-profile/eu.{SONNET}", hard_limits=True, max_total_tokens=9000)
    await rig.agent(api, "/r/job", stream=True, headers=aws.CLIENT_SIGNATURE).until_stopped()
    assert b"[turnstop]" in provider.turns[-1].body and "%3Ainference-profile%2Feu." in provider.turns[-1].path
    assert f"/base/model/{SONNET.replace(':', '%3A')}/count-tokens" in [seen.path for seen in provider.requests]
    assert all(map(aws.is_signed, provider.requests))
    assert not aws.is_signed(provider.turns[0], aws.PROXY_KEYS | {"AWS_SECRET_ACCESS_KEY": "another"})


async def test_only_the_routes_that_may_use_a_held_key_are_signed(start, provider, signs):
    rig = await start(**signs)
    for path in ("/model/amazon.titan-embed-text-v2:0/invoke?b=1&a=2", "/guardrail/g/version/1/apply"):
        await rig.send(path, json={"inputText": "Hi"}, headers=aws.CLIENT_SIGNATURE)
    await rig.send("/inference-profiles", "GET", headers=aws.CLIENT_SIGNATURE)
    assert (list(map(aws.is_signed, provider.requests)), await rig.runs()) == ([True, True, False], [])
    assert (await rig.agent("converse", headers={"origin": "http://a.example"}).turn()).status == 403


async def test_a_signature_is_refused_or_replaced_by_a_held_key_and_a_bearer_key_passes(start, provider, monkeypatch):
    rig = await start(providers={})
    refused = await rig.agent("invoke", headers=aws.CLIENT_SIGNATURE).turn()
    assert (refused.status, "`sign: aws`" in refused.error, provider.requests) == (402, True, [])
    version = {"anthropic-version": "2023-06-01"}
    await rig.agent("invoke", headers=version | {"authorization": "Bearer own"}).turns(1)
    monkeypatch.setenv("HELD", "held")
    rig = await start(providers={"bedrock": {"url": provider.url, "api_key_env": "HELD"}})
    await rig.agent("invoke", headers=version | aws.CLIENT_SIGNATURE).turns(1)
    assert [seen.headers["authorization"] for seen in provider.turns] == ["Bearer own", "Bearer held"]
    assert "x-amz-security-token" not in provider.turns[1].headers


async def test_an_access_key_id_can_be_the_client_token(start, provider, signs):
    rig = await start(**signs, client_token="AKIDCLIENT")
    assert (await rig.agent("converse").turn()).status == 401
    await rig.agent("converse", headers=aws.CLIENT_SIGNATURE).turns(1)
    assert aws.is_signed(provider.turns[0])


async def test_credentials_are_renewed_while_other_turns_go_on(start, provider, signs, monkeypatch, tmp_path):
    aws.use_dummy_keys(monkeypatch, tmp_path, {})
    monkeypatch.setattr(signing, "_REUSED_SECONDS", 0)
    keys, program = tmp_path / "keys", tmp_path / "print_keys.py"
    program.write_text(
        f"import os, time\nopen('{tmp_path}/asked', 'w')\n"
        f"while not os.path.exists('{keys}'): time.sleep(0.01)\nprint(open('{keys}').read())"
    )
    (tmp_path / "AWS_CONFIG_FILE").write_text(f"[default]\ncredential_process = {sys.executable} {program}\n")

    def issue(key_id):  # they expire so soon that botocore renews them at each use
        soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        new = {"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": "dummy", "Expiration": soon}
        (tmp_path / "new").write_text(json.dumps(new))
        (tmp_path / "new").rename(keys)
        return {"AWS_ACCESS_KEY_ID": key_id, "AWS_SECRET_ACCESS_KEY": "dummy"}

    rig = await start(**signs)
    waiting = asyncio.create_task(rig.agent("converse").turns(1))
    try:
        await eventually((tmp_path / "asked").exists)
        await rig.agent("chat").turns(1)
        assert not waiting.done()
    finally:
        first = issue("FIRST")
    await waiting
    second = issue("SECOND")
    await rig.agent("converse").turns(1)
    assert aws.is_signed(provider.turns[1], first) and aws.is_signed(provider.turns[2], second)


async def test_missing_credentials_or_region_are_named(start, provider, signs, monkeypatch, tmp_path):
    aws.use_dummy_keys(monkeypatch, tmp_path, {})
    rig = await start(**signs)
    answer = await rig.agent("converse", "/r/job").turn()
    assert (answer.status, "no AWS credentials" in answer.error, provider.requests) == (502, True, [])
    assert (await rig.run("job"))["turns"] == 0
    aws.use_dummy_keys(monkeypatch, tmp_path)
    await rig.agent("converse").turns(1)
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(SetupError, match="AWS_REGION"):
        await start(**signs)


def test_the_default_url_is_in_the_proxys_region_and_none_is_guessed(monkeypatch):
    """Nothing is sent."""

    def chosen(path="/model/m/converse"):
        return Providers(Settings()).choose(UrlPrefix.parse(path), find_route("POST", path), {}).base

    assert chosen() == "https://bedrock-runtime.eu-west-1.amazonaws.com"
    for region in ("", "elsewhere.example/"):
        monkeypatch.setenv("AWS_REGION", region)
        with pytest.raises(ProxyError) as raised:
            chosen()
        assert "AWS_REGION" in raised.value.message


@both_apis
async def test_a_model_is_priced_by_the_id_profile_or_arn_in_the_path(start, provider, api):
    provider.script = lambda seen: Say("Hi", prompt=100_000, output=0, model="claude-sonnet-4-5-20250929")
    own = f"{ARN}application-inference-profile/priced"
    rig = await start(max_cost_usd=100, prices={own: {"input": 7, "output": 7}})
    costs = {f"global.{SONNET}": 0.3, f"{ARN}inference-profile/eu.{SONNET}": 0.33, "us.amazon.nova-pro-v1:0": 0.08}
    for model, cost in (costs | {own: 0.7}).items():
        answer = await rig.agent(api, model=model).turn()
        assert (await rig.run(answer.run))["cost_usd"] == pytest.approx(cost), model
    assert (await rig.agent(api, model=f"{ARN}application-inference-profile/unknown").turn()).reason == "unpriced"


async def test_claude_codes_probe_uses_no_turn_and_its_look_alikes_do(start, provider):
    rig = await start(max_turns=0)
    assert (await rig.send(f"/model/{SONNET}/invoke", json=PROBE)).status == 200
    question = [{"role": "user", "content": "Yes or no?"}]
    for change in ({"max_tokens": 2}, {"messages": question}, {"system": "Yes or no?"}, {"tools": [{"name": "ls"}]}):
        assert (await rig.send(f"/model/{SONNET}/invoke", json=PROBE | change)).reason == "max_turns"
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("model", "beside"), [(f"us.{SONNET}", True), ("us.meta.llama4-scout-17b-v1:0", False)])
async def test_a_note_goes_inside_the_result_unless_the_model_takes_it_beside(start, provider, model, beside):
    provider.script = stuck()
    await (await start()).agent("converse", model=model).turns(4)
    blocks = provider.turns[-1].json["messages"][-1]["content"]
    assert len(blocks) == 1 + beside
    assert (blocks if beside else blocks[0]["toolResult"]["content"])[1]["text"].startswith("[turnstop]")


@streamed_or_not
@pytest.mark.parametrize(
    ("shape", "model"), [("converse", "amazon.nova-pro-v1:0"), ("chat", "openai.gpt-oss-120b-1:0")]
)
async def test_a_loop_in_another_vendors_invoke_body_is_stopped(start, provider, shape, model, stream):
    say = Say(calls=[("ls", {})], usage=False)
    counts = {"x-amzn-bedrock-input-token-count": "70", "x-amzn-bedrock-output-token-count": "7"}

    def events():
        data = b"".join(reply_events(shape, say))
        *early, last = aws.events_in(data) if shape == "converse" else Answer(200, {}, data).events
        metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 70, "outputTokenCount": 7}}
        return web.Response(body=b"".join(map(aws.chunk, [*early, last | metrics])), content_type=aws.EVENT_STREAM)

    provider.script = lambda seen: events() if stream else web.json_response(reply_json(shape, say), headers=counts)
    rig = await start()
    agent, url = rig.agent(shape), URL(rig.url + path_of("invoke", stream, model), encoded=True)
    agent.request = lambda: rig.http.post(url, json=agent.body())
    assert "max_consecutive_identical_tool_calls" in (await agent.until_stopped()).error
    [run] = await rig.runs()
    assert (run["tokens"]["total"], provider.turns[-1].body.count(b"[turnstop]")) == (6 * 77, 1)


@streamed_or_not
async def test_a_loop_in_mistrals_messages_is_steered_inside_the_result_and_stopped(start, provider, stream):
    """Its choices have `message` and `stop_reason`, also in a stream, and it takes no user message after a tool's."""

    def mistral(seen):
        call = {"id": f"call{len(provider.turns):05}", "function": {"name": "ls", "arguments": "{}"}}
        choice = {"index": 0, "message": {"role": "assistant", "tool_calls": [call]}, "stop_reason": "tool_calls"}
        return vendors_reply({"choices": [choice]}, stream)

    provider.script, rig = mistral, await start()
    agent, url = rig.agent("chat"), rig.url + path_of("invoke", stream, "mistral.mistral-large-2407-v1:0")
    agent.request = lambda: rig.http.post(url, json={"messages": agent.history, "tools": TOOLS["chat"]})
    assert "max_consecutive_identical_tool_calls" in (await agent.until_stopped()).error
    assert [message["role"] for message in provider.turns[-1].json["messages"] if "[turnstop]" in str(message)] == [
        "tool"
    ]
    assert [(run["turns"], run["estimated_turns"]) for run in await rig.runs()] == [(6, 0)]


def vendors_reply(body, stream, output=7):
    if stream:
        metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 70, "outputTokenCount": output}}
        return web.Response(body=aws.chunk(body | metrics), content_type=aws.EVENT_STREAM)
    counts = {"x-amzn-bedrock-input-token-count": "70", "x-amzn-bedrock-output-token-count": str(output)}
    return web.json_response(body, headers=counts)


# A model, its request, the place of its cap, and its reply at that cap.
VENDORS = [
    ("us.meta.llama3-3-70b-instruct-v1:0", {"prompt": "Hi"}, ["max_gen_len"], {"stop_reason": "length"}),
    (
        "amazon.titan-text-express-v1",
        {"inputText": "Hi"},
        ["textGenerationConfig", "maxTokenCount"],
        {"results": [{"outputText": "Lo", "completionReason": "LENGTH"}]},
    ),
    ("mistral.mistral-7b-instruct-v0:2", {"prompt": "Hi"}, ["max_tokens"], {"outputs": [{"stop_reason": "length"}]}),
    (
        "mistral.mistral-large-2407-v1:0",
        {"messages": [{"role": "user", "content": "Hi"}]},
        ["max_tokens"],
        {"choices": [{"message": {"content": "Lo"}, "stop_reason": "length"}]},
    ),
    ("cohere.command-r-v1:0", {"message": "Hi"}, ["max_tokens"], {"text": "Lo", "finish_reason": "MAX_TOKENS"}),
]


@streamed_or_not
@pytest.mark.parametrize("asked", [None, 4000])
@pytest.mark.parametrize(("model", "body", "place", "reply"), VENDORS, ids=[vendor[0] for vendor in VENDORS])
async def test_hard_limits_cap_other_vendors_bodies(start, provider, model, body, place, reply, asked, stream):
    provider.script = lambda seen: vendors_reply(reply, stream, reduce(getitem, place, seen.json))
    rig = await start(hard_limits=True, max_total_tokens=1000)
    own = reduce(lambda value, key: {key: value}, reversed(place), asked) if asked else {}
    answer = await rig.send("/r/job" + path_of("invoke", stream, model), json=body | own)
    assert "max_total_tokens reached, and a reply cut short" in answer.error
    assert 800 < (await rig.run("job"))["tokens"]["total"] <= 1000


@pytest.mark.parametrize(("model", "body"), [vendor[:2] for vendor in VENDORS[:3]])
async def test_a_vendor_that_rejects_an_added_cap_gets_the_request_as_it_came(start, provider, model, body):
    refusal = Say("Malformed input request: 2 schema violations found", status=400)
    provider.script = lambda seen: vendors_reply({"generation": "Lo"}, False) if seen.json == body else refusal
    rig = await start(hard_limits=True, max_total_tokens=4000)
    assert ((await rig.send(path_of("invoke", model=model), json=body)).ok, len(provider.turns)) == (True, 2)


async def test_a_socket_to_a_provider_that_is_signed_for_is_sent_to_http(start, provider, signs):
    rig = await start(**signs)
    with pytest.raises(WSServerHandshakeError) as raised:
        await rig.http.ws_connect(f"{rig.url}/p/bedrock/openai/v1/responses")
    assert (raised.value.status, provider.requests) == (426, [])
    await rig.agent("responses", "/p/bedrock/openai").turns(1)
    assert aws.is_signed(provider.turns[0])


@pytest.mark.parametrize(
    ("host", "service"),
    [("bedrock-mantle.us-west-2.api.aws", "bedrock-mantle"), ("bedrock-runtime.us-west-2.amazonaws.com", "bedrock")],
)
async def test_a_signature_names_the_region_and_service_of_its_host(host, service):
    """Nothing is sent."""
    url = f"https://{host}/v1/responses"
    headers = await signing.AwsSigner("own", url).signed("POST", URL(url), CIMultiDict(), b"{}")
    assert f"/us-west-2/{service}/aws4_request" in headers["authorization"]


async def test_an_unknown_body_that_quotes_the_last_reply_joins_its_run(start, provider):
    said = "First I will read the file, and then I will run all of the tests again."
    counts = {"x-amzn-bedrock-input-token-count": "70", "x-amzn-bedrock-output-token-count": "7"}
    provider.script = lambda seen: web.json_response({"outputs": [{"text": said}]}, headers=counts)
    rig, runs = await start(), []
    for prompt in ("Fix the bug.", f"Fix the bug. {said} Go on.", "Another task."):
        runs.append((await rig.send("/model/mistral.mistral-large-2402-v1:0/invoke", json={"prompt": prompt})).run)
    assert runs[0] == runs[1] != runs[2]


def lengths(total, headers):
    return aws.checked(total.to_bytes(4) + headers.to_bytes(4))


@both_apis
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda frame: frame[:-1] + bytes([frame[-1] ^ 1]), "bad checksum"),
        (lambda frame: b"\x01" + frame[1:], "bad checksum"),
        (lambda frame: lengths(2**32 - 1, 0), "absurd length"),
        (lambda frame: lengths(0, 0), "absurd length"),
        (lambda frame: lengths(100, 90), "absurd length"),
        (lambda frame: frame[:20], "middle of a frame"),
    ],
)
async def test_a_corrupt_frame_gives_a_clear_error_and_the_turn_is_charged(start, provider, api, spoil, cause):
    *sound, spoilt = reply_events(api, Say("Some words came first."))[:4]
    provider.script = lambda seen: web.Response(body=b"".join([*sound, spoil(spoilt)]), content_type=aws.EVENT_STREAM)
    rig = await start()
    answer = await rig.agent(api, stream=True).turn()
    assert answer.error.startswith("turnstop: the provider's reply is corrupt") and cause in answer.error
    [turn] = rig.logged("turn")
    assert (turn["outcome"], turn["estimated"], turn["tokens"]["output"] > 0) == ("incomplete", True, True)


@both_apis
async def test_bedrocks_own_exception_passes_and_costs_nothing(start, provider, api):
    throttled = aws.frame("throttlingException", {"message": "Too many requests"}, "exception")
    provider.script = lambda seen: web.Response(body=throttled, content_type=aws.EVENT_STREAM)
    rig = await start()
    assert (await rig.agent(api, "/r/job", stream=True).turn()).body == throttled
    assert (await rig.run("job"))["turns"] == 0


async def test_a_stored_prompt_which_takes_no_cap_is_sent_again_without_one(start, provider):
    conflict = Say("Conflict encountered with a field defined in the prompt resource", status=400)
    provider.script = lambda seen: conflict if "inferenceConfig" in seen.json else Say("Hi")
    rig = await start(hard_limits=True, max_total_tokens=100_000)
    await rig.agent("converse", model=f"{ARN}prompt/ABCDEFGHIJ:1", tools=False).turns(1)
    assert len(provider.turns) == 2


async def test_words_that_are_marked_for_a_guardrail_are_a_prompt_like_any_other(start, provider):
    agent = (await start(max_turns=1, final_answer=True)).agent("converse")
    agent.history[0]["content"] = [{"guardContent": {"text": {"text": "Fix the bug."}}}]
    await agent.turns(1)
    assert provider.turns[0].json["messages"][0]["content"][-1].get("text", "").startswith("[turnstop]")
