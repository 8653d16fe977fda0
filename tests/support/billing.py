"""A provider that obeys output caps, counts prompts for free, and keeps the bill of what it has served."""

import asyncio
import base64
import itertools
import json
from dataclasses import dataclass

from aiohttp import web

from tests.support.provider import Provider, Say

MODEL = "billed"
PRICES = {MODEL: {"input": 4, "output": 20}}
PROMPT_FIELDS = ("messages", "input", "contents", "tools", "toolConfig")
COUNT_ROUTES = ("/count_tokens", "/input_tokens", ":countTokens", "/count-tokens")
CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens", "num_predict")
NESTED_CAPS = {"gemini": ("generationConfig", "maxOutputTokens"), "converse": ("inferenceConfig", "maxTokens")}
NESTED_CAPS |= {"ollama": ("options", "num_predict"), "interactions": ("generation_config", "max_output_tokens")}


def cap_field(api, tokens):
    """The fields by which a request asks for this cap."""
    if tokens is None:
        return {}
    if api in NESTED_CAPS:
        place, key = NESTED_CAPS[api]
        return {place: {key: tokens}}
    return {"max_output_tokens" if api == "responses" else "max_tokens": tokens}


def cap_of(seen):
    fields = seen.json.get(NESTED_CAPS[seen.api][0], {}) if seen.api in NESTED_CAPS else seen.json
    return next((fields[key] for key in CAP_FIELDS if key in fields), None)


@dataclass(frozen=True)
class Item:
    payer: str  # the request's header `x-payer`
    prompt: int
    output: int

    @property
    def tokens(self):
        return self.prompt + self.output

    @property
    def dollars(self):
        return (self.prompt * PRICES[MODEL]["input"] + self.output * PRICES[MODEL]["output"]) / 1e6


class BillingProvider(Provider):
    """`wants` gives the tokens that the model would write if it had no cap."""

    def __init__(self):
        super().__init__(self._answer)
        self.wants = lambda seen: 10
        self.bytes_per_token = 4
        self.shown = 0  # the part of the output that is text; the rest is reasoning that does not show
        self.gate = None  # an event that replies wait for
        self.delay = lambda: 0
        self.counts, self.bill = [], []
        self._numbers = itertools.count()

    def billed(self, unit, payer=""):
        return sum(getattr(item, unit) for item in self.bill if item.payer.startswith(payer))

    def prompt_of(self, request):
        return len(json.dumps([request.get(key) for key in PROMPT_FIELDS])) // self.bytes_per_token

    async def _handle(self, request):
        if not request.path.endswith(COUNT_ROUTES):
            return await super()._handle(request)
        self.counts.append(body := await request.json())
        if request.path.endswith("/count-tokens"):
            asked = body["input"].get("converse") or json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
            return web.json_response({"inputTokens": self.prompt_of(asked)})
        tokens = self.prompt_of(body.get("generateContentRequest", body))
        return web.json_response({"totalTokens" if ":" in request.path else "input_tokens": tokens})

    async def _answer(self, seen):
        wanted, cap = self.wants(seen), cap_of(seen)
        item = Item(
            seen.headers.get("x-payer", ""), self.prompt_of(seen.json), wanted if cap is None else min(wanted, cap)
        )
        self.bill.append(item)
        await asyncio.sleep(self.delay())
        calls = [("ls", {"page": next(self._numbers)})]
        text = "On." + "w" * int(self.shown * item.output * self.bytes_per_token)
        return Say(text, calls, item.prompt, item.output, capped=item.output < wanted, before=self.gate)
