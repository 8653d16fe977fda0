"""When a run ends and the next begins. A user's new prompt starts a run; a client's automatic requests do not."""

from collections.abc import Callable

from msgspec import Struct

from turnstop import clients
from turnstop.digest import digest
from turnstop.limits.identity.reply_index import Found
from turnstop.limits.request import ClientHints, RequestSummary
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.conversations import Conversation
from turnstop.limits.state.records import OPERATOR
from turnstop.limits.state.runs import Run
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Reply

MAX_SUB_AGENTS = 256
QUICK_SECONDS = 2  # no person answers sooner
_QUICK_REPEATS = 3
_SPAWN_SECONDS = 60  # a tool call may take this long to start a sub-agent, however short `prompt_gap` is


class RequestOrigin(Struct, frozen=True):
    """What is known about a request's sender before its run is chosen."""

    known: Conversation | None
    hints: ClientHints
    summary: RequestSummary
    sub_agent: bool
    retries: bool
    one_shot: bool  # no tools, and no earlier reply to continue
    side: bool  # no tools, on the history of a conversation that has them
    by_value: bool
    sent_again: bool  # the proxy has seen this very request, and knows its conversation

    @classmethod
    def of(cls, found: Found | None, hints: ClientHints, summary: RequestSummary, sent_again: bool) -> "RequestOrigin":
        known = found.conversation if found else None
        # A conversation that only quoted its way into a run may go on to a prompt of its own.
        own_prompt = bool(known and known.quoting and summary.has_new_text and not known.calling)
        sub_agent = bool(hints.sub_agent or (known and known.sub_agent and not own_prompt))
        toolless = not (summary.prompt.has_tools or hints.sub_agent or hints.compaction or summary.compaction)
        return cls(
            known,
            hints,
            summary,
            sub_agent,
            retries=sent_again or bool(known and _is_retry(known, summary)),
            one_shot=toolless and not known and not hints.prompt,
            side=toolless and not sent_again and bool(known and known.has_tools),
            by_value=bool(found and found.by_value),
            sent_again=sent_again,
        )

    @property
    def compacts(self) -> bool:
        return self.hints.compaction or self.summary.compaction

    @property
    def may_compact(self) -> bool:
        return self.compacts or (self.summary.has_new_text and bool(self.summary.results) and not self.hints.prompt)

    def brings_new_task(self, current: Run | None) -> bool:
        if self.hints.prompt:
            return bool(current and current.prompt_mark == self.hints.prompt)
        return self.summary.has_new_text and not self.summary.results and not self.retries


def _is_retry(known: Conversation, summary: RequestSummary) -> bool:
    """True for a retry. A repeated user message is not a retry if the history has grown by two or more items."""
    has_grown = not known.continued and summary.depth >= known.depth + 2
    return (
        known.last_request_hash == summary.last_request_hash
        and not has_grown
        and (summary.has_history or not known.had_history)
    )


def is_new_prompt(current: Scopes, origin: RequestOrigin, quotes_another: Callable[[], bool]) -> bool:
    """Whether this request starts a new run in place of the current one. Only a person's prompt does."""
    if origin.hints.automatic or origin.sent_again or not _looks_like_new_prompt(current, origin):
        return False
    if origin.hints.prompt or not (known := origin.known) or current.repo.settings.prompt_gap == 0:
        return True
    words, (last_words, repeats) = digest(*origin.summary.typed), known.quick_prompt
    quick = current.repo.now - current.run.last_worked(current.repo.now) <= QUICK_SECONDS
    known.quick_prompt = (words, repeats + 1 if words == last_words else 1) if quick else ("", 0)
    return known.quick_prompt[1] < _QUICK_REPEATS and not quotes_another()


def _looks_like_new_prompt(current: Scopes, origin: RequestOrigin) -> bool:
    run, summary, known = current.run, origin.summary, origin.known
    stop = run.stop
    if origin.sub_agent or origin.compacts or (stop and stop.reason == OPERATOR) or (known and known.side):
        return False
    if origin.hints.prompt and run.prompt_mark:
        return origin.hints.prompt != run.prompt_mark
    if not summary.has_new_text or origin.retries:
        return False
    gap = current.repo.settings.prompt_gap
    idle = 0 if run.counters.in_flight else current.repo.now - run.last_worked(current.repo.now)
    paused = gap is not None and idle >= gap
    if not summary.prompt.has_tools and not origin.side:
        # An agent that writes its actions as text sends each result as user text, however long the action takes.
        return paused and (gap == 0 or stop is not None)
    if run.closed and known and known.id == run.main and known.calling:
        # A finishing tool closed the run. If the framework rejects that answer with an error, the run continues.
        return paused or not summary.reports_error()
    if (run.closed or (idle > QUICK_SECONDS and _had_answered(run, origin))) and not summary.results:
        return True
    if origin.side or not paused or (origin.by_value and known and known.calling and not summary.results):
        return False  # in the last case the client writes calls and their results as text
    if known:
        return True
    if stop and summary.first_prompt_hash == run.first_prompt_hash:
        return False  # the same agent, started again
    main = current.repo.conversation(run.main)
    return idle >= _SPAWN_SECONDS or not (main and main.calling and not main.continued)


def _had_answered(run: Run, origin: RequestOrigin) -> bool:
    """Whether the reply that may have been a summary was an answer, as a history that is kept whole shows."""
    known, summary = origin.known, origin.summary
    if not (known and known.compacted and known.id == run.main) or run.sub_agents or run.stop:
        return False
    return bool(summary.prompt.continues) or summary.depth >= known.depth + 2


def begin_turn(run: Run, conversation: Conversation) -> None:
    if conversation.id == run.main:
        run.answered = False
    elif conversation.sub_agent and conversation.id not in run.sub_agents:
        run.sub_agents = [*run.sub_agents, conversation.id][-MAX_SUB_AGENTS:]


def end_turn(run: Run, conversation: Conversation, admitted: AdmittedTurn, reply: Reply) -> bool:
    """Record whether the conversation has answered. Returns whether this reply closes the run."""
    finishes = any(call.name in clients.FINISHING_TOOLS for call in reply.calls)
    answered = finishes or (reply.answered and not reply.calls and not admitted.may_compact)
    if conversation.id in run.sub_agents:
        if answered:
            run.sub_agents.remove(conversation.id)
    elif conversation.id == run.main:
        one_shot = run.one_shot and run.counters.turns == 1
        run.answered = answered if conversation.has_tools else one_shot
    return run.answered and not (run.named or run.closed or run.sub_agents or run.stop)
