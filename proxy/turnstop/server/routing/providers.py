"""Which provider a request goes to, and at what URL. When in doubt it goes to none, since it carries a key."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from multidict import CIMultiDict
from yarl import URL

from turnstop.apis.routes import Purpose, Route, find_route, plain_path
from turnstop.digest import printable
from turnstop.errors import SetupError
from turnstop.network import proxy_for
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing.logins import CHATGPT, VERTEX, host_of, issuer_of, keys_in, vertex_host
from turnstop.server.routing.signing import SIGNATURE_HEADERS, AwsSigner, access_key_id, aws_region
from turnstop.server.routing.url_prefix import UrlPrefix
from turnstop.settings.schema import PUBLIC_URLS, Settings

UPSTREAM = "upstream"
_BEDROCK, _OLLAMA = "bedrock", "ollama"
_ANY_REGION = ".AWS_REGION."  # in a URL, it stands for that variable
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_VERSION = re.compile(r"/v\d[^/]*$")
_KEY_MARKS = {"anthropic-version": "anthropic", "x-api-key": "anthropic", "x-goog-api-key": "gemini"}
_KEY_PREFIXES = {
    "sk-ant-": "anthropic",
    "AIza": "gemini",
    "ya29.": "gemini",
    "sk-proj-": "openai",
    "sk-svcacct-": "openai",
    "ABSK": _BEDROCK,
    "bedrock-api-key-": _BEDROCK,
}
# Ollama's routes that change its models or its account.
_MANAGES = re.compile(r"/api/(pull|push|create|copy|delete|blobs|signout|user)\b")


class Provider(NamedTuple):
    name: str
    base: str
    base_path: str
    query: str
    proxy: str | None
    signer: AwsSigner | None = None

    @classmethod
    def at(cls, name: str, url: str, sign: str | None = None) -> "Provider":
        if region := aws_region():
            url = url.replace(_ANY_REGION, f".{region}.")
        base, _, query = url.removesuffix("#").partition("?")
        if find_route("POST", URL(base).raw_path).purpose is Purpose.TURN:
            raise SetupError(f"the URL of the provider '{name}' must be a base URL, without the route at its end")
        return cls(
            name,
            base.rstrip("/"),
            urlsplit(base).path.rstrip("/"),
            query,
            proxy_for(URL(base)),
            AwsSigner(name, base) if sign else None,
        )

    def for_request(self, route: Route, headers: CIMultiDict[str]) -> "Provider":
        """With its signer only where a held key may be used. Drops from the headers what that, or a key, replaces."""
        if not route.may_use_held_key:
            return self._replace(signer=None)
        if self.signer:
            for name in (*_KEY_HEADERS, *SIGNATURE_HEADERS):
                headers.popall(name, None)
        elif _BEDROCK in (route.provider, route.api and route.api.provider) or "//bedrock-mantle." in self.base:
            if access_key_id(headers.get("authorization", "")) is not None:
                raise ProxyError(
                    402,  # Claude Code retries a 400 or a 403
                    "signed_request",
                    "an AWS signature does not hold once a request has passed a proxy. Give the provider `sign: aws` "
                    "or a key to hold in turnstop's settings, or send a Bedrock API key",
                )
            for name in SIGNATURE_HEADERS:
                headers.popall(name, None)
        return self

    def path(self, path: str) -> str:
        """The base URL's path joined with a request's. A version that both have stands once."""
        version = _VERSION.search(self.base_path)
        repeated = version[0] if version and (path + "/").startswith(version[0] + "/") else ""
        if self.name == CHATGPT.provider and path.startswith("/v1/"):  # one base URL serves a key and a login alike
            repeated = "/v1" if not version else repeated
        return self.base_path + path.removeprefix(repeated)

    def without_version(self) -> "Provider":
        return self._replace(base=_VERSION.sub("", self.base), base_path=_VERSION.sub("", self.base_path), signer=None)

    def url(self, path: str, query: str) -> URL:
        address = self.base.removesuffix(self.base_path) + self.path(path)
        query = f"{self.query}&{query}" if self.query and query else self.query or query
        return URL(f"{address}?{query}" if query else address, encoded=True)


class Providers:
    def __init__(self, settings: Settings) -> None:
        self._named = {name: Provider.at(name, entry.url, entry.sign) for name, entry in settings.providers.items()}
        # An Ollama that nobody named is this machine's own: not for other machines, and not for agents to manage.
        self._own_ollama = _OLLAMA in settings.providers and not settings.providers[_OLLAMA].named
        if self._own_ollama and not settings.listen.is_loopback:
            del self._named[_OLLAMA]
        self._upstream = Provider.at(UPSTREAM, settings.upstream) if settings.upstream else None
        self._public = {Provider.at(name, url).base for name, url in PUBLIC_URLS.items()}
        self.names = [*self._named, *([UPSTREAM] if self._upstream else [])]

    def is_public(self, provider: Provider) -> bool:
        """Whether it is at a default provider's own URL, and so is no gateway."""
        return provider.base in self._public

    def not_public(self) -> list[Provider]:
        every = [*self._named.values(), *filter(None, [self._upstream])]
        return [provider for provider in every if not self.is_public(provider)]

    def choose(self, url: UrlPrefix, route: Route, headers: Mapping[str, str]) -> Provider:
        provider = self._choose(url, route, headers)
        if provider.base.startswith(VERTEX.url):
            return provider._replace(base=vertex_host(url.path) + provider.base.removeprefix(VERTEX.url))
        return provider

    def _choose(self, url: UrlPrefix, route: Route, headers: Mapping[str, str]) -> Provider:
        name = url.prefix.get("p")
        if name is None and self._upstream:
            return self._upstream
        name = self._by_marks(url, route, headers) if name is None else name
        if name not in self._named:
            missing = f"; `providers: {{{name}: {{}}}}` in the settings adds it" if name in PUBLIC_URLS else ""
            raise _unknown(f"/p/{printable(name, 40)} is no provider{missing}; there are: {', '.join(self._named)}")
        if _ANY_REGION in (provider := self._named[name]).base:
            raise ProxyError(
                402, "unknown_provider", f"the provider '{name}' needs AWS_REGION in the proxy's environment"
            )
        if name == _OLLAMA and self._own_ollama and _MANAGES.search(plain_path(url.path).lower()):
            message = "this route changes Ollama's models. `providers: {ollama: {}}` in the settings lets it through"
            raise ProxyError(403, "model_management", message)
        return provider

    def _by_marks(self, url: UrlPrefix, route: Route, headers: Mapping[str, str]) -> str:
        issuer = issuer_of(url.query, headers) or (None if route.provider else host_of(url.path))
        if issuer is CHATGPT and route.provider in (None, "openai"):
            return CHATGPT.provider
        name = _marked_provider(url, route, headers)
        provider = self._named.get(name or "")
        moved = provider and not self.is_public(provider)
        # A turn on a path that the provider does not have is meant for a gateway or a cloud.
        has_route = route.provider or not route.api or (provider and not moved and name == "openai")
        own = issuer and provider and issuer.is_served_by(provider.name, provider.base)
        if issuer and not (own or (issuer.is_cloud and moved and has_route)):
            advice = issuer.advice() + (f"; or /p/{name}, if it is meant for that provider's URL" if moved else "")
            raise _unknown(f"the request has {issuer.credential}, which must go to its own host. {advice}")
        if name and has_route:
            return name
        raise _unknown(
            "the route and headers do not say which provider this is for. Put /p/NAME in the base URL, with one of: "
            f"{', '.join(self._named)}; or with a name that you add under `providers`"
        )


def _unknown(message: str) -> ProxyError:
    return ProxyError(404, "unknown_provider", message)


def _marked_provider(url: UrlPrefix, route: Route, headers: Mapping[str, str]) -> str | None:
    """The default provider on which the route, the headers and the key agree."""
    marked = marked_providers(url, headers)
    if (
        route.provider == _BEDROCK
        and "x-api-key" not in headers
        and not any(key.startswith("sk-") for key in keys_in(url.query, headers))
    ):
        marked.discard("anthropic")  # its SDK sends Anthropic's version header there too
    if route.provider:
        marked.add(route.provider)
    elif not marked and not route.api and _from_openai_client(headers):
        marked.add("openai")
    elif not marked and not route.api and headers.get("user-agent", "").startswith("ollama/"):
        marked.add(_OLLAMA)
    return marked.pop() if len(marked) == 1 else None


def marked_providers(url: UrlPrefix, headers: Mapping[str, str]) -> set[str]:
    if access_key_id(headers.get("authorization", "")) is not None:
        return {_BEDROCK}
    marked = {name for header, name in _KEY_MARKS.items() if header in headers}
    for key in keys_in(url.query, headers):
        marked |= {name for prefix, name in _KEY_PREFIXES.items() if key.startswith(prefix)}
    return marked | ({"gemini"} if "&key=" in "&" + url.query else set())


def _from_openai_client(headers: Mapping[str, str]) -> bool:
    own = any(name.lower().startswith("openai-") or name.lower() == "originator" for name in headers)
    return own or "OpenAI/" in headers.get("user-agent", "")
