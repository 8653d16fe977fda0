"""A run's life, as one table. Nothing else writes a run's phase, or the clock of a run or a session."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from turnstop.limits.state.audit import History
from turnstop.limits.state.records import Counters
from turnstop.limits.state.runs import Closed, Lifted, Open, Paused, Run, RunPhase, Session, Stopped

RunEvent = Literal["turn", "finish", "pause", "refusal", "kept_out", "session_stop", "stop", "operator", "resume"]


class Transition(NamedTuple):
    open: type[RunPhase]  # the phase that follows each of the four
    paused: type[RunPhase]
    stopped: type[RunPhase]
    closed: type[RunPhase]
    clock: Literal["runs", "stands", "as it was"]
    work: Literal["goes on", "has ended", "as it was"]  # a run whose work has ended is closed in place of open


# fmt: off
TRANSITIONS: dict[RunEvent, Transition] = {
    #                          Open     Paused   Stopped  Closed   its clock    its work
    "turn":         Transition(Open,    Open,    Stopped, Open,    "runs",      "goes on"),
    "finish":       Transition(Closed,  Paused,  Stopped, Closed,  "as it was", "has ended"),
    "pause":        Transition(Paused,  Paused,  Stopped, Paused,  "stands",    "goes on"),
    "refusal":      Transition(Paused,  Paused,  Stopped, Paused,  "stands",    "as it was"),
    "kept_out":     Transition(Open,    Paused,  Stopped, Closed,  "stands",    "as it was"),
    "session_stop": Transition(Open,    Open,    Stopped, Open,    "stands",    "goes on"),
    "stop":         Transition(Stopped, Stopped, Stopped, Stopped, "stands",    "goes on"),
    "operator":     Transition(Stopped, Stopped, Stopped, Stopped, "stands",    "as it was"),
    "resume":       Transition(Open,    Open,    Open,    Closed,  "runs",      "as it was"),
}
# fmt: on

MEANINGS: dict[RunEvent, str] = {
    "turn": "A turn is admitted. Only `observe` admits one of a stopped run.",
    "finish": "The agent has answered, a new prompt takes the run's place, or it has been idle for an hour.",
    "pause": "A budget is spent, and `pause_for` lets the request wait.",
    "refusal": "A budget that many runs share is spent. This is a pause of no length, which is shown as a stop.",
    "kept_out": "A request waits for a rate, or is refused because its session, its team or everything is stopped.",
    "session_stop": "A request finds a limit of its session spent.",
    "stop": "The run's own limit is spent, or a loop rule stops it.",
    "operator": "A person stops the run.",
    "resume": "A person resumes the run or grants it more, or its limit is raised.",
}

_COLUMNS = {Open: 0, Paused: 1, Stopped: 2, Closed: 3}


def advance(run: Run, event: RunEvent, now: float, cause: Paused | Stopped | None = None) -> None:
    """`cause` is the phase to enter, for an event that pauses or stops."""
    transition, before = TRANSITIONS[event], run.phase
    after = transition[_COLUMNS[type(before)]]
    finished = run.closed if transition.work == "as it was" else transition.work == "has ended"
    if after is Open or after is Closed:
        phase: RunPhase = Closed() if finished else Open()
    else:
        entered = cause if type(cause) is after else before
        assert isinstance(entered, Paused | Stopped)
        phase = replace(entered, finished=finished)
    if isinstance(before, Paused):
        run.last_at, run.worked_at = run.last_active(now), run.last_worked(now)
    if cause or (type(before) is not type(phase) and isinstance(before, Paused | Stopped)):
        history = run.counters.history = run.counters.history or History()
        history.changes += 1
    run.phase = phase
    if transition.clock == "stands":
        _hold_clock(run.counters, now)
    elif transition.clock == "runs" and after is not Stopped:
        _release_clock(run.counters, now)


def end_wait(run: Run, now: float) -> None:
    """No request waits any more, so nobody is to be asked for a grant."""
    if isinstance(run.phase, Paused):
        run.phase.until = min(run.phase.until, now)


def _hold_clock(counters: Counters, now: float) -> None:
    """Or `max_duration` would stop a run as soon as it is let in."""
    if counters.clock_held is None:
        counters.clock_held = now


def _release_clock(counters: Counters, now: float) -> None:
    if counters.clock_held is not None and counters.clock_started is not None:
        counters.clock_started += now - max(counters.clock_held, counters.clock_started)
    counters.clock_held = None


def excuse(run: Run, lifted: Lifted) -> None:
    """Take the time of a wider stop off its clock, once."""
    counters = run.counters
    if counters.clock_started is None or lifted.until <= max(counters.excused_until, counters.clock_started):
        return
    since, counters.excused_until = max(lifted.since, counters.clock_started), lifted.until
    if counters.clock_held is None:
        counters.clock_started += lifted.until - since
    else:
        counters.clock_held = min(counters.clock_held, since)


def excuse_silence(run: Run) -> None:
    """Leave the time since its last turn off its clock. Its next turn lets the clock run again."""
    _hold_clock(run.counters, run.last_at)


def start_clock(owner: Run | Session, now: float) -> None:
    if owner.counters.clock_started is None:
        owner.counters.clock_started = now


def withdraw_clock(owner: Run | Session) -> None:
    """Time does not run for one whose requests the provider never took on."""
    counters = owner.counters
    if counters.turns == counters.baseline[0] and not counters.reservations:
        counters.clock_started = None


def lift(owner: Run | Session, now: float) -> None:
    """End its stop or its pause. A run's clock leaves that time out; a session's has run on."""
    if isinstance(owner, Run):
        advance(owner, "resume", now)
        owner.warned = False
    else:
        owner.stop = None
    owner.counters.announced = [mark for mark in owner.counters.announced if mark.startswith("warn ")]


def resume(run: Run, now: float, *, afresh: bool) -> None:
    """A count of resumes that goes up clears what the loop rules remember."""
    run.counters.resumes += afresh or bool(run.stop and not run.stop.unit)
    (start_afresh if afresh else lift)(run, now)


def start_afresh(owner: Run | Session, now: float) -> None:
    """Lift its stop, and give it its whole allowance and clock again."""
    lift(owner, now)
    if isinstance(owner, Run):
        owner.would_stop = None
    counters = owner.counters
    counters.grants, counters.announced = {}, []
    counters.baseline = (counters.turns, counters.tokens, counters.cost)
    counters.clock_started = now if counters.in_flight else None
