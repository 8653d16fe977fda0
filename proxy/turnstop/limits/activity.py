"""What a run is doing, as far as the proxy can know it."""

from typing import Any, Literal

from msgspec.structs import asdict

from turnstop.limits import presence
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.runs import Paused, Run

Activity = Literal["working", "quiet", "failing", "waiting", "gone", "finished", "stopped", "unstarted"]

_USUAL_GAP = 60.0  # where `prompt_gap` is off


def has_finished(scopes: Scopes) -> bool:
    """A named run stays open after its answer. It has finished once its sub-agents have too."""
    run = scopes.run
    return run.closed or scopes.idle or (run.answered and not (run.sub_agents or run.counters.in_flight))


def activity(scopes: Scopes, state: str) -> Activity:
    run, now = scopes.run, scopes.repo.now
    if state == "stopped":
        return "stopped"
    if state == "paused" and isinstance(run.phase, Paused):
        return "waiting" if presence.has_client(scopes.repo, run.id, run.phase) else "gone"
    if run.errors and not run.closed:
        return "failing"
    if run.counters.in_flight:
        return "working"
    if run.started_at is None:
        return "unstarted"
    if has_finished(scopes):
        return "finished"
    gap = _USUAL_GAP if scopes.limits.prompt_gap is None else scopes.limits.prompt_gap
    return "working" if _asked_for_more(run, since=now - gap) else "quiet"


def _asked_for_more(run: Run, since: float) -> bool:
    """It goes by the last turn, since `last_at` also moves on with a pause, whose client may have gone."""
    last = run.last_turn
    return bool(last and (last.calls or run.sub_agents) and last.at + last.seconds >= since)


def view(scopes: Scopes, state: str) -> dict[str, Any]:
    run, doing = scopes.run, activity(scopes, state)
    newest = [tool for tool, _ in run.last_turn.calls] if run.last_turn else []
    return {
        "activity": doing,
        "last_at": run.last_at,
        "quiet_since": run.last_at if doing == "quiet" else None,
        "in_flight": sum(each.turns for each in run.counters.reservations.values() if not each.expired),
        "errors": run.errors and asdict(run.errors),
        "last_tool": [None, *run.tools, *newest][-1],
        "tools": run.tools or list(dict.fromkeys(newest)),
        "sub_agents": len(run.sub_agents),
    }
