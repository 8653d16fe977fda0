"""Which team made each response, conversation and interaction that a provider stores.

To the provider, all who share a held key are one customer, so only the proxy can keep their stored work apart.
"""

from collections.abc import Iterable, Mapping

from turnstop.digest import digest
from turnstop.limits.state.repository import DAY, Repository
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Reply


def keys_of(ids: Iterable[str]) -> list[str]:
    return list({digest(each) for each in ids if each})


class Streaming:
    """The replies whose id a client has seen, and whose turn is not yet settled. Two threads read it."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}  # by turn
        self._teams: dict[str, str] = {}  # by key
        self._unsaved: dict[str, AdmittedTurn] = {}

    def add(self, turn: AdmittedTurn, reply_id: str) -> None:
        self._keys[turn.id] = key = digest(reply_id)
        self._teams[key], self._unsaved[key] = _top(turn.team), turn

    def discard(self, turn_id: str) -> None:
        if key := self._keys.pop(turn_id, None):
            self._teams.pop(key, None)
            self._unsaved.pop(key, None)

    def team_of(self, key: str) -> str | None:
        return self._teams.get(key)

    def unsaved(self) -> dict[str, AdmittedTurn]:
        return self._unsaved.copy()

    def mark_saved(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._unsaved.pop(key, None)


def save(repo: Repository, turns: Mapping[str, AdmittedTurn]) -> None:
    for key, turn in turns.items():
        repo.save_owner(key, _top(turn.team), turn.owned_days * DAY)


def record(repo: Repository, turn: AdmittedTurn, reply: Reply) -> None:
    if turn.owned_days:
        save(repo, dict.fromkeys(keys_of((reply.id, turn.provider_conversation)), turn))


def is_anothers(repo: Repository, streaming: Streaming, team: str, ids: Iterable[str]) -> bool:
    return any({streaming.team_of(key), repo.owner(key)} - {None, _top(team)} for key in keys_of(ids))


def _top(team: str) -> str:
    """A team's kinds of job share what they make."""
    return team.partition(".")[0]
