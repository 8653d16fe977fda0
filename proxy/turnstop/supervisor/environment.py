"""Where the private proxy sends traffic, and what the agent and the checks find in their environment."""

import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from turnstop.errors import SetupError
from turnstop.laptop.addresses import is_base_url
from turnstop.laptop.clouds import CLOUDS, GEMINI_ON_VERTEX, Cloud, is_on
from turnstop.server.routing.credentials import Credentials
from turnstop.settings import values
from turnstop.settings.schema import PUBLIC_URLS, ProviderSettings, Settings

BASE_URLS = {
    "OPENAI_BASE_URL": "openai",
    "ANTHROPIC_BASE_URL": "anthropic",
    "GOOGLE_GEMINI_BASE_URL": "gemini",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "bedrock",
    "ANTHROPIC_BEDROCK_BASE_URL": "bedrock",
    "OLLAMA_HOST": "ollama",
}
_CLOUDS = tuple(cloud for cloud in CLOUDS if cloud.variable not in BASE_URLS)
_SECRET_SETTINGS = ("admin_token", "client_token", "webhook_url", "webhook_secret")
_LOOPBACK = "127.0.0.1"
_MIN_SECRET_LENGTH = 16  # characters; a shorter secret, such as `ollama`, may be part of any value by chance


def private_settings(settings: Settings, inherited: Mapping[str, str]) -> Settings:
    """Settings for the private proxy: no `client_token`, which the agent is not given, and no forced ids yet."""
    providers = dict(settings.providers)
    for cloud, url in _clouds(inherited).items():
        if not settings.upstream and (cloud.provider not in providers or _is_chosen(cloud, inherited)):
            providers[cloud.provider] = _moved(providers.get(cloud.provider), values.url(url))
    for name, url in _inherited_urls(settings, inherited).items():
        if name in providers:  # or it was turned off
            providers[name] = _moved(providers[name], url)
    unset = dict.fromkeys(("client_token", "force_session", "force_run"))
    return settings.model_copy(update={"listen": values.ListenAddress(_LOOPBACK, 0), "providers": providers, **unset})


def with_providers(settings: Settings, urls: Mapping[str, str]) -> Settings:
    added = {name: _moved(None, url) for name, url in urls.items()}
    return settings.model_copy(update={"providers": {**settings.providers, **added}})


def _moved(provider: ProviderSettings | None, url: str) -> ProviderSettings:
    return provider.model_copy(update={"url": url}) if provider else ProviderSettings(url=url)


def _clouds(inherited: Mapping[str, str]) -> dict[Cloud, str]:
    """Those whose host is known, and its URL."""
    return {cloud: url for cloud in _CLOUDS if (url := cloud.url(inherited)) and is_base_url(url)}


def left_alone(inherited: Mapping[str, str]) -> list[str]:
    """The variables that hold no base URL. They may be another program's, so they are no error."""
    return [cloud.variable for cloud in _CLOUDS if (url := cloud.url(inherited)) and not is_base_url(url)]


def _is_chosen(cloud: Cloud, inherited: Mapping[str, str]) -> bool:
    return any(inherited.get(name, "").strip() for name in (cloud.variable, cloud.replaces))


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


def pointing_at(
    proxy_url: str, settings: Settings, inherited: Mapping[str, str], environment: Mapping[str, str]
) -> dict[str, str]:
    """`environment`, with the variables that send an agent through the proxy."""
    # `/p/` would win over `upstream`.
    urls = {name: proxy_url if settings.upstream else f"{proxy_url}/p/{name}" for name in BASE_URLS.values()}
    urls["openai"] += _openai_version(settings, inherited)
    variables = {variable: urls[name] for variable, name in BASE_URLS.items()} | {"TURNSTOP_BASE_URL": proxy_url}
    for cloud, url in (clouds := _clouds(inherited)).items():
        version = _openai_version(settings, inherited) if url.rstrip("/").endswith("/v1") else ""
        variables[cloud.variable] = proxy_url + (version if settings.upstream else f"/p/{cloud.provider}")
    # Where a variable turns google-genai for Python to Vertex AI, it still takes its base URL from Gemini's variable.
    on_vertex = any(is_on(inherited.get(f"GOOGLE_GENAI_USE_{name}")) for name in ("VERTEXAI", "ENTERPRISE"))
    if on_vertex and GEMINI_ON_VERTEX in clouds and not inherited.get("GOOGLE_GEMINI_BASE_URL"):
        variables["GOOGLE_GEMINI_BASE_URL"] = variables[GEMINI_ON_VERTEX.variable]
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in inherited):
        # Exempt loopback, or the agent would send its requests to the HTTP proxy.
        for name, other in ("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy"):
            direct = inherited.get(name) or inherited.get(other)
            variables[name] = direct if direct == "*" else ",".join(filter(None, (direct, _LOOPBACK)))
    replaced = {cloud.replaces for cloud in clouds}
    return {name: value for name, value in environment.items() if name not in replaced} | variables


def _openai_version(settings: Settings, inherited: Mapping[str, str]) -> str:
    """The suffix for OpenAI's base URL. Its clients expect the version there; the other APIs' clients add it."""
    inherited_url = _inherited_urls(settings, inherited).get("openai")
    own_url = own.url if (own := settings.providers.get("openai")) else PUBLIC_URLS["openai"]
    path = urlsplit(inherited_url or settings.upstream or own_url).path
    # A URL that the agent used before, or that has a version of its own (`/api/paas/v4`), gets no added version.
    complete = inherited_url or re.search(r"/v[0-9]+((alpha|beta)[0-9]*)?(/|$)", path)
    return "/v1" if path.endswith("/v1") or not complete else ""


def _inherited_urls(settings: Settings, inherited: Mapping[str, str]) -> dict[str, str]:
    urls: dict[str, str] = {}
    for variable, name in BASE_URLS.items():
        if not settings.upstream and (given := inherited.get(variable, "").strip()):
            url = _checked(variable, _ollama_url(given) if name == "ollama" else given)
            if urls.setdefault(name, url) != url:
                raise SetupError(f"{variable}: another variable gives a different URL for {name}; unset one of them")
    return urls


def _checked(variable: str, url: str) -> str:
    try:
        return values.url(url)
    except ValueError as error:
        raise SetupError(f"{variable}: {error}") from None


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
