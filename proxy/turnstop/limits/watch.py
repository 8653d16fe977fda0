"""What a proxy asks about its own runs between their turns: which to cut, which to let go on, and which have ended."""

from collections.abc import Sequence

from turnstop.limits import enforce, pauses, status
from turnstop.limits.decisions import Deadline
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.repository import Repository


def version(repo: Repository) -> int:
    return repo.control().version


def deadlines(repo: Repository, run_ids: Sequence[str]) -> dict[str, Deadline | None]:
    """When the turns in flight of each of these runs are now to be cut. A spent budget lets its turns finish."""
    found: dict[str, Deadline | None] = {}
    for scopes in _around(repo, run_ids):
        cut = next((stop for stop in scopes.stops if not stop.unit and enforce.binds(scopes, stop)), None)
        found[scopes.run.id] = Deadline(0, cut) if cut else enforce.deadline(scopes, scopes.usages())
    return found


def still_paused(repo: Repository, run_ids: Sequence[str]) -> set[str]:
    return {scopes.run.id for scopes in _around(repo, run_ids) if pauses.is_waiting(scopes)}


def report_ended_runs(repo: Repository, run_ids: list[str], *, only_idle: bool) -> list[status.RunStatus]:
    """Report the end of runs that nothing closed: those idle for an hour, or all of them as the proxy exits."""
    statuses = []
    for scopes in _around(repo, run_ids):
        if not (scopes.run.closed or scopes.run.stop):
            if scopes.idle:
                status.finish(scopes)
                repo.save_run(scopes.run)  # so that no other replica reports it again
            elif scopes.stop or not only_idle:
                status.report_end(scopes)
        statuses.append(status.run_status(scopes, scopes.usages()))
    return statuses


def _around(repo: Repository, run_ids: Sequence[str]) -> list[Scopes]:
    repo.prefetch(runs=run_ids)
    return [Scopes.around(repo, run) for run in map(repo.run, run_ids) if run]
