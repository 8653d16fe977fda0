"""A run's turns, one short entry each. The newest lies in the run's own record, so a lone call stores no other."""

from typing import Any

from msgspec.structs import asdict

from turnstop.digest import keyed, printable
from turnstop.limits.budgets.budget import settings_for
from turnstop.limits.signatures import signature
from turnstop.limits.state.records import NANO, Charge
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run
from turnstop.limits.state.turns import AdmittedTurn, TurnEntry
from turnstop.model import Reply

MAX_TURNS = 1000
_MAX_CALLS = 32


def add(repo: Repository, run: Run, turn: AdmittedTurn, reply: Reply, charge: Charge, outcome: str) -> None:
    if last := run.last_turn:
        repo.save_turn_entry(run.id, last.n % MAX_TURNS, last)
    ignored, at = settings_for(repo, run).ignore_arguments, turn.reservation.at
    run.last_turn = TurnEntry(
        n=max(run.counters.turns, last.n + 1 if last else 1),
        at=round(at, 3),
        conversation=turn.conversation,
        model=printable(reply.model),
        outcome=outcome,
        tokens=charge.tokens,
        cost=charge.cost,
        seconds=round(max(0, repo.now - at), 3),
        calls=[(printable(call.name, 64), signature(call, ignored)[:8]) for call in reply.calls[:_MAX_CALLS]],
        note=turn.note,
        loop=turn.loop,
        placed_by=turn.placed_by,
    )


def list_turns(repo: Repository, run_id: str, after: int, limit: int, secret: str) -> dict[str, Any] | None:
    """Oldest first, from the turn that follows number `after`. None if there is no such run."""
    if not (run := repo.run(run_id)):
        return None
    newest = run.last_turn.n if run.last_turn else 0
    numbers = range(max(after, newest - MAX_TURNS) + 1, newest + 1)[:limit]
    stored = repo.turn_entries(run_id, [number % MAX_TURNS for number in numbers])
    # A slot may still hold an older turn, or one of an earlier run with this name.
    by_number = {entry.n: entry for entry in [*stored, run.last_turn] if entry and entry.at >= run.created_at - 0.001}
    turns = [_view(by_number[number], secret) for number in numbers if number in by_number]
    return {"turns": turns, "next": str(numbers[-1]) if numbers and numbers[-1] < newest else None}


def _view(entry: TurnEntry, secret: str) -> dict[str, Any]:
    return {
        "n": entry.n,
        "at": entry.at,
        "conversation": entry.conversation,
        "model": entry.model,
        "outcome": entry.outcome,
        "tokens": asdict(entry.tokens),
        "cost_usd": None if entry.cost is None else entry.cost / NANO,
        "seconds": entry.seconds,
        "calls": [{"tool": tool, "signature": keyed(secret, digest)} for tool, digest in entry.calls],
        "note": entry.note,
        "loop": entry.loop,
        "placed_by": entry.placed_by,
    }
