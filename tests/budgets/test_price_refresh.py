"""`prices_url`."""

import asyncio
import threading
import time

import pytest
from aiohttp import web

from tests.support.rig import busy, eventually
from turnstop.prices import listed, prices_age, refresh


def feed(rate=7, **model):
    model = {"id": "brand-new", "match": {"equals": "brand-new"}, "prices": {"input_mtok": rate}} | model
    maker = {"id": "new", "name": "New", "api_pattern": "https://new", "model_match": {"starts_with": "brand"}}
    return [maker | {"models": [model]}]


@pytest.fixture
async def source(aiohttp_raw_server, monkeypatch):
    """Serves `source.reply`, and counts the requests."""

    async def handler(request):
        server.asked += 1
        reply = server.reply
        return web.Response(status=reply) if isinstance(reply, int) else web.json_response(reply)

    monkeypatch.setattr(listed, "in_force", listed.in_force)
    monkeypatch.setattr(refresh, "INTERVAL", 0.01)
    monkeypatch.setattr(refresh, "RETRY_INTERVAL", 0.01)
    server = await aiohttp_raw_server(handler)
    server.asked, server.reply, server.url = 0, feed(), f"http://127.0.0.1:{server.port}/prices?key=SECRET"
    yield server
    await eventually(lambda: not any(thread.name.startswith("genai_prices") for thread in threading.enumerate()))


async def cost_of_a_turn(rig, run, model):
    await rig.agent(at=f"/r/{run}", model=model).turns(1)
    return (await rig.run(run))["cost_usd"]


async def test_a_refresh_adds_prices_and_a_bad_one_keeps_them_and_is_said_once(source, start, provider, caplog):
    async def after(reply):
        source.reply, asked = reply, source.asked
        await eventually(lambda: source.asked >= asked + 2)

    provider.script = busy(prompt=1000, output=0)
    rig = await start(max_cost_usd=5)
    assert (await rig.agent(model="brand-new").turn()).reason == "unpriced"
    task = asyncio.create_task(refresh.keep_prices_fresh(source.url))
    try:
        await after(feed())
        assert prices_age(time.time()) < 60
        assert (await cost_of_a_turn(rig, "new", "brand-new"), await cost_of_a_turn(rig, "old", "gpt-4o")) == (
            0.007,
            0.0025,
        )
        bad_pattern = {"or": [{"contains": ""}, {"regex": "("}]}
        await after(500)
        kept = listed.in_force
        for reply in ("<html>", [], {}, [{}], feed(-1), feed(0), feed(1e9), feed(prices=[]), feed(match=bad_pattern)):
            await after(reply)
            assert listed.in_force is kept, reply
        [line] = [record.message for record in caplog.records if record.name == "turnstop"]
        assert "status 500" in line and "SECRET" not in line
        await after(feed(9))
        assert await cost_of_a_turn(rig, "dearer", "brand-new") == 0.009
    finally:
        task.cancel()


async def test_the_setting_starts_the_refresh(source, start, provider):
    provider.script = busy(prompt=1000, output=0)
    rig = await start(prices_url=source.url, max_cost_usd=5)
    await eventually(lambda: source.asked >= 2)
    assert await cost_of_a_turn(rig, "new", "brand-new") == 0.007
    assert await rig.metric("prices_age_seconds") < 60
