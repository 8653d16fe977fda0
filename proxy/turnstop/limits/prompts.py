"""When a run ends and the next begins: each prompt starts at zero, and nothing that a client does by itself does."""

from msgspec import Struct

from turnstop import clients
from turnstop.facts import Reply
from turnstop.limits.reading import Marks, Reading
from turnstop.limits.records import Conversation, Run, Ticket
from turnstop.limits.scopes import OPERATOR, Scopes

SUB_AGENTS_KEPT = 256
_SPAWN_SECONDS = 60  # a tool call may take this long to start a sub-agent, however short `prompt_gap` is


class Sender(Struct, frozen=True):
    """Who sends a request, as far as that can be told before its run is known."""

    known: Conversation | None
    marks: Marks
    reading: Reading
    sub_agent: bool
    retries: bool
    lone: bool  # no tools, and it continues nothing
    side: bool  # no tools, on the history of a conversation that has them

    @classmethod
    def of(cls, known: Conversation | None, marks: Marks, reading: Reading) -> "Sender":
        sub_agent = bool(marks.sub_agent or (known and known.sub_agent))
        bare = not (reading.prompt.has_tools or marks.sub_agent or marks.compaction or reading.compaction)
        return cls(
            known,
            marks,
            reading,
            sub_agent,
            retries=bool(known and _asks_again(known, reading)),
            lone=bare and not known and not marks.prompt,
            side=bare and bool(known and known.has_tools),
        )

    @property
    def compacts(self) -> bool:
        return self.marks.compaction or self.reading.compaction

    @property
    def may_compact(self) -> bool:
        return self.compacts or (self.reading.has_new_text and bool(self.reading.results) and not self.marks.prompt)

    def brings_new_task(self, current: Run | None) -> bool:
        if self.marks.prompt:
            return bool(current and current.prompt_mark == self.marks.prompt)
        return self.reading.has_new_text and not self.reading.results and not self.retries


def _asks_again(known: Conversation, reading: Reading) -> bool:
    """The same words after the same reply are no retry if the history has grown by that reply and those words."""
    moved_on = not known.claimed and reading.depth >= known.depth + 2
    return known.asked == reading.asked and not moved_on and (reading.has_history or not known.had_history)


def is_new_prompt(current: Scopes, sender: Sender) -> bool:
    """Whether this request starts a new run in place of the current one."""
    run, reading, known = current.run, sender.reading, sender.known
    stop = run.account.stop
    if sender.sub_agent or sender.compacts or (stop and stop.reason == OPERATOR) or (known and known.side):
        return False
    if sender.marks.prompt and run.prompt_mark:
        return sender.marks.prompt != run.prompt_mark
    if not reading.has_new_text or sender.retries:
        return False
    gap = current.books.settings.prompt_gap
    quiet = 0 if run.account.in_flight else current.books.now - run.worked_at
    paused = gap is not None and quiet >= gap
    if not reading.prompt.has_tools and not sender.side:
        # An agent that writes its actions as text gets each result as user text, however long that takes.
        return paused and (gap == 0 or stop is not None)
    if run.closed and known and known.id == run.main and known.calling:
        # A finishing tool closed it. A framework that turns that answer down says so, and the work goes on.
        return paused or not reading.reports_error()
    if run.closed and not reading.results:
        return True
    if sender.side or not paused:
        return False
    if known:
        return True
    if stop and reading.opening == run.opening:
        return False  # the same agent, started again
    main = current.books.conversation(run.main)
    return quiet >= _SPAWN_SECONDS or not (main and main.calling and not main.claimed)


def begin_turn(run: Run, conversation: Conversation) -> None:
    run.closed = False
    if conversation.id == run.main:
        run.answered = False
    elif conversation.sub_agent and conversation.id not in run.sub_agents:
        run.sub_agents = [*run.sub_agents, conversation.id][-SUB_AGENTS_KEPT:]


def end_turn(run: Run, conversation: Conversation, ticket: Ticket, reply: Reply) -> bool:
    """Returns whether this reply closes the run."""
    finishes = any(call.name in clients.FINISHING_TOOLS for call in reply.calls)
    answered = finishes or (reply.answered and not reply.calls and not ticket.may_compact)
    if conversation.id in run.sub_agents:
        if answered:
            run.sub_agents.remove(conversation.id)
    elif conversation.id == run.main:
        one_shot = run.lone and run.account.turns == 1
        run.answered = answered if conversation.has_tools else one_shot
    closes = run.answered and not (run.named or run.closed or run.sub_agents or run.account.stop)
    run.closed |= closes
    return closes
