"""A run that a budget keeps out without stopping it: paused for a person to decide, or refused by a shared budget."""

from turnstop.limits import lifecycle
from turnstop.limits.announce import is_first, is_nearly_spent, report_pause
from turnstop.limits.budgets.usage import LimitUsage, usage_behind
from turnstop.limits.scopes import Scopes
from turnstop.limits.state.records import Stop
from turnstop.limits.state.runs import Paused

_MAX_LISTED = 5000


def pause_of(scopes: Scopes) -> Paused | None:
    """None once its budget has been raised, resumed, or followed by the next period."""
    if not isinstance(pause := scopes.run.phase, Paused):
        return None
    usage = usage_behind(pause.stop, scopes.usages())
    return pause if usage and (usage.of.key, _resumes(usage)) == (pause.account, pause.resumes) else None


def _resumes(usage: LimitUsage) -> int:
    return usage.of.counters.resumes + usage.of.counters.wider_resumes


def is_waiting(scopes: Scopes) -> bool:
    pause = pause_of(scopes)
    return bool(pause and scopes.repo.now < pause.until and not scopes.stop)


def _standing(scopes: Scopes, stop: Stop) -> Paused | None:
    """A limit that was raised and is spent again earns a new pause."""
    pause = pause_of(scopes)
    raised = pause and pause.stop.reason == stop.reason and (stop.allowed or 0) > (pause.stop.allowed or 0)
    return None if raised else pause


def is_over(scopes: Scopes, stop: Stop) -> bool:
    """Whether the run has already had its pause for this limit."""
    pause = _standing(scopes, stop)
    return bool(pause and pause.until <= scopes.repo.now and pause.stop.reason == stop.reason)


def keep_out(scopes: Scopes, stop: Stop, usage: LimitUsage, seconds: float) -> float:
    """Pause the run for this long, and return the pause's end. A retry finds it in place, and does not restart it."""
    repo, run = scopes.repo, scopes.run
    if (standing := _standing(scopes, stop)) and (seconds if repo.now < standing.until else is_over(scopes, stop)):
        return standing.until
    pause = Paused(stop, usage.of.key, _resumes(usage), repo.now, repo.now + seconds)
    lifecycle.advance(run, "pause" if seconds else "refusal", repo.now, pause)
    if seconds:
        listed = [(other, end) for other, end in repo.paused_runs().items() if end > repo.now]
        repo.save_paused_runs(dict([*listed, (run.id, pause.until)][-_MAX_LISTED:]))
        if is_first(usage, "pause" if is_nearly_spent(usage) else "oversize"):
            report_pause(repo, stop, run, seconds)
    return pause.until
