"""The end of a turn, however it ended: release its hold, charge it, judge its calls, and file its reply."""

from msgspec import Struct

from turnstop.digest import digest, printable
from turnstop.limits import views
from turnstop.limits.budgets import usage as budgets
from turnstop.limits.budgets.scopes import Scopes, alert_turns_in_flight
from turnstop.limits.identity import boundaries as prompts
from turnstop.limits.identity import reply_index as links
from turnstop.limits.loops import rules as loops
from turnstop.limits.notes.compose import report_steers
from turnstop.limits.state.records import AdmittedTurn, Background, Charge, Conversation, Counters, LoopState, Stop
from turnstop.limits.state.repository import Repository
from turnstop.model import Reply
from turnstop.settings.schema import Settings

MODELS_KEPT = 8


class TurnResult(Struct, frozen=True):
    reply: Reply
    charge: Charge | None  # None if the provider never took the turn on
    cut: Stop | None = None
    blocked: bool = False  # a call was seen to stop the run before the reply was complete


class Settlement(Struct, frozen=True):
    stop: Stop | None  # the reply's calls must not reach the agent
    run_status: views.RunStatus | None


def settle(repo: Repository, ticket: AdmittedTurn, ending: TurnResult) -> Settlement:
    """Doing this twice is harmless, so it can be tried again when a store's answer is lost."""
    link, keys = links.keys_filed(ticket, ending.reply)
    repo.prefetch(run=ticket.run, session=ticket.session, conversation=ticket.conversation, links=keys)
    run = repo.run(ticket.run)
    if not run or ticket.turn not in run.account.holds:
        return Settlement(None, None)
    scopes = Scopes.around(repo, run)
    conversation = repo.conversation(ticket.conversation) or Conversation(ticket.conversation)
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
            repo.save_background(digest(ending.reply.id), Background(ticket, ending.charge, ending.reply.model))
        links.file(repo, link, keys)
        stop = _take_reply(scopes, conversation, ticket, ending)
    _apply_time(scopes, ending.cut)
    return _save(scopes, conversation, ticket, accounts, stop)


class Pending(Struct, frozen=True):
    ticket: AdmittedTurn
    model: str
    limits: Settings
    loops: LoopState


def pending(repo: Repository, response_id: str) -> Pending | None:
    """The background turn whose usage a fetch of this response may bring."""
    background = repo.background(digest(response_id))
    run = background and not background.collected and repo.run(background.ticket.run)
    if not background or not run:
        return None
    conversation = repo.conversation(background.ticket.conversation)
    return Pending(
        background.ticket, background.model, repo.limits(run), conversation.loops if conversation else LoopState()
    )


def collect(repo: Repository, response_id: str, ending: TurnResult) -> Settlement:
    """Put a background turn's real usage in the place of its estimate, once."""
    background = repo.background(digest(response_id))
    run = background and not background.collected and repo.run(background.ticket.run)
    if not background or not run or not ending.charge:
        return Settlement(None, None)
    ticket, scopes = background.ticket, Scopes.around(repo, run)
    conversation = repo.conversation(ticket.conversation) or Conversation(ticket.conversation)
    accounts = _accounts(scopes, ticket)
    for charge, sign in ((background.charge, -1), (ending.charge, 1)):
        _add_to_totals(scopes, charge, sign)
        for account in accounts:
            budgets.spend(account, charge, sign)
    background.collected = True
    repo.save_background(digest(response_id), background)
    links.file(repo, *links.keys_filed(ticket, ending.reply))
    return _save(scopes, conversation, ticket, accounts, _take_reply(scopes, conversation, ticket, ending))


def _accounts(scopes: Scopes, ticket: AdmittedTurn) -> list[Counters]:
    """The window, if there is one, comes last. A turn belongs to the window that admitted it."""
    return [*scopes.accounts().values(), *([scopes.repo.window(ticket.window)] if ticket.window else [])]


def _add_to_totals(scopes: Scopes, charge: Charge, sign: int) -> None:
    scopes.run.tokens.add(charge.tokens, sign)
    scopes.session.tokens.add(charge.tokens, sign)
    scopes.run.unpriced_turns += sign * (charge.cost is None)


def _take_reply(scopes: Scopes, conversation: Conversation, ticket: AdmittedTurn, ending: TurnResult) -> Stop | None:
    run, reply = scopes.run, ending.reply
    run.tool_calls += len(reply.calls)
    if (model := printable(reply.model)) and model not in run.models and len(run.models) < MODELS_KEPT:
        run.models.append(model)
    # A reply that broke off will be asked for again, and its calls would count twice.
    if not (reply.complete or ending.blocked):
        return None
    verdict = loops.judge_calls(conversation.loops, reply.calls, scopes.repo.limits(run))
    if verdict.stop:
        if scopes.apply_stop(verdict.stop):
            views.report_end(scopes)
            alert_turns_in_flight(scopes.repo)
        if scopes.repo.settings.enforcing:
            return verdict.stop
    conversation.loops = verdict.memory
    report_steers(scopes, verdict.steers)
    _advance(conversation, ticket, reply)
    if ticket.last:
        spent = next((usage for usage in scopes.usages() if usage.key == ticket.last.reason), None)
        if spent and scopes.apply_stop(spent.stop()):
            views.report_end(scopes)
    elif prompts.end_turn(run, conversation, ticket, reply):
        _observe_time(scopes)
        views.report_end(scopes)
    return None


def _advance(conversation: Conversation, ticket: AdmittedTurn, reply: Reply) -> None:
    conversation.head, conversation.claimed = ticket.turn, False
    conversation.calling = bool(reply.calls)
    conversation.compacted = ticket.may_compact and not reply.calls
    if reply.usage and not reply.estimated:
        conversation.size = ticket.size
        conversation.prompt_tokens, conversation.output_tokens = reply.usage[-1][:2]


def _apply_time(scopes: Scopes, cut: Stop | None) -> None:
    if cut and not scopes.stop and cut.reason in budgets.LIMITS and scopes.apply_stop(cut):
        views.report_end(scopes)
    _observe_time(scopes)


def _observe_time(scopes: Scopes) -> None:
    """In observe mode nothing is cut, so a turn that would have been is noticed as it ends."""
    if not scopes.repo.settings.enforcing and scopes.repo.limits(scopes.run).cut_in_flight:
        time = budgets.tightest(scopes.usages(), "time")
        if time and not time.left:
            scopes.apply_stop(time.stop())


def _save(
    scopes: Scopes, conversation: Conversation, ticket: AdmittedTurn, accounts: list[Counters], stop: Stop | None
) -> Settlement:
    scopes.repo.save_conversation(conversation)
    scopes.save()
    if ticket.window:
        scopes.repo.save_window(ticket.window, accounts[-1])
    return Settlement(stop, views.run_status(scopes))
