"""Which provider gets a request, with which key and which model."""

import asyncio
import contextlib

import aiohttp
import pytest
from aiohttp import web

from tests.support.agent import path_of
from tests.support.provider import Say, reply_json
from tests.support.rig import as_process, every_api, streamed_or_not
from tests.support.tls import tls_for_localhost
from turnstop.errors import SetupError

KEY_HEADERS = {
    "chat": "authorization",
    "responses": "authorization",
    "messages": "x-api-key",
    "gemini": "x-goog-api-key",
}


@pytest.fixture
def several(provider):
    bases = {"openai": "/openai/v1", "anthropic": "/anthropic", "gemini": "/gemini", "router": "/router/api/v1/"}
    return {name: {"url": provider.url + base} for name, base in bases.items()}


@pytest.fixture
def held_keys(several, monkeypatch):
    monkeypatch.setenv("HELD_KEY", "held-key")
    return {name: entry | {"api_key_env": "HELD_KEY"} for name, entry in several.items() if name != "router"} | {
        "router": several["router"]
    }


@pytest.mark.parametrize(
    ("method", "path", "headers", "arrives"),
    [
        ("POST", "/v1/chat/completions", {}, "/openai/v1/chat/completions"),
        ("POST", "/responses", {}, "/openai/v1/responses"),
        ("POST", "/v1/messages?beta=true", {"authorization": "Bearer k"}, "/anthropic/v1/messages?beta=true"),
        ("POST", "/v1/models/m:generateContent", {}, "/gemini/v1/models/m:generateContent"),
        ("GET", "/v1/models", {"anthropic-version": "2023-06-01"}, "/anthropic/v1/models"),
        ("GET", "/v1/models", {"x-goog-api-key": "k"}, "/gemini/v1/models"),
        ("GET", "/v1/models", {"user-agent": "OpenAI/Python 3"}, "/openai/v1/models"),
        ("POST", "/s/a/r/b/p/router/v1/chat/completions", {}, "/router/api/v1/chat/completions"),
        ("POST", "/p/router//chat/completions", {}, "/router/api/v1/chat/completions"),
        ("GET", "/v1/models", {"authorization": "Bearer k"}, None),
        ("POST", "/v1/chat/completions", {"x-api-key": "k"}, None),
        ("POST", "/v1/messages", {"x-goog-api-key": "k"}, None),
        ("POST", "/openai/deployments/d/chat/completions", {}, None),
        ("POST", "/p/nowhere/v1/messages", {}, None),
        ("GET", "/metrics", {}, None),
    ],
)
async def test_the_route_and_the_headers_choose_the_provider(start, provider, several, method, path, headers, arrives):
    answer = await (await start(providers=several)).send(path, method, headers=headers, json={})
    assert [seen.path for seen in provider.requests] == ([arrives] if arrives else [])
    assert arrives or (answer.status, "/p/" in answer.error) == (404, True)


UNMETERED = [
    "/model/m/invoke-with-bidirectional-stream",
    "/v1/batches",
    "/v1/messages/batches",
    "/v1beta/models/m:batchGenerateContent",
    "/v1/threads/t/runs",
    "/v1/complete",
]


@pytest.mark.parametrize("path", UNMETERED)
async def test_what_cannot_be_counted_is_refused_alone(start, provider, path):
    rig = await start()
    assert (await rig.send(f"/r/job{path}", json={})).reason == "unmetered"
    assert not provider.requests
    await rig.agent(at="/r/job").turns(1)
    assert (await (await start(unmetered="pass")).send(path, json={})).status == 200


@pytest.mark.parametrize(
    "path",
    [
        "/v1/chat/completions/",
        "/v1//chat/%63ompletions",
        "/V1/Messages",
        "/v1/responses;x",
        "/v1/models/m%3AgenerateContent",
    ],
)
async def test_no_spelling_of_a_turn_passes_uncounted(start, provider, path):
    rig = await start(max_turns=0)
    assert (await rig.http.post(aiohttp.client.URL(rig.url + path, encoded=True), json={})).headers["x-turnstop-reason"]
    assert not provider.requests


@pytest.mark.parametrize(("path", "asked"), [("/v1/responses", 1), ("/v1/realtime", 0)])
async def test_a_websocket_that_the_provider_declines_or_that_cannot_be_counted_gets_426(start, provider, path, asked):
    rig = await start()
    with pytest.raises(aiohttp.WSServerHandshakeError, match="426"):
        await rig.http.ws_connect(rig.url + path)
    assert len(provider.requests) == asked


@every_api
@streamed_or_not
async def test_the_pin_reaches_every_turn_and_the_served_model_is_reported(start, provider, api, stream):
    provider.script = lambda seen: Say("Hello.", model=f"{seen.model}-2026")
    rig = await start(model="pinned")
    for tools in (True, False):
        await rig.agent(api, stream=stream, tools=tools).turns(1)
    assert [seen.model for seen in provider.turns] == ["pinned"] * 2
    assert [event["model"] for event in rig.logged("turn")] == ["pinned-2026"] * 2
    assert await rig.metric("turns_total", api=api, model="pinned-2026") == 2


@every_api
async def test_a_held_key_takes_the_place_of_the_clients(start, provider, held_keys, api):
    rig = await start(providers=held_keys)
    await rig.agent(api).turns(1)
    await rig.agent(api, headers={KEY_HEADERS[api]: "own-key"}).turns(1)
    await rig.agent(api, "/p/router", headers={KEY_HEADERS[api]: "own-key"}).turns(1)
    assert [seen.headers.getall(KEY_HEADERS[api])[0].split()[-1] for seen in provider.turns] == ["held-key"] * 2 + [
        "own-key"
    ]


@pytest.mark.parametrize(
    ("method", "path", "gets_key"),
    [
        ("GET", "/v1/models", True),
        ("POST", "/v1/embeddings", True),
        ("POST", "/v1/responses/input_tokens", True),
        ("GET", "/v1/responses/resp_1", True),
        ("POST", "/v1/files", False),
        ("GET", "/v1/files/models", False),
        ("POST", "/v1/fine_tuning/jobs", False),
        ("DELETE", "/v1/models/ft-1", False),
    ],
)
async def test_a_held_key_goes_only_where_agents_need_it(start, provider, held_keys, method, path, gets_key):
    await (await start(providers=held_keys)).send(f"/p/openai{path}", method)
    assert ("authorization" in provider.requests[0].headers) == gets_key


async def test_a_proxy_that_holds_a_key_guards_it(start, provider, held_keys):
    assert (await (await start(providers=held_keys)).agent(headers={"origin": "http://page.test"}).turn()).status == 403
    with pytest.raises(SetupError, match="client_token"):
        await start(providers=held_keys, listen="0.0.0.0:0")
    assert not provider.requests


@every_api
async def test_the_client_token_is_asked_for_and_goes_no_further(start, provider, held_keys, api):
    rig, header = await start(providers=held_keys, client_token="client-token"), KEY_HEADERS[api]
    scheme = "Bearer " if header == "authorization" else ""
    assert [(await rig.agent(api, headers=given).turn()).status for given in ({}, {header: "wrong"})] == [401, 401]
    for at in ("", "/p/router"):
        await rig.agent(api, at, headers={header: f"{scheme}client-token"}).turns(1)
    assert (await rig.send(path_of("gemini") + "?key=client-token", json={})).ok
    assert len(provider.requests) == 3
    assert not any("client-token" in f"{seen.path}{seen.headers}" for seen in provider.requests)


async def test_a_key_file_saved_by_an_editor_is_read(start, provider, several, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfheld-key\r\n\r\n")
    several["anthropic"]["api_key_file"] = str(tmp_path / "key")
    await (await start(providers=several)).agent("messages").turns(1)
    assert provider.turns[0].headers["x-api-key"] == "held-key"


@pytest.mark.parametrize("source", [{"api_key_env": "NOT_SET"}, {"api_key_file": "/no/such/key"}])
async def test_a_missing_key_is_named(start, several, source):
    several["openai"] |= source
    with pytest.raises(SetupError, match=f"providers.openai.*{next(iter(source.values()))}"):
        await start(providers=several)


@contextlib.asynccontextmanager
async def tunnel(asked):
    """An HTTP proxy that takes CONNECT, to loopback only."""

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def serve(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(asked[-1].rpartition(":")[2]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("variables", "status", "tunnelled"),
    [
        ("", 502, 0),
        ("SSL_CERT_FILE", 200, 0),
        ("NODE_EXTRA_CA_CERTS HTTPS_PROXY", 200, 1),
        ("SSL_CERT_FILE HTTPS_PROXY", 200, 1),
        ("SSL_CERT_FILE HTTPS_PROXY NO_PROXY", 200, 0),
        ("SSL_CERT_FILE ALL_PROXY", 200, 1),
    ],
)
async def test_a_provider_is_reached_with_a_custom_ca_and_through_an_https_proxy(
    aiohttp_raw_server, tmp_path, variables, status, tunnelled
):
    async def handler(request):
        return web.json_response(reply_json("chat", Say("Hello.")))

    context, asked = tls_for_localhost(tmp_path / "ca.pem"), []
    server = await aiohttp_raw_server(handler)
    site = web.TCPSite(server.runner, "127.0.0.1", 0, ssl_context=context)
    await site.start()
    async with tunnel(asked) as tunnel_url:
        values = {"SSL_CERT_FILE": str(tmp_path / "ca.pem"), "HTTPS_PROXY": tunnel_url, "NO_PROXY": "a.test, localhost"}
        values |= {"ALL_PROXY": tunnel_url, "NODE_EXTRA_CA_CERTS": values["SSL_CERT_FILE"]}
        env = {name: values[name] for name in variables.split()}
        async with as_process(f"https://localhost:{server.runner.addresses[-1][1]}", tmp_path, env) as rig:
            assert ((await rig.agent().turn()).status, len(asked)) == (status, tunnelled)


async def test_the_pin_is_not_escaped_by_fallbacks_or_spelling(start, provider):
    rig = await start(model="pinned")
    await rig.agent(models=["other"]).turns(1)
    assert (await rig.send("/v1beta/models/other:generateContent;x", json={})).status == 400
    assert [seen.json["models"] for seen in provider.requests] == [["pinned"]]
