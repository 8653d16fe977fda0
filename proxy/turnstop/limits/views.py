"""Runs, sessions and windows as people see them: in the control API and the metrics. A view never writes."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from msgspec.structs import asdict

from turnstop.limits import activity, messages, presence, versions, words
from turnstop.limits.announce import is_spent
from turnstop.limits.budgets.accounts import Account, open_accounts, own_account
from turnstop.limits.budgets.budget import SETTINGS, Scope, settings_for, window_of
from turnstop.limits.budgets.periods import EPOCH, day_number
from turnstop.limits.budgets.usage import LimitUsage, measure, used
from turnstop.limits.cache import waste
from turnstop.limits.scopes import Scopes, open_session, wide_stop
from turnstop.limits.state.records import NANO, Stop
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.runs import Paused, Run, Session
from turnstop.limits.status import shown_state, summary
from turnstop.settings.schema import RunLimits, Settings, TeamLimits
from turnstop.settings.values import show_duration

View = dict[str, Any]
STATES = ("open", "paused", "closed", "stopped")
_OVERVIEW_PAUSED, _OVERVIEW_BUSY, _OVERVIEW_NEWEST = 200, 100, 50
_TEAM_KEYS = [key for key in TeamLimits.model_fields if not key.startswith(("webhook_", "budgets"))]


def history_key(scope: Scope) -> str:
    return ":".join(scope)


def _run_version(scopes: Scopes) -> View:
    """A wider scope's stop ends its work too, and leaves no trace in its own history."""
    ended = activity.has_finished(scopes) or bool(scopes.stop and not scopes.run.stop)
    return versions.view(scopes.run.counters.history, ended=ended)


def _window_version(repo: Repository, team: str) -> View:
    window = window_of(repo, team)
    return versions.view_in_period(repo, repo.history(history_key(window.scope)), window)


def _budget(account: Account, settings: Settings, keys: Iterable[str], at: float) -> View:
    """The limits in force with their grants, what counts against each, and those that are used up."""
    usages, named = measure([account], at), SETTINGS[account.budget.scope.kind]
    amounts = {unit: used(account.counters, unit, at) for unit in named}
    return {
        "limits": {key: getattr(settings, key) for key in keys}
        | {usage.key: usage.shown(usage.allowed) for usage in usages if usage.unit in account.counters.grants},
        "used": {named[unit]: each / NANO if unit == "cost" else round(each, 3) for unit, each in amounts.items()},
        "spent": [usage.key for usage in usages if is_spent(usage)],
    }


def run_view(scopes: Scopes) -> View:
    run, repo, (shown, stop) = scopes.run, scopes.repo, shown_state(scopes)
    at = repo.now if shown in ("open", "paused") else run.counters.clock_held or run.last_at
    left = round(run.phase.until - repo.now, 3) if isinstance(run.phase, Paused) and shown == "paused" else None
    stop = stop and scopes.with_others(stop)
    budget = _budget(scopes.accounts[0], scopes.limits, RunLimits.model_fields, at)
    budget["spent"] += [usage.key for usage in scopes.usages() if usage.scope != "run" and is_spent(usage)]
    return {
        "id": run.id,
        **summary(scopes),
        **_run_version(scopes),
        **activity.view(scopes, shown),
        "named": run.named,
        "resumed": any(run.counters.baseline),
        "client": run.client or None,
        "user": run.user or None,
        "labels": run.labels,
        "unpriced_turns": run.unpriced_turns,
        **waste.view(run),
        "answered": run.answered,
        "one_shot": run.one_shot,
        "helper": run.helper,
        "started_at": run.started_at or run.created_at,
        "stop_message": stop and _message(stop, run, left),
        "way_on": stop and _way_on(scopes, stop),
        "blocked": stop and _blocked(stop, run.session, left),
        **budget,
    }


def _message(stop: Stop, run: Run, seconds_left: float | None) -> str:
    if seconds_left is None:
        return messages.stop_message(stop, run.id, run.session)
    return messages.pause_message(stop, run.id, run.session, seconds_left)


def _scope_behind(stop: Stop, run: Run) -> Scope:
    names = {"run": run.id, "session": run.session, "team": stop.team, "budget": stop.budget}
    return Scope(stop.scope, names.get(stop.scope, ""), stop.value)


def _way_on(scopes: Scopes, stop: Stop) -> View:
    """The version of the scope that holds a run, and a grant to it that is enough. Both are of the same instant."""
    repo, run, scope = scopes.repo, scopes.run, _scope_behind(stop, scopes.run)
    if scope.kind == "run":
        version = _run_version(scopes)["version"]
    elif scope.kind == "session":
        version = session_view(repo, open_session(repo, scope.name))["version"]
    elif scope.kind == "budget":
        held = [each for each in scopes.accounts if each.budget.scope == scope]
        version = versions.view_in_period(repo, held[0].counters.history, held[0].budget)["version"] if held else 0
    else:
        version = _window_version(repo, scope.name)["version"]
    enough = messages.enough_for([each for each in (stop, *stop.others) if _scope_behind(each, run) == scope])
    return {"version": version, "amounts": {key: enough[unit] for key, unit in words.UNITS.items() if unit in enough}}


def _blocked(stop: Stop, session: str, seconds_left: float | None = None) -> View:
    name = {"session": session, "team": stop.team, "budget": stop.budget}.get(stop.kind)
    allowance = {"for": stop.value or None} if stop.budget else {}
    amounts = {"used": stop.used, "allowed": stop.allowed, "seconds_left": seconds_left}
    return {
        "reason": stop.reason,
        "scope": stop.kind,
        "id": name,
        **allowance,
        "unit": stop.unit,
        **amounts,
        "why": words.why(stop),
    }


def show_run(repo: Repository, run_id: str) -> View | None:
    run = repo.run(run_id)
    return run_view(Scopes.around(repo, run)) if run else None


def overview(repo: Repository, busy: list[str]) -> View:
    """What a person who must decide looks at first. Its cost does not depend on how many runs are stored."""
    paused = [run for run, until in repo.paused_runs().items() if until > repo.now]
    busy = list(dict.fromkeys([*presence.busy_runs(repo), *busy][::-1]))  # this proxy's own list is the freshest
    named = [*paused[-_OVERVIEW_PAUSED:], *busy[:_OVERVIEW_BUSY], *repo.stopped_runs()]
    repo.prefetch(runs=named)
    newest = [run for _, run in repo.runs(None, _OVERVIEW_NEWEST).rows]
    runs = {run.id: run for run in [*newest, *map(repo.run, named)] if run}
    more = {"paused": len(paused) > _OVERVIEW_PAUSED, "live": len(busy) > _OVERVIEW_BUSY}
    return {
        "runs": [run_view(Scopes.around(repo, run)) for run in sorted(runs.values(), key=lambda run: -run.created_at)],
        "capped": [kind for kind, is_capped in more.items() if is_capped],
        "state": "stopped" if "" in repo.control().stops else "open",
        **_window_version(repo, ""),
        "mode": repo.settings.mode,
        "today": str(EPOCH + timedelta(day_number(repo.now, repo.settings.timezone))),
        "window": show_window(repo, "") if repo.settings.has_window else None,
        "teams": list_teams(repo),
    }


def show_session(repo: Repository, session_id: str) -> View | None:
    return session_view(repo, open_session(repo, session_id)) if repo.session(session_id) else None


def session_view(repo: Repository, session: Session) -> View:
    counters = session.counters
    stop = session.stop or wide_stop(repo.control(), session.team)
    return {
        "id": session.id,
        "team": session.team or None,
        "state": "stopped" if stop else "open",
        "stop_reason": stop and stop.reason,
        **versions.view(counters.history, ended=bool(session.stop.unit if session.stop else stop)),
        "resumed": any(counters.baseline),
        "blocked": stop and _blocked(stop, session.id),
        "run": session.run or None,
        "turns": counters.turns,
        "estimated_turns": counters.estimated_turns,
        "tokens": asdict(session.tokens),
        "cost_usd": counters.cost / NANO,
        "started_at": session.started_at,
        **_budget(own_account(repo, session), settings_for(repo, session), SETTINGS["session"].values(), repo.now),
    }


def show_window(repo: Repository, team: str) -> View | None:
    """A team's current window, or with no team the top-level one."""
    if team and team not in repo.settings.teams:
        return None
    (window,), settings = open_accounts(repo, [window_of(repo, team)]), repo.team_settings(team)
    length, stop = settings.window, wide_stop(repo.control(), team)
    return {
        "id": team or None,
        "state": "stopped" if stop else "open",
        "blocked": stop and _blocked(stop, ""),
        **_window_version(repo, team),
        "window": length if isinstance(length, str) else show_duration(length),
        "seconds_left": round((window.ends or repo.now) - repo.now, 3),
        **_budget(window, settings, _TEAM_KEYS, repo.now),
    }


def list_teams(repo: Repository) -> list[View]:
    repo.prefetch_histories(history_key(Scope("team", team)) for team in repo.settings.teams)
    open_accounts(repo, [window_of(repo, team) for team in repo.settings.teams])  # in one read
    return [view for team in repo.settings.teams if (view := show_window(repo, team))]


def window_usages(repo: Repository) -> list[LimitUsage]:
    return measure(open_accounts(repo, [window_of(repo, team) for team in ("", *repo.settings.teams)]), repo.now)
