"""Which notes are due as a turn is admitted: a steer, a warning, or the request for a final answer."""

from collections.abc import Sequence
from typing import NamedTuple

from turnstop.limits import messages
from turnstop.limits.budgets.sizing import Price
from turnstop.limits.budgets.usage import LimitUsage, last_allowed, tightest
from turnstop.limits.identity.apply import Identity
from turnstop.limits.state.conversations import Steer
from turnstop.limits.state.records import STALE, Stop
from turnstop.limits.state.turns import AdmittedTurn
from turnstop.model import Usage


class Due(NamedTuple):
    texts: Sequence[str] = ()
    kind: str | None = None  # as the timeline names it
    last: Stop | None = None  # the limit after which no turn may follow
    warns: bool = False  # the run has reached `warn_at`, and has not been told


NOTHING = Due()


def choose(
    identity: Identity, turn: AdmittedTurn, usages: Sequence[LimitUsage], steers: Sequence[Steer], price: Price
) -> Due:
    run, limits, conversation = identity.scopes.run, identity.scopes.limits, identity.conversation
    if conversation.role == "side" or identity.compacts or (run.one_shot and not run.counters.turns):
        return NOTHING
    own = [usage for usage in usages if usage.scope == "run"] if limits.warn_at and not run.warned else []
    warns = any(usage.ratio >= (limits.warn_at or 0) for usage in own)
    if limits.final_answer and (last := _last(usages, turn, conversation.output_tokens, price)):
        return Due([messages.final_note(last)], "final_answer", last, warns)
    due = [*filter(None, [conversation.loops.steer]), *(steer for steer in steers if steer.reason == STALE)]
    texts = [*map(messages.steer_note, due), *([messages.warning_note(own)] if warns else [])]
    return Due(texts, "steer" if due else "warning", None, warns) if texts else NOTHING


def _last(usages: Sequence[LimitUsage], turn: AdmittedTurn, output: int, price: Price) -> Stop | None:
    """No turn may pass a dollar limit, so under one a turn is last if the next would not fit without the cache."""
    likely = Usage(turn.prompt_estimate, output)
    following = price(likely) if tightest(usages, "cost") else 0
    cost = turn.prompt_cost + round(output * turn.output_rate) + (following or 0)
    last = last_allowed(usages, likely.prompt + likely.output, cost)
    return last.stop() if last else None
