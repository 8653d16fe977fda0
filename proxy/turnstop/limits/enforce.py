"""What becomes of a breach: it is only recorded, or the request waits, pauses or is refused.

Under `observe`, a breach is reported and the turn goes on.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from turnstop.events import UNPRICED
from turnstop.limits import lifecycle, messages, pauses, status
from turnstop.limits.announce import is_first, is_nearly_spent, report_stop
from turnstop.limits.budgets import rates
from turnstop.limits.budgets.budget import Mode
from turnstop.limits.budgets.sizing import MustWait, NeedsCount, Sizing, TooLarge, Unpriced
from turnstop.limits.budgets.usage import LimitUsage, blocked_by_reservations, tightest
from turnstop.limits.decisions import AdmissionRequest, CountPrompt, Deadline, Guard, Paused, Refused, Throttled, Wait
from turnstop.limits.identity.apply import Identity, record_refusal, record_request
from turnstop.limits.request import RequestSummary
from turnstop.limits.scopes import Scopes, alert_turns_in_flight
from turnstop.limits.state.records import OPERATOR, STALE, Stop
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Stopped


class Breach(NamedTuple):
    stop: Stop
    usage: LimitUsage | None = None  # the limit behind it, unless it is a standing stop or a loop


def mode_for(repo: Repository, stop: Stop, team: str) -> Mode:
    """A team that only observes is still bound by an operator's stop."""
    return "enforce" if stop.reason == OPERATOR and repo.settings.enforcing else repo.team_settings(team).mode


def binds(scopes: Scopes, stop: Stop, usage: LimitUsage | None = None) -> bool:
    return (usage.of.budget.mode if usage else mode_for(scopes.repo, stop, scopes.run.team)) == "enforce"


def enforced(usages: Sequence[LimitUsage]) -> list[LimitUsage]:
    return [usage for usage in usages if usage.of.budget.mode == "enforce"]


def guards_for(scopes: Scopes) -> frozenset[Guard]:
    """What may be done to a turn of this run. A guard that is not listed only reports."""
    limits = scopes.limits
    wanted: dict[Guard, object] = {
        "notes": True,
        "calls": limits.max_consecutive_identical_tool_calls,
        "repetition": limits.max_reply_repetition,
    }
    return frozenset([guard for guard, on in wanted.items() if on] if limits.enforcing else ())


def deadline(scopes: Scopes, usages: Sequence[LimitUsage]) -> Deadline | None:
    """When a turn in flight is to be cut. At `max_duration` it gets as long to finish as a pause would last."""
    limits = scopes.limits
    if not (limits.cut_in_flight and limits.enforcing):
        return None
    grace = {"run": limits.pause_for or 0, "session": 0}
    cuts = [Deadline(each.left + grace[each.scope], each.stop(each.allowed)) for each in usages if each.unit == "time"]
    return min(cuts, key=lambda cut: cut.seconds, default=None)


def observe_time(scopes: Scopes) -> None:
    """Record a turn that would have been cut, as it ends."""
    limits = scopes.limits
    if not limits.enforcing and limits.cut_in_flight and (time := tightest(scopes.usages(), "time")) and not time.left:
        record_would_stop(scopes, time.stop())


def stop_run(scopes: Scopes, stop: Stop) -> bool:
    """Stop the run or its session, and report that. Returns whether this is a new stop. The caller saves them."""
    if is_new := _apply(scopes, stop):
        status.report_end(scopes)
    return is_new


def _apply(scopes: Scopes, stop: Stop) -> bool:
    repo, run = scopes.repo, scopes.run
    if not binds(scopes, stop):
        record_would_stop(scopes, stop)
        return False
    if (run if stop.scope == "run" else scopes.session).stop:
        return False
    if stop.scope == "run":
        lifecycle.advance(run, "stop", repo.now, Stopped(stop, repo.now))
    else:
        scopes.session.stop = stop
        lifecycle.advance(run, "session_stop", repo.now)
    report_stop(repo, stop, run, "enforce")
    return True


def record_would_stop(scopes: Scopes, stop: Stop) -> None:
    if not scopes.run.would_stop:
        scopes.run.would_stop = stop.reason
        report_stop(scopes.repo, stop, scopes.run, "observe")


def enforce(
    identity: Identity,
    request: AdmissionRequest,
    usages: Sequence[LimitUsage],
    paces: Sequence[LimitUsage],
    loop: Stop | None,
    size: Sizing,
    *,
    free: bool = False,
) -> Refused | Wait | Paused | Throttled | CountPrompt | None:
    """None lets the turn go. `paces` are its rates. One that is `free` passes a stop that a dollar limit made."""
    scopes = identity.scopes
    for breach in _breaches(scopes, usages, paces, loop, size):
        if free and breach.stop.unit == "cost":
            continue
        if binds(scopes, *breach):
            too_large = size.stops() if isinstance(size, TooLarge) else []
            whole = Breach(scopes.with_others(breach.stop, too_large), breach.usage)
            return _pause(identity, request, whole) or _refuse(identity, request, whole)
        record_would_stop(scopes, breach.stop)
    if delay := paces and rates.delay(paces, scopes.repo.now, request.is_behind):
        return _throttle(identity, request, *delay)
    if isinstance(size, NeedsCount):
        return CountPrompt()
    if isinstance(size, MustWait):
        busy: LimitUsage | None = size.usage
    else:
        busy = blocked_by_reservations(enforced(usages), last_goes_alone=scopes.limits.final_answer)
    return Wait(f"{busy.scope}:{busy.of.key}") if busy else None


def _breaches(
    scopes: Scopes, usages: Sequence[LimitUsage], paces: Sequence[LimitUsage], loop: Stop | None, size: Sizing
) -> Iterator[Breach]:
    """In the order in which they are reported. A loop goes ahead of a budget that would only pause it."""
    loops = [Breach(loop)] if loop else []
    yield from map(Breach, scopes.stops)
    yield from loops if scopes.limits.pause_for else ()
    yield from [Breach(each.stop(), each) for each in usages if each.used >= each.allowed]
    yield from loops
    if isinstance(size, Unpriced):
        yield from (Breach(Stop(UNPRICED), each) for each in (*usages, *paces) if each.unit == "cost")
    elif isinstance(size, TooLarge):
        yield Breach(size.stops()[0], size.needs[0][0])


def _pause(identity: Identity, request: AdmissionRequest, breach: Breach) -> Paused | Refused | None:
    """None if this breach pauses nothing, or its pause is over."""
    scopes, (stop, usage) = identity.scopes, breach
    repo, run, seconds = scopes.repo, scopes.run, scopes.limits.pause_for
    if not (seconds and usage) or stop.reason == UNPRICED or pauses.is_over(scopes, stop):
        return None
    if not request.may_pause:  # the run is left as it is, so that it can pause once there is room
        message = messages.too_many_paused_message(stop, run.id, run.session)
        return Refused(run.id, run.session, stop.reason, message, stop.budget)
    until = pauses.keep_out(scopes, stop, usage, seconds)
    if retention := repo.settings.retention:  # asking again renews the records, or the run would start from zero
        until = min(until, repo.now + retention / 2)
    identity.conversation.last_request_hash = request.summary.last_request_hash
    save_request(identity, request.summary)
    return Paused(
        run.id, run.session, identity.conversation.id, min(until, usage.of.ends or until), scopes.control.version
    )


def _throttle(identity: Identity, request: AdmissionRequest, usage: LimitUsage, until: float) -> Throttled:
    """The request is stored as a paused one is, so that its wait cannot make it look like a new prompt."""
    scopes, conversation = identity.scopes, identity.conversation
    lifecycle.advance(scopes.run, "kept_out", scopes.repo.now)
    conversation.last_request_hash = request.summary.last_request_hash
    save_request(identity, request.summary)
    return throttled(scopes, conversation.id, usage, until)


def throttled(scopes: Scopes, conversation: str, usage: LimitUsage, until: float) -> Throttled:
    stop, ends = usage.stop(usage.used + usage.reserved * (usage.unit == "turns")), usage.of.ends or until
    ids = scopes.run.id, scopes.session.id, conversation
    return Throttled(*ids, until, rates.queue_of(usage), stop, ends, scopes.control.version)


def _refuse(identity: Identity, request: AdmissionRequest, breach: Breach) -> Refused:
    scopes, conversation, (stop, usage) = identity.scopes, identity.conversation, breach
    repo, run, session = scopes.repo, scopes.run, scopes.session
    stops_now = False
    if identity.trace and identity.trace.quoted:
        identity.trace.quoted.expect_retry(request.turn)
    if usage and stop.reason == UNPRICED:
        message = messages.unpriced_message(run.id, request.model, messages.limit_name(usage.stop()))
    elif usage and (usage.shared or (usage.scope == "session" and not is_nearly_spent(usage) and stop.needed)):
        message = _keep_out(scopes, stop, usage)
    else:
        message = messages.stop_message(stop, run.id, session.id, doubt=identity.doubt if stop.scope == "run" else "")
        stops_now = not scopes.stop and _apply(scopes, stop)
        lifecycle.advance(run, "kept_out", repo.now)
        # Text that came after the stop stays new, so that a person can send it again once `prompt_gap` has passed.
        if stops_now or not conversation.has_tools:
            conversation.last_request_hash = request.summary.last_request_hash
    if stops_now and (stop.reason == STALE or scopes.limits.pause_for):
        alert_turns_in_flight(repo)
    record_refusal(identity, request.summary)
    # A new run is stored only if it can be resumed or was named. Otherwise each retry would leave one behind.
    if run.named or run.stop or repo.run(run.id):
        if stops_now:
            status.report_end(scopes)
        save_request(identity, request.summary)
    elif stops_now:
        repo.save_session(session)
    return Refused(run.id, session.id, stop.reason, message, stop.budget)


def _keep_out(scopes: Scopes, stop: Stop, usage: LimitUsage) -> str:
    """A shared budget stops no run, since the next period or a grant lets all of them in again.

    Nor does one oversize request stop its session, in which smaller ones still fit.
    """
    repo, run = scopes.repo, scopes.run
    pauses.keep_out(scopes, stop, usage, 0)
    if is_nearly_spent(usage) and is_first(usage, "stop"):
        report_stop(repo, stop, run, "enforce")
        scopes.save_shared()
    return messages.refusal_message(stop, run.id, run.session, usage.of.ends and usage.of.ends - repo.now)


def save_request(identity: Identity, summary: RequestSummary) -> None:
    record_request(identity, summary)
    identity.scopes.save()
    identity.scopes.save_shared()
