"""One request on the agents' listener: who sent it, and what its provider is to get."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from aiohttp import web
from multidict import CIMultiDict

from turnstop.apis import routes
from turnstop.apis.routes import Purpose, Route, stored_id_in
from turnstop.digest import printable
from turnstop.limits.access.claims import NEEDS_TOKEN, Claim
from turnstop.limits.access.keys import PREFIX
from turnstop.limits.budgets.payer import Payer
from turnstop.limits.request import ClientHints, ExplicitIds, read_hints
from turnstop.limits.state.access import Key
from turnstop.server.config import Config
from turnstop.server.http.errors import ProxyError
from turnstop.server.http.headers import ENCODING, forwarded
from turnstop.server.routing.callers import Caller, identify
from turnstop.server.routing.credentials import KEY_HEADERS, OWN_HEADER, Shown
from turnstop.server.routing.logins import keys_in
from turnstop.server.routing.payer import payer_headers, read_payer
from turnstop.server.routing.providers import Provider
from turnstop.server.routing.teams import hints_within
from turnstop.server.routing.url_prefix import UrlPrefix
from turnstop.server.runtime.services import Runtime
from turnstop.server.turn.state import Turn
from turnstop.server.upstream import UpstreamRequest

_CALLER_HEADERS = (*KEY_HEADERS, "user-agent")
_KEY_WITHOUT_ITS_PROXY = "a key of turnstop's goes to no provider; set the base URL of the turnstop that issued it"


@dataclass(slots=True)
class Incoming:
    """Each method raises ProxyError for a request that is not let in."""

    runtime: Runtime
    request: web.BaseRequest
    url: UrlPrefix
    forced: ExplicitIds | None  # these two are what `exec` was given
    given_payer: Payer
    key: Key | None = None
    config: Config = field(init=False)  # by which `caller` was judged
    caller: Caller = field(init=False)

    async def authenticate(self) -> None:
        if (shown := self._shown()).key:
            self.key = await self.runtime.doorkeeper.key_of(shown.key)
        self._identify(shown)

    def _shown(self) -> Shown:
        """The credentials of a request that is no web page's, and has no withdrawn token."""
        runtime, headers = self.runtime, self.request.headers
        self.config = config = runtime.config
        config.browsers.check_agents(headers, runtime.page_origin, holds_key=config.credentials.holds_any)
        shown = config.credentials.read(headers, self.url.query, takes_keys=not runtime.private)
        runtime.doorkeeper.refuse_withdrawn(shown.strangers)
        return shown

    def _identify(self, shown: Shown) -> None:
        settings, with_token = self.config.settings, self.config.credentials.teams_with_token
        tokens = None if self.runtime.private else with_token
        self.caller = identify(settings, tokens, shown, self.key, self.url, self.request.headers, self.forced)

    def payer(self) -> Payer:
        return read_payer(self.request.headers, self.caller.payer or self.given_payer)

    def hints(self, added: Mapping[str, str] | None = None) -> ClientHints:
        """`added` is the headers that one message on a socket brings."""
        headers: Mapping[str, str] = self.request.headers
        if added:
            headers = merged = CIMultiDict(headers)
            merged.update({name: value for name, value in added.items() if name.lower() not in _CALLER_HEADERS})
        return hints_within(self.caller.team, read_hints(headers, self.request.remote or "", self.url.query))

    def claim(self, *, on_held_key: bool) -> Claim | None:
        """What the store must bear out. None under `exec`, whose agent is given no token."""
        caller, doorkeeper = self.caller, self.runtime.doorkeeper
        if self.runtime.private:
            return None
        if on_held_key and self.config.credentials.teams_with_token and not (caller.is_known or caller.team):
            raise doorkeeper.refusal(None, NEEDS_TOKEN)
        doorkeeper.judge(claim := caller.claim(doorkeeper.access, on_held_key=on_held_key))
        return claim

    def upstream(self, route: Route, provider: Provider, *, in_the_clear: bool) -> tuple[UpstreamRequest, Claim | None]:
        """`in_the_clear` is for a request whose body and reply are read, and so go uncompressed."""
        request, url, credentials, ours = self.request, self.url, self.config.credentials, self.caller.shown.ours
        lends = credentials.lends(provider, request.headers, url.query)
        lent = lends and route.may_use_held_key
        claim = self.claim(on_held_key=lent or (lends and self.caller.is_known and bool(stored_id_in(url.path))))
        headers = forwarded(request.headers, ENCODING if in_the_clear else ())
        if in_the_clear:
            headers["Accept-Encoding"] = "identity"
        if self.runtime.private:  # an issued key is then for another turnstop upstream
            if self.config.providers.is_public(provider):
                if not lent and any(key.startswith(PREFIX) for key in keys_in(url.query, headers)):
                    raise ProxyError(401, "invalid_api_key", _KEY_WITHOUT_ITS_PROXY)
            elif (key := request.headers.get(OWN_HEADER)) and key not in ours:
                headers[OWN_HEADER] = printable(key, 1000)
        if provider.name in self.runtime.turnstops:
            headers.update(payer_headers(self.payer()))
        query = credentials.apply(provider.name, route, headers, url.query, ours, lent=lent)
        return UpstreamRequest(provider.for_request(route, headers), request.method, url.path, query, headers), claim

    def turn(self, route: Route, provider: Provider, added: Mapping[str, str] | None = None) -> Turn:
        upstream, claim = self.upstream(route, provider, in_the_clear=route.purpose is not Purpose.FETCH)
        api, ids, team = route.api or routes.OTHER, self.caller.ids, self.caller.team
        traceparent = printable(self.request.headers.get("traceparent", "")) or None
        return Turn(self.config, api, ids, self.hints(added), upstream, team, traceparent, self.payer(), claim)

    def turn_anew(self, route: Route, added: Mapping[str, str] | None = None) -> Turn:
        """Checked and routed by the settings in force now."""
        self._identify(self._shown())
        return self.turn(route, self.config.providers.choose(self.url, route, self.request.headers), added)
