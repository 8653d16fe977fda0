"""The retry of a request that was paused, throttled, capped, failed or cut takes that request's place."""

from collections.abc import Sequence
from typing import NamedTuple

from turnstop.limits import presence
from turnstop.limits.budgets.accounts import Place
from turnstop.limits.decisions import AdmissionRequest, CountPrompt, Decision, Paused, Wait
from turnstop.limits.state.conversations import Link
from turnstop.limits.state.repository import Repository


class Retry(NamedTuple):
    of: str  # the conversation that the request was given before, if any
    awaited: list[Link]  # all whose request had the same key, of which it replaces the first


def find(repo: Repository, request: AdmissionRequest, places: Sequence[Place]) -> Retry | Wait:
    """It waits while nobody can tell whether the proxy that paused its twin is dead."""
    if request.conversation:
        return Retry(request.conversation, [])
    pauses, strict = repo.team_settings(request.team).pause_for, request.gauge and request.gauge.strict
    may_be_awaited = pauses or strict or not request.summary.has_history or any(each.budget.is_rate for each in places)
    if may_be_awaited and (awaited := repo.links("retry", request.retry_key())):
        return Retry(awaited[0].target, awaited)
    orphan = presence.orphan(repo, request.retry_key(), request.arrived_at) if pauses and _is_first(request) else None
    if orphan == "unsure":
        return Wait(f"retry:{request.retry_key()}")
    return Retry(orphan.conversation if orphan else "", [])


def conclude(
    repo: Repository, request: AdmissionRequest, retry: Retry, conversation: str, kept: Decision | None
) -> None:
    """`kept` is the decision that keeps the request back, if there is one."""
    if isinstance(kept, Wait | CountPrompt):  # the same request comes again
        return
    if retry.awaited:
        repo.save_links("retry", request.retry_key(), retry.awaited[1:])
    if _is_first(request) and isinstance(kept, Paused):
        presence.set_waiter(repo, request.retry_key(), conversation, kept.until)
    elif _is_first(request) and retry.of:
        presence.set_waiter(repo, request.retry_key(), retry.of, None)


def _is_first(request: AdmissionRequest) -> bool:
    """Then nothing in the request leads to its run."""
    return not (request.summary.has_history or request.ids.run)
