"""Which session, run and conversation a request belongs to."""

from msgspec import Struct
from msgspec.structs import replace

from turnstop.digest import digest
from turnstop.limits import status
from turnstop.limits.identity import opaque_index, reply_index, restarts
from turnstop.limits.identity.boundaries import RequestOrigin, is_new_prompt
from turnstop.limits.identity.evidence import RequestTrace
from turnstop.limits.identity.quotations import RecentReplies
from turnstop.limits.identity.reply_index import Found
from turnstop.limits.identity.weak_links import WeakLinks
from turnstop.limits.request import ClientHints, ExplicitIds, RequestSummary
from turnstop.limits.scopes import Scopes, new_run, open_session
from turnstop.limits.state.conversations import Conversation, LoopState, ReplyRef
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run, Session


class Identity(Struct, frozen=True):
    scopes: Scopes
    conversation: Conversation
    fresh: bool  # the store has no earlier turn of this conversation
    first_prompt_key: str  # the index key by which a request with the same first prompt finds this conversation
    compacts: bool
    may_compact: bool  # a text reply is a summary, and does not end the run
    trace: RequestTrace | None = None
    opening: str = ""  # set if this run is to be found by a restart
    restarted: bool = False
    unlinked: bool = False  # it holds a history, continues nothing known, and gets a fresh budget


def identify(
    repo: Repository,
    ids: ExplicitIds,
    hints: ClientHints,
    summary: RequestSummary,
    unique: str,
    recent: RecentReplies,
    retry_of: str = "",
) -> Identity:
    """Find or create the request's session, run and conversation. New ones take their ids from `unique`.

    `retry_of` is the conversation that this very request was given before, if the proxy knows of one.
    """
    new_session = f"s-{unique}"
    keys = reply_index.keys_to_look_up(summary)
    session_key = ids.session or hints.session or new_session
    repo.prefetch(runs=[ids.run_id], session=session_key, links=keys, caller=hints.caller * summary.has_history)
    named = repo.run(ids.run_id)
    session_id = (named and named.session) or ids.session or _hinted_session(repo, hints)
    scope = ids.run_id or session_id
    first_prompt_key = digest(scope, summary.first_prompt_hash, str(summary.prompt.has_tools)) if scope else ""

    retried = repo.conversation(retry_of)
    found = Found(retried, True) if retried else _continued(repo, ids, hints, summary, scope)
    if not found and not hints.sub_agent:
        found = _by_first_prompt(repo, first_prompt_key, summary, named=bool(ids.run))
    if found:
        repo.prefetch(runs=[found.conversation.run], session=found.conversation.session)
        _inherit_tools(found.conversation, summary)
    session = open_session(repo, session_id or (found and found.conversation.session) or new_session)
    current = _current_run(repo, session, found, ids)
    if not found and current and not hints.sub_agent and summary.prompt.has_tools:
        found = _after_compaction(repo, current)
    origin = RequestOrigin.of(found, hints, summary, sent_again=retried is not None)

    weak = WeakLinks(repo, recent, origin, session_id, unique)
    if ids.run:
        scopes = current or Scopes.around(repo, replace(new_run(repo, ids.run_id), named=True), session)
    elif not found and not (current and status.state(current) == "open") and (joined := weak.run_to_join()):
        scopes = Scopes.around(repo, joined)
    else:
        scopes = _unnamed_run(repo, session, current, origin, weak, unique)
    conversation, fresh = _conversation(found, origin, scopes.run, hints.sub_agent or f"c-{unique}")
    if weak.joined_by_quotation:
        conversation.quoting, conversation.sub_agent, conversation.side = True, True, False
    _join_run(scopes, conversation, origin)
    starts_run = not found and scopes.run.id == f"r-{unique}"
    return Identity(
        scopes,
        conversation,
        fresh,
        first_prompt_key if fresh and not hints.sub_agent else "",
        compacts=origin.compacts,
        may_compact=origin.may_compact and (origin.compacts or scopes is current),
        trace=None if ids.run else weak.trace(),
        opening="" if scope else weak.opening_to_index(scopes.run, conversation),
        restarted=weak.restarted,
        unlinked=starts_run and summary.has_history and not weak.quoted,
    )


def index_request(repo: Repository, identity: Identity, summary: RequestSummary) -> None:
    if identity.first_prompt_key:
        repo.save_links(identity.first_prompt_key, [ReplyRef(identity.conversation.id, content=summary.setup())])
    if identity.opening:
        restarts.add(repo, identity.opening, identity.scopes.run)


def _continued(
    repo: Repository, ids: ExplicitIds, hints: ClientHints, summary: RequestSummary, scope: str
) -> Found | None:
    """The conversation whose reply this request hands back, within the run or session that it names."""
    if hints.sub_agent:
        return Found(known, True) if (known := repo.conversation(hints.sub_agent)) else None

    def fits(found: Found) -> bool:
        own = found.conversation.run if ids.run else found.conversation.session
        return not found.conversation.marked and scope in ("", own)

    return (
        reply_index.find(repo, summary, fits)
        or (None if ids.run else opaque_index.find(repo, summary, fits))
        or reply_index.find_by_request(repo, summary, fits)
    )


def _inherit_tools(known: Conversation, summary: RequestSummary) -> None:
    """A provider that keeps the history may keep the tools and the system prompt with it."""
    prompt = summary.prompt
    prompt.has_tools |= bool(known.has_tools and prompt.continues and not prompt.system)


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
        run = own if own and found and (own.one_shot or found.conversation.quoting) else repo.run(session.run) or own
    return Scopes.around(repo, run, session) if run else None


def _unnamed_run(
    repo: Repository, session: Session, current: Scopes | None, origin: RequestOrigin, weak: WeakLinks, unique: str
) -> Scopes:
    if origin.sub_agent and origin.known and not origin.brings_new_task(current.run if current else None):
        # A sub-agent of a stopped run stays in that run, so that it gets no fresh budget from the next one.
        own = repo.run(origin.known.run)
        if own and own.session == session.id and (earlier := Scopes.around(repo, own, session)).run.stop:
            return earlier
    if origin.one_shot:
        # A request in an unknown format may be any step of the run, so it shares the run's stop.
        if current and (status.state(current) == "open" or (current.stop and not origin.summary.depth)):
            return current
    elif current and not is_new_prompt(current, origin, weak.quotes_another_at_once):
        if origin.hints.automatic and not origin.sub_agent:
            current.run.prompt_mark = origin.hints.prompt
        return current
    elif origin.known and origin.known.quoting:  # it leaves the run that it had joined, and that run goes on
        origin.known.quoting = False
        session = open_session(repo, f"s-{unique}") if not weak.named_session else session
    elif current and status.state(current) == "open":
        status.finish(current)
        repo.save_run(current.run)
    one_shot = not origin.summary.prompt.has_tools and (origin.one_shot or bool(current and current.run.one_shot))
    run = replace(new_run(repo, f"r-{unique}"), one_shot=one_shot, first_prompt_hash=origin.summary.first_prompt_hash)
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
    run.client = run.client or origin.summary.client or origin.hints.client
    conversation.has_tools |= origin.summary.prompt.has_tools
    if conversation.loops_of != scopes.loops_owner:
        conversation.loops, conversation.loops_of = LoopState(), scopes.loops_owner
    if not run.main and not conversation.side and not conversation.marked:
        run.main, conversation.sub_agent = conversation.id, False
    if not conversation.sub_agent:
        run.prompt_mark = run.prompt_mark or origin.hints.prompt
