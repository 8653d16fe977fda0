"""What becomes of a request that meets a limit: it is recorded, made to wait, paused or refused."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from turnstop.events import UNPRICED
from turnstop.limits import messages, views
from turnstop.limits.budgets import pauses, windows
from turnstop.limits.budgets.announce import is_first, report_stop
from turnstop.limits.budgets.ceiling import Fit
from turnstop.limits.budgets.scopes import Scopes, alert_turns_in_flight, pause_clock
from turnstop.limits.budgets.usage import LimitUsage, blocked_by_reservations
from turnstop.limits.decisions import AdmissionRequest, CountPrompt, Paused, Refused, Wait
from turnstop.limits.identity.request import RequestSummary
from turnstop.limits.identity.resolve import Identity, index_request
from turnstop.limits.loops.stale import STALE
from turnstop.limits.state.records import Stop


class Breach(NamedTuple):
    stop: Stop
    enforced: bool
    usage: LimitUsage | None = None  # the limit behind it, unless it is a standing stop or a loop


def enforce(
    identity: Identity, request: AdmissionRequest, usages: Sequence[LimitUsage], loop: Stop | None, size: Fit | None
) -> Refused | Wait | Paused | CountPrompt | None:
    """None lets the turn go. `size` is None if the model has no price."""
    scopes = identity.scopes
    for breach in _breaches(scopes, usages, loop, size):
        if breach.enforced:
            return _pause(identity, request, breach) or _refuse(identity, request, breach)
        scopes.record_would_stop(breach.stop)
    if size and size.wants_count:
        return CountPrompt()
    enforced = [usage for usage in usages if usage.of.limits.enforcing]
    busy = (size and size.waits_for) or blocked_by_reservations(enforced, last_goes_alone=scopes.limits.final_answer)
    return Wait(f"{busy.scope}:{busy.of.id}") if busy else None


def _breaches(scopes: Scopes, usages: Sequence[LimitUsage], loop: Stop | None, size: Fit | None) -> Iterator[Breach]:
    """In the order in which they are reported. A loop goes ahead of a budget that would only pause it."""
    loops = [Breach(loop, scopes.enforces(loop))] if loop else []
    yield from (Breach(stop, scopes.enforces(stop)) for stop in scopes.stops)
    yield from loops if scopes.limits.pause_for else ()
    yield from (Breach(each.stop(), each.of.limits.enforcing, each) for each in usages if each.used >= each.allowed)
    yield from loops
    if size is None:
        yield from (Breach(Stop(UNPRICED), each.of.limits.enforcing, each) for each in usages if each.unit == "cost")
    elif size.short_of:
        yield Breach(size.stop(size.short_of), True, size.short_of)


def _pause(identity: Identity, request: AdmissionRequest, breach: Breach) -> Paused | Refused | None:
    """None if this breach pauses nothing, or its pause is over."""
    scopes, (stop, _, usage) = identity.scopes, breach
    repo, run, seconds = scopes.repo, scopes.run, scopes.limits.pause_for
    if not (seconds and usage) or stop.reason == UNPRICED or pauses.is_over(scopes, stop):
        return None
    if not request.may_pause:  # the run is left as it is, so that it can pause once there is room
        return Refused(run.id, run.session, stop.reason, messages.too_many_paused_message(stop, run.id, run.session))
    until = pauses.block(scopes, stop, usage, seconds).until
    if retention := repo.settings.retention:  # asking again renews the records, or the run would start from zero
        until = min(until, repo.now + retention / 2)
    if usage.scope == "window":
        until = min(until, repo.now + windows.seconds_left(usage.of, repo.now))
    identity.conversation.last_request_hash = request.summary.last_request_hash
    save_request(identity, request.summary)
    return Paused(run.id, run.session, identity.conversation.id, until, scopes.control.version)


def _refuse(identity: Identity, request: AdmissionRequest, breach: Breach) -> Refused:
    scopes, conversation, (stop, _, usage) = identity.scopes, identity.conversation, breach
    repo, run, session = scopes.repo, scopes.run, scopes.session
    stops_now = False
    if identity.trace and identity.trace.quoted:
        identity.trace.quoted.expect_retry(request.turn)
    if usage and stop.reason == UNPRICED:
        message = messages.unpriced_message(run.id, request.model, usage.key)
    elif usage and usage.scope == "window":
        message = messages.window_message(stop, run.id, windows.seconds_left(usage.of, repo.now))
        pauses.block(scopes, stop, usage, 0)
        if is_first(usage, "stop"):
            report_stop(repo, stop, run, mode="enforce")
            scopes.save_windows()
    else:
        message = messages.stop_message(stop, run.id, session.id, restarted=identity.restarted)
        stops_now = not scopes.stop and scopes.apply_stop(stop)
        # Text that came after the stop stays new, so that a person can send it again once `prompt_gap` has passed.
        if stops_now or not conversation.has_tools:
            conversation.last_request_hash = request.summary.last_request_hash
    if stop.reason != UNPRICED:
        pause_clock(run, repo.now)
    if stops_now and (stop.reason == STALE or scopes.limits.pause_for):
        alert_turns_in_flight(repo)
    # A new run is stored only if it can be resumed or was named. Otherwise each retry would leave one behind.
    if run.named or run.counters.stop or repo.run(run.id):
        if stops_now:
            views.report_end(scopes)
        save_request(identity, request.summary)
    elif stops_now:
        repo.save_session(session)
    return Refused(run.id, session.id, stop.reason, message)


def save_request(identity: Identity, summary: RequestSummary) -> None:
    repo, conversation = identity.scopes.repo, identity.conversation
    conversation.continued = True
    conversation.depth, conversation.had_history = summary.depth, summary.has_history
    repo.save_conversation(conversation)
    index_request(repo, identity, summary)
    identity.scopes.save()
    identity.scopes.save_windows()
