"""A run that a budget keeps out without stopping it: paused for a person to decide, or refused by a spent window."""

from turnstop.limits.budgets.announce import is_first, report_pause
from turnstop.limits.budgets.scopes import Scopes, end_pause, pause_clock
from turnstop.limits.budgets.usage import LimitUsage, usage_behind
from turnstop.limits.state.records import Block, Stop

_MAX_LISTED = 5000


def block_of(scopes: Scopes) -> Block | None:
    """None once its budget has been raised, resumed, or followed by the next window."""
    if not (block := scopes.run.block):
        return None
    usage = usage_behind(block.stop, scopes.usages())
    return block if usage and (usage.of.id, _resumes(usage)) == (block.scope_id, block.resumes) else None


def _resumes(usage: LimitUsage) -> int:
    return usage.of.counters.resumes + usage.of.counters.wider_resumes


def is_paused(scopes: Scopes) -> bool:
    block = block_of(scopes)
    return bool(block and scopes.repo.now < block.until and not scopes.stop)


def _standing(scopes: Scopes, stop: Stop) -> Block | None:
    """A limit that was raised and is spent again earns a new pause."""
    block = block_of(scopes)
    raised = block and block.stop.reason == stop.reason and (stop.allowed or 0) > (block.stop.allowed or 0)
    return None if raised else block


def is_over(scopes: Scopes, stop: Stop) -> bool:
    """Whether the run has already had its pause for this limit."""
    block = _standing(scopes, stop)
    return bool(block and block.until <= scopes.repo.now and block.stop.reason == stop.reason)


def block(scopes: Scopes, stop: Stop, usage: LimitUsage, seconds: float) -> Block:
    """Keep the run out, paused for this long. A retry finds the block in place, and does not restart the pause."""
    repo, run = scopes.repo, scopes.run
    if (standing := _standing(scopes, stop)) and (seconds if repo.now < standing.until else is_over(scopes, stop)):
        return standing
    end_pause(run, repo.now)
    run.block = Block(stop, usage.of.id, _resumes(usage), until := repo.now + seconds)
    if seconds:
        pause_clock(run, repo.now)
        run.closed = False
        run.worked_at = run.last_at = until  # so that the pause counts as neither `prompt_gap` nor idleness
        listed = [(other, end) for other, end in repo.paused_runs().items() if end > repo.now]
        repo.save_paused_runs(dict([*listed, (run.id, until)][-_MAX_LISTED:]))
        if is_first(usage, "pause"):
            report_pause(repo, stop, run, seconds)
    return run.block
