"""What a person at the keys wants to know at a glance: this prompt, today's dollars, and what waits for them."""

from turnstop.limits import totals
from turnstop.limits.budgets.periods import day_number
from turnstop.limits.request import ExplicitIds
from turnstop.limits.state.records import NANO, Totals
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View, show_run

_MOST_WAITING = 20
_REMEDY = "To go on: "


def at_prompt(repo: Repository, ids: ExplicitIds, team: str) -> View:
    """The run that is named, or else the session's latest prompt."""
    session = repo.session(ids.session) if ids.session else None
    run_id = ids.run_id or (session and session.run)
    run = show_run(repo, run_id) if run_id else None
    return {"run": run and {key: run[key] for key in ("id", "state", "cost_usd", "used", "limits")}, "held": _held(run)}


def _held(run: View | None) -> View | None:
    if not (run and run["blocked"]):
        return None
    remedy = "".join(run["stop_message"].rpartition(_REMEDY)[1:])
    return {"state": run["state"], "reason": run["blocked"]["reason"], "remedy": remedy}


def at_everyone(repo: Repository) -> View:
    sums: totals.Sums = {}
    totals.add_up(sums, totals.of_days(repo, [day_number(repo.now, repo.settings.timezone)]), ())
    day = next(iter(sums.values()), Totals())
    paused = [show_run(repo, run) for run, until in repo.paused_runs().items() if until > repo.now][:_MOST_WAITING]
    return {
        "today": {
            "turns": day.turns,
            "cost_usd": day.cost / NANO,
            "unpriced_turns": day.unpriced_turns,
            "allowed_usd": None,
        },
        "waiting": [run["stop_message"] for run in paused if run and run["state"] == "paused"],
    }
