"""Finding runs among all that are stored, a few hundred to a transaction."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from turnstop.limits.activity import activity
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run
from turnstop.limits.status import shown_state
from turnstop.limits.views import View, run_view

_EXAMINED_AT_ONCE = 250
_NOT_STORED_AS_TYPED = re.compile(r'[^!-~]|["\\=]')  # JSON escapes these, or they have cases that bytes do not know


@dataclass(frozen=True)
class RunFilter:
    state: Collection[str] | None = None
    activity: Collection[str] | None = None
    session: str | None = None
    team: str | None = None
    teams: Collection[str] | None = None  # all that the caller may see
    prefix: str | None = None  # of the id
    session_prefix: str | None = None
    helper: bool | None = None
    q: str = ""
    since: float | None = None
    until: float | None = None

    @cached_property
    def exact_id(self) -> str:
        """The ids of a team's runs start with its name, which those who search within it need not type."""
        team = self.team or min(self.teams or [""], key=len)
        return f"{team}~{self.q}" if team and self.q and "~" not in self.q else self.q

    @cached_property
    def _words(self) -> list[str]:
        return self.q.lower().split()

    @cached_property
    def pieces(self) -> list[bytes]:
        """What a matching record must hold, in lower case. Most records are passed over without being decoded."""
        texts = [*self._words, *filter(None, (self.session, self.team, self.prefix, self.session_prefix))]
        return [max(_NOT_STORED_AS_TYPED.split(text), key=len).lower().encode() for text in texts]

    def takes(self, repo: Repository, run: Run) -> bool:
        return (
            self.session in (None, run.session)
            and self.team in (None, run.team)
            and (self.teams is None or run.team in self.teams)
            and self.helper in (None, run.helper)
            and run.id.startswith(self.prefix or "")
            and run.session.startswith(self.session_prefix or "")
            and (self.since is None or run.created_at >= self.since)
            and (self.until is None or run.created_at < self.until)
            and (not self._words or all(map("\n".join(_searched(run)).lower().__contains__, self._words)))
            and (not (self.state or self.activity) or self._takes_state(Scopes.around(repo, run)))
        )

    def _takes_state(self, scopes: Scopes) -> bool:
        state, _ = shown_state(scopes)
        return state in (self.state or [state]) and (not self.activity or activity(scopes, state) in self.activity)


def _searched(run: Run) -> Iterator[str]:
    yield from map("=".join, run.labels.items())
    yield from (run.id, run.session, run.user, run.client, *run.models, *run.tools)
    if run.last_turn:
        yield from (run.last_turn.model, *(tool for tool, _ in run.last_turn.calls))


def exact(repo: Repository, wanted: RunFilter) -> list[View]:
    """The run whose id is the whole search. It goes ahead of the others, which leave it out."""
    run = repo.run(wanted.exact_id) if wanted.q.isascii() else None
    return [run_view(Scopes.around(repo, run))] if run and wanted.takes(repo, run) else []


def _matches(
    repo: Repository, wanted: RunFilter, cursor: str | None, most: int, examined: int
) -> tuple[list[Run], str | None]:
    page = repo.runs(cursor, examined, wanted.pieces)
    found: list[Run] = []
    for rank, run in page.rows:
        if run and run.id != wanted.exact_id and wanted.takes(repo, run):
            if len(found) == most:
                return found, cursor
            found.append(run)
        cursor = rank
    is_early = wanted.since is not None and cursor and cursor < repo.rank_at(wanted.since)
    return found, cursor if page.has_more and not is_early else None


def start(repo: Repository, wanted: RunFilter) -> str:
    """The cursor of the first page."""
    return repo.rank_at(wanted.until + 0.001 if wanted.until is not None else 9_999_999_999)


def list_runs(repo: Repository, wanted: RunFilter, cursor: str | None, most: int) -> tuple[list[View], str | None]:
    """Up to `most` matches among the next few hundred runs, newest first, and the cursor if there may be more."""
    examined = min(most + 1, _EXAMINED_AT_ONCE) if wanted == RunFilter() else _EXAMINED_AT_ONCE
    found, cursor = _matches(repo, wanted, cursor, most, examined)
    return [run_view(Scopes.around(repo, run)) for run in found], cursor


def list_ids(repo: Repository, wanted: RunFilter, cursor: str | None, most: int) -> tuple[list[str], str | None]:
    """The same, for counting."""
    found, cursor = _matches(repo, wanted, cursor, most, _EXAMINED_AT_ONCE)
    return [run.id for run in found], cursor
