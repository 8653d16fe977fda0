"""Which team a request belongs to, and the ids that keep its runs apart from those of other teams."""

from collections.abc import Collection

from msgspec.structs import replace

from turnstop.digest import digest, printable
from turnstop.limits.request import ClientHints, ExplicitIds
from turnstop.server.http.errors import ProxyError
from turnstop.settings.schema import Settings
from turnstop.settings.teams import lineage


def choose_team(settings: Settings, with_token: Collection[str], owner: str, named: str | None) -> str:
    """`owner` is the team whose token the request sent, and `named` the one in its URL or header."""
    if owner:
        if named is not None and not (named in settings.teams and owner in lineage(named)):
            message = f"this token is for the team {owner} and its kinds of job, and '{printable(named, 40)}' is none"
            raise ProxyError(403, "wrong_team", message)
        return named or owner
    if named is not None and named not in settings.teams:
        raise ProxyError(400, "unknown_team", f"there is no team '{printable(named, 40)}'")
    team = named or settings.team or ""
    if any(name in with_token for name in lineage(team)):
        raise ProxyError(403, "wrong_team", f"the team {team} needs its token as the API key")
    return team


def ids_within(team: str, ids: ExplicitIds) -> ExplicitIds:
    """A run's id starts with its session's if both are named, so the team stands once."""
    if team and ids.session:
        return ExplicitIds(f"{team}~{ids.session}", ids.run)
    return ExplicitIds(run=f"{team}~{ids.run}") if team and ids.run else ids


def hints_within(team: str, hints: ClientHints) -> ClientHints:
    if not team:
        return hints
    client, _, session = hints.session.rpartition("-")
    return replace(
        hints,
        session=session and f"{client}-{digest(team, session)}",
        parent=hints.parent and digest(team, hints.parent),
        sub_agent=hints.sub_agent and digest(team, hints.sub_agent),
        caller=digest(team, hints.caller),
    )
