"""Close the run of an invocation that has ended, and give it as the control API would."""

import time

from turnstop.limits.books import Books
from turnstop.limits.scopes import Scopes, new_run, open_session
from turnstop.limits.views import View, run_view
from turnstop.settings.schema import Settings
from turnstop.stores.memory import MemoryStore


def close_run(books: Books, session: str, run_id: str) -> View:
    """A named run never closes by itself. One that sent no request is all zeros, and is not stored."""
    stored = books.run(run_id)
    run = stored or new_run(books, run_id)
    scopes = Scopes.around(books, run, open_session(books, session))
    # A closed run no longer shows the stop of its session.
    run.closed = not (stored and scopes.stop)
    if stored:
        books.save_run(run)
    return run_view(scopes)


def empty_run(settings: Settings, session: str, run_id: str) -> View:
    now = time.time()
    return MemoryStore().atomically(
        lambda shelf: close_run(Books(shelf, settings, now), session, run_id), now, writes=False
    )
