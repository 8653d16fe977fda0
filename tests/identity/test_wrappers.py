"""Fields and wrappers that turnstop has no knowledge of. The limit holds through each."""

import base64
import html
import json
import random
import textwrap
import urllib.parse
import uuid

import pytest
from aiohttp import web

from tests.support.provider import Say, reply_events, reply_json
from tests.support.rig import every_api, streamed_or_not

STOPPED_AT_3 = [None] * 3 + ["max_turns"]
TEXTS = {
    "prose": "Draft {}: it's \"fine\" & <short>,\nbut the café's C:\\new\\table needs 5% more — or 😀.",
    "russian": "Черновик {}: мост проверяли дважды, но отчёты никто не читал.",
    "chinese": "第{}稿：委员会发现这座桥已经检查过两次，但是两份报告都没有人读过，所以必须重新检查一次。",  # noqa: RUF001
    "long": "Draft {0} of the report. " + "The bridge was inspected twice, and nobody read it. " * 300 + "End of {0}.",
}
WRAPPERS = {
    "json twice": lambda text: json.dumps({"state": json.dumps({"draft": text})}),
    "python": lambda text: repr([text]),
    "html": lambda text: f"<p>{html.escape(text)}</p>",
    "url": urllib.parse.quote,
    "block quote": lambda text: textwrap.indent(text, "> "),
    "refilled": lambda text: textwrap.fill(text, 30, break_long_words=False),
    "italics": lambda text: f"_{text}_",
    "curly quotes": lambda text: f"“{text}”",
    "guillemets": lambda text: f"«{text}»",
    "first 200": lambda text: text[:200] + "…",
    "last 200": lambda text: "..." + text[-200:],
    "amid a long prompt": lambda text: "Rules. " * 500 + text + " More rules." * 5000,
}
VALUES = {
    "uuid": lambda: str(uuid.uuid4()),
    "12 characters": lambda: "7" + uuid.uuid4().hex[:11],
    "letters": lambda: "".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=24)),
    "base64": lambda: base64.b64encode(random.randbytes(3000)).decode(),
    "short parts": lambda: ".".join(uuid.uuid4().hex[:8] for _ in range(3)),
    "other marks": lambda: f"v1~{uuid.uuid4().hex}|eu",
}


async def chain(rig, provider, text, send):
    """Each call is made from the reply before it. Gives the reasons of four."""
    provider.script = lambda seen: Say(text.format(len(provider.turns)))
    return [(await send(text.format(len(provider.turns))).ask()).reason for _ in range(4)]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("text", TEXTS)
async def test_a_wrapped_reply_is_a_quotation(start, provider, text, wrapper):
    rig, wrap = await start(max_turns=3), WRAPPERS[wrapper]
    reasons = await chain(rig, provider, TEXTS[text], lambda said: rig.agent(tools=False, prompt=f"Mend: {wrap(said)}"))
    assert reasons == STOPPED_AT_3


@pytest.mark.parametrize(
    ("api", "field"),
    [("responses", "input"), ("responses", "instructions"), ("messages", "system"), ("gemini", "systemInstruction")],
)
async def test_a_quotation_may_stand_in_the_system_prompt_or_a_plain_input(start, provider, api, field):
    rig = await start(max_turns=3)

    def send(said):
        return rig.agent(api, tools=False, **{field: {"parts": [{"text": said}]} if api == "gemini" else said})

    assert await chain(rig, provider, TEXTS["prose"], send) == STOPPED_AT_3


async def hand_back(rig, provider, make, give, take, api="chat", stream=False):
    """`give` makes a reply's fields of a value, and `take` puts it in the next request."""
    values = []

    def script(seen):
        values.append(make())
        say = Say(f"Step {len(values)}.")
        if not stream:
            return web.json_response(reply_json(api, say) | give(values[-1]))
        events = reply_events(api, say)
        at = next(at for at, event in enumerate(events) if b"Step" in event)
        events[at] = events[at].replace(b"data: {", f"data: {json.dumps(give(values[-1]))[:-1]}, ".encode())
        return web.Response(body=b"".join(events), content_type="text/event-stream")

    provider.script, reasons = script, []
    for number in range(4):
        agent = rig.agent(api, stream=stream, tools=False, prompt=f"Part {number}")
        if values:
            take(agent, values[-1])
        reasons.append((await agent.ask()).reason)
    return reasons


def in_a_field(agent, value):
    agent.extra = {"carry": [{"over": value}]}


def in_a_turn(agent, value):
    agent.say(f"(state: {value})", "assistant").say("Go on.")


def within_a_field(agent, value):
    agent.extra = {"carry": json.dumps({"over": value})}


@every_api
@streamed_or_not
async def test_a_value_in_a_new_field_links_on_every_api(start, provider, api, stream):
    rig = await start(max_turns=3)
    reasons = await hand_back(rig, provider, VALUES["uuid"], lambda value: {"x": value}, in_a_field, api, stream)
    assert reasons == STOPPED_AT_3


@pytest.mark.parametrize("take", [in_a_field, in_a_turn, within_a_field])
@pytest.mark.parametrize("kind", VALUES)
async def test_a_value_of_any_shape_links(start, provider, kind, take):
    rig = await start(max_turns=3)
    assert await hand_back(rig, provider, VALUES[kind], lambda value: {"x": value}, take) == STOPPED_AT_3


@pytest.mark.parametrize("name", ["metadata", "provider_fields"])
async def test_a_value_links_from_any_part_of_a_reply(start, provider, name):
    rig = await start(max_turns=3)
    reasons = await hand_back(rig, provider, VALUES["uuid"], lambda value: {name: {"state": value}}, in_a_field)
    assert reasons == STOPPED_AT_3
