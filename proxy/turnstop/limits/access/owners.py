"""Which team made each response, conversation and interaction that a provider stores.

To the provider, all who share a held key are one customer, so only the proxy can keep their stored work apart.
"""

from collections.abc import Iterable

from turnstop.digest import digest
from turnstop.limits.state.repository import DAY, Repository
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Reply


def keys_of(ids: Iterable[str]) -> list[str]:
    return list({digest(each) for each in ids if each})


def record(repo: Repository, turn: AdmittedTurn, reply: Reply) -> None:
    for key in keys_of((reply.id, turn.provider_conversation)) if turn.owned_days else ():
        repo.save_owner(key, _top(turn.team), turn.owned_days * DAY)


def is_anothers(repo: Repository, team: str, ids: Iterable[str]) -> bool:
    return any(repo.owner(key) not in (None, _top(team)) for key in keys_of(ids))


def _top(team: str) -> str:
    """A team's kinds of job share what they make."""
    return team.partition(".")[0]
