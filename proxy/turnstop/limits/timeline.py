"""A run's turns, one short entry each. The newest lies in the run's own record, so a lone call stores no other."""

from typing import Any

from msgspec.structs import asdict

from turnstop.digest import keyed, printable
from turnstop.limits.budgets.budget import settings_for
from turnstop.limits.signatures import signature
from turnstop.limits.state.conversations import Steer
from turnstop.limits.state.records import IDENTICAL, NANO, Charge, Stop
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Run
from turnstop.limits.state.turns import AdmittedTurn, TurnEntry
from turnstop.model import Reply

MAX_TURNS = 1000
_MAX_CALLS = 32
_MAX_TOOLS = 24
_LOOKED_BACK = 200  # turns, since those of sub-agents lie between a conversation's own


def add(repo: Repository, run: Run, turn: AdmittedTurn, reply: Reply, charge: Charge, outcome: str, role: str) -> None:
    if last := run.last_turn:
        repo.save_turn_entry(run.id, last.n % MAX_TURNS, last)
    at = turn.reservation.at
    run.last_turn = TurnEntry(
        n=max(run.counters.turns, last.n + 1 if last else 1),
        at=round(at, 3),
        conversation=turn.conversation,
        model=printable(reply.model),
        outcome=outcome,
        tokens=charge.tokens,
        cost=charge.cost,
        seconds=round(max(0, repo.now - at), 3),
        calls=_take_calls(repo, run, reply),
        note=turn.note,
        loop=turn.loop,
        placed_by=turn.placed_by,
        note_text=turn.note_text,
        role=role,
        miss=charge.miss,
    )


def _take_calls(repo: Repository, run: Run, reply: Reply) -> list[tuple[str, str]]:
    ignored = settings_for(repo, run).ignore_arguments
    calls = [(printable(call.name, 64), signature(call, ignored)[:8]) for call in reply.calls[:_MAX_CALLS]]
    for tool, _ in calls:
        if run.tools[-1:] != [tool]:
            run.tools = [*(other for other in run.tools if other != tool), tool][-_MAX_TOOLS:]
    return calls


def _entries(repo: Repository, run: Run, numbers: range) -> list[TurnEntry]:
    stored = repo.turn_entries(run.id, [number % MAX_TURNS for number in numbers])
    # A slot may still hold an older turn, or one of an earlier run with this name.
    by_number = {entry.n: entry for entry in [*stored, run.last_turn] if entry and entry.at >= run.created_at - 0.001}
    return [by_number[number] for number in numbers if number in by_number]


def _save(repo: Repository, run: Run, entry: TurnEntry) -> None:
    """The caller saves the run, and with it the newest."""
    if entry is not run.last_turn:
        repo.save_turn_entry(run.id, entry.n % MAX_TURNS, entry)


def correct(repo: Repository, run: Run, n: int, reply: Reply, charge: Charge) -> None:
    """Put a background turn's real usage in place of its estimate."""
    for entry in _entries(repo, run, range(n, n + 1)):
        entry.tokens, entry.cost, entry.calls = charge.tokens, charge.cost, _take_calls(repo, run, reply)
        entry.model, entry.outcome = printable(reply.model), "ok" if reply.complete else "incomplete"
        entry.miss = charge.miss
        _save(repo, run, entry)


def mark(repo: Repository, run: Run, conversation: str, found: Steer | Stop) -> None:
    """Mark the turns that a loop rule counted: the last of this conversation, or the last that made the same call."""
    left = 1 if found.loop == "compaction" else found.count if isinstance(found, Steer) else found.used or 0
    newest, same = run.last_turn.n if run.last_turn else 0, None
    for entry in _entries(repo, run, range(newest, max(0, newest - _LOOKED_BACK), -1)):
        if left <= 0:
            break
        if entry.conversation != conversation:
            continue
        counted = 1
        if found.reason == IDENTICAL:
            same = same or next(
                (call for call in reversed(entry.calls) if call[0] == printable(found.tool or "", 64)), None
            )
            counted = sum(call == same for call in entry.calls)
        if counted:
            entry.judged, left = found.loop, left - counted
            _save(repo, run, entry)


def list_turns(repo: Repository, run_id: str, after: int, limit: int, secret: str) -> dict[str, Any] | None:
    """Oldest first, from the turn that follows number `after`. None if there is no such run."""
    if not (run := repo.run(run_id)):
        return None
    newest = run.last_turn.n if run.last_turn else 0
    numbers = range(max(after, newest - MAX_TURNS) + 1, newest + 1)[:limit]
    entries = _entries(repo, run, numbers)
    dearest = max(entries, key=lambda entry: (entry.cost or 0, entry.tokens.total), default=None)
    return {
        "turns": [_view(entry, secret) for entry in entries],
        "dearest": dearest and dearest.n,
        "next": str(numbers[-1]) if numbers and numbers[-1] < newest else None,
    }


def _view(entry: TurnEntry, secret: str) -> dict[str, Any]:
    return {
        "n": entry.n,
        "at": entry.at,
        "conversation": entry.conversation,
        "model": entry.model,
        "outcome": entry.outcome,
        "tokens": asdict(entry.tokens),
        "cost_usd": None if entry.cost is None else entry.cost / NANO,
        "cache_miss": entry.miss and entry.miss.view(),
        "seconds": entry.seconds,
        "calls": [{"tool": tool, "signature": keyed(secret, digest)} for tool, digest in entry.calls],
        "note": entry.note,
        "loop": entry.loop,
        "judged": entry.judged,
        "note_text": entry.note_text,
        "role": entry.role and (entry.role if entry.role in ("main", "side") else "sub_agent"),
        "placed_by": entry.placed_by,
    }
