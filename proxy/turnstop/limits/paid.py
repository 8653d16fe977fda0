"""A paid call that is no turn. It is reserved and charged in dollars alone, in every budget that covers it.

With no history, it belongs only to the run or session that it names. Without one it is a run of its own, as a lone call
is, but that run is not stored, and has no id.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnstop.events import UNPRICED
from turnstop.limits import enforce, lost, messages, status, totals
from turnstop.limits.announce import is_first, is_nearly_spent, report_stop, report_warnings
from turnstop.limits.budgets import rates, reservations
from turnstop.limits.budgets.accounts import locate
from turnstop.limits.budgets.budget import Mode, budgets_for
from turnstop.limits.budgets.payer import Payer
from turnstop.limits.budgets.sizing import TooLarge
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.decisions import Admitted, Decision, Refused, Throttled, Wait
from turnstop.limits.enforce import Breach
from turnstop.limits.identity.evidence import names_of
from turnstop.limits.request import ClientHints, ExplicitIds
from turnstop.limits.scopes import Scopes, new_run, open_session
from turnstop.limits.settle import Settlement, add_lost_to_totals
from turnstop.limits.state.conversations import LoopState
from turnstop.limits.state.records import OPERATOR, Reservation, Stop, Totals
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run, Session
from turnstop.limits.state.turns import AdmittedTurn


class Cost(Struct, frozen=True):
    likely: int  # this must fit what is left
    most: int  # this is reserved, so that the errors of parallel calls do not add up


class PaidCall(Struct, frozen=True):
    id: str
    proxy: str
    ids: ExplicitIds
    hints: ClientHints
    team: str
    payer: Payer
    model: str
    cost: Cost | None  # None if it has no price
    price_needed: str  # the entry of `prices` that would give it one
    is_behind: Callable[[str], bool]
    private: bool = False
    refusable: bool = True  # false for one that is not known to be billed


class Bill(Struct, frozen=True):
    model: str
    cost: int | None


def admit(repo: Repository, call: PaidCall) -> Decision:
    repo.team, repo.proxy, repo.payer = call.team, call.proxy, (call.payer.user, call.payer.labels)
    places = locate(repo, budgets_for(repo, call.team, call.payer))
    scopes = _scopes_of(repo, call)
    scopes.take_request(call.payer, places, pinned=call.private)
    usages = [usage for usage in scopes.usages() if usage.unit == "cost"]
    paces = [usage for usage in enforce.enforced(scopes.rates()) if usage.unit == "cost"]
    for breach in _breaches(scopes, usages, paces, call.cost) if call.refusable else ():
        if enforce.binds(scopes, *breach):
            return _refuse(scopes, call, breach)
        _observe(scopes, breach)
    cost = call.cost or Cost(0, 0)
    if cost.most and (held_up := _throttled(scopes, call, paces) or _crowded(usages, cost)):
        return held_up

    wanted = Reservation(0, cost.most, call.proxy, repo.now, turns=0, prompt_cost=cost.likely, model=call.model)
    for account in scopes.accounts:
        reservations.reserve(account.counters, call.id, wanted, call.model if account is scopes.accounts[0] else "")
    repo.save_in_group(call.id, "paid")  # it may have no stored run to say that it is unsettled
    run = scopes.run
    run.last_at, run.client = max(run.last_at, repo.now), run.client or call.hints.client
    if not run.id:
        lost.count_unsettled_call(repo, call.team, wanted, 1)
    _save(scopes)
    admitted = AdmittedTurn(
        id=call.id,
        run=run.id,
        session=scopes.session.id,
        conversation="",
        accounts=[account.key for account in scopes.shared_accounts],
        team=call.team,
        user=call.payer.user,
        labels=call.payer.labels,
        reservation=wanted,
    )
    return Admitted(admitted, scopes.limits, LoopState(), usages=usages)


def _scopes_of(repo: Repository, call: PaidCall) -> Scopes:
    ids, hints = call.ids, call.hints
    repo.prefetch(runs=[ids.run_id], session=ids.session or hints.session)
    named, (session_id, thread) = repo.run(ids.run_id), names_of(repo, ids, hints)
    session = open_session(repo, session_id or (ids.run and f"s-{call.id}"))
    if ids.run:
        return Scopes.around(repo, named or replace(new_run(repo, ids.run_id), named=True), session)
    return _current(repo, session, thread) or Scopes.around(repo, new_run(repo, ""), session)


def _current(repo: Repository, session: Session, thread: str) -> Scopes | None:
    """The session's run, until a new prompt could have taken its place. A call may come before that prompt's turn."""
    links = repo.links("thread", thread) if thread else []
    if not (run := repo.run(links[0].target if links else session.run)):
        return None
    scopes, gap = Scopes.around(repo, run, session), repo.team_settings(run.team).prompt_gap
    if not run.stop:
        return scopes if status.state(scopes) != "closed" else None
    stands = run.stop.reason == OPERATOR or gap is None or repo.now - run.last_worked(repo.now) < gap
    return scopes if stands else None


def _breaches(
    scopes: Scopes, usages: Sequence[LimitUsage], paces: Sequence[LimitUsage], cost: Cost | None
) -> Iterator[Breach]:
    """What costs nothing is refused only by an operator."""
    yield from (Breach(stop) for stop in scopes.stops if stop.reason == OPERATOR)
    if cost and not cost.most:
        return
    yield from (Breach(stop) for stop in scopes.stops if stop.unit == "cost")
    yield from (Breach(each.stop(), each) for each in usages if not each.left)
    yield from (
        _too_small(scopes, usages, cost) if cost else (Breach(Stop(UNPRICED), each) for each in (*usages, *paces))
    )


def _too_small(scopes: Scopes, usages: Sequence[LimitUsage], cost: Cost) -> list[Breach]:
    """A hard limit must have room for the worst case."""
    needs = [(each, cost.most if each.of.budget.hard or scopes.limits.hard_limits else cost.likely) for each in usages]
    needs = [(each, needed) for each, needed in needs if needed > each.left]
    return [Breach(stop, each) for stop, (each, _) in zip(TooLarge(needs).stops(), needs, strict=True)]


def _observe(scopes: Scopes, breach: Breach) -> None:
    if scopes.run.id:
        enforce.record_would_stop(scopes, breach.stop)
    elif breach.usage and is_first(breach.usage, f"observed {breach.stop.reason}"):
        _report(scopes, breach.stop, "observe")


def _report(scopes: Scopes, stop: Stop, mode: Mode) -> None:
    run = scopes.run
    report_stop(scopes.repo, stop, None, mode, session=run.session or None, team=stop.team or run.team or None)


def _refuse(scopes: Scopes, call: PaidCall, breach: Breach) -> Refused:
    run, session, (stop, usage) = scopes.run, scopes.session, breach
    if usage and stop.reason == UNPRICED:
        message = messages.unpriced_call_message(call.model, messages.limit_name(usage.stop()), call.price_needed)
        return Refused(run.id, session.id, stop.reason, message)
    if usage and usage.shared and is_nearly_spent(usage) and is_first(usage, "stop"):
        _report(scopes, stop, "enforce")
    elif usage and not (usage.shared or usage.left or scopes.stop or scopes.limits.pause_for) and run.id:
        enforce.stop_run(scopes, stop)
    _save(scopes)
    in_dollars = [each for each in enforce.enforced(scopes.usages()) if each.unit == "cost"]
    stop = scopes.with_others(stop, [each.stop for each in _too_small(scopes, in_dollars, call.cost or Cost(0, 0))])
    stop.others = [each for each in stop.others if each.unit == "cost" or each.reason == OPERATOR]
    seconds_left = usage.of.ends - scopes.repo.now if usage and usage.of.ends else None
    message = messages.refused_call_message(stop, run.id, session.id, seconds_left)
    return Refused(run.id, session.id, stop.reason, message, stop.budget)


def _throttled(scopes: Scopes, call: PaidCall, paces: Sequence[LimitUsage]) -> Throttled | None:
    delay = rates.delay(paces, scopes.repo.now, call.is_behind)
    return delay and enforce.throttled(scopes, "", *delay)


def _crowded(usages: Sequence[LimitUsage], cost: Cost) -> Wait | None:
    """One whose worst case does not fit goes alone."""
    busy = (each for each in enforce.enforced(usages) if each.reserved and each.reserved + cost.most > each.left)
    return next((Wait(f"{each.scope}:{each.of.key}") for each in busy), None)


def settle(repo: Repository, call: AdmittedTurn, bill: Bill | None) -> Settlement:
    """With no bill, the provider never took the call on. Doing this twice is harmless."""
    repo.team, repo.proxy, repo.payer = call.team, call.reservation.proxy, (call.user, call.labels)
    repo.expect(accounts=call.accounts, totals=totals.keys_for(repo, call.team, Payer(call.user, call.labels)))
    repo.prefetch(runs=[call.run], session=call.session)
    if not repo.is_in_group(call.id):
        return Settlement()
    repo.save_in_group(call.id, "")
    run: Run = repo.run(call.run) or replace(new_run(repo, ""), session=call.session)
    scopes = Scopes.of_turn(repo, run, call)
    held = run.counters.reservations.get(reservations.key_of(run.counters, call.id, call.reservation))
    if not call.run:
        lost.count_unsettled_call(repo, call.team, call.reservation, -1)
    elif held and held.reported:  # its proxy only seemed dead
        add_lost_to_totals(scopes, held.model, call.reservation, -1)
    for account in scopes.accounts:
        reservations.release(account.counters, call.id, call.reservation, None)
        account.counters.cost += (bill and bill.cost) or 0
    usages = scopes.usages()
    if bill:
        unpriced = int(bill.cost is None)
        run.unpriced_turns += unpriced
        line = totals.line_of(run, bill.model, Payer(call.user, call.labels))
        totals.add(repo, line, Totals(cost=bill.cost or 0, unpriced_turns=unpriced, paid_calls=1))
        report_warnings(repo, run, [each for each in usages if each.unit == "cost" and (run.id or each.shared)])
    _save(scopes)
    return Settlement(None, status.run_status(scopes, usages) if run.id else None)


def _save(scopes: Scopes) -> None:
    if scopes.run.id:
        scopes.save()
    elif scopes.session.id:
        scopes.repo.save_session(scopes.session)
    scopes.save_shared()
