"""Keys that the proxy holds in place of the agent, and the tokens that agents show to use them."""

import hmac
import ipaddress
from collections.abc import Mapping
from hashlib import sha256
from urllib.parse import unquote

from multidict import CIMultiDict, CIMultiDictProxy

from turnstop.apis.routes import Route, api_of
from turnstop.errors import SetupError
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing.signing import access_key_id
from turnstop.settings.keys import read_key, team_tokens
from turnstop.settings.schema import Settings

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


def is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


class Credentials:
    def __init__(self, settings: Settings) -> None:
        self._held = {
            name: key
            for name, entry in settings.providers.items()
            if (key := read_key(f"providers.{name}.api_key", entry.api_key_env, entry.api_key_file))
        }
        self._holds_any = bool(self._held) or any(entry.sign for entry in settings.providers.values())
        tokens = team_tokens(settings)
        self.teams_with_token = frozenset(tokens)
        self.held_keys = {*self._held.values(), *tokens.values()}
        self.secret_variables = [entry.api_key_env for entry in settings.providers.values() if entry.api_key_env]
        self.secret_variables += [team.token_env for team in settings.teams.values() if team.token_env]
        if settings.client_token:
            tokens[""] = settings.client_token
        # Tokens are found by digest, so the time taken tells nothing of them and does not grow with their number.
        self._owners = {_digest(token): team for team, token in tokens.items()}
        self._needs_token = bool(settings.client_token or (self._holds_any and not _is_loopback(settings.listen.host)))
        if self._needs_token and not tokens:
            raise SetupError(
                f"listen: a proxy that holds a key needs client_token, or teams' tokens, to listen on {settings.listen}"
            )

    def check(self, headers: CIMultiDictProxy[str], query: str) -> str:
        """Returns the team whose token the request sent, or "" for none."""
        if self._holds_any and "origin" in headers:
            raise ProxyError(
                403, "browser_request", "a proxy that holds a key takes no requests from browsers (Origin)"
            )
        if not self._owners:
            return ""
        given = [value for name in KEY_HEADERS for value in headers.getall(name, ())]
        given += filter(_is_key_field, query.split("&"))
        owners = {owner for credential in given if (owner := self._owner(credential)) is not None}
        if self._needs_token and not owners:
            wanted = "your team's token, or this proxy's" if self.teams_with_token else "this proxy's"
            raise ProxyError(401, "invalid_api_key", f"send {wanted} client_token as the API key")
        if len(teams := owners - {""}) > 1:
            raise ProxyError(403, "wrong_team", "the request has the tokens of two teams; send one")
        return teams.pop() if teams else ""

    def _owner(self, credential: str) -> str | None:
        """The token's team, "" for `client_token`, and None for anything else."""
        token = unquote(credential[4:]) if _is_key_field(credential) else credential.rpartition(" ")[2]
        # boto3 sends no bearer token over http://, so it gives the token as its access key id.
        return self._owners.get(_digest(access_key_id(credential) or token))

    def _is_own_token(self, credential: str) -> bool:
        return self._owner(credential) is not None

    def apply(self, provider: str, route: Route, headers: CIMultiDict[str], query: str) -> str:
        """Put the right key in the headers, and return the query. No token of the proxy's goes to a provider."""
        key = self._held.get(provider) if route.may_use_held_key else None
        if not key and not self._owners:
            return query
        header = _header_for(provider, route, headers, query)
        for name in KEY_HEADERS:
            if key or any(map(self._is_own_token, headers.getall(name, ()))):
                headers.popall(name, None)
        if key:
            headers[header] = f"Bearer {key}" if header == "authorization" else key
        fields = query.split("&")
        return "&".join(field for field in fields if not (_is_key_field(field) and (key or self._is_own_token(field))))


def _digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()


def _is_key_field(field: str) -> bool:
    return field.startswith("key=")


def _header_for(provider: str, route: Route, headers: Mapping[str, str], query: str) -> str:
    """Where this request's API wants its key."""
    if "api-key" in headers:  # Azure
        return "api-key"
    own = (route.api or api_of([route.provider or provider])).key_header
    # Google takes a bearer token on the routes that it shares with OpenAI.
    if own and (route.api or own != "x-goog-api-key" or "authorization" not in headers):
        return own
    if "anthropic-version" in headers:
        return "x-api-key"
    return "x-goog-api-key" if "x-goog-api-key" in headers or _is_key_field(query) else "authorization"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
