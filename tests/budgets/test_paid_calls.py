"""Embeddings, images, audio and video are reserved and charged in dollars, and use nothing else of a run."""

import asyncio
import gzip
import json

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given, strategies

from tests.support.paid import REPLIES, SOUND, PaidHost, wav
from tests.support.provider import Say
from tests.support.rig import as_process, eventually
from tests.support.sockets import SocketAgent, SocketProvider
from turnstop.apis.paid.form import Form
from turnstop.apis.paid.reply import PaidReader
from turnstop.errors import SetupError
from turnstop.model import Usage, Work
from turnstop.server.paid import upload

ARN = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/abc"
FEES = ["rerank-v3.5", "dall-e-3", "sora-2", "imagen-4", "veo-3", "amazon.nova-canvas-v1:0"]
PRICES = {model: {"per_request": 0.3} for model in FEES} | {ARN: {"input": 0.5, "output": 0}}
EMBED = "/v1/embeddings", {"model": "text-embedding-3-small", "input": ["Hi."]}
DRAW = "/v1/images/generations", {"model": "dall-e-3", "prompt": "A cat."}
PAINT = "/v1/images/generations", {"model": "gpt-image-1", "prompt": "A cat."}
CONTENT = {"parts": [{"text": "Hi."}]}
CALLS = [
    ("embedding", *EMBED, 0.02),
    ("embedding", "/openai/deployments/text-embedding-3-large/embeddings", {"input": [[1, 2]]}, 0.13),
    ("embedding", "/v1beta/models/gemini-embedding-001:batchEmbedContents", {"requests": [{"content": CONTENT}]}, 0.15),
    ("embedding", "/v1/projects/p/locations/l/publishers/google/models/gemini-embedding-001:predict", {}, 0.15),
    ("embedding", "/model/amazon.titan-embed-text-v2%3A0/invoke", {"inputText": "Hi."}, 0.02),
    ("embedding", f"/model/{ARN.replace('/', '%2F')}/invoke", {"inputText": "Hi."}, 0.5),
    ("rerank", "/v2/rerank", {"model": "rerank-v3.5", "query": "a", "documents": ["b"]}, 0.6),
    ("image", *PAINT, 0.1605),
    ("image", PAINT[0], PAINT[1] | {"model": "gpt-image-1.5", "stream": True}, 0.1285),
    ("image", DRAW[0], DRAW[1] | {"n": 2}, 0.6),
    ("image", "/v1beta/models/imagen-4:predict", {"instances": [{}], "parameters": {"sampleCount": 3}}, 0.9),
    ("image", "/model/amazon.nova-canvas-v1:0/invoke", {"taskType": "TEXT_IMAGE"}, 0.3),
    ("speech", "/v1/audio/speech", {"model": "tts-1", "input": "é" * 4000}, 0.06),
    ("transcription", "/v1/audio/transcriptions", [("file", b"ID3"), ("model", "whisper-1")], 0.06),
    ("transcription", "/v1/audio/translations", [("model", "whisper-1"), ("file", wav(60))], 0.006),
    ("video", "/v1/videos", [("prompt", "A cat."), ("input_reference", b"PNG")], 0.3),
    ("video", "/v1beta/models/veo-3:predictLongRunning", {"instances": [{"prompt": "A cat."}]}, 0.3),
    ("warm_up", "/v1beta/cachedContents", {"model": "models/gemini-2.5-flash", "contents": [CONTENT]}, 0.3),
]


@pytest.fixture
def host():
    return PaidHost()


@pytest.fixture
def paying(behind, host):
    return lambda **settings: behind(host.handle, prices=PRICES, **settings)


def form_of(fields):
    form = aiohttp.FormData()
    for name, value in fields:
        form.add_field(name, value, filename="a.bin" if isinstance(value, bytes) else None)
    return form


def call(rig, path, body, at="", **options):
    return rig.send(at + path, **({"json": body} if isinstance(body, dict) else {"data": form_of(body)}), **options)


async def spent(rig):
    return sum(row["cost_usd"] for row in (await rig.control("GET", "/report"))["rows"])


async def test_each_kind_is_charged_everywhere_and_uses_no_turn_or_token(paying, host):
    rig = await paying(max_turns=0, max_total_tokens=0, max_cost_usd=10, teams={"ads": {"window_max_cost_usd": 10}})
    for kind, path, body, dollars in CALLS:
        assert (await call(rig, path, body, "/t/ads/s/day/r/job")).status == 200, path
        event = rig.logged("paid_call")[-1]
        assert (event["api"], event["cost_usd"]) == (kind, pytest.approx(dollars, rel=0.001)), path
        assert not isinstance(body, dict) or json.loads(host.requests[-1][2]) == body
    total, run = pytest.approx(sum(each[-1] for each in CALLS), rel=0.001), await rig.run(event["run"])
    assert (run["cost_usd"], run["turns"], run["tokens"]["total"], rig.logged("turn")) == (total, 0, 0, [])
    assert (await rig.control("GET", f"/sessions/{event['session']}"))["cost_usd"] == total
    [row] = (await rig.control("GET", "/report"))["rows"]
    assert (row["cost_usd"], row["paid_calls"], row["turns"]) == (total, len(CALLS), 0)
    assert await rig.metric("cost_usd_total", team="ads") == total
    assert await rig.metric("paid_calls_total") == len(CALLS)
    assert 10 * await rig.metric("team_budget_used_ratio") == total


@pytest.mark.parametrize("reason", ["operator", "window_max_cost_usd"])
async def test_each_kind_is_refused_by_a_stop_or_a_spent_budget(paying, host, reason):
    rig = await paying(window_max_cost_usd=5 * (reason == "operator"))
    if reason == "operator":
        await rig.control("POST", "/stop")
    for _, path, body, _ in CALLS:
        assert (await call(rig, path, body)).reason == reason, path
    assert host.requests == []


async def test_what_is_free_passes_a_spent_budget(paying):
    rig = await paying(window_max_cost_usd=0)
    for path in ("/v1/moderations", "/v1/responses/input_tokens", "/api/embed"):
        assert (await call(rig, path, {"model": "m", "input": "Hi."})).status == 200


async def test_replies_pass_unchanged(paying):
    rig = await paying()
    assert (await call(rig, "/v1/audio/speech", {"model": "tts-1", "input": "Hi."})).body == SOUND
    assert (await call(rig, *PAINT)).body == json.dumps(REPLIES["/images/generations"]).encode()


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"max_cost_usd": 1}, {"at": "/r/job"}),
        ({"session_max_cost_usd": 1}, {"at": "/s/day"}),
        ({"session_max_cost_usd": 1}, {"headers": {"x-claude-code-session-id": "one"}}),
        ({"teams": {"ads": {"window_max_cost_usd": 1}}}, {"at": "/t/ads"}),
        ({"budgets": {"each": {"per": "user", "cost_usd": 1}}}, {"headers": {"x-turnstop-user": "ann"}}),
    ],
)
async def test_parallel_calls_do_not_pass_a_limit(paying, host, settings, options):
    rig = await paying(**settings)
    host.open.clear()
    calls = asyncio.gather(*(call(rig, *DRAW, **options) for _ in range(12)))
    await eventually(lambda: len(host.requests) == 3)
    host.open.set()
    refused = [answer for answer in await calls if answer.status != 200]
    assert (len(refused), len(host.requests), await spent(rig)) == (9, 3, pytest.approx(0.9))
    assert "may need $0.30" in refused[0].error and "To go on: turnstop resume" in refused[0].error


@pytest.mark.parametrize(("hard", "reason"), [(False, None), (True, "max_cost_usd")])
async def test_only_a_hard_limit_needs_room_for_the_worst_case(paying, hard, reason):
    assert (await call(await paying(max_cost_usd=0.2, hard_limits=hard), *PAINT, "/r/job")).reason == reason


async def test_a_snapshot_has_its_models_price_and_another_version_has_none(paying):
    rig, speak = await paying(max_cost_usd=5), {"model": "gpt-4o-mini-tts-2025-12-15", "input": "Hi."}
    assert (await call(rig, "/v1/audio/speech", speak)).status == 200
    assert (await call(rig, PAINT[0], PAINT[1] | {"model": "gpt-image-9"})).reason == "unpriced"


async def test_a_turn_that_costs_only_a_fee_is_not_free(start):
    rig = await start(max_cost_usd=0.7, prices=PRICES)
    reasons = [(await rig.agent(at="/r/job", model="sora-2").turn()).reason for _ in range(3)]
    assert reasons == [None, None, "max_cost_usd"]


async def test_many_calls_in_flight_are_all_released(paying, host, store):
    rig = await paying(store=store, window_max_cost_usd=6.1)
    host.open.clear()
    calls = asyncio.gather(*(call(rig, *DRAW) for _ in range(24)))
    await eventually(lambda: len(host.requests) == 20)
    host.open.set()
    assert [answer.status for answer in await calls].count(200) == 20
    assert await rig.metric("window_budget_used_ratio") == pytest.approx(6 / 6.1)


async def test_a_call_joins_its_sessions_run_until_a_new_prompt_may_come(start, provider, clock):
    provider.script = lambda seen: Say(calls=[("ls", {})])
    rig = await start(max_cost_usd=0.7, prices=PRICES)
    await rig.agent(at="/s/day").turn()
    assert [(await call(rig, *DRAW, "/s/day")).reason for _ in range(3)] == [None, None, "max_cost_usd"]
    [run] = await rig.runs()
    await rig.control("POST", f"/runs/{run['id']}/stop")
    clock.skip(120)
    assert (await call(rig, *EMBED, "/s/day")).reason == "operator"
    assert (await call(rig, *EMBED, "/s/other")).status == 200


async def test_an_unnamed_call_is_a_run_of_its_own_that_is_not_stored(paying):
    rig = await paying(max_cost_usd=0.5)
    assert [(await call(rig, *DRAW)).status for _ in range(3)] == [200] * 3
    assert ((await call(rig, DRAW[0], DRAW[1] | {"n": 2})).reason, await rig.runs()) == ("max_cost_usd", [])


@pytest.mark.parametrize(("path", "entry"), [(DRAW[0], "{per_request: "), (EMBED[0], "{input: ")])
async def test_no_price_is_refused_under_a_dollar_limit_with_the_entry(paying, path, entry):
    answer = await call(await paying(window_max_cost_usd=5), path, {"model": "mystery"})
    assert (answer.reason, f'prices: {{"mystery": {entry}' in answer.error) == ("unpriced", True)
    assert (await call(rig := await paying(), path, {"model": "mystery"})).status == 200
    assert [row["unpriced_turns"] for row in (await rig.control("GET", "/report"))["rows"]] == [1]


async def test_a_price_by_the_token_is_none_for_a_video(paying):
    assert (await call(await paying(max_cost_usd=5), "/v1/videos", {"model": "gpt-4o"})).reason == "unpriced"


@pytest.mark.parametrize("entry", [{}, {"input": 1}, {"input": 1, "per_request": 1}, {"per_request": -1}])
async def test_half_an_entry_is_an_error(start, entry):
    with pytest.raises(SetupError, match=r"prices\.m"):
        await start(prices={"m": entry})


async def test_observe_counts_and_refuses_nothing(paying):
    rig = await paying(mode="observe", window_max_cost_usd=0.4)
    assert [(await call(rig, *DRAW)).status for _ in range(4)] == [200] * 4
    assert ([stop["mode"] for stop in rig.logged("stop")], await spent(rig)) == (["observe"], pytest.approx(1.2))


async def test_a_rate_of_dollars_delays_a_call_and_one_of_turns_does_not(paying, host, clock):
    clock.skip(60 - clock() % 60)
    rig = await paying(budgets={"burst": {"period": "1m", "cost_usd": 0.5, "turns": 0}})
    assert [(await call(rig, *DRAW)).status for _ in range(2)] == [200] * 2
    third = asyncio.create_task(call(rig, *DRAW))
    await rig.catch_up()
    assert len(host.requests) == 2
    clock.skip(60)
    assert (await third).status == 200


async def test_a_providers_error_costs_nothing(behind):
    async def handler(request):
        return web.json_response({"error": {"message": "No."}}, status=400)

    rig = await behind(handler, prices=PRICES, window_max_cost_usd=0.4)
    assert [(await call(rig, *DRAW)).error for _ in range(3)] == ["No."] * 3
    assert ({event["outcome"] for event in rig.logged("paid_call")}, await spent(rig)) == ({"provider_error"}, 0)


@pytest.mark.parametrize(("limit", "dollars"), [(5, 0.1605), ("off", 0.0422)])
async def test_a_client_that_leaves_is_charged(paying, host, limit, dollars):
    rig = await paying(window_max_cost_usd=limit)
    host.open.clear()
    leaving = asyncio.create_task(call(rig, *PAINT))
    await eventually(lambda: host.requests)
    leaving.cancel()
    await rig.catch_up()
    host.open.set()
    await eventually(lambda: rig.logged("paid_call"))
    assert await spent(rig) == pytest.approx(dollars, abs=0.0001)


async def test_a_killed_proxys_calls_are_charged(start, host, aiohttp_raw_server, sqlite, tmp_path, clock):
    settings = {"store": sqlite, "prices": PRICES, "session_max_cost_usd": 1, "window_max_cost_usd": 2}
    host.open.clear()
    async with as_process(str((await aiohttp_raw_server(host.handle)).make_url("")), tmp_path, **settings) as doomed:
        calls = asyncio.gather(*(call(doomed, *DRAW, "/s/day") for _ in range(3)), return_exceptions=True)
        await eventually(lambda: len(host.requests) == 3)
        doomed.process.kill()
        await calls
    clock.skip(30)
    rig = await start(**settings)
    assert (await call(rig, *DRAW, "/s/day")).reason == "session_max_cost_usd"
    assert await rig.metric("window_budget_used_ratio") == pytest.approx(0.45)
    assert await spent(rig) == pytest.approx(0.9)


async def test_the_held_key_goes_on_paid_calls_and_on_the_fetch_of_a_video(start, provider, monkeypatch):
    monkeypatch.setenv("HELD", "held-key")
    rig = await start(providers={"openai": {"url": provider.url, "api_key_env": "HELD"}})
    for path in (DRAW[0], "/v1/audio/speech", "/v1/videos", "/p/openai/v1/files/images/edits"):
        await call(rig, path, DRAW[1])
    for path in ("/v1/videos/video_1/content", "/v1/videos"):
        await rig.send(path, "GET")
    assert ["authorization" in seen.headers for seen in provider.requests] == [True, True, True, False, True, False]


async def test_models_binds_paid_calls(paying):
    rig = await paying(models=["text-embedding-*"])
    assert [(await call(rig, *each)).reason for each in (EMBED, DRAW)] == [None, "model"]


async def test_a_compressed_request_is_read(paying):
    packed = gzip.compress(json.dumps(DRAW[1]).encode())
    await (rig := await paying()).send(DRAW[0], data=packed, headers={"content-encoding": "gzip"})
    assert await spent(rig) == pytest.approx(0.3)


async def test_an_upload_goes_on_before_it_has_ended_and_its_last_fields_count(behind):
    arrived, part = asyncio.Event(), b'--b\r\nContent-Disposition: form-data; name="%b\r\n\r\n%b\r\n'

    async def handler(request):
        arrived.set()
        return web.json_response({"size": len(await request.content.read())})

    async def pieces():
        yield (start := part % (b'model"', b"dall-e-3") + part % (b'image"; filename="a"', bytes(5000)))
        await arrived.wait()
        yield (end := part % (b'n"', b"3") + b"--b--\r\n")
        sizes.append(len(start + end))

    rig, sizes = await behind(handler, prices=PRICES), []
    sending = rig.send("/v1/images/edits", data=pieces(), headers={"content-type": "multipart/form-data; boundary=b"})
    assert [json.loads((await asyncio.wait_for(sending, 5)).body)["size"]] == sizes
    assert await spent(rig) == pytest.approx(0.9)


async def test_a_second_model_after_the_file_never_reaches_the_provider(paying, host):
    fields = [("model", "whisper-1"), ("file", bytes(2 << 20)), ("model", "dearer")]
    answer = await call(await paying(max_cost_usd=1), "/v1/audio/transcriptions", fields)
    assert (answer.status, answer.error, host.requests) == (400, "turnstop: the form names two models", [])


async def test_a_file_before_the_model_waits_on_disk(paying, host, monkeypatch):
    monkeypatch.setattr(upload, "_IN_MEMORY_BYTES", 1000)
    rig, sound = await paying(max_cost_usd=1), wav(100)
    assert (await call(rig, "/v1/audio/translations", [("file", sound), ("model", "whisper-1")])).status == 200
    assert (sound in host.requests[0][2], await spent(rig)) == (True, pytest.approx(0.01, rel=0.001))


@given(strategies.integers(1, 9000), strategies.binary(max_size=50), strategies.integers(0, 200))
def test_forms_and_replies_read_the_same_however_they_are_split(step, noise, times):
    part = b'--b0\r\nContent-Disposition: form-data; name="%b\r\n\r\n%b\r\n'
    body = part % (b'n"', b"2") + part % (b'f"; filename="f"', noise.hex().encode() * times) + part % (b'model"', b"m")
    reply = json.dumps({"a": noise.hex() * times, "usage": {"total_tokens": 7}, "b": "é" * 20 * times}).encode()
    form, reader = Form(b"b0"), PaidReader()
    for whole, feed in ((body + b"--b0--", form.feed), (reply, reader.read_text_events)):
        for at in range(0, len(whole), step):
            feed(whole[at : at + step])
    form.feed(b"")
    assert (form.fields, form.files) == ({"n": "2", "model": "m"}, 1)
    assert reader.work(Work(Usage(1, 0))).usage[:2] == (7, 0)


@pytest.mark.parametrize("usage", [{"prompt_tokens": -5}, {"prompt_tokens": 10**15}, {"prompt_tokens": 0}, "x", None])
async def test_absurd_usage_is_estimated_and_marked(behind, usage):
    async def handler(request):
        return web.json_response({"usage": usage})

    await call(rig := await behind(handler), EMBED[0], EMBED[1] | {"input": "word " * 8000})
    assert [(each["estimated"], each["cost_usd"]) for each in rig.logged("paid_call")] == [(True, 0.0002)]


async def warm_up(rig, **fields):
    async with rig.http.ws_connect(f"{rig.url}/r/job/v1/responses") as socket:
        return (await SocketAgent(socket).exchange(input=[], **fields)).get("error", {}).get("message")


@pytest.mark.parametrize("options", [{"prewarm": True}, {}], ids=["asked", "found"])
async def test_warm_ups_that_are_billed_are_charged_and_refused(behind, options):
    host = SocketProvider()
    host.warm_up = lambda message: Say(prompt=400_000, output=0)
    rig = await behind(host.handle, max_cost_usd=2)
    errors = [await warm_up(rig, generate=False, prompt_cache_options=options) for _ in range(3)]
    assert (errors[:2], "max_cost_usd" in errors[2], len(host.messages)) == ([None, None], True, 2)
    run = await rig.run("job")
    assert (run["cost_usd"], run["turns"], run["tokens"]["total"]) == (2, 0, 0)


async def test_a_turn_must_pay_for_what_a_warm_up_has_put_in_its_prompt(behind):
    rig = await behind((host := SocketProvider()).handle, max_cost_usd=0.2)
    async with rig.http.ws_connect(f"{rig.url}/v1/responses") as socket:
        agent = SocketAgent(socket)
        warmed = await agent.exchange(generate=False, input=[{"role": "user", "content": "word" * 100_000}])
        error = await agent.turn(previous_response_id=warmed["response"]["id"])
    assert ("max_cost_usd would be passed" in (error or ""), host.turns) == (True, [])


async def test_caches_of_stored_files_are_not_all_made_at_once(paying, host):
    rig, file = await paying(max_cost_usd=1), {"parts": [{"fileData": {"fileUri": "files/book"}}]}
    body = {"model": "models/gemini-2.5-flash", "contents": [file]}
    await asyncio.gather(*(call(rig, "/v1beta/cachedContents", body, "/r/job") for _ in range(12)))
    assert 0.8 < await spent(rig) < 1.3


async def test_a_warm_up_that_costs_nothing_passes_a_spent_budget(behind):
    host = SocketProvider()
    host.warm_up = lambda message: Say(prompt=0, output=0)
    rig = await behind(host.handle, max_cost_usd=0)
    assert ([await warm_up(rig, generate=False) for _ in range(2)], rig.logged("paid_call")) == ([None, None], [])
