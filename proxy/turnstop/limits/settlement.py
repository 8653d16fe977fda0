"""The end of a turn, however it ended: release its hold, charge it, judge its calls, and file its reply."""

from msgspec import Struct

from turnstop.digest import digest, printable
from turnstop.facts import Reply
from turnstop.limits import budgets, links, loops, prompts, views
from turnstop.limits.advice import report_steers
from turnstop.limits.books import Books
from turnstop.limits.records import Account, Background, Charge, Conversation, LoopMemory, Stop, Ticket
from turnstop.limits.scopes import Scopes, alert_turns_in_flight
from turnstop.settings.schema import Settings

MODELS_KEPT = 8


class Ending(Struct, frozen=True):
    reply: Reply
    charge: Charge | None  # None if the provider never took the turn on
    cut: Stop | None = None
    blocked: bool = False  # a call was seen to stop the run before the reply was complete


class Settled(Struct, frozen=True):
    stop: Stop | None  # the reply's calls must not reach the agent
    standing: views.Standing | None


def settle(books: Books, ticket: Ticket, ending: Ending) -> Settled:
    """Doing this twice is harmless, so it can be tried again when a store's answer is lost."""
    link, keys = links.keys_filed(ticket, ending.reply)
    books.expect(run=ticket.run, session=ticket.session, conversation=ticket.conversation, links=keys)
    run = books.run(ticket.run)
    if not run or ticket.turn not in run.account.holds:
        return Settled(None, None)
    scopes = Scopes.around(books, run)
    conversation = books.conversation(ticket.conversation) or Conversation(ticket.conversation)
    if conversation.in_flight == ticket.turn:
        conversation.in_flight = ""
    accounts = _accounts(scopes, ticket)
    for account in accounts:
        budgets.release(account, ticket.turn, ending.charge)
    stop = None
    if ending.charge:
        _add_to_totals(scopes, ending.charge, 1)
        scopes.touch(conversation)
        if ticket.background and ending.charge.estimated and ending.reply.id:
            books.save_background(digest(ending.reply.id), Background(ticket, ending.charge, ending.reply.model))
        links.file(books, link, keys)
        stop = _take_reply(scopes, conversation, ticket, ending)
    _apply_time(scopes, ending.cut)
    return _save(scopes, conversation, ticket, accounts, stop)


class Pending(Struct, frozen=True):
    ticket: Ticket
    model: str
    limits: Settings
    loops: LoopMemory


def pending(books: Books, response_id: str) -> Pending | None:
    """The background turn whose usage a fetch of this response may bring."""
    background = books.background(digest(response_id))
    run = background and not background.collected and books.run(background.ticket.run)
    if not background or not run:
        return None
    conversation = books.conversation(background.ticket.conversation)
    return Pending(
        background.ticket, background.model, books.limits(run), conversation.loops if conversation else LoopMemory()
    )


def collect(books: Books, response_id: str, ending: Ending) -> Settled:
    """Put a background turn's real usage in the place of its estimate, once."""
    background = books.background(digest(response_id))
    run = background and not background.collected and books.run(background.ticket.run)
    if not background or not run or not ending.charge:
        return Settled(None, None)
    ticket, scopes = background.ticket, Scopes.around(books, run)
    conversation = books.conversation(ticket.conversation) or Conversation(ticket.conversation)
    accounts = _accounts(scopes, ticket)
    for charge, sign in ((background.charge, -1), (ending.charge, 1)):
        _add_to_totals(scopes, charge, sign)
        for account in accounts:
            budgets.spend(account, charge, sign)
    background.collected = True
    books.save_background(digest(response_id), background)
    links.file(books, *links.keys_filed(ticket, ending.reply))
    return _save(scopes, conversation, ticket, accounts, _take_reply(scopes, conversation, ticket, ending))


def _accounts(scopes: Scopes, ticket: Ticket) -> list[Account]:
    """The window, if there is one, comes last. A turn belongs to the window that admitted it."""
    return [*scopes.accounts().values(), *([scopes.books.window(ticket.window)] if ticket.window else [])]


def _add_to_totals(scopes: Scopes, charge: Charge, sign: int) -> None:
    scopes.run.tokens.add(charge.tokens, sign)
    scopes.session.tokens.add(charge.tokens, sign)
    scopes.run.unpriced_turns += sign * (charge.cost is None)


def _take_reply(scopes: Scopes, conversation: Conversation, ticket: Ticket, ending: Ending) -> Stop | None:
    run, reply = scopes.run, ending.reply
    run.tool_calls += len(reply.calls)
    if (model := printable(reply.model)) and model not in run.models and len(run.models) < MODELS_KEPT:
        run.models.append(model)
    # A reply that broke off will be asked for again, and its calls would count twice.
    if not (reply.complete or ending.blocked):
        return None
    verdict = loops.judge_calls(conversation.loops, reply.calls, scopes.books.limits(run))
    if verdict.stop:
        if scopes.impose(verdict.stop):
            views.report_end(scopes)
            alert_turns_in_flight(scopes.books)
        if scopes.books.settings.enforcing:
            return verdict.stop
    conversation.loops = verdict.memory
    report_steers(scopes, verdict.steers)
    _advance(conversation, ticket, reply)
    if ticket.last:
        spent = next((gauge for gauge in scopes.gauges() if gauge.key == ticket.last.reason), None)
        if spent and scopes.impose(spent.stop()):
            views.report_end(scopes)
    elif prompts.end_turn(run, conversation, ticket, reply):
        _observe_time(scopes)
        views.report_end(scopes)
    return None


def _advance(conversation: Conversation, ticket: Ticket, reply: Reply) -> None:
    conversation.head, conversation.claimed = ticket.turn, False
    conversation.calling = bool(reply.calls)
    conversation.compacted = ticket.may_compact and not reply.calls
    if reply.usage and not reply.estimated:
        conversation.size = ticket.size
        conversation.prompt_tokens, conversation.output_tokens = reply.usage[-1][:2]


def _apply_time(scopes: Scopes, cut: Stop | None) -> None:
    if cut and not scopes.stop and cut.reason in budgets.LIMITS and scopes.impose(cut):
        views.report_end(scopes)
    _observe_time(scopes)


def _observe_time(scopes: Scopes) -> None:
    """In observe mode nothing is cut, so a turn that would have been is noticed as it ends."""
    if not scopes.books.settings.enforcing and scopes.books.limits(scopes.run).cut_in_flight:
        time = budgets.tightest(scopes.gauges(), "time")
        if time and not time.left:
            scopes.impose(time.stop())


def _save(
    scopes: Scopes, conversation: Conversation, ticket: Ticket, accounts: list[Account], stop: Stop | None
) -> Settled:
    scopes.books.save_conversation(conversation)
    scopes.save()
    if ticket.window:
        scopes.books.save_window(ticket.window, accounts[-1])
    return Settled(stop, views.standing(scopes))
