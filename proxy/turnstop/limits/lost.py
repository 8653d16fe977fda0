"""The turns of a proxy that died. Each account counts them as it is next read; here they are found for the report.

A proxy is listed as busy from a turn's admission until it has none in flight. One that is listed and has no lease is
dead, and only then are the runs searched.
"""

from collections.abc import Collection, Sequence

from turnstop.limits import totals
from turnstop.limits.budgets import reservations
from turnstop.limits.budgets.reservations import LEASE_SECONDS
from turnstop.limits.scopes import Scopes
from turnstop.limits.settle import add_lost_to_totals
from turnstop.limits.state.records import Reservation, Totals
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run

_RUNS_AT_ONCE = 200


def list_as_busy(repo: Repository, proxy: str) -> None:
    if proxy not in (busy := repo.busy_proxies()):
        repo.save_busy_proxies(busy | {proxy: repo.now})


def unlist(repo: Repository, proxies: Collection[str]) -> None:
    repo.save_busy_proxies({proxy: since for proxy, since in repo.busy_proxies().items() if proxy not in proxies})


def stay_alive(repo: Repository, proxy: str, turns: Collection[str]) -> None:
    """It may have been taken for dead while it was frozen, or cut off from the store."""
    list_as_busy(repo, proxy)
    reservations.renew_lease(repo, proxy, turns)


def dead_proxies(repo: Repository) -> set[str]:
    busy = repo.busy_proxies().items()
    return {proxy for proxy, since in busy if repo.now - since > LEASE_SECONDS and not repo.lease(proxy)}


def count_unsettled_call(repo: Repository, team: str, call: Reservation, sign: int) -> None:
    """For a paid call that no stored run would lead to."""
    calls, key = repo.unsettled_calls(call.proxy), f"{team} {call.model}"
    count, cost = calls.pop(key, (0, 0))
    if count + sign < 0:  # its proxy only seemed dead
        totals.add(repo, totals.Line(team, call.model), Totals(cost=-call.prompt_cost, paid_calls=-1))
    elif count + sign:
        calls[key] = count + sign, cost + sign * call.prompt_cost
    repo.save_unsettled_calls(call.proxy, calls)


def report_calls(repo: Repository, dead: Collection[str]) -> None:
    for proxy in dead:
        for key, (count, cost) in repo.unsettled_calls(proxy).items():
            team, _, model = key.partition(" ")
            totals.add(repo, totals.Line(team, model), Totals(cost=cost, paid_calls=count))
        repo.save_unsettled_calls(proxy, {})


def _unreported(run: Run, dead: Collection[str]) -> list[Reservation]:
    return [each for each in run.counters.reservations.values() if each.proxy in dead and not each.reported]


def find(repo: Repository, dead: Collection[str], before: str | None) -> tuple[list[str], str | None]:
    """Some of the runs that have such turns, newest first, and where to search on."""
    rows, has_more = repo.runs(before, _RUNS_AT_ONCE, holding=[b'"reservations"'])
    return [run.id for _, run in rows if run and _unreported(run, dead)], rows[-1][0] if has_more else None


def report(repo: Repository, dead: Collection[str], runs: Sequence[str]) -> bool:
    """Add their turns to the totals, once. False if some are still too young to be taken for lost."""
    done = True
    for run in filter(None, map(repo.run, runs)):
        repo.team = run.team
        scopes = Scopes.around(repo, run)
        for lost in _unreported(run, dead):
            if lost.expired:
                add_lost_to_totals(scopes, lost.model, lost, 1)
            lost.reported, done = lost.expired, done and lost.expired
        scopes.save()
    return done
