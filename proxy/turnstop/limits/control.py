"""What an operator can do to a run, a session or everything, and how that reaches turns in flight."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnstop.limits import budgets, loops, views
from turnstop.limits.admission import Deadline, deadline
from turnstop.limits.books import Books
from turnstop.limits.records import Stop
from turnstop.limits.scopes import OPERATOR, Scopes, alert_turns_in_flight, new_run, open_session, report_stop
from turnstop.limits.views import View

# A budget that is spent lets the turns that it admitted finish.
_CUTTING = (OPERATOR, loops.IDENTICAL, loops.STALE)


def set_limits(books: Books, run_id: str, limits: Mapping[str, Any]) -> View:
    """Keys that are left out keep their values. A run that does not exist yet is made ready."""
    run = books.run(run_id)
    if not run:
        run = new_run(books, run_id)
        run.named = True
    run.limits |= limits
    return _changed(Scopes.around(books, run))


def stop_run(books: Books, run_id: str) -> View | None:
    if not (run := books.run(run_id)):
        return None
    scopes = Scopes.around(books, run)
    earlier, ended = run.account.stop, run.closed
    # It replaces a limit's stop, which a new prompt would lift.
    run.account.stop, run.closed = Stop(OPERATOR), False
    if not earlier:
        report_stop(books, run.account.stop, run.id, run.session)
    if not earlier and not ended:
        views.report_end(scopes)
    return _changed(scopes)


def resume_run(books: Books, run_id: str) -> View | None:
    if not (run := books.run(run_id)):
        return None
    scopes = Scopes.around(books, run)
    budgets.start_afresh(run.account, books.now)
    run.account.resumes += 1
    run.warned = False
    return _changed(scopes)


def _changed(scopes: Scopes) -> View:
    scopes.save()
    alert_turns_in_flight(scopes.books)
    return views.run_view(scopes)


def stop_session(books: Books, session_id: str) -> View | None:
    if not books.session(session_id):
        return None
    session = open_session(books, session_id)
    earlier, session.account.stop = session.account.stop, Stop(OPERATOR, "session")
    if not earlier:
        report_stop(books, session.account.stop, None, session.id)
    books.save_session(session)
    alert_turns_in_flight(books)
    return views.show_session(books, session_id)


def resume_session(books: Books, session_id: str) -> View | None:
    if not books.session(session_id):
        return None
    session = open_session(books, session_id)
    budgets.start_afresh(session.account, books.now)
    session.account.resumes += 1
    books.save_session(session)
    alert_turns_in_flight(books)
    return views.show_session(books, session_id)


def stop_all(books: Books) -> View:
    control = books.control()
    if not control.stop:
        control.stop = Stop(OPERATOR, "all")
        report_stop(books, control.stop, None, None)
    books.save_control(control)
    alert_turns_in_flight(books)
    return {"state": "stopped"}


def resume_all(books: Books) -> View:
    """A window's budget is no stop, and is left as it is."""
    control = books.control()
    control.stop = None
    control.resumes += 1
    books.save_control(control)
    alert_turns_in_flight(books)
    return {"state": "open"}


def changes(books: Books) -> int:
    return books.control().changes


def review(books: Books, run_ids: Sequence[str]) -> dict[str, Deadline | None]:
    """When each of these runs' turns in flight is now to be cut."""
    found: dict[str, Deadline | None] = {}
    for run in filter(None, map(books.run, run_ids)):
        scopes = Scopes.around(books, run)
        stops = (run.account.stop, scopes.session.account.stop, scopes.control.stop)
        stop = next((stop for stop in stops if stop and stop.reason in _CUTTING and books.settings.enforcing), None)
        found[run.id] = Deadline(0, stop) if stop else deadline(scopes.gauges(), books.limits(run))
    return found


def renew_lease(books: Books, proxy: str, turns: set[str]) -> None:
    books.save_lease(proxy, turns, budgets.LEASE_SECONDS)
