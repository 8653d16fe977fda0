"""Whatever happens to a run, its clock counts only the time in which it was free to work."""

from hypothesis import given
from hypothesis import strategies as st

from turnstop.limits import lifecycle
from turnstop.limits.budgets.usage import used
from turnstop.limits.state.records import Stop
from turnstop.limits.state.runs import Closed, Paused, Run, Stopped

STOP = Stop("max_turns")
KEEP_OUT = {"pause", "refusal", "kept_out", "session_stop", "stop", "operator"}


def happen(run, event, now):
    causes = {"pause": Paused(STOP, "", 0, now, now + 5), "refusal": Paused(STOP, "", 0, now, now)}
    causes |= dict.fromkeys(("stop", "operator"), Stopped(STOP, now))
    lifecycle.advance(run, event, now, causes.get(event))


@given(st.lists(st.tuples(st.sampled_from(list(lifecycle.TRANSITIONS)), st.integers(0, 9)), max_size=20))
def test_only_a_resume_lifts_a_stop_and_no_wait_counts_as_time(steps):
    run, now, worked, free, stopped = Run("job", 0, 0, 0), 0, 0, True, False
    lifecycle.start_clock(run, now)
    for event, seconds in steps:
        happen(run, event, now)
        stopped = event in ("stop", "operator") or (stopped and event != "resume")
        free = event not in KEEP_OUT and not stopped and (free or event != "finish")
        now, worked = now + seconds, worked + seconds * free
        assert (bool(run.stop), used(run.counters, "time", now)) == (stopped, worked)
        assert run.last_at <= run.last_active(now) <= now


def test_a_finished_run_that_an_operator_stopped_is_finished_again_once_resumed():
    run = Run("job", 0, 0, 0)
    for event in ("turn", "finish", "operator", "resume"):
        happen(run, event, 0)
    assert run.phase == Closed()
