"""Who sent a request: its team, its user, and what the store must still bear out."""

from collections.abc import Mapping
from typing import NamedTuple

from turnstop.limits.access.claims import BAD_KEY, Claim, KnownAccess
from turnstop.limits.budgets.payer import Payer
from turnstop.limits.request import ExplicitIds
from turnstop.limits.state.access import Key
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing.credentials import Shown
from turnstop.server.routing.teams import choose_team, ids_within
from turnstop.server.routing.url_prefix import UrlPrefix
from turnstop.settings.schema import Settings
from turnstop.settings.teams import lineage


class Caller(NamedTuple):
    shown: Shown
    key: Key | None
    team: str
    ids: ExplicitIds

    @property
    def is_known(self) -> bool:
        return bool(self.shown.ours)

    @property
    def payer(self) -> Payer | None:
        return Payer(self.key.user, self.key.labels) if self.key else None

    def claim(self, access: KnownAccess, *, on_held_key: bool) -> Claim:
        has_token = self.shown.owner is not None
        return Claim(access, self.team, self.ids, self.key, has_token, self.shown.strangers, on_held_key)


def identify(
    settings: Settings,
    with_token: frozenset[str] | None,
    shown: Shown,
    key: Key | None,
    url: UrlPrefix,
    headers: Mapping[str, str],
    forced: ExplicitIds | None,
) -> Caller:
    """`forced` is the run of `exec`, in place of `force_session` and `force_run`. Raises ProxyError.

    `with_token` is the teams that have one. It is None under `exec`, whose agent gets no token and names no team.
    """
    owner = _owner(settings, shown, key)
    url.check()
    forced = forced or ExplicitIds(settings.force_session or "", settings.force_run or "")
    # An agent that could name another team would leave the run that it was forced into.
    named = None if with_token is None or forced.session or forced.run else url.team(headers)
    team = choose_team(settings, with_token or (), owner, named)
    return Caller(shown, key, team, ids_within(team, url.ids(headers, forced)))


def _owner(settings: Settings, shown: Shown, key: Key | None) -> str:
    """The team that the request's token or key is for."""
    if not shown.key:
        return shown.owner or ""
    if not key:
        raise ProxyError(BAD_KEY.status, BAD_KEY.code, BAD_KEY.message)
    if key.role != "agent":
        raise ProxyError(403, "wrong_role", f"this key has the role {key.role}, and only an agent's can use the proxy")
    if key.team and key.team not in settings.teams:
        raise ProxyError(403, "wrong_team", f"this key is for the team {key.team}, which the settings no longer have")
    if key.team and shown.owner and shown.owner not in lineage(key.team):
        raise ProxyError(403, "wrong_team", "the request has a key of one team and the token of another; send one")
    return key.team or shown.owner or ""
