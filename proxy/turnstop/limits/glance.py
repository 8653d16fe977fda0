"""What a person at the keys wants to know at a glance: this prompt, today's dollars, and what waits for them."""

from functools import reduce

from turnstop.limits import messages, totals
from turnstop.limits.budgets.accounts import open_accounts
from turnstop.limits.budgets.budget import budgets_for
from turnstop.limits.budgets.periods import day_number
from turnstop.limits.budgets.usage import measure
from turnstop.limits.request import ExplicitIds
from turnstop.limits.scopes import wide_stop
from turnstop.limits.state.records import NANO, Stop, Totals
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View, show_run

_MOST_WAITING = 20
_REMEDY = "To go on: "


def at_prompt(repo: Repository, ids: ExplicitIds) -> View:
    """The run that is named, or else the session's latest prompt."""
    session = repo.session(ids.session) if ids.session else None
    run_id = ids.run_id or (session and session.run)
    run = show_run(repo, run_id) if run_id else None
    return {"run": run and {key: run[key] for key in ("id", "state", "cost_usd", "used", "limits")}, "held": _held(run)}


def _held(run: View | None) -> View | None:
    return _holding(run["state"], run["blocked"]["reason"], run["stop_message"]) if run and run["blocked"] else None


def _holding(state: str, reason: str, message: str) -> View:
    _, lead, command = message.partition(_REMEDY)
    return {"state": state, "reason": reason, "remedy": lead + command}


def at_everyone(repo: Repository) -> View:
    """`held` is what refuses every new prompt, which then leaves no run to show it."""
    entries = totals.entries_in(totals.of_days(repo, [day_number(repo.now, repo.settings.timezone)]))
    day = reduce(totals.plus, (amounts for _, _, amounts in entries), Totals())
    accounts = open_accounts(repo, [budget for budget in budgets_for(repo, "") if not budget.is_rate])
    usages = measure(accounts, repo.now)
    left = [usage.allowed - usage.used for usage in usages if (usage.unit, usage.of.budget.period) == ("cost", "day")]
    stops = [wide_stop(repo.control(), ""), *(usage.stop() for usage in usages if not usage.left)]
    stop = next(filter(None, stops), None) if repo.settings.enforcing else None
    paused = [show_run(repo, run) for run, until in repo.paused_runs().items() if until > repo.now][:_MOST_WAITING]
    return {
        "today": {
            "turns": day.turns,
            "cost_usd": day.cost / NANO,
            "unpriced_turns": day.unpriced_turns,
            "allowed_usd": (day.cost + min(left)) / NANO if left else None,  # a budget may have begun during the day
        },
        "held": stop and _holding("stopped", _name_of(stop), messages.stop_message(stop, "", "")),
        "waiting": [run["stop_message"] for run in paused if run and run["state"] == "paused"],
    }


def _name_of(stop: Stop) -> str:
    return f"the budget {stop.budget}" if stop.budget else stop.reason
