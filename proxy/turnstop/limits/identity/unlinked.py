"""What still escapes is reported: a caller whose histories keep continuing nothing known."""

from turnstop.digest import digest
from turnstop.events import UnlinkedEvent
from turnstop.limits import messages
from turnstop.limits.request import ClientHints, RequestSummary
from turnstop.limits.scopes import Scopes

REQUESTS, WITHIN_SECONDS = 10, 600
_QUIET_SECONDS = 3600
_MAX_HISTORIES = 32


def note_unlinked(scopes: Scopes, hints: ClientHints, summary: RequestSummary, *, forks: bool) -> bool:
    """Returns whether the turn counts as unlinked. A fixed history, such as few-shot examples, does not."""
    repo, caller = scopes.repo, scopes.repo.caller(hints.caller)
    replies = [reply.content for reply in summary.replies()]
    results = [result.text[:512] for result in summary.results[:8]]
    words = summary.typed if forks else ()  # a fork's history is fixed, but it was a run's own
    history = digest(str(summary.tail_start), summary.prompt.continues, *replies, *results, *words)[:8]
    if history in caller.histories:
        return False
    reported = repo.now - caller.reported_at < _QUIET_SECONDS
    if reported and (
        summary.results or forks
    ):  # nothing is left to learn, so spare the store a record that every turn writes
        return True
    counts = bool(
        summary.results or forks or caller.histories
    )  # the first history in text may yet prove to be a fixed one
    caller.histories = [*caller.histories, history][-_MAX_HISTORIES:]
    caller.times = [at for at in [*caller.times, round(repo.now)] if repo.now - at <= WITHIN_SECONDS][-REQUESTS:]
    if len(caller.times) == REQUESTS and not reported:
        caller.reported_at, client = repo.now, summary.client or hints.client or None
        message = messages.unlinked_message(client, REQUESTS, WITHIN_SECONDS)
        event = UnlinkedEvent(caller=hints.caller, client=client, requests=REQUESTS, message=message)
        event.run, event.session = scopes.run.id, scopes.session.id
        repo.events.append(event)
    repo.save_caller(hints.caller, caller, 2 * _QUIET_SECONDS)
    return counts
