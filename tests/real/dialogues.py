"""A tool-using conversation through each official SDK, with its default retries."""

from dataclasses import dataclass, field

import anthropic
import httpx2
import openai
from google import genai

KEY = "dummy-key"
MODEL = "mock-model"
SDK_ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)


@dataclass
class Dialogue:
    """An agent's side of a conversation. It answers every tool call with "ok", and keeps what it was sent."""

    url: str
    stream: bool
    prompt: str = "List the files."
    history: list = field(default_factory=list)
    received: list = field(default_factory=list)  # The replies, or the events of streams, even of broken ones.
    requests: int = 0

    def was_sent(self, text):
        return any(text in item.model_dump_json(warnings=False) for item in self.received)

    async def _count(self, request):
        self.requests += 1

    def http_options(self):
        return {"event_hooks": {"request": [self._count]}, "trust_env": False}

    async def read(self, stream):
        async for event in stream:
            self.received.append(event)


class Chat(Dialogue):
    async def turn(self):
        tools = [{"type": "function", "function": {"name": "ls", "parameters": {"type": "object"}}}]
        messages = [{"role": "user", "content": self.prompt}, *self.history]
        request = {"model": MODEL, "messages": messages, "tools": tools}
        async with _openai(self) as client:
            if self.stream:
                async with client.chat.completions.stream(**request) as stream:
                    await self.read(stream)
                    reply = stream.current_completion_snapshot
            else:
                self.received.append(reply := await client.chat.completions.create(**request))
        message = reply.choices[0].message
        self.history.append(message.model_dump(exclude_none=True))
        self.history += [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in message.tool_calls or ()]


class Responses(Dialogue):
    async def turn(self):
        tools = [{"type": "function", "name": "ls", "parameters": {"type": "object"}}]
        items = [{"role": "user", "content": self.prompt}, *self.history]
        request = {"model": MODEL, "input": items, "tools": tools}
        async with _openai(self) as client:
            if self.stream:
                await self.read(await client.responses.create(**request, stream=True))
                reply = self.received[-1].response
            else:
                self.received.append(reply := await client.responses.create(**request))
        self.history += [item.model_dump(exclude_none=True) for item in reply.output]
        calls = [item for item in reply.output if item.type == "function_call"]
        self.history += [{"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in calls]


class Messages(Dialogue):
    async def turn(self):
        tools = [{"name": "ls", "input_schema": {"type": "object"}}]
        messages = [{"role": "user", "content": self.prompt}, *self.history]
        request = {"model": MODEL, "max_tokens": 100, "messages": messages, "tools": tools}
        http = anthropic.DefaultAsyncHttpxClient(**self.http_options())
        async with anthropic.AsyncAnthropic(base_url=self.url, api_key=KEY, http_client=http) as client:
            if self.stream:
                async with client.messages.stream(**request) as stream:
                    await self.read(stream)
                    reply = await stream.get_final_message()
            else:
                self.received.append(reply := await client.messages.create(**request))
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
        self.history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


class Gemini(Dialogue):
    async def turn(self):
        contents = [{"role": "user", "parts": [{"text": self.prompt}]}, *self.history]
        config = {"tools": [{"function_declarations": [{"name": "ls"}]}]}
        request = {"model": MODEL, "contents": contents, "config": config}
        start = len(self.received)
        async with httpx2.AsyncClient(**self.http_options(), timeout=None) as http:
            options = {"base_url": self.url, "httpx_async_client": http}
            client = genai.Client(api_key=KEY, vertexai=False, http_options=options)
            if self.stream:
                await self.read(await client.aio.models.generate_content_stream(**request))
            else:
                self.received.append(await client.aio.models.generate_content(**request))
        parts = [part for reply in self.received[start:] for part in reply.parts or ()]
        names = [part.function_call.name for part in parts if part.function_call]
        results = [{"function_response": {"name": name, "response": {"output": "ok"}}} for name in names]
        self.history += [{"role": "model", "parts": parts}, {"role": "user", "parts": results}]


def _openai(dialogue):
    http = openai.DefaultAsyncHttpxClient(**dialogue.http_options())
    return openai.AsyncOpenAI(base_url=f"{dialogue.url}/v1", api_key=KEY, http_client=http)


DIALOGUES = {"chat": Chat, "responses": Responses, "messages": Messages, "gemini": Gemini}
