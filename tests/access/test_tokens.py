"""A token that is wrong or withdrawn is not served on the proxy's key, and none of ours reaches a provider."""

from pathlib import Path

import aiohttp
import pytest

from tests.access.support import HELD, bearer, holding, issue, teams_in
from tests.support.rig import TOKEN
from tests.support.sockets import SocketAgent, SocketProvider
from turnstop.limits.access import keys


async def status(rig, token=None, at=""):
    return (await rig.agent(at=at, headers=bearer(token) if token else {}).turn()).status


async def test_with_a_held_key_an_unknown_token_is_served_only_in_a_team_that_has_none(start, provider, tmp_path):
    given = {"providers": holding(provider.url, tmp_path), "teams": teams_in(tmp_path, "ads") | {"open": {}}}
    rig = await start(**given)
    assert [await status(rig, token) for token in ("ads-token", "ads-tokem", None)] == [200, 401, 401]
    assert [await status(rig, "dummy", f"/t/{team}") for team in ("open", "ads", "nobody")] == [200, 403, 400]
    assert await status(await start(**given, team="open"), "dummy") == 200
    assert len(provider.requests) == 3


async def test_with_no_token_set_or_no_key_held_any_key_is_served(start, provider, tmp_path):
    assert await status(await start(providers=holding(provider.url, tmp_path), teams={"ads": {}}), "dummy") == 200
    assert await status(await start(teams=teams_in(tmp_path, "ads")), "own-key") == 200
    assert [seen.headers["authorization"] for seen in provider.requests] == [f"Bearer {HELD}", "Bearer own-key"]


async def test_a_replaced_token_fails_after_a_reload_and_in_a_team_that_has_none(start, provider, tmp_path):
    rig = await start(teams=teams_in(tmp_path, "ads") | {"open": {}})
    (tmp_path / "ads").write_text("new-token")
    await rig.control("POST", "/reload")
    assert [await status(rig, "ads-token", at) for at in ("", "/t/open", "/t/ads")] == [401] * 3
    assert (await status(rig, "new-token"), len(provider.requests)) == (200, 1)


@pytest.mark.parametrize("held", [False, True], ids=["own key", "held key"])
async def test_a_removed_token_fails_after_a_restart_wherever_it_is_sent(start, provider, tmp_path, sqlite, held):
    await start(store=sqlite, teams=teams_in(tmp_path, "ads"), client_token="client-token", admin_token="old-admin")
    rig = await start(store=sqlite, **{"providers": holding(provider.url, tmp_path)} if held else {})
    for token in ("ads-token", "client-token", "old-admin", TOKEN):
        places = [{name: token} for name in ("x-api-key", "x-goog-api-key", "api-key", "x-turnstop-key")]
        places += [bearer(token), bearer(f'"{token}"'), {"authorization": f"AWS4-HMAC-SHA256 Credential={token}/a"}]
        for path in ("/p/openai/v1/chat/completions", "/p/openai/v1/files"):
            answers = [await rig.send(path, json={}, headers=headers) for headers in places]
            answers.append(await rig.send(f"{path}?a=b&key={token}", json={}))
            assert {answer.status for answer in answers} == {401}
    assert (len(provider.requests), await status(rig, "dummy")) == (0, 200)
    stored = b"".join(file.read_bytes() for file in Path(sqlite).parent.glob("store.db*"))
    assert (keys.digest_of("ads-token").encode() in stored, b"ads-token" in stored) == (True, False)


async def test_the_generated_admin_token_reaches_no_provider(start, provider, tmp_path):
    own, another = await start(admin_token=None), await start()
    token = (tmp_path / "state/turnstop/admin_token").read_text().strip()
    assert [await status(rig, token) for rig in (own, another)] == [401, 401]


async def test_a_token_that_only_another_replica_has_reaches_no_provider(start, provider, tmp_path, shared_store):
    behind = [await start(store=shared_store) for _ in range(2)]
    await start(store=shared_store, teams=teams_in(tmp_path, "ads"))
    assert await status(behind[0], "ads-token") == 401
    assert (await behind[1].send("/v1/files", headers=bearer("ads-token"))).status == 401
    assert (provider.requests, await behind[0].runs()) == ([], [])


async def test_a_token_that_is_put_back_works_again(start, tmp_path):
    rig = await start(teams=teams_in(tmp_path, "ads"))
    for token in ("new-token", "ads-token"):
        (tmp_path / "ads").write_text(token)
        await rig.control("POST", "/reload")
    assert [await status(rig, token) for token in ("ads-token", "new-token")] == [200, 401]


async def test_only_so_many_withdrawn_tokens_are_remembered(start, tmp_path, sqlite, monkeypatch):
    monkeypatch.setattr(keys, "_MAX_TOKENS", 2)
    for number in range(4):
        await start(store=sqlite, client_token=f"token-{number}")
    rig = await start(store=sqlite)
    assert [await status(rig, f"token-{number}") for number in range(4)] == [200, 401, 401, 401]


@pytest.mark.parametrize("kind", ["token", "key"])
async def test_an_open_socket_fails_once_its_credential_is_withdrawn(behind, tmp_path, kind):
    host = SocketProvider()
    rig = await behind(host.handle, teams=teams_in(tmp_path, "ads"))
    issued = await issue(rig, team="ads")
    url, headers = f"{rig.url}/v1/responses", bearer(issued["key"] if kind == "key" else "ads-token")
    async with rig.http.ws_connect(url, headers=headers) as socket:
        agent = SocketAgent(socket)
        assert await agent.turn() is None
        (tmp_path / "ads").write_text("new-token")
        await rig.control("POST", "/reload")
        await rig.control("DELETE", f"/keys/{issued['id']}")
        assert [(await agent.exchange(**fields))["status"] for fields in ({"generate": False}, {})] == [401, 401]
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await rig.http.ws_connect(url, headers=headers)
    assert (len(host.messages), ["authorization" in each for each in host.upgrades]) == (1, [False])
