"""A web page can neither spend nor read through the proxy, and programs that send an origin still can."""

import socket

import aiohttp
import pytest

from tests.access.support import bearer, holding
from tests.access.test_team_choice import NOT_LOOPBACK
from tests.support.agent import send
from tests.support.rig import TOKEN
from turnstop.errors import SetupError
from turnstop.settings.load import load_settings

WEB = ["https://page.example", "null", "http://localhost.page.example", "http://10.0.0.1", "HTTP://a.local", "http://["]
OWN = ["http://localhost:5173", "http://127.0.0.1:3000", "http://[::1]:80", "http://tauri.localhost"]
OWN += ["app://notes", "vscode-webview://1a2b", "chrome-extension://abc", "file://"]


async def on_agents(rig, **headers):
    return (await rig.agent(headers=headers).turn()).status


async def on_admin(rig, path="/runs", **headers):
    return (await send(rig.http, "GET", rig.admin_url + path, headers=bearer(TOKEN) | headers)).status


async def test_a_web_origin_is_refused_and_a_programs_passes(start, provider):
    rig = await start()
    for origin in WEB + OWN:
        expected = 403 if origin in WEB else 200
        assert (await on_agents(rig, origin=origin), await on_admin(rig, origin=origin)) == (expected, expected), origin
    assert len(provider.requests) == len(OWN)
    assert "allow_origins" in (await rig.agent(headers={"origin": WEB[0]}).turn()).error
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await rig.http.ws_connect(f"{rig.url}/v1/responses", origin=WEB[0])


async def test_with_a_held_key_only_the_page_and_listed_origins_pass(start, provider, tmp_path):
    given = {"allow_origins": "HTTPS://App.example:443/, app://*", "public_url": "https://turnstop.example/page/"}
    rig = await start(providers=holding(provider.url, tmp_path), **given)
    passing = ["https://app.example", "app://notes", "https://turnstop.example", rig.admin_url]
    origins = dict.fromkeys([*WEB, *OWN, "https://app.example.net", "http://app.example", *passing])
    assert {origin for origin in origins if await on_agents(rig, origin=origin) == 200} == set(passing)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_listed_origin_can_read_replies_and_refusals(start, provider, stream):
    rig = await start(allow_origins=["https://app.example"], client_token="token", max_turns=1)
    page = {"origin": "https://app.example"}
    asks = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    answers = [await rig.send("/v1/chat/completions", "OPTIONS", headers=page | asks)]
    assert answers[0].headers["access-control-allow-headers"] == "authorization"
    for headers in (page, page | bearer("token"), page | bearer("token")):
        answers.append(await rig.agent(at="/r/job", stream=stream, headers=headers).turn())
    assert [answer.status for answer in answers] == [204, 401, 200, 402]
    assert {answer.headers["access-control-allow-origin"] for answer in answers} == {page["origin"]}


async def test_a_listener_on_loopback_answers_only_to_local_names(start, provider):
    rig = await start(public_url="https://turnstop.example")
    local = [
        "localhost:1",
        "LOCALHOST.",
        "[::1]:9",
        "10.0.0.7:80",
        "a.localhost",
        "mac.local",
        "host.docker.internal:1",
    ]
    for host in [*local, socket.gethostname(), "turnstop.example:8443"]:
        assert (await on_agents(rig, host=host), await on_admin(rig, host=host)) == (200, 200), host
    served = len(provider.requests)
    for host in (
        "page.example",
        "localhost.page.example:1",
        "127.0.0.1.page.example",
        f"{socket.gethostname()}.example",
    ):
        statuses = [await on_agents(rig, host=host), *[await on_admin(rig, at, host=host) for at in ("/metrics", "/")]]
        assert statuses == [403] * 3, host
    assert "public_url" in (await rig.agent(headers={"host": "page.example"}).turn()).error
    assert len(provider.requests) == served


async def test_beyond_loopback_any_name_does_and_the_page_has_its_own_origin(start):
    rig = await start(listen=NOT_LOOPBACK, admin_listen=NOT_LOOPBACK)
    rig.url, rig.admin_url = (url.replace("127.1", "127.0.0.1") for url in (rig.url, rig.admin_url))
    host, origin = {"host": "turnstop:9787"}, {"origin": "http://turnstop:9787"}
    assert [await on_agents(rig, **host), await on_admin(rig, "/metrics", **host)] == [200, 200]
    assert [await on_agents(rig, **host, **origin), await on_admin(rig, **host, **origin)] == [403, 200]


async def test_the_page_works_behind_a_reverse_proxy_that_rewrites_the_host(start):
    rig = await start()
    sites = ("same-origin", "cross-site")
    assert [await on_admin(rig, origin=WEB[0], **{"sec-fetch-site": site}) for site in sites] == [200, 403]


@pytest.mark.parametrize(
    "given",
    [{"allow_origins": "app.example"}, {"allow_origins": ["https://a.example/path"]}, {"public_url": "a.example"}],
    ids=str,
)
def test_what_is_no_origin_is_an_error_that_names_the_key(given):
    with pytest.raises(SetupError, match=f"{next(iter(given))}: expected"):
        load_settings(given)
