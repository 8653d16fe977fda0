"""What a request and the store show of where the request belongs. It only reads, and searches only when asked."""

from collections.abc import Callable
from functools import cached_property

from turnstop.digest import digest
from turnstop.limits import authorship, status
from turnstop.limits.identity import opaque_index, quotations, restarts
from turnstop.limits.identity.found import Found, Sender
from turnstop.limits.identity.quotations import RecentReplies, Source
from turnstop.limits.identity.reply_index import ReplySearch, keys_to_look_up
from turnstop.limits.identity.sample import ends, message_ends
from turnstop.limits.pauses import pause_of
from turnstop.limits.request import ClientHints, ExplicitIds, RequestSummary
from turnstop.limits.scopes import Scopes, open_session
from turnstop.limits.state.conversations import Conversation
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Refusal, Run
from turnstop.model import HistoryItem

QUICK_SECONDS = 2  # no person answers sooner


def names_of(repo: Repository, ids: ExplicitIds, hints: ClientHints) -> tuple[str, str]:
    """The session that the request names, and its thread there. A session's own first thread has no name."""
    named = repo.run(ids.run_id)
    parent = repo.conversation(hints.parent)  # a nested sub-agent names only that
    own = parent.session if parent else hints.session
    session = (named and named.session) or ids.session or own
    if ids.run or not hints.session:
        return session, ""
    if parent:
        return session, parent.thread or ""
    return session, digest(session, hints.session, hints.thread) if hints.thread or session != own else ""


def _without_call_ids(entry: HistoryItem, piece: bytes) -> bytes:
    """A result names its own call, and that is no quotation."""
    for result in entry.results:
        piece = piece.replace(result.call_id.encode(errors="ignore"), b"")
    return piece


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
        self.gap = repo.team_settings(repo.team).prompt_gap
        repo.prefetch(
            runs=[ids.run_id],
            session=ids.session or hints.session or f"s-{turn}",
            replies=keys_to_look_up(summary),
            caller=hints.caller * summary.has_history,
        )
        self.named_session, self.thread = names_of(repo, ids, hints)
        self.scope = ids.run_id or self.named_session
        self.caller = hints.caller + (self.thread or self.named_session)  # so that no quotation crosses either
        opens_with = summary.first_prompt_hash, str(summary.prompt.has_tools)
        self.first_prompt_key = self.scope and digest(self.thread or self.scope, *opens_with)

        self._sender = Sender(hints, ids.run_id, self.named_session, self.thread)
        self.replies = ReplySearch(repo, summary, self._sender)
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
        self.found = None if found and self._reviews(found.conversation) else found or self._after_compaction()
        self.known = known = self.found.conversation if self.found else None

        self.compacts = hints.compaction or summary.compaction
        self.retries = bool(self.retried) or self._repeats_last_request()
        self.lone = not (known or hints.prompt or hints.sub_agent or self.compacts) and self._is_one_call()
        self.aside = not (self.has_tools or hints.sub_agent or self.compacts or self.retried) and self._is_aside()
        self.helper = (hints.helper or summary.helper) and not (hints.sub_agent or ids.run)
        self.quoted: Source | None = None  # once `quoted_run` has looked

    # Which conversation it continues.

    def _continued(self) -> Found | None:
        """From the strongest evidence to the weakest."""
        if self.retried:
            return Found(self.retried)
        if self.hints.sub_agent:
            return Found(known) if (known := self.repo.conversation(self.hints.sub_agent)) else None
        return (
            self.replies.by_reply()
            or (None if self.ids.run else opaque_index.find(self.repo, self.summary, self._sender))
            or self.replies.by_request()
            or self._by_first_prompt()
        )

    def _by_first_prompt(self) -> Found | None:
        """The idle conversation of this thread or run with the same first prompt, if the request can continue it."""
        summary, named = self.summary, bool(self.ids.run)
        links = self.repo.links("reply", self.first_prompt_key) if self.first_prompt_key else []
        conversation = self.repo.conversation(links[0].target) if links else None
        if not conversation or conversation.in_flight:
            return None
        if summary.has_history:
            # For a lone call, a history that does not grow is a set of few-shot examples.
            retries = conversation.continued and conversation.last_request_hash == summary.last_request_hash
            follows = named or summary.depth > conversation.depth or retries or not self._is_one_call()
        else:
            follows = (named or not conversation.head) and not conversation.had_history
            follows = follows and links[0].content == summary.setup()
        return Found(conversation) if follows else None

    def _after_compaction(self) -> Found | None:
        if not self.current or self.hints.sub_agent or not self.has_tools:
            return None
        main = self.repo.conversation(self.current.run.main)
        return Found(main) if main and main.reply == "summary" and not main.in_flight else None

    def _repeats_last_request(self) -> bool:
        """A repeated user message is no retry if the history has grown by two or more items."""
        known, summary = self.known, self.summary
        if not known or known.last_request_hash != summary.last_request_hash:
            return False
        has_grown = not known.continued and summary.depth >= known.depth + 2
        return not has_grown and (summary.has_history or not known.had_history)

    @cached_property
    def forks(self) -> bool:
        """Whether it brings new words to an answer that other words have continued."""
        found, summary = self.found, self.summary
        if not (found and found.taken_up and summary.has_new_text) or self.retries or summary.results:
            return False
        if summary.newest_reply and summary.newest_reply.has_call:
            return False
        return not self.adds_to(found.conversation)

    def adds_to(self, other: Conversation) -> bool:
        """Whether it holds that conversation's last request whole, and adds to it."""
        summary = self.summary
        return other.depth < summary.depth and summary.context_at(other.depth) == other.context

    # Which runs it may belong to.

    def _current_run(self, found: Found | None) -> Scopes | None:
        """A conversation that leads a run stays in it, so that no other can reset it. The rest follow their thread."""
        repo, session = self.repo, self.session
        if self.ids.run:
            run = repo.run(self.ids.run_id)
        else:
            own = repo.run(found.conversation.run) if found else None
            own = own if own and own.session == session.id and not own.named else None
            run = own if own and own.one_shot else self._threads_run() or own
            if own and run and found and found.conversation.role in ("main", "quoting") and not self.hints.prompt:
                # A run with no main conversation was opened by a side call, such as one that routes this prompt.
                is_new = self.summary.last_request_hash != found.conversation.last_request_hash
                run = run if not run.main and self.has_tools and self.summary.has_new_text and is_new else own
        return Scopes.around(repo, run, session) if run else None

    def _threads_run(self) -> Run | None:
        if self.thread and (links := self.repo.links("thread", self.thread)):
            return self.repo.run(links[0].target)
        newest = self.repo.run(self.session.run)
        if not self.thread or self.hints.sub_agent:
            return newest
        # A new thread starts a run of its own, unless it may be the stopped one, started again.
        return newest if newest and newest.stop and not self.summary.has_history else None

    @property
    def is_open(self) -> bool:
        return self.current is not None and status.state(self.current) == "open"

    @property
    def may_guess(self) -> bool:
        """Whether nothing firmer than a restart or a quotation can place it."""
        return not (self.found or self.hints.prompt or self.hints.sub_agent or self.is_open)

    @cached_property
    def opening(self) -> str:
        return restarts.opening_of(self.caller, self.summary)

    @cached_property
    def message_ends(self) -> list[tuple[int, bytes]]:
        return message_ends(self.summary)

    def quoted_run(self) -> Run | None:
        """The run of the fresh reply that it quotes. A grader or a summariser has none, but passes the link on."""
        summary, since = self.summary, self.repo.now - quotations.lifetime(self.gap)
        if not self.recent.has_any(self.caller, since):
            return None
        if len(summary.typed) == 1 and not summary.has_history:
            briefs = filter(self._may_delegate, self.recent.briefs(self.caller, summary.typed[0], since))
            if source := self._choose([list(briefs)], lambda each: each.hands_off or self._is_pending(each)):
                return self.repo.run(source.run)
        # The calls in a history are the agent's own, and two agents may well make the same, or greet alike.
        entries, greeting = summary.prompt.entries, summary.newest_reply
        skipped = range(greeting.depth, summary.tail_start) if greeting and greeting.greets else ()
        kept = [(entries[at], piece) for at, piece in self.message_ends if at not in skipped]
        pieces = [_without_call_ids(entry, piece) for entry, piece in kept if not entry.calls]
        text = b" ".join([ends(summary.prompt.system), *pieces]) if pieces else summary.raw_fields
        source = self._choose(self.recent.quoted(self.caller, text, since), self._is_pending)
        if not source or (self.lone and not source.one_shot):
            return None
        return self.repo.run(source.run if self.lone else source.linked_run or source.run)

    def _choose(self, quoted: list[list[Source]], is_pending: Callable[[Source], bool]) -> Source | None:
        self.quoted = quotations.choose(quoted, self.summary.last_request_hash, self.turn, is_pending)
        return self.quoted

    def _is_pending(self, source: Source) -> bool:
        """An agent that hands off may still say goodbye. One that goes on making calls has kept the work."""
        conversation = self.repo.conversation(source.conversation)
        if not conversation or conversation.head <= source.turn:
            return True
        return source.hands_off and conversation.reply != "calls"

    def _may_delegate(self, source: Source) -> bool:
        """Samples of one task may each pass it to a tool. One that has been answered shows that they are samples."""
        run = self.repo.run(source.run)
        if not (run and run.answered and not source.hands_off) or run.one_shot:
            return True
        return all(link.target != run.id for link in self.repo.links("opening", self.opening))

    @cached_property
    def just_quoted(self) -> list[Source]:
        """The replies that its newest text quotes, and that other conversations have only just been given."""
        known, since = self.known, self.repo.now - QUICK_SECONDS
        if not (known and self.recent.has_any(self.caller, since)):
            return []
        text = b" ".join([piece for _, piece in message_ends(self.summary, self.summary.tail_start)])
        quoted = self.recent.quoted(self.caller, text, since)
        return [source for sources in quoted for source in sources if source.conversation != known.id]

    # What kind of request it is.

    def _is_one_call(self) -> bool:
        prompt = self.summary.prompt
        return not prompt.has_tools or (self._asks_anew() and prompt.find_intent().forces_tool)

    def _asks_anew(self) -> bool:
        return self.summary.has_new_text or not self.summary.results

    def _has_own_instructions(self, other: Conversation) -> bool:
        return self.summary.has_new_text and other.system not in (None, self.summary.system_checksum())

    def _reviews(self, other: Conversation) -> bool:
        """Whether it is one call about a stopped agent's history, as a judge's is. Such a call is no step of it."""
        if not (self.current and self.current.run.stop) or self.summary.prompt.continues or self.hints.sub_agent:
            return False
        return (other.has_tools or self.has_tools) and self._has_own_instructions(other) and self._is_one_call()

    def _is_aside(self) -> bool:
        """Whether, with no tools, it only reads the history of a conversation that has them, and answers no call."""
        found = self.found
        if not (found and found.conversation.has_tools):
            return False
        pending = self.retries or (found.at_head and found.conversation.reply == "calls")
        return not (pending and self.summary.results) or self._has_own_instructions(found.conversation)

    @property
    def in_text(self) -> bool:
        """Whether its conversation has never offered tools. That is a chat, or an agent that acts in text."""
        return not (self.has_tools or (self.known and self.known.has_tools))

    @property
    def sub_agent(self) -> bool:
        """Only a client's mark is certain. Any other may have been a guess, and go on to a prompt of its own."""
        known, summary = self.known, self.summary
        if self.hints.sub_agent or not (known and known.is_sub_agent):
            return bool(self.hints.sub_agent)
        writes_result = known.reply == "calls" and not summary.results and not self.refusal
        return writes_result or self.retries or not summary.has_new_text

    @property
    def may_compact(self) -> bool:
        summary = self.summary
        return self.compacts or (summary.has_new_text and bool(summary.results) and not self.hints.prompt)

    @property
    def reads_as_a_result(self) -> bool:
        return authorship.reads_as_a_result(self.summary.typed, self.known.label if self.known else "")

    @property
    def may_be_automatic(self) -> bool:
        """Whether a prompt may be a program's, though it looks like a person's."""
        return bool(self.known and not self.hints.prompt and self.gap != 0)

    def quick_prompt(self, run: Run) -> tuple[str, int]:
        """Its words, and how often in a row they have come at once."""
        if not self.known or self.idle(run) > QUICK_SECONDS:
            return "", 0
        words, (last_words, repeats) = digest(*self.summary.typed), self.known.quick_prompt
        return words, repeats + 1 if words == last_words else 1

    # When it comes.

    def idle(self, run: Run) -> float:
        return 0 if run.counters.in_flight else self.repo.now - run.last_worked(self.repo.now)

    def gap_has_passed(self, seconds: float) -> bool:
        return self.gap is not None and seconds >= self.gap

    @cached_property
    def refusal(self) -> Refusal | None:
        """The current run's last refusal or abandoned pause, for as long as that run is kept out."""
        if not (self.current and (self.current.stop or pause_of(self.current))):
            return None
        run = self.current.run
        return run.refusal or (Refusal(run.stopped_at, run.stopped_at) if run.stopped_at else None)
