"""The end of a turn, however it ended: release its reservation, charge it, check its calls, and index its reply."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from turnstop.digest import digest, printable
from turnstop.events import NO_TURN, Outcome
from turnstop.limits import enforce, lifecycle, presence, status, timeline, totals
from turnstop.limits.access import owners
from turnstop.limits.announce import report_warnings
from turnstop.limits.budgets import prompts, reservations
from turnstop.limits.budgets.accounts import Place
from turnstop.limits.budgets.payer import Payer
from turnstop.limits.budgets.usage import usage_behind
from turnstop.limits.cache import waste
from turnstop.limits.cache.outlook import left_in_cache
from turnstop.limits.decisions import Admitted
from turnstop.limits.identity import apply
from turnstop.limits.identity.apply import ReplyEvidence, RequestTrace
from turnstop.limits.loops.replies import judge_repetition
from turnstop.limits.loops.rules import judge_reply
from turnstop.limits.notes.delivery import report_steers
from turnstop.limits.scopes import Scopes, alert_turns_in_flight
from turnstop.limits.state.conversations import Conversation
from turnstop.limits.state.records import Charge, Reservation, Stop, Tokens, Totals
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Errors, Run
from turnstop.limits.state.turns import AdmittedTurn, Background
from turnstop.limits.status import RunStatus
from turnstop.model import Reply

MAX_MODELS = 8


class TurnRecord(Struct, frozen=True):
    """How a turn ended. It is built once, and both the store and the turn's event take their figures from it."""

    reply: Reply
    charge: Charge | None  # None if the provider never took the turn on
    outcome: Outcome = "ok"
    cut: Stop | None = None
    blocked: bool = False  # a call was seen to stop the run before the reply was complete
    trace: RequestTrace | None = None
    capped: bool = False  # the reply hit the cap that turnstop set
    repeats: bool = False  # it passed `max_reply_repetition`
    action: str = ""  # the digest of its text, if the agent acts in text
    status: int | None = None  # of a provider's error


class Settlement(Struct, frozen=True):
    stop: Stop | None = None  # the reply's calls must not reach the agent
    status: RunStatus | None = None  # None if there was nothing left to settle


def settle(repo: Repository, turn: AdmittedTurn, record: TurnRecord, places: Sequence[Place] = ()) -> Settlement:
    """Doing this twice is harmless, so it can be tried again when a store's answer is lost."""
    repo.team, repo.proxy = turn.team, turn.reservation.proxy
    repo.expect(accounts=turn.accounts, totals=totals.keys_for(repo, turn.team, Payer(turn.user, turn.labels)))
    evidence = ReplyEvidence(repo, turn, record.reply, record.trace)
    if not (released := _release(repo, turn, record, places)):
        return Settlement()
    scopes, conversation = released
    run = scopes.run
    if record.trace and record.trace.quoted and not record.reply.complete:
        record.trace.quoted.expect_retry(turn.id)
    stop = None
    if record.charge:
        timeline.add(repo, run, turn, record.reply, record.charge, record.outcome, conversation.role)
        run.errors = None
        scopes.touch(conversation)
        if record.outcome == "queued":
            n = run.last_turn.n if run.last_turn else 0
            repo.save_background(digest(record.reply.id), Background(turn, record.charge, record.reply.model, n=n))
        if turn.free_model and record.charge.cost:
            repo.save_stand_in(turn.free_model, record.reply.model)
        conversation.capped = record.capped
        repo.short_lived = bool(record.trace and record.trace.one_shot)
        if record.capped:
            stop = _hit_cap(scopes, conversation, turn)
        else:
            evidence.index()
            stop = _take_reply(scopes, conversation, turn, record)
    elif record.outcome in NO_TURN:
        run.errors = Errors(run.errors.count + 1 if run.errors else 1, record.status, repo.now)
        run.last_at = max(run.last_at, repo.now)
        if turn.opening_key and not run.named:  # or each retry would be a run of its own
            apply.expect_retry(repo, turn.opening_key, conversation.id)
    if record.cut and not scopes.stop and record.cut.unit:
        enforce.stop_run(scopes, record.cut)
    enforce.observe_time(scopes)
    settlement = _save(scopes, conversation, stop)
    if not record.charge and record.outcome == "ok" and _is_empty(run):  # the request turned out to be no turn
        repo.delete_run(run)
        return Settlement(None, RunStatus(run.id, False, []))
    return settlement


def charge_only(repo: Repository, turn: AdmittedTurn, record: TurnRecord) -> Settlement:
    """All that must happen if `settle` has raised: no fault in a rule may lose a turn's tokens."""
    repo.team, repo.proxy = turn.team, turn.reservation.proxy
    if not (released := _release(repo, turn, record)):
        return Settlement()
    scopes, conversation = released
    repo.save_conversation(conversation)
    scopes.save()
    scopes.save_shared()
    return Settlement()


def _release(
    repo: Repository, turn: AdmittedTurn, record: TurnRecord, places: Sequence[Place] = ()
) -> tuple[Scopes, Conversation] | None:
    """Put the turn's charge in place of its reservation. None if that has been done."""
    if not (run := repo.run(turn.run)):
        return None
    if turn.id not in run.counters.reservations:
        if not repo.is_in_group(turn.id):
            return None
        repo.save_in_group(turn.id, "")
    scopes, conversation = _open(repo, run, turn, places)
    if conversation.in_flight == turn.id:
        conversation.in_flight = ""
    held = run.counters.reservations.get(reservations.key_of(run.counters, turn.id, turn.reservation))
    if held and held.reported:  # its proxy only seemed dead
        add_lost_to_totals(scopes, held.model, turn.reservation, -1)
    for account in scopes.accounts:
        reservations.release(account.counters, turn.id, turn.reservation, record.charge)
    if record.charge:
        owners.record(repo, turn, record.reply)
        _add_to_totals(scopes, _line(run, turn, record.reply.model), record.charge, 1)
    else:
        lifecycle.withdraw_clock(run)
        lifecycle.withdraw_clock(scopes.session)
    return scopes, conversation


def _is_empty(run: Run) -> bool:
    counters = run.counters
    return not (run.named or run.limits or counters.turns or counters.reservations or run.stop or counters.grants)


def uncollected(repo: Repository, response_id: str) -> tuple[str, Admitted] | None:
    """The model and the admission of the background turn whose usage a fetch of this response may bring."""
    background = repo.background(digest(response_id))
    if not background or background.collected or not (run := repo.run(background.turn.run)):
        return None
    scopes, conversation = _open(repo, run, background.turn)
    return background.model, Admitted(background.turn, scopes.limits, conversation.loops, enforce.guards_for(scopes))


def collect(repo: Repository, response_id: str, record: TurnRecord) -> Settlement:
    """Replace a background turn's estimate with its real usage, once."""
    background = repo.background(digest(response_id))
    if not background or background.collected or not record.charge or not (run := repo.run(background.turn.run)):
        return Settlement()
    turn = background.turn
    scopes, conversation = _open(repo, run, turn)
    repo.team = turn.team
    for model, charge, sign in ((background.model, background.charge, -1), (record.reply.model, record.charge, 1)):
        _add_to_totals(scopes, _line(run, turn, model), charge, sign)
        for account in scopes.accounts:
            reservations.spend(account.counters, charge, sign)
    background.collected = True
    timeline.correct(repo, run, background.n, record.reply, record.charge)
    repo.save_background(digest(response_id), background)
    ReplyEvidence(repo, turn, record.reply, None).index()
    return _save(scopes, conversation, _take_reply(scopes, conversation, turn, record))


def _open(repo: Repository, run: Run, turn: AdmittedTurn, places: Sequence[Place] = ()) -> tuple[Scopes, Conversation]:
    scopes = Scopes.of_turn(repo, run, turn, places)
    return scopes, repo.conversation(turn.conversation) or Conversation(turn.conversation)


def _save(scopes: Scopes, conversation: Conversation, stop: Stop | None) -> Settlement:
    scopes.repo.save_conversation(conversation)
    report_warnings(scopes.repo, scopes.run, usages := scopes.usages())
    scopes.save()
    scopes.save_shared()
    return Settlement(stop and scopes.with_others(stop), status.run_status(scopes, usages))


def add_lost_to_totals(scopes: Scopes, model: str, lost: Reservation, sign: int) -> None:
    tokens, cost = lost.lost
    charge = Charge(Tokens(input=lost.prompt, output=max(0, tokens - lost.prompt), total=tokens), cost, True)
    _add_to_totals(scopes, totals.line_of(scopes.run, model), charge, sign, lost.turns)


def _line(run: Run, turn: AdmittedTurn, model: str) -> totals.Line:
    return totals.line_of(run, model, Payer(turn.user, turn.labels))


def _add_to_totals(scopes: Scopes, line: totals.Line, charge: Charge, sign: int, turns: int = 1) -> None:
    tokens, cost, unpriced = sign * charge.tokens.total, sign * (charge.cost or 0), sign * (charge.cost is None)
    amounts = Totals(sign * turns, tokens, cost, unpriced_turns=unpriced)
    if miss := charge.miss:  # an estimate has none, so none is ever taken back
        line, amounts = line._replace(cache_miss=miss.cause), amounts._replace(wasted=miss.cost)
        waste.add(scopes.run, miss)
    totals.add(scopes.repo, line, amounts)
    scopes.run.tokens.add(charge.tokens, sign)
    scopes.session.tokens.add(charge.tokens, sign)
    scopes.run.unpriced_turns += unpriced


def _hit_cap(scopes: Scopes, conversation: Conversation, turn: AdmittedTurn) -> Stop | None:
    """The stop, if the cap was all that a limit had left. Otherwise the client is to send the request again."""
    if not (turn.at_cap and (usage := usage_behind(turn.at_cap, scopes.usages()))):
        if turn.retry_key:
            expect_retry(scopes.repo, turn.retry_key, conversation.id)
        return None
    stop = replace(usage.stop(), capped=True)
    if not usage.shared:
        enforce.stop_run(scopes, stop)
    return stop


def expect_retry(repo: Repository, retry_key: str, conversation: str) -> Settlement:
    """Let the retry of a request that was capped, or that gave up while paused, take its place."""
    apply.expect_retry(repo, retry_key, conversation)
    presence.set_waiter(repo, retry_key, conversation, None)
    return Settlement()


def _take_reply(scopes: Scopes, conversation: Conversation, turn: AdmittedTurn, record: TurnRecord) -> Stop | None:
    run, reply, limits = scopes.run, record.reply, scopes.limits
    guards = enforce.guards_for(scopes)
    run.tool_calls += len(reply.calls)
    if (model := printable(reply.model)) and model not in run.models and len(run.models) < MAX_MODELS:
        run.models.append(model)
    if record.repeats:
        stop = _take_repetition(scopes, turn, cut="repetition" in guards)
        if "repetition" in guards:
            return stop
    # A reply that broke off will be asked for again, and its calls would count twice.
    if not (reply.complete or record.blocked):
        return None
    loops = judge_reply(conversation, reply, record.action, limits)
    if run.last_turn and loops.kind:
        run.last_turn.loop = loops.kind
        timeline.mark(scopes.repo, run, conversation.id, loops.stop or loops.steers[-1])
    if loops.stop and enforce.stop_run(scopes, loops.stop):
        alert_turns_in_flight(scopes.repo)
    if loops.stop and enforce.binds(scopes, loops.stop):
        if run.last_turn:
            run.last_turn.outcome = "blocked"
        return loops.stop
    conversation.loops = loops.state
    report_steers(scopes, loops.steers, may_note="notes" in guards)
    _advance(conversation, turn, reply)
    if turn.last and (spent := _still_last(scopes, turn.last)):
        enforce.stop_run(scopes, spent)
    elif apply.end_turn(run, conversation, turn, reply):
        enforce.observe_time(scopes)
        status.finish(scopes)
    return None


def _take_repetition(scopes: Scopes, turn: AdmittedTurn, *, cut: bool) -> Stop | None:
    """The stop, if this is the run's second reply to repeat itself. Otherwise the client is to ask again."""
    run, limits = scopes.run, scopes.limits
    found = judge_repetition(run, scopes.loops_owner, limits)
    if run.last_turn:
        run.last_turn.loop = run.last_turn.judged = found.loop
    if turn.opening_key and cut:
        expect_retry(scopes.repo, turn.opening_key, turn.conversation)
    if not isinstance(found, Stop):
        report_steers(scopes, [found], may_note=False)
        return None
    if enforce.stop_run(scopes, found):
        alert_turns_in_flight(scopes.repo)
    return found


def _still_last(scopes: Scopes, last: Stop) -> Stop | None:
    """The stop that follows a final answer; None if its limit was raised, lifted or reset during the turn."""
    usage = usage_behind(last, scopes.usages())
    return usage.stop() if usage and usage.shown(usage.used) >= (last.used or 0) else None


def _advance(conversation: Conversation, turn: AdmittedTurn, reply: Reply) -> None:
    apply.take_reply(conversation, turn, reply)
    if reply.usage and not reply.estimated:
        if turn.cache:
            conversation.cached = left_in_cache(conversation.cached, turn.cache, reply, turn.reservation.at)
        conversation.size = turn.size
        conversation.prompt_tokens, conversation.output_tokens = reply.usage[-1][:2]
        conversation.counted = turn.counted
        if turn.reservation.hard:
            conversation.written = prompts.written([reply.text], reply.calls), reply.characters
