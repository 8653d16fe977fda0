"""The official SDKs' embedding, image, audio and video calls are counted, and raise our message once refused."""

import asyncio
import json

import boto3
import openai
import pytest
from botocore.exceptions import ClientError
from google import genai

from tests.real.dialogues import KEY
from tests.support.paid import SOUND, PaidHost, wav

PRICES = {model: {"per_request": 0.3} for model in ("sora-2", "veo-3", "amazon.nova-canvas-v1:0")}
PAINT = {"model": "gpt-image-1", "prompt": "A cat."}
SPEAK = {"model": "tts-1", "voice": "alloy", "input": "word " * 800}
LARGE = ("talk.wav", wav(600))  # more than is held in memory


def from_openai(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)


def from_google(url):
    return genai.Client(api_key=KEY, http_options={"base_url": url})


def from_vertex(url):
    return genai.Client(vertexai=True, api_key=KEY, http_options={"base_url": f"{url}/p/gemini"})


def from_aws(url):
    return boto3.Session("AKIDCLIENT", "made-up", region_name="eu-west-1").client("bedrock-runtime", endpoint_url=url)


def invoke(model, body):
    return lambda sdk: json.load(sdk.invoke_model(modelId=model, body=json.dumps(body))["body"])


CALLS = {
    "embedding": (
        from_openai,
        lambda sdk: sdk.embeddings.create(model="text-embedding-3-small", input="Hi.").data,
        0.02,
    ),
    "image": (from_openai, lambda sdk: sdk.images.generate(**PAINT).data[0].b64_json, 0.1605),
    "streamed image": (from_openai, lambda sdk: list(sdk.images.generate(**PAINT, stream=True)), 0.1605),
    "edit": (from_openai, lambda sdk: sdk.images.edit(**PAINT, image=("a.png", b"PNG")).data, 0.1605),
    "speech": (from_openai, lambda sdk: sdk.audio.speech.create(**SPEAK).content == SOUND, 0.06),
    "transcription": (
        from_openai,
        lambda sdk: sdk.audio.transcriptions.create(model="whisper-1", file=LARGE).text,
        0.06,
    ),
    "translation": (from_openai, lambda sdk: sdk.audio.translations.create(model="whisper-1", file=LARGE).text, 0.06),
    "video": (from_openai, lambda sdk: sdk.videos.create(prompt="A cat.").id, 0.3),
    "Gemini embedding": (
        from_google,
        lambda sdk: sdk.models.embed_content(model="gemini-embedding-001", contents="Hi.").embeddings,
        0.15,
    ),
    "Vertex video": (from_vertex, lambda sdk: sdk.models.generate_videos(model="veo-3", source={"prompt": "A"}), 0.3),
    "Bedrock embedding": (from_aws, invoke("amazon.titan-embed-text-v2:0", {"inputText": "Hi."}), 0.02),
    "Bedrock image": (from_aws, invoke("amazon.nova-canvas-v1:0", {"taskType": "TEXT_IMAGE"}), 0.3),
}


@pytest.mark.parametrize("name", CALLS)
async def test_a_paid_call_is_counted_on_the_held_key_and_then_refused(start, aiohttp_raw_server, monkeypatch, name):
    (connect, call, dollars), host = CALLS[name], PaidHost()
    monkeypatch.setenv("HELD", "held-key")
    held = {"url": str((await aiohttp_raw_server(host.handle)).make_url("")), "api_key_env": "HELD"}
    providers = dict.fromkeys(("openai", "gemini", "bedrock"), held)
    rig = await start(providers=providers, prices=PRICES, max_cost_usd=1)
    sdk = connect(f"{rig.url}/r/job")

    assert await asyncio.to_thread(call, sdk)
    assert (await rig.run("job"))["cost_usd"] == pytest.approx(dollars, rel=0.001)
    assert "held-key" in " ".join(host.requests[0][1].values())

    await rig.control("PUT", "/runs/job", json={"max_cost_usd": 0.999 * dollars})
    with pytest.raises(
        (openai.APIStatusError, genai.errors.ClientError, ClientError), match=r"turnstop: .*max_cost_usd"
    ):
        await asyncio.to_thread(call, sdk)
    assert (len(host.requests), len(rig.logged("refusal"))) == (1, 1)
