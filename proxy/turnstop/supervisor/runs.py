"""Close the run of an invocation that has ended, and give it as the control API would."""

import time

from turnstop.limits.budgets.scopes import Scopes, new_run, open_session
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View, run_view
from turnstop.settings.schema import Settings
from turnstop.stores.memory import MemoryStore


def close_run(repo: Repository, session: str, run_id: str) -> View:
    """Close a named run, which never closes by itself. A run that sent no request is all zeros, and is not stored."""
    stored = repo.run(run_id)
    run = stored or new_run(repo, run_id)
    scopes = Scopes.around(repo, run, open_session(repo, session))
    # A closed run no longer shows the stop of its session.
    run.closed = not (stored and scopes.stop)
    if stored:
        repo.save_run(run)
    return run_view(scopes)


def empty_run(settings: Settings, session: str, run_id: str) -> View:
    now = time.time()
    return MemoryStore().atomically(
        lambda transaction: close_run(Repository(transaction, settings, now), session, run_id), now, writes=False
    )
