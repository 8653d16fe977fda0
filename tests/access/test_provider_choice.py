"""Which provider is chosen when the public URLs are in force. Nothing is sent to them."""

import pytest

from turnstop.apis.routes import find_route
from turnstop.errors import SetupError
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing.providers import Providers
from turnstop.server.routing.url_prefix import UrlPrefix
from turnstop.settings.schema import Settings


def url_for(path, headers, **settings):
    url = UrlPrefix.parse(path)
    provider = Providers(Settings(**settings)).choose(url, find_route("POST", url.path), headers)
    return str(provider.url(url.path, url.query))


def test_each_route_goes_to_its_default_provider():
    assert url_for("/v1/responses", {}) == "https://api.openai.com/v1/responses"
    assert url_for("/v1/messages", {}) == "https://api.anthropic.com/v1/messages"
    assert url_for("/v1beta/models/m:countTokens", {}).startswith("https://generativelanguage.googleapis.com/v1beta/")


@pytest.mark.parametrize(
    "headers",
    [{"authorization": f"Bearer {start}1"} for start in ("sk-ant-", "sk-or-", "gsk_", "AIza")] + [{"api-key": "k"}],
)
def test_another_hosts_key_does_not_go_to_openai(headers):
    with pytest.raises(ProxyError) as raised:
        url_for("/v1/chat/completions", headers)
    assert raised.value.status == 404


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/v1/messages", {"authorization": "Bearer sk-or-1"}),
        ("/v1/messages", {"x-api-key": "sk-proj-1"}),
        ("/v1beta/models/m:generateContent", {"x-goog-api-key": "sk-ant-1"}),
        ("/v1beta/models/m:generateContent?key=xai-1", {}),
    ],
)
def test_another_hosts_key_does_not_go_to_anthropic_or_gemini(path, headers):
    with pytest.raises(ProxyError) as raised:
        url_for(path, headers)
    assert raised.value.status == 404


def test_a_url_that_ends_in_a_turns_route_is_refused():
    with pytest.raises(SetupError, match="base URL"):
        Providers(Settings(upstream="http://127.0.0.1:1/v1/chat/completions"))
