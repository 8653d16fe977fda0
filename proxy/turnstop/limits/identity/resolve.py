"""Which session, run and conversation a request belongs to."""

from msgspec import Struct
from msgspec.structs import replace

from turnstop.digest import digest
from turnstop.limits import views
from turnstop.limits.budgets.scopes import Scopes, new_run, open_session
from turnstop.limits.identity import reply_index
from turnstop.limits.identity.boundaries import RequestOrigin, is_new_prompt
from turnstop.limits.identity.reply_index import Found
from turnstop.limits.identity.request import ClientHints, RequestSummary
from turnstop.limits.state.records import Conversation, LoopState, ReplyRef, Run, Session
from turnstop.limits.state.repository import Repository


class ExplicitIds(Struct, frozen=True):
    """The session and run ids given by the URL prefix, the headers or the settings."""

    session: str = ""
    run: str = ""

    @property
    def run_id(self) -> str:
        return f"{self.session}:{self.run}" if self.session and self.run else self.run


class Identity(Struct, frozen=True):
    scopes: Scopes
    conversation: Conversation
    fresh: bool  # the store has no earlier turn of this conversation
    first_prompt_key: str  # the index key by which a request with the same first prompt finds this conversation
    compacts: bool
    may_compact: bool  # a text reply is a summary, and does not end the run


def identify(repo: Repository, ids: ExplicitIds, hints: ClientHints, summary: RequestSummary, unique: str) -> Identity:
    """Find or create the request's session, run and conversation. New ones take their ids from `unique`."""
    new_session = f"s-{unique}"
    keys = reply_index.keys_to_look_up(summary)
    repo.prefetch(run=ids.run_id, session=ids.session or hints.session or new_session, links=keys)
    named = repo.run(ids.run_id)
    session_id = (named and named.session) or ids.session or _hinted_session(repo, hints)
    scope = ids.run_id or session_id

    def fits(conversation: Conversation) -> bool:
        return not scope or scope == (conversation.run if ids.run else conversation.session)

    first_prompt_key = digest(scope, summary.first_prompt_hash, str(summary.prompt.has_tools)) if scope else ""
    if hints.sub_agent:
        known = repo.conversation(hints.sub_agent)
        found = Found(known, True) if known else None
    else:
        found = reply_index.find(repo, summary, lambda conversation: fits(conversation) and not conversation.marked)
        found = found or _by_first_prompt(repo, first_prompt_key, summary, named=bool(ids.run))
    if found:
        repo.prefetch(run=found.conversation.run, session=found.conversation.session)
    session = open_session(repo, session_id or (found and found.conversation.session) or new_session)
    current = _current_run(repo, session, found, ids)
    if not found and current and not hints.sub_agent and summary.prompt.has_tools:
        found = _after_compaction(repo, current)

    origin = RequestOrigin.of(found and found.conversation, hints, summary)
    if ids.run:
        scopes = current or Scopes.around(repo, replace(new_run(repo, ids.run_id), named=True), session)
    else:
        scopes = _unnamed_run(repo, session, current, origin, f"r-{unique}")
    conversation, fresh = _conversation(found, origin, scopes.run, hints.sub_agent or f"c-{unique}")
    _join_run(scopes, conversation, origin)
    may_compact = origin.may_compact and (origin.compacts or scopes is current)
    first_prompt_key = first_prompt_key if fresh and not hints.sub_agent else ""
    return Identity(scopes, conversation, fresh, first_prompt_key, origin.compacts, may_compact)


def index_first_prompt(repo: Repository, identity: Identity, summary: RequestSummary) -> None:
    if identity.first_prompt_key:
        repo.save_links(identity.first_prompt_key, [ReplyRef(identity.conversation.id, content=summary.setup())])


def _hinted_session(repo: Repository, hints: ClientHints) -> str:
    """The session that the client's headers give. A nested sub-agent names only its parent, so look that up."""
    parent = repo.conversation(hints.parent)
    return parent.session if parent else hints.session


def _by_first_prompt(repo: Repository, first_prompt_key: str, summary: RequestSummary, named: bool) -> Found | None:
    """The idle conversation of this session or run with the same first prompt, if the request can continue it."""
    refs = repo.links(first_prompt_key) if first_prompt_key else []
    conversation = repo.conversation(refs[0].conversation) if refs else None
    if not conversation or conversation.in_flight:
        return None
    if summary.has_history:
        # With no tools, a history that does not grow is a set of few-shot examples.
        retries = conversation.continued and conversation.last_request_hash == summary.last_request_hash
        follows = named or summary.prompt.has_tools or summary.depth > conversation.depth or retries
    else:
        follows = (named or not conversation.head) and not conversation.had_history
        follows = follows and refs[0].content == summary.setup()
    return Found(conversation, True) if follows else None


def _after_compaction(repo: Repository, current: Scopes) -> Found | None:
    main = repo.conversation(current.run.main)
    return Found(main, True) if main and main.compacted and not main.in_flight else None


def _current_run(repo: Repository, session: Session, found: Found | None, ids: ExplicitIds) -> Scopes | None:
    if ids.run:
        run = repo.run(ids.run_id)
    else:
        own = repo.run(found.conversation.run) if found else None
        own = own if own and own.session == session.id and not own.named else None
        run = own if own and own.one_shot else repo.run(session.run) or own
    return Scopes.around(repo, run, session) if run else None


def _unnamed_run(
    repo: Repository, session: Session, current: Scopes | None, origin: RequestOrigin, run_id: str
) -> Scopes:
    if origin.sub_agent and origin.known and not origin.brings_new_task(current.run if current else None):
        # A sub-agent of a stopped run stays in that run, so that it gets no fresh budget from the next one.
        own = repo.run(origin.known.run)
        if own and own.session == session.id and (earlier := Scopes.around(repo, own, session)).run.counters.stop:
            return earlier
    if origin.one_shot:
        if current and views.state(current) == "open":
            return current
    elif current and not is_new_prompt(current, origin):
        return current
    elif current and views.state(current) == "open":
        current.run.closed = True
        repo.save_run(current.run)
        views.report_end(current)
    one_shot = not origin.summary.prompt.has_tools and (origin.one_shot or bool(current and current.run.one_shot))
    run = replace(new_run(repo, run_id), one_shot=one_shot, first_prompt_hash=origin.summary.first_prompt_hash)
    if not one_shot:
        session.run = run.id
    return Scopes.around(repo, run, session)


def _conversation(found: Found | None, origin: RequestOrigin, run: Run, new_id: str) -> tuple[Conversation, bool]:
    summary, marked = origin.summary, bool(origin.hints.sub_agent)
    side = origin.side or (origin.one_shot and not run.one_shot and not run.named)
    if not found or side:
        sub_agent = marked or (bool(run.main) and not side)
        return Conversation(
            new_id, marked=marked, sub_agent=sub_agent, side=side, joined_midway=summary.has_history
        ), True
    known = found.conversation
    awaits_results = known.calling and not known.continued
    if origin.retries and not found.at_head:
        known.loops.awaited = []  # the client discarded the newest reply; these results answer the one before
    if marked or not (known.in_flight or (awaits_results and not found.at_head and not origin.retries)):
        return known, False
    # The request branches off. A retry replaces the conversation; any other branch gets its own loop state.
    branch = replace(known, id=new_id, in_flight="", notes=dict(known.notes))
    if not origin.retries:
        branch.loops = LoopState()
    elif run.main == known.id:
        run.main = branch.id
    elif known.id in run.sub_agents:
        run.sub_agents.remove(known.id)
    return branch, True


def _join_run(scopes: Scopes, conversation: Conversation, origin: RequestOrigin) -> None:
    run = scopes.run
    conversation.session, conversation.run = scopes.session.id, run.id
    conversation.has_tools |= origin.summary.prompt.has_tools
    if conversation.loops_of != scopes.loops_owner:
        conversation.loops, conversation.loops_of = LoopState(), scopes.loops_owner
    if not run.main and not conversation.side and not conversation.marked:
        run.main, conversation.sub_agent = conversation.id, False
    if not conversation.sub_agent:
        run.prompt_mark = run.prompt_mark or origin.hints.prompt
