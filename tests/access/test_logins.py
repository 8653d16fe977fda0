"""A login goes to its own host alone, and an Ollama that nobody named is not managed through the proxy."""

import pytest

from tests.access.support import CHATGPT_LOGIN, CLAUDE_LOGIN, HELD, bearer, holding, issue, jwt, teams_in
from tests.access.test_provider_choice import url_for
from tests.access.test_team_choice import NOT_LOOPBACK
from tests.support import rig as rigs
from turnstop.server.http.errors import ProxyError
from turnstop.settings.load import load_settings
from turnstop.settings.schema import PUBLIC_URLS

CHATGPT = bearer(CHATGPT_LOGIN) | {"chatgpt-account-id": "account-1"}


@pytest.mark.parametrize("headers", [CHATGPT, bearer(CHATGPT_LOGIN), CHATGPT | bearer("opaque")])
@pytest.mark.parametrize("path", ["/v1/responses", "/responses", "/v1/responses/compact", "/v1/models"])
def test_a_chatgpt_login_goes_to_its_own_host(path, headers):
    assert url_for(path, headers) == f"https://chatgpt.com/backend-api/codex{path.removeprefix('/v1')}"


@pytest.mark.parametrize("key", ["sk-proj-1", jwt({"iss": "https://auth.openai.com"}), "eyJ", "eyJ.é.", "eyJ.W10."])
def test_an_openai_key_stays_with_openai(key):
    assert url_for("/v1/responses", bearer(key)) == "https://api.openai.com/v1/responses"


@pytest.mark.parametrize(
    ("path", "headers", "needs"),
    [
        ("/chat/completions", bearer("gho_1"), "api.githubcopilot.com"),
        ("/models", bearer("ghu_1") | {"openai-intent": "x"}, "/p/copilot"),
        ("/v1/messages", bearer("github_pat_1"), "/p/copilot"),
        ("/v1/chat/completions", bearer("sk-or-1"), "https://openrouter.ai/api/v1"),
        ("/v1/messages", bearer(jwt({"iss": "https://sts.windows.net/1/"})), "/p/azure"),
        ("/v1/messages", CHATGPT, "/p/chatgpt"),
        ("/v1/chat/completions", bearer(CLAUDE_LOGIN), "/p/anthropic"),
        ("/v1/chat/completions", bearer("ya29.1"), "/p/NAME"),
        ("/v1internal:loadCodeAssist", bearer("ya29.1"), "https://cloudcode-pa.googleapis.com"),
        ("/v1internal:streamGenerateContent", bearer("ya29.1"), "/p/code-assist"),
        ("/projects/p/locations/us-east5/publishers/anthropic/models/m:rawPredict", bearer("ya29.1"), "/p/vertex"),
        ("/v1beta1/publishers/google/models/m:generateContent", {"x-goog-api-key": "k"}, "LOCATION-aiplatform"),
        ("/openai/deployments/d/chat/completions", {"api-key": "k"}, "/p/azure"),
        ("/v1/messages", {"x-api-key": f"{'a' * 52}JQQJ99{'b' * 26}"}, "/p/azure"),
        ("/anthropic/v1/messages", {"x-api-key": "ABSK1"}, "/p/NAME"),
    ],
)
def test_another_hosts_credential_is_refused_with_the_setting_that_it_needs(path, headers, needs):
    with pytest.raises(ProxyError) as raised:
        url_for(path, headers)
    assert (needs in raised.value.message, "providers" in raised.value.message) == (True, True)


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("us-east5", "us-east5-aiplatform"),
        ("eu", "aiplatform.eu.rep"),
        ("global", "aiplatform"),
        ("elsewhere.example%23", "aiplatform"),
    ],
)
def test_vertex_is_reached_in_the_location_of_each_request(location, host):
    path = f"/v1/projects/p/locations/{location}/publishers/anthropic/models/m:rawPredict"
    providers = {"vertex": {"url": "https://LOCATION-aiplatform.googleapis.com"}}
    assert url_for(f"/p/vertex{path}", {}, providers=providers) == f"https://{host}.googleapis.com{path}"


async def test_the_ollama_command_finds_a_server(start, provider, default_ollama):
    rig = await start(providers={})
    assert (await rig.send("/", "HEAD")).status == 200
    assert (await rig.send("/api/status", "GET", headers={"user-agent": "ollama/0.30"})).status == 200
    assert [(seen.method, seen.path) for seen in provider.requests] == [("HEAD", "/"), ("GET", "/api/status")]


async def test_a_login_goes_where_it_is_told_to_and_not_to_a_moved_default(start, provider):
    rig = await start(providers={"copilot": {"url": provider.url}})
    ats = ("", "/p/copilot", "/p/openai")
    assert [(await rig.agent(at=at, headers=bearer("gho_1")).turn()).status for at in ats] == [404, 200, 200]
    assert (await (await start()).agent(headers=bearer("gho_1")).turn()).ok  # under `upstream`
    refusal = await rig.agent(headers=bearer("sk-or-1")).turn()
    assert (refusal.status, "/p/openrouter" in refusal.error, "/p/openai" in refusal.error) == (404, True, True)


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("https://openrouter.ai/api/v1", bearer("sk-or-1")),
        ("https://mine.us-east-1.aws.endpoints.huggingface.cloud/v1", bearer("hf_1")),
        ("https://api.together.ai/v1", bearer("tgp_1")),
        ("https://mine.openai.azure.com/openai/v1", {"api-key": "k"}),
        ("https://gateway.example/v1", bearer(jwt({"iss": "https://sts.windows.net/1/"}))),
    ],
)
def test_a_default_provider_that_was_moved_to_a_keys_own_host_gets_it(url, headers):
    assert url_for("/v1/responses", headers, providers={"openai": {"url": url}}) == f"{url}/responses"


@pytest.mark.parametrize("public", [False, True], ids=["gateway", "provider"])
async def test_exec_passes_a_key_to_what_may_be_a_turnstop_and_to_no_provider(start, provider, monkeypatch, public):
    if public:
        monkeypatch.setitem(PUBLIC_URLS, "openai", provider.url)
    rig = await start(providers={})
    rig.proxy.runtime.private = True
    answers = [await rig.agent(headers=sent).turn() for sent in (bearer("tsk_1"), {"x-turnstop-key": "tsk_1"})]
    assert [answer.status for answer in answers] == [401 if public else 200, 200]
    assert {"tsk_1" in str(seen.headers) for seen in provider.requests} == {not public}


@pytest.mark.parametrize(("api", "login"), [("messages", bearer(CLAUDE_LOGIN)), ("responses", CHATGPT)])
async def test_a_held_key_never_replaces_a_login(start, provider, tmp_path, api, login):
    rig = await start(providers=holding(provider.url, tmp_path), teams=teams_in(tmp_path, "ads"))
    key = (await issue(rig, team="ads"))["key"]
    for ours in ({}, {"x-turnstop-key": key}, {"x-turnstop-key": "ads-token"}, {"x-api-key": "ads-token"}):
        await rig.agent(api, headers=login | ours).turns(1)
    assert [run["team"] for run in await rig.runs()] == [None, "ads", "ads", "ads"]
    assert (await rig.agent(api, "/p/gemini", headers=login).turn()).status == 404
    assert [seen.headers["authorization"] for seen in provider.requests] == [login["authorization"]] * 4
    assert not any(secret in str(seen.headers) for seen in provider.requests for secret in (HELD, key, "ads-token"))


@pytest.fixture
def default_ollama(provider, monkeypatch):
    """The default provider is the mock, and the rig's settings do not name it."""
    monkeypatch.setitem(PUBLIC_URLS, "ollama", provider.url)
    monkeypatch.setattr(rigs, "PUBLIC_URLS", PUBLIC_URLS.keys() - {"ollama"})


MANAGING = [("DELETE", "delete"), ("POST", "pull"), ("POST", "push/"), ("POST", "cre%61te"), ("POST", "Copy;x")]
MANAGING += [("POST", "blobs/sha256:1"), ("POST", "signout")]


async def test_only_a_named_ollama_can_be_managed(start, provider, default_ollama):
    async def statuses(rig, at):
        return {(await rig.send(f"{at}/api/{route}", method, json={})).status for method, route in MANAGING}

    usual, with_upstream = await start(providers={}, teams={"ads": {}}), await start()
    assert await statuses(with_upstream, "/p/ollama") == await statuses(usual, "/t/ads/p/ollama") == {403}
    refusal = await usual.send("/api/pull", json={})
    assert (refusal.status, "providers: {ollama: {}}" in refusal.error, provider.requests) == (403, True, [])
    assert ((await usual.agent("ollama").turn()).ok, (await usual.send("/api/tags", "GET")).status) == (True, 200)
    assert await statuses(await start(providers={"ollama": {}}), "/p/ollama") == {200}
    assert await statuses(with_upstream, "") == {200}


async def test_beyond_loopback_only_a_named_ollama_is_there(start, provider, default_ollama):
    for providers, expected in (({}, 404), ({"ollama": {}}, 200)):
        rig = await start(providers=providers, listen=NOT_LOOPBACK)
        rig.url = rig.url.replace("127.1", "127.0.0.1")
        assert [(await rig.agent("ollama", at).turn()).status for at in ("", "/p/ollama")] == [expected] * 2


async def test_a_default_provider_can_be_turned_off(start, provider):
    rig = await start(providers={"openai": "off", "chatgpt": False})
    asks = [rig.agent(), rig.agent(at="/p/openai"), rig.agent("responses", headers=CHATGPT), rig.agent("messages")]
    assert [(await agent.turn()).status for agent in asks] == [404, 404, 404, 200]
    shown = rig.proxy.config.settings.model_dump(mode="json", include={"providers"})
    assert load_settings(shown).providers.keys() == PUBLIC_URLS.keys() - {"openai", "chatgpt"}
