"""Whether the store bears out what a request claims to be. A turn is checked in the transaction that admits it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from turnstop.limits.access import keys, owners
from turnstop.limits.request import ExplicitIds
from turnstop.limits.state.access import Key
from turnstop.limits.state.repository import Repository
from turnstop.settings.schema import Settings
from turnstop.settings.teams import lineage


class Denied(Struct, frozen=True):
    status: int
    code: str
    message: str


BAD_KEY = Denied(401, "invalid_api_key", "this key is unknown, expired or revoked; `turnstop keys add` issues another")
WITHDRAWN = Denied(401, "invalid_api_key", "this token was withdrawn, or is not for agents; send one that is in force")
NEEDS_TOKEN = Denied(
    401,
    "invalid_api_key",
    "send your key or your team's token as the API key. With neither, the proxy's own key serves only a team that has "
    "none, named by /t/TEAM or by the setting `team`",
)
_NOT_OF_THE_TEAM = Denied(403, "wrong_team", "this team has keys of its own, and this key is none of them")
_ANOTHERS_RUN = Denied(403, "wrong_team", "the run or session of this name is a team's; send its token or a key of it")
_ANOTHERS = Denied(403, "wrong_team", "the provider stores this for another team, which alone can use it")


class _Known(NamedTuple):
    version: int | None = None
    tokens: frozenset[str] = frozenset()
    keyed_teams: frozenset[str] = frozenset()


class KnownAccess:
    """One proxy's copy of the `Access` record, read again only when it has changed, and the owners not yet stored."""

    def __init__(self) -> None:
        self.known = _Known()  # replaced whole, since two threads read it
        self.streaming = owners.Streaming()

    def refresh(self, repo: Repository) -> None:
        if (version := repo.control().access_version) != self.known.version:
            access = repo.access()
            self.known = _Known(version, frozenset(access.tokens), frozenset(access.keyed_teams))


class Claim(Struct, frozen=True):
    """A request as the settings judged it."""

    access: KnownAccess
    team: str
    ids: ExplicitIds
    key: Key | None  # as it was when the proxy first saw it
    has_token: bool
    strangers: Sequence[str]  # digests of its credentials that are no token in force
    on_held_key: bool

    def judge(self) -> Denied | None:
        """By what was last read from the store."""
        known = self.access.known
        if not known.tokens.isdisjoint(self.strangers):
            return WITHDRAWN
        if self.has_token or not known.keyed_teams or (self.key and self.key.team):
            return None
        keyed = not known.keyed_teams.isdisjoint(lineage(self.team))
        if self.key:
            return _NOT_OF_THE_TEAM if keyed else None
        return NEEDS_TOKEN if self.on_held_key and (keyed or not self.team) else None

    def has_owners(self, repo: Repository) -> bool:
        return self.on_held_key and bool(repo.settings.teams)

    def may_name_a_teams_run(self, settings: Settings) -> bool:
        """A team's own names start with the team's, but the ids that turnstop makes up can be typed with no team."""
        return bool(not self.team and (self.ids.run or self.ids.session) and settings.teams)

    def _is_kept_out_of(self, team: str, settings: Settings) -> bool:
        for name in lineage(team):
            if (own := settings.teams.get(name)) and (own.token_env or own.token_file):
                return True
        return not (self.has_token or self.access.known.keyed_teams.isdisjoint(lineage(team)))

    def expect(self, repo: Repository, stored_ids: Sequence[str]) -> None:
        if self.key:
            repo.expect_access(key=self.key.id)
        if self.has_owners(repo):
            repo.expect_access(owners=owners.keys_of(stored_ids))

    def check(self, repo: Repository, stored_ids: Sequence[str]) -> Denied | None:
        """`stored_ids` name what the request asks of the provider's storage."""
        self.access.refresh(repo)
        if self.key and not keys.find(repo, self.key.digest):
            return BAD_KEY
        if denied := self.judge():
            return denied
        if self.may_name_a_teams_run(repo.settings):
            named = repo.run(self.ids.run_id), repo.session(self.ids.session) if self.ids.session else None
            if any(each and each.team and self._is_kept_out_of(each.team, repo.settings) for each in named):
                return _ANOTHERS_RUN
        if self.has_owners(repo) and owners.is_anothers(repo, self.access.streaming, self.team, stored_ids):
            return _ANOTHERS
        return None
