"""What a request and the store show of where the request belongs. It only reads, and searches only when asked."""

from collections.abc import Callable
from functools import cached_property

from turnstop.digest import digest
from turnstop.limits import status
from turnstop.limits.identity import opaque_index, quotations, restarts
from turnstop.limits.identity.quotations import RecentReplies, Source
from turnstop.limits.identity.reply_index import Found, ReplySearch, keys_to_look_up
from turnstop.limits.identity.sample import ends, message_ends
from turnstop.limits.request import ClientHints, ExplicitIds, RequestSummary
from turnstop.limits.scopes import Scopes, open_session
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run

QUICK_SECONDS = 2  # no person answers sooner


def _within(scope: str, *, by_run: bool) -> Callable[[Found], bool]:
    """No link leaves the run or the session that the request names."""

    def fits(found: Found) -> bool:
        other = found.conversation
        return other.role != "marked" and scope in ("", other.run if by_run else other.session)

    return fits


class Evidence:
    def __init__(
        self,
        repo: Repository,
        ids: ExplicitIds,
        hints: ClientHints,
        summary: RequestSummary,
        turn: str,
        recent: RecentReplies,
        retry_of: str,
    ) -> None:
        """`retry_of` is the conversation that this very request was given before, if the proxy knows of one."""
        self.repo, self.ids, self.hints, self.summary, self.turn, self.recent = repo, ids, hints, summary, turn, recent
        repo.prefetch(
            runs=[ids.run_id],
            session=ids.session or hints.session or f"s-{turn}",
            replies=keys_to_look_up(summary),
            caller=hints.caller * summary.has_history,
        )
        named = repo.run(ids.run_id)
        self.named_session = (named and named.session) or ids.session or self._hinted_session()
        self.scope = ids.run_id or self.named_session
        self.caller = hints.caller + self.named_session  # so that no quotation crosses a session that the client names
        self.first_prompt_key = self.scope and digest(
            self.scope, summary.first_prompt_hash, str(summary.prompt.has_tools)
        )

        self._fits = _within(self.scope, by_run=bool(ids.run))
        self.replies = ReplySearch(repo, summary, self._fits)
        self.retried = repo.conversation(retry_of)
        found = self._continued()
        self.has_tools = summary.prompt.has_tools
        if found:
            repo.prefetch(runs=[found.conversation.run], session=found.conversation.session)
            # A provider that keeps the history may keep the tools and the system prompt with it.
            kept = summary.prompt.continues and not summary.prompt.system
            self.has_tools |= bool(kept and found.conversation.has_tools)
        self.session = open_session(repo, self.named_session or (found and found.conversation.session) or f"s-{turn}")
        self.current = self._current_run(found)
        self.found = found or self._after_compaction()
        self.known = known = self.found.conversation if self.found else None

        self.compacts = hints.compaction or summary.compaction
        toolless = not (self.has_tools or hints.sub_agent or self.compacts)
        self.lone = toolless and not known and not hints.prompt
        self.aside = toolless and not self.retried and bool(known and known.has_tools)
        self.retries = bool(self.retried) or self._repeats_last_request()
        self.quoted: Source | None = None  # once `quoted_run` has looked

    # Which conversation it continues.

    def _continued(self) -> Found | None:
        """From the strongest evidence to the weakest."""
        if self.retried:
            return Found(self.retried, True)
        if self.hints.sub_agent:
            return Found(known, True) if (known := self.repo.conversation(self.hints.sub_agent)) else None
        return (
            self.replies.by_reply()
            or (None if self.ids.run else opaque_index.find(self.repo, self.summary, self._fits))
            or self.replies.by_request()
            or self._by_first_prompt()
        )

    def _hinted_session(self) -> str:
        """A nested sub-agent names only its parent, so look that up."""
        parent = self.repo.conversation(self.hints.parent)
        return parent.session if parent else self.hints.session

    def _by_first_prompt(self) -> Found | None:
        """The idle conversation of this session or run with the same first prompt, if the request can continue it."""
        summary, named = self.summary, bool(self.ids.run)
        links = self.repo.links("reply", self.first_prompt_key) if self.first_prompt_key else []
        conversation = self.repo.conversation(links[0].target) if links else None
        if not conversation or conversation.in_flight:
            return None
        if summary.has_history:
            # With no tools, a history that does not grow is a set of few-shot examples.
            retries = conversation.continued and conversation.last_request_hash == summary.last_request_hash
            follows = named or summary.prompt.has_tools or summary.depth > conversation.depth or retries
        else:
            follows = (named or not conversation.head) and not conversation.had_history
            follows = follows and links[0].content == summary.setup()
        return Found(conversation, True) if follows else None

    def _after_compaction(self) -> Found | None:
        if not self.current or self.hints.sub_agent or not self.has_tools:
            return None
        main = self.repo.conversation(self.current.run.main)
        return Found(main, True) if main and main.reply == "summary" and not main.in_flight else None

    def _repeats_last_request(self) -> bool:
        """A repeated user message is no retry if the history has grown by two or more items."""
        known, summary = self.known, self.summary
        if not known or known.last_request_hash != summary.last_request_hash:
            return False
        has_grown = not known.continued and summary.depth >= known.depth + 2
        return not has_grown and (summary.has_history or not known.had_history)

    # Which runs it may belong to.

    def _current_run(self, found: Found | None) -> Scopes | None:
        repo, session = self.repo, self.session
        if self.ids.run:
            run = repo.run(self.ids.run_id)
        else:
            own = repo.run(found.conversation.run) if found else None
            own = own if own and own.session == session.id and not own.named else None
            stays = own and found and (own.one_shot or found.conversation.role == "quoting")
            run = own if stays else repo.run(session.run) or own
        return Scopes.around(repo, run, session) if run else None

    @property
    def is_open(self) -> bool:
        return self.current is not None and status.state(self.current) == "open"

    @property
    def may_guess(self) -> bool:
        """Whether nothing firmer than a restart or a quotation can place it."""
        return not (self.found or self.hints.prompt or self.hints.sub_agent or self.is_open)

    @cached_property
    def opening(self) -> str:
        return restarts.opening_of(self.hints.caller, self.summary)

    @cached_property
    def message_ends(self) -> list[tuple[int, bytes]]:
        return message_ends(self.summary)

    def quoted_run(self) -> Run | None:
        """The run of the fresh reply that it quotes. A grader or a summariser has none, but passes the link on."""
        summary, since = self.summary, self.repo.now - quotations.lifetime(self.repo.settings.prompt_gap)
        if not self.recent.has_any(self.caller, since):
            return None
        # The calls in a history are the agent's own, and two agents may well make the same.
        pieces = [piece for at, piece in self.message_ends if not summary.prompt.entries[at].calls]
        text = b" ".join([ends(summary.prompt.system), *pieces]) if pieces else summary.raw_fields
        quoted = self.recent.quoted(self.caller, text, since)
        self.quoted = source = quotations.choose(quoted, summary.last_request_hash, self.turn)
        if not source or (self.lone and not source.one_shot):
            return None
        return self.repo.run(source.run if self.lone else source.linked_run or source.run)

    def quotes_another_at_once(self) -> bool:
        """Whether the newest text quotes a reply that another conversation has only just been given."""
        known, since = self.known, self.repo.now - QUICK_SECONDS
        if not (known and self.recent.has_any(self.caller, since)):
            return False
        text = b" ".join([piece for _, piece in message_ends(self.summary, self.summary.tail_start)])
        quoted = self.recent.quoted(self.caller, text, since)
        return any(source.conversation != known.id for sources in quoted for source in sources)

    # What kind of request it is.

    @property
    def sub_agent(self) -> bool:
        known = self.known
        if known and known.role == "quoting":  # it may go on to a prompt of its own
            return known.reply == "calls" or not self.summary.has_new_text
        return bool(self.hints.sub_agent or (known and known.is_sub_agent))

    @property
    def may_compact(self) -> bool:
        summary = self.summary
        return self.compacts or (summary.has_new_text and bool(summary.results) and not self.hints.prompt)

    def idle(self, run: Run) -> float:
        return 0 if run.counters.in_flight else self.repo.now - run.last_worked(self.repo.now)

    def gap_has_passed(self, run: Run) -> bool:
        gap = self.repo.settings.prompt_gap
        return gap is not None and self.idle(run) >= gap

    @property
    def may_be_automatic(self) -> bool:
        """Whether a prompt may be a program's, though it looks like a person's."""
        return bool(self.known and not self.hints.prompt and self.repo.settings.prompt_gap != 0)

    def quick_prompt(self, run: Run) -> tuple[str, int]:
        """Its words, and how often in a row they have come at once."""
        if not self.known or self.repo.now - run.last_worked(self.repo.now) > QUICK_SECONDS:
            return "", 0
        words, (last_words, repeats) = digest(*self.summary.typed), self.known.quick_prompt
        return words, repeats + 1 if words == last_words else 1
