"""What a provider stores under a held key is for the team that made it."""

import asyncio
import re

import pytest

from tests.access.support import bearer, count_transactions, holding, issue, teams_in
from tests.support.provider import Say
from tests.support.rig import eventually, streamed_or_not
from tests.support.sockets import SocketAgent, SocketProvider
from turnstop.digest import digest

ADS, SEARCH = bearer("ads-token"), bearer("search-token")


@pytest.fixture
def shared(provider, tmp_path):
    teams = teams_in(tmp_path, "ads", "search") | {"ads.nightly": {}}
    return {"providers": holding(provider.url, tmp_path), "teams": teams}


def id_in(answer):
    return re.search(r'"id": "([^"]+)"', answer.body.decode())[1]


async def uses_of(rig, response, headers):
    reads = [("GET", ""), ("GET", "?stream=true"), ("GET", "/input_items"), ("POST", "/cancel"), ("DELETE", "")]
    answers = [await rig.send(f"/v1/responses/{response}{end}", method, headers=headers) for method, end in reads]
    body = {"model": "gpt-4o", "input": "Go on.", "previous_response_id": response}
    for end in ("", "/compact", "/input_tokens"):
        answers.append(await rig.send(f"/v1/responses{end}", json=body, headers=headers))
    return [answer.status for answer in answers]


@streamed_or_not
async def test_a_response_is_for_the_team_that_made_it(start, provider, shared, sqlite, clock, stream):
    first, rig = [await start(store=sqlite, **shared) for _ in range(2)]
    response = id_in(await first.agent("responses", "/t/ads.nightly", stream=stream, headers=ADS).turn())
    clock.skip(29 * 86400)
    assert (await uses_of(rig, response, SEARCH), len(provider.requests)) == ([403] * 8, 1)
    assert await rig.runs() == []
    assert await uses_of(rig, response, ADS) == await uses_of(rig, "resp_unknown", SEARCH) == [200] * 8


@pytest.mark.parametrize("named", ["conv_1", {"id": "conv_1"}])
async def test_a_conversation_is_for_the_team_that_first_used_it(start, shared, named):
    rig = await start(**shared)
    agents = [rig.agent("responses", headers=team, conversation=named, store=False) for team in (ADS, SEARCH, ADS)]
    assert [(await agent.turn()).status for agent in agents] == [200, 403, 200]
    assert (await rig.agent("responses", headers=SEARCH, conversation=named, previous_response_id="a").turn()).error
    assert (await rig.send("/v1/conversations/conv_1/items", "GET", headers=SEARCH)).status == 403


async def test_an_interaction_and_a_thread_are_for_the_team_that_made_them(start, shared):
    rig = await start(**shared)
    made = id_in(await rig.agent("interactions", headers=ADS).turn())
    thread = id_in(await rig.agent("messages", headers=ADS, thread={"type": "create"}).turn())
    for team, expected in ((SEARCH, 403), (ADS, 200)):
        answers = [
            await rig.agent("interactions", headers=team, previous_interaction_id=made).turn(),
            await rig.send(f"/v1beta/interactions/{made}", "GET", headers=team),
            await rig.send(f"/v1beta/interactions/{made}/cancel", headers=team),
            await rig.agent("messages", headers=team, thread={"previous_message_id": thread}).turn(),
        ]
        assert [answer.status for answer in answers] == [expected] * 4


async def test_teams_with_keys_of_their_own_are_left_to_the_provider(start, shared):
    rig = await start(teams=shared["teams"])
    assert await uses_of(rig, id_in(await rig.agent("responses", headers=ADS).turn()), SEARCH) == [200] * 8


async def test_checking_an_owner_adds_no_transaction(start, shared, monkeypatch):
    rig = await start(**shared)
    response = id_in(await rig.agent("responses", headers=ADS).turn())
    counted = count_transactions(rig, monkeypatch)
    await rig.agent("responses", headers=ADS, previous_response_id=response).turns(1)
    assert len(counted) == 2


async def test_a_socket_continues_only_its_own_teams_response(start, shared, aiohttp_raw_server, tmp_path):
    host = SocketProvider()
    rig = await start(
        **shared | {"providers": holding(str((await aiohttp_raw_server(host.handle)).make_url("")), tmp_path)}
    )
    url = f"{rig.url}/v1/responses"
    async with rig.http.ws_connect(url, headers=ADS) as own, rig.http.ws_connect(url, headers=SEARCH) as other:
        response = (await SocketAgent(own).exchange(input="Hi."))["response"]["id"]
        for fields in ({}, {"generate": False}):
            assert (await SocketAgent(other).exchange(previous_response_id=response, **fields))["status"] == 403
        assert await SocketAgent(own).turn(previous_response_id=response) is None
    assert len(host.messages) == 2


async def test_a_response_has_its_owner_while_it_streams(start, provider, shared, sqlite):
    provider.script = lambda seen: Say("Half of it.", midway=go_on if seen.streamed else None)
    go_on, (rig, replica) = asyncio.Event(), [await start(store=sqlite, **shared) for _ in range(2)]
    body = {"model": "gpt-4o", "input": "Hi.", "stream": True}
    async with rig.http.post(f"{rig.url}/v1/responses", json=body, headers=ADS) as reply:
        response = re.search(r'"id": "([^"]+)"', (await reply.content.readuntil(b"\n\n")).decode())[1]
        assert await uses_of(rig, response, SEARCH) == [403] * 8
        assert (await rig.send(f"/v1/responses/{response}", "GET", headers=ADS)).status == 200
        rig.proxy.runtime.reservations.keep_alive()

        async def replica_refuses():
            return (await replica.send(f"/v1/responses/{response}", "GET", headers=SEARCH)).status == 403

        await eventually(replica_refuses)
        go_on.set()
        await reply.read()
    assert not rig.proxy.runtime.doorkeeper.access.streaming.team_of(digest(response))


async def test_a_caller_with_no_team_cannot_name_a_teams_run_or_session(start, provider, shared):
    rig = await start(**shared | {"teams": shared["teams"] | {"keyed": {}, "open": {}}}, client_token="client-token")
    keyed, client = bearer((await issue(rig, team="keyed"))["key"]), bearer("client-token")
    loner = bearer((await issue(rig))["key"])

    async def statuses(owner, at, other):
        await rig.agent(at=at, headers=owner).turns(1)
        run, found = (await rig.runs())[-1], set()
        for named in (f"/r/{run['id']}", f"/s/{run['session']}"):
            embedding = {"model": "text-embedding-3-small", "input": "a"}
            found.add((await rig.agent(at=named, headers=other).turn()).status)
            found.add((await rig.send(f"{named}/v1/embeddings", json=embedding, headers=other)).status)
            found.add((await rig.send(f"{named}/turnstop/status", "GET", headers=other)).status)
        return found

    assert await statuses(ADS, "/t/ads.nightly", client) == await statuses(keyed, "", loner) == {403}
    assert len(provider.requests) == 2
    assert await statuses(client, "/t/open", loner) == await statuses(keyed, "", client) == {200}  # as /t/TEAM would
