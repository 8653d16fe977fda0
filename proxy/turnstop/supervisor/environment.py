"""Where the private proxy sends traffic, and what the agent and the checks find in their environment."""

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from turnstop.errors import SetupError
from turnstop.server.routing.credentials import Credentials
from turnstop.settings import values
from turnstop.settings.schema import Settings

BASE_URLS = {
    "OPENAI_BASE_URL": "openai",
    "ANTHROPIC_BASE_URL": "anthropic",
    "GOOGLE_GEMINI_BASE_URL": "gemini",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "bedrock",
    "ANTHROPIC_BEDROCK_BASE_URL": "bedrock",
    "OLLAMA_HOST": "ollama",
}
_SECRET_SETTINGS = ("admin_token", "client_token", "webhook_url", "webhook_secret")
_LOOPBACK = "127.0.0.1"
_MIN_SECRET_LENGTH = 16  # characters; a shorter secret, such as `ollama`, may be part of any value by chance


def private_settings(settings: Settings, inherited: Mapping[str, str]) -> Settings:
    """Settings for the private proxy: no `client_token`, which the agent is not given, and no forced ids yet."""
    providers = dict(settings.providers)
    for name, url in _inherited_urls(settings, inherited).items():
        providers[name] = providers[name].model_copy(update={"url": url})
    unset = dict.fromkeys(("client_token", "force_session", "force_run"))
    return settings.model_copy(update={"listen": values.ListenAddress(_LOOPBACK, 0), "providers": providers, **unset})


def without_secrets(inherited: Mapping[str, str], settings: Settings, keys: Credentials) -> dict[str, str]:
    """The environment without secrets, found by name and by value: CI often exports one key under two names."""
    names = {*keys.secret_variables, *(f"TURNSTOP_{key.upper()}" for key in _SECRET_SETTINGS)}
    stores = [store.strip() for store in (settings.store, inherited.get("TURNSTOP_STORE")) if store]
    given = [getattr(owner, key, None) for owner in (settings, *settings.teams.values()) for key in _SECRET_SETTINGS]
    secrets = {*filter(None, given), *keys.held_keys}
    secrets |= {store for store in stores if values.without_secrets(store) != store}
    passwords = {unquote(found[1]) for store in stores if (found := re.search(r"://[^:]*:(.*)@", store))}
    long_secrets = [secret for secret in secrets | passwords if len(secret) >= _MIN_SECRET_LENGTH]
    return {
        name: value
        for name, value in inherited.items()
        if not (name in names or value.strip() in secrets or any(secret in value for secret in long_secrets))
    }


def pointing_at(proxy_url: str, settings: Settings, inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables that send an agent through the proxy."""
    # `/p/` would win over `upstream`.
    urls = {name: proxy_url if settings.upstream else f"{proxy_url}/p/{name}" for name in BASE_URLS.values()}
    urls["openai"] += _openai_version(settings, inherited)
    variables = {variable: urls[name] for variable, name in BASE_URLS.items()} | {"TURNSTOP_BASE_URL": proxy_url}
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in inherited):
        # Exempt loopback, or the agent would send its requests to the HTTP proxy.
        for name, other in ("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy"):
            direct = inherited.get(name) or inherited.get(other)
            variables[name] = direct if direct == "*" else ",".join(filter(None, (direct, _LOOPBACK)))
    return variables


def _openai_version(settings: Settings, inherited: Mapping[str, str]) -> str:
    """The suffix for OpenAI's base URL. Its clients expect the version there; the other APIs' clients add it."""
    inherited_url = _inherited_urls(settings, inherited).get("openai")
    path = urlsplit(inherited_url or settings.upstream or settings.providers["openai"].url).path
    # A URL that the agent used before, or that has a version of its own (`/api/paas/v4`), gets no added version.
    complete = inherited_url or re.search(r"/v[0-9]+((alpha|beta)[0-9]*)?(/|$)", path)
    return "/v1" if path.endswith("/v1") or not complete else ""


def _inherited_urls(settings: Settings, inherited: Mapping[str, str]) -> dict[str, str]:
    urls: dict[str, str] = {}
    for variable, name in BASE_URLS.items():
        if not settings.upstream and (given := inherited.get(variable, "").strip()):
            try:
                url = values.url(_ollama_url(given) if name == "ollama" else given)
            except ValueError as error:
                raise SetupError(f"{variable}: {error}") from None
            if urls.setdefault(name, url) != url:
                raise SetupError(f"{variable}: another variable gives a different URL for {name}; unset one of them")
    return urls


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST may leave out the scheme, and then also the host or the port."""
    if "://" in host:
        return host
    address, slash, path = host.partition("/")
    if address.count(":") > 1 and "[" not in address:
        address = f"[{address}]"
    name = _LOOPBACK if address.startswith(":") else ""
    port = "" if re.search(r":[0-9]+$", address) else ":11434"
    return f"http://{name}{address}{port}{slash}{path}"
