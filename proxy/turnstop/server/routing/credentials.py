"""Keys that the proxy holds in place of the agent, and the token that an agent shows to use them."""

import hmac
import ipaddress
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from multidict import CIMultiDict

from turnstop.apis.routes import Purpose, Route
from turnstop.errors import SetupError
from turnstop.server.http.errors import ProxyError
from turnstop.settings import values
from turnstop.settings.schema import ProviderSettings, Settings

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_MAY_USE_HELD_KEY = (Purpose.TURN, Purpose.FETCH, Purpose.SUPPORT)


def is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


class Credentials:
    def __init__(self, settings: Settings) -> None:
        entries = settings.providers
        self._held = {name: key for name, entry in entries.items() if (key := _read_key(name, entry))}
        self._client_token = settings.client_token
        self.held_keys = set(self._held.values())
        self.secret_variables = [entry.api_key_env for entry in entries.values() if entry.api_key_env]
        if self._held and not self._client_token and not _is_loopback(settings.listen.host):
            raise SetupError(f"listen: a proxy that holds a key needs client_token to listen on {settings.listen}")

    def check(self, headers: Mapping[str, str], query: str) -> None:
        if self._held and "origin" in headers:
            raise ProxyError(
                403, "browser_request", "a proxy that holds a key takes no requests from browsers (Origin)"
            )
        if self._client_token:
            given = [headers.get(name, "") for name in _KEY_HEADERS] + list(filter(_is_key_field, query.split("&")))
            if not any(map(self._is_client_token, given)):
                raise ProxyError(401, "invalid_api_key", "send this proxy's client_token as the API key")

    def _is_client_token(self, credential: str) -> bool:
        credential = unquote(credential[4:]) if _is_key_field(credential) else credential.rpartition(" ")[2]
        return bool(self._client_token and is_token(credential, self._client_token))

    def apply(self, provider: str, route: Route, headers: CIMultiDict[str], query: str) -> str:
        """Put the right key in the headers, and return the query. The client token never goes to a provider."""
        key = self._held.get(provider) if route.purpose in _MAY_USE_HELD_KEY else None
        if not key and not self._client_token:
            return query
        header = _header_for(provider, route, headers, query)
        for name in _KEY_HEADERS:
            if key or any(map(self._is_client_token, headers.getall(name, ()))):
                headers.popall(name, None)
        if key:
            headers[header] = f"Bearer {key}" if header == "authorization" else key
        fields = query.split("&")
        return "&".join(
            field for field in fields if not (_is_key_field(field) and (key or self._is_client_token(field)))
        )


def _is_key_field(field: str) -> bool:
    return field.startswith("key=")


def _header_for(provider: str, route: Route, headers: Mapping[str, str], query: str) -> str:
    """Where this request's API wants its key."""
    if "api-key" in headers:  # Azure
        return "api-key"
    speaks = route.api.provider if route.api else route.provider or provider
    if speaks == "anthropic" or "anthropic-version" in headers:
        return "x-api-key"
    google = speaks == "gemini" and (route.api or "authorization" not in headers)
    return "x-goog-api-key" if google or "x-goog-api-key" in headers or _is_key_field(query) else "authorization"


def _read_key(name: str, entry: ProviderSettings) -> str | None:
    where = f"providers.{name}"
    if entry.api_key_env and entry.api_key_file:
        raise SetupError(f"{where}: give api_key_env or api_key_file, not both")
    try:
        if entry.api_key_env:
            where += f".api_key_env: the variable {entry.api_key_env}"
            return values.token(os.environ.get(entry.api_key_env, ""))
        if entry.api_key_file:
            where += f".api_key_file: {entry.api_key_file}"
            return values.token(Path(entry.api_key_file).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise SetupError(f"{where} cannot be read: {error.strerror}") from None
    except ValueError:
        raise SetupError(f"{where} must hold one key, in printable ASCII with no spaces") from None
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
