"""How a run stands, given the scopes around it, and the report of its end."""

from typing import Any, NamedTuple

from msgspec.structs import asdict

from turnstop.events import RunEndEvent
from turnstop.limits import lifecycle
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.cache import waste
from turnstop.limits.pauses import pause_of
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.records import NANO, Stop


class RunStatus(NamedTuple):
    """A live run's limits, for the metrics."""

    run: str
    live: bool
    usages: list[LimitUsage]
    answered: bool = False


def stop_of(scopes: Scopes) -> Stop | None:
    """A stop of the session, or of everything, does not change how a run that had already ended did so."""
    return scopes.run.stop or (None if scopes.run.closed or scopes.idle else scopes.stop)


def state(scopes: Scopes) -> str:
    """As the rules see it: a run that a pause or a shared budget keeps out is still open."""
    return "stopped" if stop_of(scopes) else "closed" if scopes.run.closed or scopes.idle else "open"


def shown_state(scopes: Scopes) -> tuple[str, Stop | None]:
    """The state as people see it, and what keeps the run from going on."""
    if not stop_of(scopes) and (pause := pause_of(scopes)):
        return "paused" if scopes.repo.now < pause.until else "stopped", pause.stop
    return state(scopes), stop_of(scopes)


def run_status(scopes: Scopes, usages: list[LimitUsage]) -> RunStatus:
    run = scopes.run
    return RunStatus(run.id, state(scopes) == "open", usages, run.answered and not run.sub_agents)


def summary(scopes: Scopes) -> dict[str, Any]:
    """What a run's view and the event of its end have in common."""
    run, now, (shown, stop) = scopes.run, scopes.repo.now, shown_state(scopes)
    counters = run.counters
    return {
        "session": run.session or None,
        "team": run.team or None,
        "state": shown,
        "stop_reason": stop.reason if stop and shown == "stopped" else None,
        "would_stop": run.would_stop,
        "turns": counters.turns,
        "estimated_turns": counters.estimated_turns,
        "tool_calls": run.tool_calls,
        "steers": run.steers,
        "tokens": asdict(run.tokens),
        "cost_usd": None if run.unpriced_turns and not counters.cost else counters.cost / NANO,  # unknown, not free
        "wasted_usd": waste.dollars(run),
        "seconds": round(min(run.last_active(now), now) - run.started_at, 3) if run.started_at else 0,
        "models": list(run.models),
    }


def report_end(scopes: Scopes) -> None:
    """Only if the run has had a turn since its end was last reported. The caller saves the run."""
    run = scopes.run
    if run.reported_turns != run.counters.turns:
        run.reported_turns = run.counters.turns
        scopes.repo.events.append(RunEndEvent(run=run.id, **summary(scopes)))


def finish(scopes: Scopes) -> None:
    """The run's work has ended. The caller saves the run."""
    lifecycle.advance(scopes.run, "finish", scopes.repo.now)
    report_end(scopes)
