"""Records what a later request can be linked to a reply by: its fingerprint, its opaque values and its quotations."""

from msgspec import Struct

from turnstop.digest import digest
from turnstop.limits.identity import opaque_index, reply_index
from turnstop.limits.identity.quotations import RecentReplies, Source, quotations_of
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Reply

_LONGEST_QUOTATION_SECONDS = 3600


class RequestTrace(Struct, frozen=True):
    """What indexing a reply needs of its request. It stays in memory."""

    sample: bytes
    recent: RecentReplies
    caller: str  # with the session that the client named
    one_shot: bool
    quoted: Source | None
    linked_run: str


def quotation_seconds(repo: Repository) -> float:
    gap = repo.settings.prompt_gap
    return _LONGEST_QUOTATION_SECONDS if gap is None else gap


class ReplyEvidence:
    def __init__(self, repo: Repository, turn: AdmittedTurn, reply: Reply, trace: RequestTrace | None) -> None:
        """Also fetches all that settling the turn reads. `trace` is None in a named run, which needs fewer links."""
        self._repo, self._turn, self._reply, self._trace = repo, turn, reply, trace
        self._ref, self._keys = reply_index.keys_to_index(turn, reply)
        self._tokens = opaque_index.new_tokens(reply.opaque, trace.sample) if trace else []
        self._values = list(map(digest, self._tokens))
        self._echoed = list(map(digest, opaque_index.echoed_tokens(reply.opaque, trace.sample))) if trace else []
        repo.prefetch(
            runs=[turn.run],
            session=turn.session,
            conversations=[turn.conversation],
            links=self._keys,
            values=self._values + self._echoed,
        )

    def index(self) -> None:
        repo, turn, trace = self._repo, self._turn, self._trace
        reply_index.add(repo, self._ref, self._keys)
        opaque_index.add(repo, turn, self._values)
        opaque_index.withdraw(repo, self._echoed)
        if trace and (seconds := quotation_seconds(repo)):
            source = Source(turn.run, turn.conversation, repo.now, trace.one_shot, trace.linked_run)
            trace.recent.add(trace.caller, source, quotations_of(self._reply, self._tokens, trace.sample), seconds)
