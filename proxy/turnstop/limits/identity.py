"""Which session, run and conversation a request belongs to."""

from msgspec import Struct
from msgspec.structs import replace

from turnstop.digest import digest
from turnstop.limits import links, views
from turnstop.limits.books import Books
from turnstop.limits.prompts import Sender, is_new_prompt
from turnstop.limits.reading import Marks, Reading
from turnstop.limits.records import Conversation, Link, LoopMemory, Run, Session
from turnstop.limits.scopes import Scopes, new_run, open_session


class Names(Struct, frozen=True):
    """The session and the run that the address or the settings name."""

    session: str = ""
    run: str = ""

    @property
    def run_id(self) -> str:
        return f"{self.session}:{self.run}" if self.session and self.run else self.run


class Place(Struct, frozen=True):
    scopes: Scopes
    conversation: Conversation
    fresh: bool  # the conversation begins here, as far as the books know
    opener_key: str  # where to file it so that a request with the same opening finds it
    compacts: bool
    may_compact: bool  # if the reply is text, it is a summary and not the end of the run


def identify(books: Books, names: Names, marks: Marks, reading: Reading, unique: str) -> Place:
    """`unique` is an id that nothing else has, for whatever begins with this request."""
    new_session = f"s-{unique}"
    books.expect(
        run=names.run_id, session=names.session or marks.session or new_session, links=links.keys_sought(reading)
    )
    named = books.run(names.run_id)
    session_id = (named and named.session) or names.session or _marked_session(books, marks)
    scope = names.run_id or session_id

    def fits(conversation: Conversation) -> bool:
        return not scope or scope == (conversation.run if names.run else conversation.session)

    opener_key = digest(scope, reading.opening, str(reading.prompt.has_tools)) if scope else ""
    if marks.sub_agent:
        known = books.conversation(marks.sub_agent)
        found = links.Found(known, True) if known else None
    else:
        found = links.find(books, reading, lambda conversation: fits(conversation) and not conversation.marked)
        found = found or _by_opening(books, opener_key, reading, named=bool(names.run))
    if found:
        books.expect(run=found.conversation.run, session=found.conversation.session)
    session = open_session(books, session_id or (found and found.conversation.session) or new_session)
    current = _current_run(books, session, found, names)
    if not found and current and not marks.sub_agent and reading.prompt.has_tools:
        found = _after_compaction(books, current)

    sender = Sender.of(found and found.conversation, marks, reading)
    if names.run:
        scopes = current or Scopes.around(books, replace(new_run(books, names.run_id), named=True), session)
    else:
        scopes = _unnamed_run(books, session, current, sender, f"r-{unique}")
    conversation, fresh = _conversation(found, sender, scopes.run, marks.sub_agent or f"c-{unique}")
    _enrol(scopes, conversation, sender)
    may_compact = sender.may_compact and (sender.compacts or scopes is current)
    opener_key = opener_key if fresh and not marks.sub_agent else ""
    return Place(scopes, conversation, fresh, opener_key, sender.compacts, may_compact)


def remember_opening(books: Books, place: Place, reading: Reading) -> None:
    if place.opener_key:
        books.save_links(place.opener_key, [Link(place.conversation.id, content=reading.setup())])


def _marked_session(books: Books, marks: Marks) -> str:
    """A sub-agent's own sub-agent names only its parent, which is not the session."""
    parent = books.conversation(marks.parent)
    return parent.session if parent else marks.session


def _by_opening(books: Books, opener_key: str, reading: Reading, named: bool) -> links.Found | None:
    """The idle conversation in this session or run that began the same way, if this request can be its next."""
    openers = books.links(opener_key) if opener_key else []
    conversation = books.conversation(openers[0].conversation) if openers else None
    if not conversation or conversation.in_flight:
        return None
    if reading.has_history:
        # With no tools, a history that does not grow is a set of few-shot examples.
        retries = conversation.claimed and conversation.asked == reading.asked
        follows = named or reading.prompt.has_tools or reading.depth > conversation.depth or retries
    else:
        follows = (named or not conversation.head) and not conversation.had_history
        follows = follows and openers[0].content == reading.setup()
    return links.Found(conversation, True) if follows else None


def _after_compaction(books: Books, current: Scopes) -> links.Found | None:
    main = books.conversation(current.run.main)
    return links.Found(main, True) if main and main.compacted and not main.in_flight else None


def _current_run(books: Books, session: Session, found: links.Found | None, names: Names) -> Scopes | None:
    if names.run:
        run = books.run(names.run_id)
    else:
        own = books.run(found.conversation.run) if found else None
        own = own if own and own.session == session.id and not own.named else None
        run = own if own and own.lone else books.run(session.run) or own
    return Scopes.around(books, run, session) if run else None


def _unnamed_run(books: Books, session: Session, current: Scopes | None, sender: Sender, run_id: str) -> Scopes:
    if sender.sub_agent and sender.known and not sender.brings_new_task(current.run if current else None):
        # A sub-agent of a stopped run does not get to go on in the next one.
        own = books.run(sender.known.run)
        if own and own.session == session.id and (earlier := Scopes.around(books, own, session)).run.account.stop:
            return earlier
    if sender.lone:
        if current and views.state(current) == "open":
            return current
    elif current and not is_new_prompt(current, sender):
        return current
    elif current and views.state(current) == "open":
        current.run.closed = True
        books.save_run(current.run)
        views.report_end(current)
    lone = not sender.reading.prompt.has_tools and (sender.lone or bool(current and current.run.lone))
    run = replace(new_run(books, run_id), lone=lone, opening=sender.reading.opening)
    if not lone:
        session.run = run.id
    return Scopes.around(books, run, session)


def _conversation(found: links.Found | None, sender: Sender, run: Run, new_id: str) -> tuple[Conversation, bool]:
    reading, marked = sender.reading, bool(sender.marks.sub_agent)
    side = sender.side or (sender.lone and not run.lone and not run.named)
    if not found or side:
        sub_agent = marked or (bool(run.main) and not side)
        return Conversation(new_id, marked=marked, sub_agent=sub_agent, side=side, adopted=reading.has_history), True
    known = found.conversation
    awaits_results = known.calling and not known.claimed
    if sender.retries and not found.at_head:
        known.loops.awaited = []  # its reply was thrown away, and these results are for the one before
    if marked or not (known.in_flight or (awaits_results and not found.at_head and not sender.retries)):
        return known, False
    # A branch. One that repeats a request takes the conversation's place; any other has streaks of its own.
    branch = replace(known, id=new_id, in_flight="", notes=dict(known.notes))
    if not sender.retries:
        branch.loops = LoopMemory()
    elif run.main == known.id:
        run.main = branch.id
    elif known.id in run.sub_agents:
        run.sub_agents.remove(known.id)
    return branch, True


def _enrol(scopes: Scopes, conversation: Conversation, sender: Sender) -> None:
    run = scopes.run
    conversation.session, conversation.run = scopes.session.id, run.id
    conversation.has_tools |= sender.reading.prompt.has_tools
    if conversation.loops_of != scopes.loops_owner:
        conversation.loops, conversation.loops_of = LoopMemory(), scopes.loops_owner
    if not run.main and not conversation.side and not conversation.marked:
        run.main, conversation.sub_agent = conversation.id, False
    if not conversation.sub_agent:
        run.prompt_mark = run.prompt_mark or sender.marks.prompt
