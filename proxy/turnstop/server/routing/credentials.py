"""Keys that the proxy holds in place of the agent, and the tokens that agents show to use them."""

import hmac
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from multidict import CIMultiDict, CIMultiDictProxy

from turnstop.apis.routes import Route, api_of
from turnstop.limits.access.claims import WITHDRAWN
from turnstop.limits.access.keys import PREFIX, digest_of
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing.logins import issuer_of
from turnstop.server.routing.providers import Provider
from turnstop.server.routing.signing import access_key_id
from turnstop.settings.keys import read_key, team_tokens
from turnstop.settings.schema import Settings
from turnstop.settings.state import GENERATED_PREFIX

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
OWN_HEADER = "x-turnstop-key"  # for a key or a token of ours, beside a login


def is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


class Shown(NamedTuple):
    """A request's credentials, sorted by the settings alone."""

    owner: str | None  # the team whose token it sent, "" for `client_token`, and None for neither
    key: str  # the digest of what looks like an issued key
    ours: list[str]  # both kinds, as they were sent
    strangers: list[str]  # the digests of the rest


class Credentials:
    def __init__(self, settings: Settings) -> None:
        self._held = {
            name: key
            for name, entry in settings.providers.items()
            if (key := read_key(f"providers.{name}.api_key", entry.api_key_env, entry.api_key_file))
        }
        self.holds_any = bool(self._held) or any(entry.sign for entry in settings.providers.values())
        tokens = team_tokens(settings)
        self.teams_with_token = frozenset(tokens)
        self.held_keys = {*self._held.values(), *tokens.values()}
        self.secret_variables = [entry.api_key_env for entry in settings.providers.values() if entry.api_key_env]
        self.secret_variables += [team.token_env for team in settings.teams.values() if team.token_env]
        if settings.client_token:
            tokens[""] = settings.client_token
        # Tokens are found by digest, so the time taken tells nothing of them and does not grow with their number.
        self._owners = {digest_of(token): team for team, token in tokens.items()}
        self.digests = frozenset(self._owners)
        self._needs_token = bool(settings.client_token or (self.holds_any and not settings.listen.is_loopback))
        self.admits_only_keys = self._needs_token and not tokens

    def read(self, headers: CIMultiDictProxy[str], query: str, *, takes_keys: bool) -> Shown:
        """Without `takes_keys`, an issued key is meant for another turnstop upstream. Raises ProxyError."""
        given = [value for name in (*KEY_HEADERS, OWN_HEADER) if name in headers for value in headers.getall(name)]
        given += filter(_is_key_field, query.split("&")) if query else ()
        owners, keys, ours, strangers = set(), set(), [], []
        for credential in given:
            digest = digest_of(secret := _secret_in(credential))
            if digest in self._owners:
                owners.add(self._owners[digest])
            elif secret.startswith(GENERATED_PREFIX):
                raise ProxyError(WITHDRAWN.status, WITHDRAWN.code, WITHDRAWN.message)
            elif takes_keys and secret.startswith(PREFIX):
                keys.add(digest)
            else:
                strangers.append(digest)
                continue
            ours.append(credential)
        if self._needs_token and not ours:
            wanted = "your team's token, or this proxy's" if self.teams_with_token else "this proxy's"
            raise ProxyError(401, "invalid_api_key", f"send your key, or {wanted} client_token, as the API key")
        if len(owners - {""}) > 1 or len(keys) > 1:
            raise ProxyError(403, "wrong_team", "the request has the tokens of two teams, or two keys; send one")
        return Shown(max(owners, default=None), max(keys, default=""), ours, strangers)

    def lends(self, provider: Provider, headers: Mapping[str, str], query: str) -> bool:
        """Whether this request would go on the proxy's key or signature, on a route that may have one."""
        if not (provider.signer or provider.name in self._held):
            return False
        if not ((issuer := issuer_of(query, headers)) and issuer.subscription):
            return True
        if issuer.is_served_by(provider.name, provider.base) and not provider.signer:
            return False
        raise ProxyError(
            404,
            "unknown_provider",
            f"the request has {issuer.credential}, which the key held for '{provider.name}' never replaces. "
            "To use that key, give the agent a dummy API key. "
            f"To use the login, put /p/{issuer.provider} in the base URL",
        )

    def apply(
        self, provider: str, route: Route, headers: CIMultiDict[str], query: str, ours: list[str], *, lent: bool
    ) -> str:
        """Put the right key in the headers, and return the query. No token of the proxy's goes to a provider."""
        key = self._held.get(provider) if lent else None
        if not (key or ours):
            return query
        header = _header_for(provider, route, headers, query)
        for name in KEY_HEADERS:
            if key or any(value in ours for value in headers.getall(name, ())):
                headers.popall(name, None)
        if key:
            headers[header] = f"Bearer {key}" if header == "authorization" else key
        return "&".join(field for field in query.split("&") if not (_is_key_field(field) and (key or field in ours)))


def _secret_in(credential: str) -> str:
    if _is_key_field(credential):
        return unquote(credential[4:]).strip()
    # boto3 sends no bearer token over http://, so it gives the token as its access key id.
    return access_key_id(credential) or "".join(credential.rsplit(None, 1)[-1:]).strip("\"'")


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
