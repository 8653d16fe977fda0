"""Which session, run and conversation a request belongs to."""

from msgspec import Struct
from msgspec.structs import replace

from turnstop.digest import digest
from turnstop.limits import views
from turnstop.limits.budgets.scopes import Scopes, new_run, open_session
from turnstop.limits.identity import reply_index as links
from turnstop.limits.identity.boundaries import RequestOrigin, is_new_prompt
from turnstop.limits.identity.request import ClientHints, RequestSummary
from turnstop.limits.state.records import Conversation, LoopState, ReplyRef, Run, Session
from turnstop.limits.state.repository import Repository


class ExplicitIds(Struct, frozen=True):
    """The session and the run that the address or the settings name."""

    session: str = ""
    run: str = ""

    @property
    def run_id(self) -> str:
        return f"{self.session}:{self.run}" if self.session and self.run else self.run


class Identity(Struct, frozen=True):
    scopes: Scopes
    conversation: Conversation
    fresh: bool  # the conversation begins here, as far as the books know
    opener_key: str  # where to file it so that a request with the same opening finds it
    compacts: bool
    may_compact: bool  # if the reply is text, it is a summary and not the end of the run


def identify(
    repo: Repository, names: ExplicitIds, hints: ClientHints, summary: RequestSummary, unique: str
) -> Identity:
    """`unique` is an id that nothing else has, for whatever begins with this request."""
    new_session = f"s-{unique}"
    repo.prefetch(
        run=names.run_id, session=names.session or hints.session or new_session, links=links.keys_sought(summary)
    )
    named = repo.run(names.run_id)
    session_id = (named and named.session) or names.session or _marked_session(repo, hints)
    scope = names.run_id or session_id

    def fits(conversation: Conversation) -> bool:
        return not scope or scope == (conversation.run if names.run else conversation.session)

    opener_key = digest(scope, summary.opening, str(summary.prompt.has_tools)) if scope else ""
    if hints.sub_agent:
        known = repo.conversation(hints.sub_agent)
        found = links.Found(known, True) if known else None
    else:
        found = links.find(repo, summary, lambda conversation: fits(conversation) and not conversation.marked)
        found = found or _by_opening(repo, opener_key, summary, named=bool(names.run))
    if found:
        repo.prefetch(run=found.conversation.run, session=found.conversation.session)
    session = open_session(repo, session_id or (found and found.conversation.session) or new_session)
    current = _current_run(repo, session, found, names)
    if not found and current and not hints.sub_agent and summary.prompt.has_tools:
        found = _after_compaction(repo, current)

    origin = RequestOrigin.of(found and found.conversation, hints, summary)
    if names.run:
        scopes = current or Scopes.around(repo, replace(new_run(repo, names.run_id), named=True), session)
    else:
        scopes = _unnamed_run(repo, session, current, origin, f"r-{unique}")
    conversation, fresh = _conversation(found, origin, scopes.run, hints.sub_agent or f"c-{unique}")
    _enrol(scopes, conversation, origin)
    may_compact = origin.may_compact and (origin.compacts or scopes is current)
    opener_key = opener_key if fresh and not hints.sub_agent else ""
    return Identity(scopes, conversation, fresh, opener_key, origin.compacts, may_compact)


def remember_opening(repo: Repository, place: Identity, summary: RequestSummary) -> None:
    if place.opener_key:
        repo.save_links(place.opener_key, [ReplyRef(place.conversation.id, content=summary.setup())])


def _marked_session(repo: Repository, hints: ClientHints) -> str:
    """A sub-agent's own sub-agent names only its parent, which is not the session."""
    parent = repo.conversation(hints.parent)
    return parent.session if parent else hints.session


def _by_opening(repo: Repository, opener_key: str, summary: RequestSummary, named: bool) -> links.Found | None:
    """The idle conversation in this session or run that began the same way, if this request can be its next."""
    openers = repo.links(opener_key) if opener_key else []
    conversation = repo.conversation(openers[0].conversation) if openers else None
    if not conversation or conversation.in_flight:
        return None
    if summary.has_history:
        # With no tools, a history that does not grow is a set of few-shot examples.
        retries = conversation.claimed and conversation.asked == summary.asked
        follows = named or summary.prompt.has_tools or summary.depth > conversation.depth or retries
    else:
        follows = (named or not conversation.head) and not conversation.had_history
        follows = follows and openers[0].content == summary.setup()
    return links.Found(conversation, True) if follows else None


def _after_compaction(repo: Repository, current: Scopes) -> links.Found | None:
    main = repo.conversation(current.run.main)
    return links.Found(main, True) if main and main.compacted and not main.in_flight else None


def _current_run(repo: Repository, session: Session, found: links.Found | None, names: ExplicitIds) -> Scopes | None:
    if names.run:
        run = repo.run(names.run_id)
    else:
        own = repo.run(found.conversation.run) if found else None
        own = own if own and own.session == session.id and not own.named else None
        run = own if own and own.lone else repo.run(session.run) or own
    return Scopes.around(repo, run, session) if run else None


def _unnamed_run(
    repo: Repository, session: Session, current: Scopes | None, origin: RequestOrigin, run_id: str
) -> Scopes:
    if origin.sub_agent and origin.known and not origin.brings_new_task(current.run if current else None):
        # A sub-agent of a stopped run does not get to go on in the next one.
        own = repo.run(origin.known.run)
        if own and own.session == session.id and (earlier := Scopes.around(repo, own, session)).run.account.stop:
            return earlier
    if origin.lone:
        if current and views.state(current) == "open":
            return current
    elif current and not is_new_prompt(current, origin):
        return current
    elif current and views.state(current) == "open":
        current.run.closed = True
        repo.save_run(current.run)
        views.report_end(current)
    lone = not origin.summary.prompt.has_tools and (origin.lone or bool(current and current.run.lone))
    run = replace(new_run(repo, run_id), lone=lone, opening=origin.summary.opening)
    if not lone:
        session.run = run.id
    return Scopes.around(repo, run, session)


def _conversation(found: links.Found | None, origin: RequestOrigin, run: Run, new_id: str) -> tuple[Conversation, bool]:
    summary, marked = origin.summary, bool(origin.hints.sub_agent)
    side = origin.side or (origin.lone and not run.lone and not run.named)
    if not found or side:
        sub_agent = marked or (bool(run.main) and not side)
        return Conversation(new_id, marked=marked, sub_agent=sub_agent, side=side, adopted=summary.has_history), True
    known = found.conversation
    awaits_results = known.calling and not known.claimed
    if origin.retries and not found.at_head:
        known.loops.awaited = []  # its reply was thrown away, and these results are for the one before
    if marked or not (known.in_flight or (awaits_results and not found.at_head and not origin.retries)):
        return known, False
    # A branch. One that repeats a request takes the conversation's place; any other has streaks of its own.
    branch = replace(known, id=new_id, in_flight="", notes=dict(known.notes))
    if not origin.retries:
        branch.loops = LoopState()
    elif run.main == known.id:
        run.main = branch.id
    elif known.id in run.sub_agents:
        run.sub_agents.remove(known.id)
    return branch, True


def _enrol(scopes: Scopes, conversation: Conversation, origin: RequestOrigin) -> None:
    run = scopes.run
    conversation.session, conversation.run = scopes.session.id, run.id
    conversation.has_tools |= origin.summary.prompt.has_tools
    if conversation.loops_of != scopes.loops_owner:
        conversation.loops, conversation.loops_of = LoopState(), scopes.loops_owner
    if not run.main and not conversation.side and not conversation.marked:
        run.main, conversation.sub_agent = conversation.id, False
    if not conversation.sub_agent:
        run.prompt_mark = run.prompt_mark or origin.hints.prompt
