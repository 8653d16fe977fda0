"""The setting `models`."""

import pytest

from tests.support.rig import all_apis
from tests.support.sockets import SocketAgent, SocketProvider
from turnstop.errors import SetupError
from turnstop.settings.load import load_settings


@all_apis
async def test_any_other_model_is_refused_with_the_list(start, provider, api):
    rig = await start(models="small-*, medium")
    refusal = await rig.agent(api, "/r/job", model="large").turn()
    assert (refusal.status, refusal.reason, "small-*, medium" in refusal.error) == (403, "model", True)
    assert (provider.requests, [event["reason"] for event in rig.logged("refusal")]) == ([], ["model"])
    await rig.agent(api, "/r/job", model="small-2").turns(1)


async def test_the_top_level_a_team_and_its_kind_of_job_must_all_allow_it(start):
    teams = {"ads": {"models": ["a*", "x"]}, "ads.nightly": {"models": ["a1", "b"]}, "ads.free": {"models": "off"}}
    rig = await start(models=["a*", "b"], teams=teams)
    allowed = {"": "a1 a2 b", "/t/ads": "a1 a2", "/t/ads.nightly": "a1", "/t/ads.free": "a1 a2"}
    for at, models in allowed.items():
        assert [
            name for name in ("a1", "a2", "b", "x") if (await rig.agent(at=at, model=name).turn()).ok
        ] == models.split()


async def test_no_other_place_for_a_model_gets_around_the_list(start, provider):
    rig = await start(models=["small"])
    advisor = {"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "large"}]}
    asks = [
        ("/v1/chat/completions", {"models": ["small", "large"]}),
        ("/v1/messages", {"fallbacks": [{"model": "large"}]}),
        ("/v1/messages", advisor),
        ("/openai/deployments/large/chat/completions", {}),
        ("/v1/responses", {"model": None, "prompt": {"id": "stored"}}),
        ("/v1/responses", {"tools": [{"type": "image_generation", "model": "large"}]}),
        ("/v1/novel", {"model": "large"}),
        ("/v1/embeddings", {"model": "large", "input": "Hi."}),
    ]
    answers = [await rig.send(path, json={"model": "small", "messages": []} | fields) for path, fields in asks]
    assert ([answer.reason for answer in answers], provider.requests) == (["model"] * len(asks), [])
    await rig.agent("messages", model="small", fallbacks="default").turns(1)
    assert "fallbacks" not in provider.turns[0].json
    unnamed = {"model": "small", "input": "Hi.", "tools": [{"type": "image_generation"}]}
    assert (await rig.send("/v1/responses", json=unnamed)).ok


async def test_a_socket_is_refused_a_model_and_stays_open(behind):
    host = SocketProvider()
    rig = await behind(host.handle, models=["gpt-4o"])
    async with rig.http.ws_connect(f"{rig.url}/v1/responses") as socket:
        agent = SocketAgent(socket)
        assert [(await agent.exchange(model="large", generate=each))["status"] for each in (True, False)] == [403] * 2
        assert (await agent.turn(), len(host.messages)) == (None, 1)


def test_an_empty_list_is_an_error_and_not_every_model():
    with pytest.raises(SetupError, match="models: expected at least one"):
        load_settings({"models": []})
