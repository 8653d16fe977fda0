"""Which limits a turn must fit under, and more room under them for a reply that no cap has ended."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from turnstop.limits.budgets import prompts, reservations, sizing
from turnstop.limits.budgets.prompts import Forecast
from turnstop.limits.budgets.sizing import Claim, Sizing
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.decisions import AdmissionRequest
from turnstop.limits.enforce import enforced
from turnstop.limits.identity.apply import Identity
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.records import NANO, Stop
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Usage

_VAST = 10_000 * NANO  # with so many dollars free, no prompt's media or cache marks can tip the balance
_SOME_TOKENS = Usage(1000, 1000)


class Allowance(NamedTuple):
    output: int
    final: Stop | None = None  # the stop if the reply needs still more


def _is_hard(scopes: Scopes, usage: LimitUsage) -> bool:
    return usage.of.budget.hard or scopes.limits.hard_limits


def ceilings_among(scopes: Scopes, usages: Sequence[LimitUsage]) -> list[LimitUsage]:
    """A rate is none: it delays a turn, and caps no reply."""
    usages = [usage for usage in usages if not usage.of.budget.is_rate]
    return enforced(
        [each for each in usages if each.unit == "cost" or (each.unit == "tokens" and _is_hard(scopes, each))]
    )


def costs_nothing(repo: Repository, request: AdmissionRequest, usages: Sequence[LimitUsage]) -> bool:
    """Whether dollar limits do not concern this turn. If a paid model has answered in its place, it gets that price."""
    if not (request.gauge and any(usage.unit == "cost" for usage in usages) and request.price(_SOME_TOKENS) == 0):
        return False
    if stand_in := repo.stand_in(request.model):
        request.gauge.price_as(stand_in)
    return not stand_in


def size_turn(
    identity: Identity, request: AdmissionRequest, usages: Sequence[LimitUsage], likely: Forecast, *, gains_note: bool
) -> Sizing:
    scopes, conversation, summary, gauge = identity.scopes, identity.conversation, request.summary, request.gauge
    if not (gauge and (ceilings := ceilings_among(scopes, usages))):
        return sizing.estimate(summary.prompt, likely.tokens, usages, request.price)
    hard = [usage for usage in ceilings if _is_hard(scopes, usage)]
    bound = prompts.bound(conversation, summary, gauge, gains_note=gains_note) if hard else 0
    unknown_history = bool(summary.prompt.continues and not conversation.prompt_tokens)
    # A search of a long body costs as much as the rest of a turn, so it leaves out what cannot matter.
    is_vast = all(usage.left - usage.reserved > _VAST for usage in ceilings)
    unknowns = gauge.search(None if hard else summary.depth if is_vast else likely.seen_items)
    hidden = gauge.counted is None and (unknown_history or unknowns.hidden)
    if unknowns.pictures and gauge.counted is None:
        likely = likely._replace(doubt=likely.doubt + unknowns.pictures)
    dollars, takes_all = any(usage.unit == "cost" for usage in enforced(usages)), conversation.capped
    return sizing.fit(
        ceilings, hard, summary.prompt, gauge, likely, bound, dollars=dollars, hidden=hidden, takes_all=takes_all
    )


def extend(repo: Repository, turn: AdmittedTurn, written: int) -> Allowance:
    """Reserve more for a reply that has passed its output. It is to be cut unless the answer is above `written`."""
    repo.team, repo.proxy = turn.team, turn.reservation.proxy
    if not (run := repo.run(turn.run)) or not (turn.id in run.counters.reservations or repo.is_in_group(turn.id)):
        return Allowance(0)
    scopes = Scopes.of_turn(repo, run, turn)
    for account in scopes.accounts:
        reservations.set_extra(account.counters, turn.id, None)
    held, claims = turn.reservation, []
    for usage in ceilings_among(scopes, scopes.usages()):
        if usage.unit == "tokens":
            claims.append(Claim(replace(usage, reserved=max(0, usage.reserved - held.tokens)), turn.prompt_estimate, 1))
        elif turn.output_rate:
            others = replace(usage, reserved=max(0, usage.reserved - held.cost))
            claims.append(Claim(others, turn.prompt_cost, turn.output_rate))
    output, final = sizing.more_output(claims, written) if claims else (2 * written, None)
    tokens = turn.prompt_estimate + max(output, written) - held.tokens
    cost = turn.prompt_cost + math.ceil(max(output, written) * turn.output_rate) - held.cost
    extra = replace(held, tokens=max(0, tokens) * held.hard, cost=max(0, cost), turns=0, prompt=0, prompt_cost=0)
    for account in scopes.accounts:
        reservations.set_extra(account.counters, turn.id, extra)
    scopes.save()
    scopes.save_shared()
    return Allowance(output, None if scopes.limits.pause_for else final)
