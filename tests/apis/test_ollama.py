"""What is particular to Ollama's own API."""

import pytest
from aiohttp import web

from tests.support.provider import Say


async def test_a_model_costs_nothing_unless_it_is_given_a_price(start, provider):
    provider.script = lambda seen: Say("Hi", prompt=1000, output=0)
    rig = await start(max_cost_usd=1, prices={"priced": {"input": 1, "output": 1}})
    for model, cost in {"deepseek-r1": 0, "my-own:7b": 0, "priced": 0.001}.items():
        answer = await rig.agent("ollama", model=model).turn()
        assert (await rig.run(answer.run))["cost_usd"] == pytest.approx(cost)


async def test_loading_a_model_is_no_turn(start):
    rig = await start(max_turns=0)
    for path, key, asked in ("/api/chat", "messages", [{"content": "Hi"}]), ("/api/generate", "prompt", "Hi"):
        assert (await rig.send(path, json={"model": "m", key: asked[:0], "keep_alive": 0})).status == 200
        for spelling in (key, key.title()):
            assert (await rig.send(path, json={"model": "m", spelling: asked})).reason == "max_turns"


async def test_a_context_that_is_sent_back_continues_its_run(behind, clock):
    prompts = []

    async def generate(request):
        body = await request.json()
        prompts.append(body["prompt"])
        context = [*body["context"], len(prompts)]
        return web.json_response({"response": "Hm.", "done": True, "context": context, "eval_count": 1})

    rig, context = await behind(generate, max_turns=3, final_answer=True), []
    for number in range(3):
        answer = await rig.send("/api/generate", json={"model": "m", "prompt": f"Step {number}", "context": context})
        context = answer.events[0]["context"]
    assert ["[turnstop]" in prompt for prompt in prompts] == [False, False, True]
    assert (await rig.send("/api/generate", json={"model": "m", "prompt": "On", "context": context})).status == 402
    assert (await rig.send("/api/generate", json={"model": "m", "prompt": "New", "context": []})).status == 200


@pytest.mark.parametrize(("screens", "reason"), [("abcdefgh", None), ("a" * 8, "max_stale_turns")])
async def test_the_images_of_a_prompt_are_part_of_a_text_agents_result(behind, screens, reason):
    async def generate(request):
        context = [*(await request.json())["context"], 1]
        return web.json_response({"response": "Scroll down.", "done": True, "context": context, "eval_count": 1})

    rig, context = await behind(generate, max_stale_turns=1), []
    for screen in screens:
        body = {"model": "m", "prompt": "The screen is now:", "images": [screen * 64], "context": context}
        answer = await rig.send("/api/generate", json=body)
        context = answer.events[0].get("context", context)
    assert answer.reason == reason
