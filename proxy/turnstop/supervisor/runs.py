"""Close the runs of an invocation that has ended, and give them as the control API would."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from turnstop.limits import lifecycle, messages, pauses
from turnstop.limits.scopes import Scopes, new_run, open_session
from turnstop.limits.state.repository import Repository
from turnstop.limits.status import stop_of
from turnstop.limits.views import View, run_view
from turnstop.settings.schema import Settings
from turnstop.stores.memory import MemoryStore


class ClosedRun(NamedTuple):
    view: View
    cause: str  # of its stop, if it has one. Unlike the view's message, it names no command.


def close_runs(repo: Repository, session: str, run_ids: Sequence[str]) -> list[ClosedRun]:
    repo.team = repo.settings.team or ""
    repo.prefetch(runs=run_ids)
    return [_close(repo, session, run_id) for run_id in run_ids]


def _close(repo: Repository, session: str, run_id: str) -> ClosedRun:
    """A named run never closes by itself. A run that sent no request is all zeros, and is not stored."""
    stored = repo.run(run_id)
    run = stored or new_run(repo, run_id)
    scopes = Scopes.around(repo, run, open_session(repo, run.session or session))
    if pause := pauses.pause_of(scopes):
        lifecycle.end_wait(run, repo.now)
    if not (stored and scopes.stop):  # a closed run no longer shows the stop of its session
        lifecycle.advance(run, "finish", repo.now)
    if stored:
        repo.save_run(run)
    stop = stop_of(scopes) or (pause.stop if pause else None)
    return ClosedRun(run_view(scopes), messages.cause(stop) if stop else "")


def empty_runs(settings: Settings, session: str, run_ids: Sequence[str]) -> list[ClosedRun]:
    now = time.time()
    return MemoryStore().atomically(
        lambda transaction: close_runs(Repository(transaction, settings, now), session, run_ids), now, writes=False
    )
