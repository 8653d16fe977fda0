"""The evidence that is tried when a request continues no conversation: a restart, or a quotation."""

from functools import cached_property

from turnstop.limits.identity import quotations, restarts
from turnstop.limits.identity.boundaries import QUICK_SECONDS, RequestOrigin
from turnstop.limits.identity.evidence import RequestTrace, quotation_seconds
from turnstop.limits.identity.quotations import RecentReplies, Source
from turnstop.limits.identity.sample import ends, message_ends, sample_of
from turnstop.limits.state.conversations import Conversation
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run


class WeakLinks:
    def __init__(
        self, repo: Repository, recent: RecentReplies, origin: RequestOrigin, named_session: str, turn: str
    ) -> None:
        self.named_session = named_session
        self.quoted: Source | None = None
        self.joined_by_quotation = self.restarted = False
        self._repo, self._recent, self._origin, self._turn = repo, recent, origin, turn
        self._caller = origin.hints.caller + named_session  # so that no link crosses a session that the client names

    @cached_property
    def _message_ends(self) -> list[tuple[int, bytes]]:
        return message_ends(self._origin.summary)

    def run_to_join(self) -> Run | None:
        origin, repo = self._origin, self._repo
        if origin.hints.prompt or origin.hints.sub_agent:
            return None
        if not self.named_session and origin.summary.depth and (run := restarts.find(repo, self._opening())):
            self.restarted = True
            return run
        summary = origin.summary
        # The calls in a history are the agent's own, and two agents may well make the same.
        pieces = [piece for at, piece in self._message_ends if not summary.prompt.entries[at].calls]
        text = b" ".join([ends(summary.prompt.system), *pieces]) if pieces else summary.raw_fields
        quoted = self._recent.quoted(self._caller, text, repo.now - quotation_seconds(repo))
        self.quoted = source = quotations.choose(quoted, summary.last_request_hash, self._turn)
        if not source or (origin.one_shot and not source.one_shot):  # a grader or a summariser is a run of its own
            return None
        run = repo.run(source.run if origin.one_shot else source.linked_run or source.run)
        self.joined_by_quotation = run is not None
        return run

    def quotes_another_at_once(self) -> bool:
        """Whether the newest text quotes a reply that another conversation has only just been given."""
        summary, known = self._origin.summary, self._origin.known
        text = b" ".join([piece for _, piece in message_ends(summary, summary.tail_start)])
        quoted = self._recent.quoted(self._caller, text, self._repo.now - QUICK_SECONDS)
        return any(known and source.conversation != known.id for sources in quoted for source in sources)

    def _opening(self) -> str:
        return restarts.opening_of(self._origin.hints.caller, self._origin.summary)

    def opening_to_index(self, run: Run, conversation: Conversation) -> str:
        """A run that begins with tool results is indexed at its second turn, since few of those have one."""
        if not self._origin.summary.depth:  # all requests in an unknown format would look alike
            return ""
        summary = self._origin.summary
        if conversation.id != run.main or run.counters.turns > int(conversation.joined_midway):
            return ""
        return self._opening() if run.counters.turns or summary.typed or not summary.has_history else ""

    def trace(self) -> RequestTrace:
        source, one_shot = self.quoted, self._origin.one_shot
        linked_run = (source.linked_run or ("" if source.one_shot else source.run)) if source and one_shot else ""
        sample = sample_of(self._origin.summary, self._message_ends)
        return RequestTrace(sample, self._recent, self._caller, one_shot, source, linked_run)
