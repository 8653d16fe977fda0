"""Carry out what the rules decide, and record what later requests will be placed by. Only this module writes."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnstop import clients
from turnstop.digest import digest
from turnstop.limits import authorship, lifecycle, status
from turnstop.limits.identity import opaque_index, quotations, reply_index, restarts, rules
from turnstop.limits.identity.evidence import Evidence
from turnstop.limits.identity.quotations import RecentReplies, Source
from turnstop.limits.identity.rules import Rule
from turnstop.limits.identity.sample import Held, sample_of, whole_of, words
from turnstop.limits.request import ReplyFingerprint, RequestSummary
from turnstop.limits.scopes import Scopes, new_run, open_session
from turnstop.limits.state.conversations import Conversation, Link, LoopState, Role
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Paused, Refusal, Run
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Reply

_MAX_SUB_AGENTS = 256
_MAX_AWAITED = 256
_MAX_QUOTED_RUNS = 16
_BESIDE = (rules.fork, rules.helper)  # these leave the conversation and the run that they branch from as they are
_PROMPTS = (rules.nudge, rules.new_prompt)


class RequestTrace(Struct, frozen=True):
    """What indexing a reply needs of its request. It stays in memory."""

    sample: bytes
    recent: RecentReplies
    caller: str  # with the session that the client named
    one_shot: bool
    quoted: Source | None
    linked_run: str
    examples: Sequence[str]  # as its conversation's
    all_examples: bool  # every reply in its history is one


class Identity(Struct, frozen=True):
    scopes: Scopes
    conversation: Conversation
    rule: Rule
    starts: bool  # its run is new
    fresh: bool  # the store has no earlier turn of this conversation
    first_prompt_key: str  # the index key by which a request with the same first prompt finds this conversation
    compacts: bool
    may_compact: bool  # a text reply is a summary, and does not end the run
    trace: RequestTrace | None
    opening: str  # set if this run is to be found by a restart
    unlinked: bool  # it holds a history, continues nothing known, and gets a fresh budget
    thread: str  # set if this run is to become that thread's

    @property
    def forks(self) -> bool:
        return self.rule.decide is rules.fork

    @property
    def doubt(self) -> str:
        """The guess that placed this request, or that brought its conversation into the run."""
        if self.starts:
            return ""
        guest = self.conversation.role == "quoting"
        return self.rule.doubt or (rules.BY_DECISION[rules.quotation].doubt if guest else "")


def identify(seen: Evidence) -> Identity:
    """Find or create the request's session, run and conversation. New ones take their ids from the turn's."""
    repo, hints, summary = seen.repo, seen.hints, seen.summary
    rule, placement = rules.place(seen)
    summary.prompt.has_tools = seen.has_tools
    for key, links in seen.replies.shortened_chains():
        repo.save_links("reply", key, links)
    if seen.quoted:
        seen.quoted.claim(summary.last_request_hash, seen.turn)
    heard = [seen.quoted] if seen.quoted else []
    if rule.decide in _PROMPTS and seen.known and seen.current and seen.may_be_automatic:
        seen.known.quick_prompt, heard = seen.quick_prompt(seen.current.run), seen.just_quoted

    scopes = _go_on(seen, placement) if isinstance(placement, Scopes) else _start_run(seen, rule)
    if rule.decide is rules.client_mark and hints.automatic:
        scopes.run.prompt_mark = hints.prompt
    conversation, fresh = _conversation(seen, scopes.run, forks=rule.decide in _BESIDE)
    if rule.decide is rules.quotation:
        conversation.role = "quoting"
    if heard:
        runs = [*conversation.quoted_runs, *(run for each in heard for run in (*each.quoted_runs, each.run))]
        conversation.quoted_runs = list(dict.fromkeys(reversed(runs)))[:_MAX_QUOTED_RUNS][::-1]
    _join_run(seen, scopes, conversation)
    starts = scopes is not placement
    unknown_history = summary.has_history and not (seen.ids.run or seen.found or seen.quoted)
    return Identity(
        scopes,
        conversation,
        rule,
        starts,
        fresh,
        seen.first_prompt_key if fresh and not (hints.sub_agent or seen.helper) else "",
        compacts=seen.compacts,
        may_compact=seen.may_compact
        and (scopes is seen.current or (seen.compacts and rule.decide is not rules.regeneration)),
        trace=None if seen.ids.run else _trace(seen, conversation),
        opening=seen.opening if _may_be_restarted(seen, scopes.run, conversation) else "",
        unlinked=rule.decide is rules.fork or (starts and unknown_history),
        thread=seen.thread if starts and not scopes.run.one_shot else "",
    )


def _go_on(seen: Evidence, scopes: Scopes) -> Scopes:
    run, summary = scopes.run, seen.summary
    if not (run.named or run.counters.in_flight):
        silent = seen.in_text and seen.known and seen.gap_has_passed(seen.repo.now - run.last_at)
        if silent or (run.closed and run.answered):
            lifecycle.excuse_silence(run)
    works_on = run.one_shot and seen.known and seen.known.id == run.main and seen.has_tools and summary.results
    if works_on and not summary.prompt.find_intent().forces_tool:  # only its first call was forced: it is an agent
        run.one_shot, scopes.session.run = False, run.id
    run.helper &= seen.lone
    return scopes


def _start_run(seen: Evidence, rule: Rule) -> Scopes:
    repo, session, current, known = seen.repo, seen.session, seen.current, seen.known
    if seen.ids.run:
        return Scopes.around(repo, replace(new_run(repo, seen.ids.run_id), named=True), session)
    # A conversation that had only joined a run leaves it, and that run goes on.
    leaves = bool(known and known.role != "main" and current and current.run.main)
    if known and known.role == "quoting" and not seen.named_session:
        session = open_session(repo, f"s-{seen.turn}")
    if current and seen.is_open and not leaves and rule.decide not in _BESIDE:
        lifecycle.end_wait(current.run, repo.now)
        status.finish(current)
        repo.save_run(current.run)
    run = new_run(repo, f"r-{seen.turn}")
    stands_alone = leaves or seen.compacts or bool(current and current.run.one_shot)
    run.one_shot = seen.lone or seen.helper or (stands_alone and bool(current) and not seen.has_tools)
    run.helper = seen.helper or (seen.lone and seen.hints.client in clients.PROGRAMS)
    run.first_prompt_hash, run.opening_words = seen.summary.first_prompt_hash, seen.summary.words()
    if not (run.one_shot or seen.hints.thread):
        session.run = run.id
    return Scopes.around(repo, run, session)


def _conversation(seen: Evidence, run: Run, *, forks: bool) -> tuple[Conversation, bool]:
    """The one that the request continues, a branch of it, or a new one; and whether it is new."""
    found, summary, new_id = seen.found, seen.summary, seen.hints.sub_agent or f"c-{seen.turn}"
    side = (seen.aside and not forks) or (seen.lone and not run.one_shot and not run.named)
    if not found or side:
        role: Role = "marked" if seen.hints.sub_agent else "side" if side else "sub_agent" if run.main else "main"
        return Conversation(new_id, role=role, joined_midway=summary.has_history, examples=_examples(summary)), True
    known = found.conversation
    if not known.had_history and summary.newest_reply and summary.newest_reply.depth > known.depth:
        known.examples = _examples(summary)  # its one exchange has been put behind others, as a new example is
    if seen.retries and not found.at_head:
        known.loops.awaited = []  # the client discarded the newest reply; these results answer the one before
    overtakes = known.reply == "calls" and not (known.continued or found.at_head or seen.retries)
    if seen.hints.sub_agent or not (known.in_flight or overtakes or forks):
        return known, False
    # The request branches off. A retry replaces the conversation; any other branch gets its own loop state.
    branch = replace(known, id=new_id, in_flight="", notes=dict(known.notes))
    if not seen.retries:
        branch.loops = LoopState()
    elif run.main == known.id:
        run.main = branch.id
    elif known.id in run.sub_agents:
        run.sub_agents.remove(known.id)
    return branch, True


def _examples(summary: RequestSummary) -> list[str]:
    return [reply.content[:8] for reply in summary.replies()] if summary.typed else []


def _join_run(seen: Evidence, scopes: Scopes, conversation: Conversation) -> None:
    run = scopes.run
    conversation.session, conversation.run = scopes.session.id, run.id
    conversation.thread, conversation.key = seen.thread, seen.hints.key
    run.client = run.client or seen.summary.client or seen.hints.client
    conversation.has_tools |= seen.has_tools
    if conversation.loops_of != (owner := scopes.loops_owner):
        conversation.loops, conversation.loops_of = LoopState(), owner
    if not run.main and conversation.role != "marked" and (conversation.role != "side" or conversation is seen.known):
        run.main, conversation.role = conversation.id, "main"
    if not conversation.is_sub_agent:
        run.prompt_mark = run.prompt_mark or seen.hints.prompt


def _may_be_restarted(seen: Evidence, run: Run, conversation: Conversation) -> bool:
    """A run that begins with tool results is indexed at its second turn, since few of those have one."""
    summary, turns = seen.summary, run.counters.turns
    # A session or a name leads to its run anyway, and all requests in an unknown format would look alike.
    if (seen.scope and not run.one_shot) or not summary.depth:
        return False
    if conversation.id != run.main or turns > int(conversation.joined_midway):
        return False
    return bool(turns or summary.typed or not summary.has_history)


def _trace(seen: Evidence, conversation: Conversation) -> RequestTrace:
    source = seen.quoted
    linked_run = (source.linked_run or ("" if source.one_shot else source.run)) if source and seen.lone else ""
    opens = not (seen.known or seen.summary.results)
    sample = whole_of(seen.summary) if opens else sample_of(seen.summary, seen.message_ends)
    examples = conversation.examples
    return RequestTrace(
        sample, seen.recent, seen.caller, seen.lone, source, linked_run, examples, opens and bool(examples)
    )


def record_request(identity: Identity, summary: RequestSummary) -> None:
    """For a request that is admitted, paused or refused."""
    repo, conversation = identity.scopes.repo, identity.conversation
    conversation.continued = True
    conversation.depth, conversation.had_history = summary.depth, summary.has_history
    conversation.context = summary.context
    repo.save_conversation(conversation)
    if identity.first_prompt_key:
        repo.save_links("reply", identity.first_prompt_key, [Link(conversation.id, content=summary.setup())])
    if identity.opening and (links := restarts.links_with(repo, identity.opening, identity.scopes.run)):
        repo.save_links("opening", identity.opening, links)
    if identity.thread:
        repo.save_links("thread", identity.thread, [Link(identity.scopes.run.id)])


def record_refusal(identity: Identity, summary: RequestSummary) -> None:
    _turn_away(
        identity.scopes.run, identity.scopes.repo.now, summary.last_request_hash, identity.rule.decide is rules.restart
    )


def _turn_away(run: Run, now: float, request: str, restarts: int = 0) -> None:
    earlier = run.refusal or Refusal(run.stopped_at or now, now)
    run.refusal = Refusal(earlier.first_at, now, request, earlier.restarts + restarts)


def expect_retry(repo: Repository, retry_key: str, conversation: str) -> None:
    if (link := Link(conversation)) not in (links := repo.links("retry", retry_key)):
        links = [*links, link]
    repo.save_links("retry", retry_key, links[-_MAX_AWAITED:])
    if (
        (waiting := repo.conversation(conversation))
        and (run := repo.run(waiting.run))
        and isinstance(run.phase, Paused)
    ):
        _turn_away(run, repo.now, waiting.last_request_hash)
        repo.save_run(run)


def begin_turn(identity: Identity, summary: RequestSummary) -> None:
    run, conversation = identity.scopes.run, identity.conversation
    run.refusal = None
    if summary.has_new_text:
        conversation.system = summary.system_checksum()
        conversation.label = "" if conversation.has_tools else authorship.label_of(summary.typed)
    if conversation.id == run.main:
        run.answered = False
    elif identity.trace and identity.trace.one_shot:
        return  # nothing is to be expected after a lone call
    elif conversation.is_sub_agent and conversation.id not in run.sub_agents:
        run.sub_agents = [*run.sub_agents, conversation.id][-_MAX_SUB_AGENTS:]


def take_reply(conversation: Conversation, turn: AdmittedTurn, reply: Reply) -> None:
    conversation.head, conversation.continued = turn.id, False
    if reply.calls or turn.may_compact:
        conversation.reply = "calls" if reply.calls else "summary"
    elif not conversation.has_tools and (
        authorship.holds_action(reply.text) or authorship.holds_action(reply.text_end)
    ):
        conversation.reply = "action"
    else:
        conversation.reply = "answer"


def end_turn(run: Run, conversation: Conversation, turn: AdmittedTurn, reply: Reply) -> bool:
    """Record whether the conversation has answered. Returns whether this reply closes the run."""
    finishes = any(call.name in clients.FINISHING_TOOLS for call in reply.calls)
    answered = finishes or (reply.answered and not reply.calls and not turn.may_compact)
    if conversation.id in run.sub_agents:
        if answered:
            run.sub_agents.remove(conversation.id)
    elif conversation.id == run.main:
        one_shot = run.one_shot and run.counters.turns == 1
        run.answered = one_shot or (answered and conversation.has_tools)
    return run.answered and not (run.named or run.closed or run.sub_agents or run.stop)


class ReplyEvidence:
    """What a later request can be linked to a reply by: its fingerprint, its opaque values and its quotations."""

    def __init__(self, repo: Repository, turn: AdmittedTurn, reply: Reply, trace: RequestTrace | None) -> None:
        """Also fetches all that settling the turn reads. `trace` is None in a named run, which needs fewer links."""
        self._repo, self._turn, self._reply, self._trace = repo, turn, reply, trace
        self._held = Held(trace.sample if trace else b"")
        self._link, self._keys = reply_index.keys_to_index(turn, reply, repo.now, self._is_example)
        self._tokens, echoed = opaque_index.tokens_of(reply.opaque, trace.sample) if trace else ([], [])
        self._values, self._echoed = list(map(digest, self._tokens)), list(map(digest, echoed))
        repo.prefetch(
            runs=[turn.run],
            session=turn.session,
            conversations=[turn.conversation],
            replies=self._keys,
            values=self._values + self._echoed,
        )

    def _is_example(self, fingerprint: ReplyFingerprint) -> bool:
        """Whether the reply only repeats one of the few-shot examples that its conversation came with."""
        if not (self._trace and self._trace.examples):
            return False
        if fingerprint.content[:8] in self._trace.examples:
            return True
        if not (self._trace.all_examples and fingerprint.distinctive) or fingerprint.has_call:
            return False
        return words(self._reply.text.encode(errors="ignore")) in self._held

    def index(self) -> None:
        repo, turn, trace = self._repo, self._turn, self._trace
        for key, links in reply_index.changes(repo, self._link, self._keys):
            repo.save_links("reply", key, links)
        for key, links in opaque_index.changes(repo, turn, self._values, self._echoed):
            repo.save_links("value", key, links)
        if trace and (seconds := quotations.lifetime(repo.team_settings(turn.team).prompt_gap)):
            conversation, reply = repo.conversation(turn.conversation), self._reply
            source = Source(turn.run, turn.conversation, turn.id, repo.now, trace.one_shot, trace.linked_run)
            source.quoted_runs = conversation.quoted_runs if conversation else ()
            source.hands_off = any(call.name.startswith(clients.HANDOFF_TOOLS) for call in reply.calls)
            trace.recent.add(trace.caller, source, quotations.quotations_of(reply, self._tokens, self._held), seconds)
