"""With the public URLs in force, which no test may send to."""

import pytest

from turnstop.apis.routes import find_route
from turnstop.server.address import Address
from turnstop.server.providers import Providers
from turnstop.server.replies import Rejection
from turnstop.settings.schema import Settings


def url_for(path, headers):
    provider = Providers(Settings()).choose(Address.parse(path), find_route("POST", path), headers)
    return str(provider.url(path, ""))


def test_the_default_providers():
    assert url_for("/v1/responses", {}) == "https://api.openai.com/v1/responses"
    assert url_for("/v1/messages", {}) == "https://api.anthropic.com/v1/messages"
    assert url_for("/v1beta/models/m:countTokens", {}).startswith("https://generativelanguage.googleapis.com/v1beta/")


@pytest.mark.parametrize(
    "headers",
    [{"authorization": f"Bearer {start}1"} for start in ("sk-ant-", "sk-or-", "gsk_", "AIza")] + [{"api-key": "k"}],
)
def test_another_hosts_key_does_not_go_to_openai(headers):
    with pytest.raises(Rejection) as raised:
        url_for("/v1/chat/completions", headers)
    assert raised.value.status == 404
