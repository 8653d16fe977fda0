"""The clients of Bedrock, Ollama and Interactions meet each limit, and give our message after one request."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

import anthropic
import boto3
import httpx2
import ollama
import pytest
from botocore.exceptions import ClientError
from google import genai

from tests.real.dialogues import KEY, Dialogue
from tests.support import aws
from tests.support.agent import TOOLS
from tests.support.agents import loopback_only
from tests.support.provider import Provider, Say
from tests.support.rig import Clock, busy, eventually, in_process, streamed_or_not, stuck
from turnstop.server.turn import admit

CLAUDE = "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"


class ErrorEvent(Exception):
    """google-genai yields an Interactions stream's error, and raises nothing."""


@dataclass
class Converse(Dialogue):
    client: object = None

    async def turn(self):
        await asyncio.to_thread(self._turn)

    def _turn(self):
        if not self.client:
            session = boto3.Session("AKIDCLIENT", "made-up", region_name="eu-west-1")
            self.client = session.client("bedrock-runtime", endpoint_url=self.url)
            self.client.meta.events.register("before-send", self._count_request)
        messages = [{"role": "user", "content": [{"text": self.prompt}]}, *self.history]
        request = {"modelId": CLAUDE, "messages": messages, "toolConfig": TOOLS["converse"]}
        if self.stream:
            events = self.client.converse_stream(**request)["stream"]
            parts = [part for event in events for part in event.values()]
            [use] = [part["start"]["toolUse"] for part in parts if "start" in part]
            given = "".join(part.get("delta", {}).get("toolUse", {}).get("input", "") for part in parts)
            use["input"] = json.loads(given)
        else:
            use = self.client.converse(**request)["output"]["message"]["content"][-1]["toolUse"]
        result = {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": "ok"}]}}
        self.history += [{"role": "assistant", "content": [{"toolUse": use}]}, {"role": "user", "content": [result]}]

    def _count_request(self, **_):
        self.requests += 1


class Invoke(Dialogue):
    async def turn(self):
        messages = [{"role": "user", "content": self.prompt}, *self.history]
        request = {"model": CLAUDE, "max_tokens": 100, "messages": messages, "tools": TOOLS["invoke"]}
        keys = {"aws_access_key": "AKIDCLIENT", "aws_secret_key": "made-up", "aws_region": "eu-west-1"}
        http = anthropic.DefaultAsyncHttpxClient(**self.http_options())
        async with anthropic.AsyncAnthropicBedrock(base_url=self.url, http_client=http, **keys) as client:
            if self.stream:
                async with client.messages.stream(**request) as stream:
                    reply = await stream.get_final_message()
            else:
                reply = await client.messages.create(**request)
        result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "ok"}
        self.history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


class Ollama(Dialogue):
    async def turn(self):
        messages = [{"role": "user", "content": self.prompt}, *self.history]
        async with ollama.AsyncClient(self.url, **self.http_options()) as client:
            reply = await client.chat("qwen3", messages, tools=TOOLS["ollama"], stream=self.stream)
            parts = [part async for part in reply] if self.stream else [reply]
        [message] = [part.message for part in parts if part.message.tool_calls]
        self.history += [message, {"role": "tool", "tool_name": "ls", "content": "ok"}]


class Interactions(Dialogue):
    """The provider keeps the history, as it does by default."""

    previous = None

    async def turn(self):
        request = {"model": "gemini-2.5-flash", "input": self.history or self.prompt, "tools": TOOLS["interactions"]}
        request |= {"previous_interaction_id": self.previous} if self.previous else {}
        async with httpx2.AsyncClient(**self.http_options(), timeout=None) as http:
            options = {"base_url": self.url, "httpx_async_client": http}
            client = genai.Client(api_key=KEY, vertexai=False, http_options=options)
            reply = await client.aio.interactions.create(**request, stream=self.stream)
            events = [event async for event in reply] if self.stream else []
        if events and events[-1].event_type == "error":
            raise ErrorEvent(events[-1].error.message)
        steps = [event.step for event in events if event.event_type == "step.start"] if events else reply.steps
        self.previous = (events[-1].interaction if events else reply).id
        self.history = [{"type": "function_result", "call_id": steps[-1].id, "name": "ls", "result": "ok"}]


ERRORS = {Converse: ClientError, Invoke: anthropic.APIError, Ollama: ollama.ResponseError, Interactions: Exception}
pytestmark = pytest.mark.parametrize("kind", ERRORS)


@pytest.fixture
def trial(monkeypatch, tmp_path, kind):
    aws.use_dummy_keys(monkeypatch, tmp_path)
    monkeypatch.setenv("no_proxy", "*")

    @contextlib.asynccontextmanager
    async def start(script, stream, **settings):
        with loopback_only():
            async with Provider(script) as provider:
                providers, clock = {"bedrock": {"url": provider.url, "sign": "aws"}}, Clock()
                async with in_process(provider.url, clock, providers=providers, **settings) as rig:
                    rig.provider, rig.clock = provider, clock
                    yield rig, kind(rig.url, stream)
        assert {aws.is_signed(seen) for seen in provider.turns} == {kind in (Converse, Invoke)}

    return start


async def assert_stopped(dialogue, setting):
    dialogue.requests = 0
    with pytest.raises(ERRORS[type(dialogue)], match=rf"turnstop: .*\b{setting}\b"):
        await dialogue.turn()
    assert dialogue.requests == 1


@streamed_or_not
@pytest.mark.parametrize(("setting", "value"), [("max_turns", 2), ("max_total_tokens", 220), ("max_duration", 60)])
async def test_a_budget_raises_without_a_retry(trial, stream, setting, value):
    async with trial(busy(cache_read=60), stream, **{setting: value}) as (rig, dialogue):
        await dialogue.turn()
        await dialogue.turn()
        rig.clock.skip(61)
        await assert_stopped(dialogue, setting)
    assert len(rig.provider.turns) == 2


async def test_a_deadline_in_mid_stream_reaches_the_client(trial):
    async with trial(lambda seen: Say("Thinking.", midway=asyncio.Event()), True, max_duration=1) as (_, dialogue):
        await assert_stopped(dialogue, "max_duration")


@streamed_or_not
async def test_identical_calls_are_steered_then_stopped(trial, kind, stream):
    async with trial(stuck(text="Looking."), stream) as (rig, dialogue):
        for _ in range(5):
            await dialogue.turn()
        await assert_stopped(dialogue, "max_consecutive_identical_tool_calls")
    later = [0, 0] if kind is Interactions else [1, 1]
    assert [seen.body.count(b"[turnstop]") for seen in rig.provider.turns] == [0, 0, 0, 1, *later]


async def test_keep_alives_in_a_pause_do_the_client_no_harm(trial, monkeypatch):
    monkeypatch.setattr(admit, "KEEP_ALIVE_SECONDS", 0.01)
    async with trial(busy(), True, max_turns=0, pause_for="5m") as (rig, dialogue):
        turn = asyncio.create_task(dialogue.turn())
        await eventually(lambda: rig.logged("pause"), 30)
        await asyncio.sleep(0.1)
        await rig.control("POST", f"/runs/{rig.logged('pause')[0]['run']}/resume", json={"turns": 1})
        await turn
    assert dialogue.requests == len(rig.provider.turns) == 1
