"""The routes that need nothing but a store."""

import secrets
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Annotated

from turnstop.limits import control, timeline, views
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View
from turnstop.server.control import budgets, keys, lists
from turnstop.server.control.calls import (
    AMOUNTS,
    Call,
    ConflictError,
    NotFoundError,
    Paging,
    dated,
    page_cursor,
)
from turnstop.server.control.report import report
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings.load import validate
from turnstop.settings.schema import RunLimits

Route = Callable[[Transactions, Call], Coroutine[None, None, View]]
Rule = Callable[[Repository, str], View | control.Changed | None]

_PATHS: dict[control.Target, str] = {"run": "/runs/{id}", "session": "/sessions/{id}", "team": "/teams/{id}", "all": ""}


class _TurnsQuery(Paging):
    cursor: Annotated[str, page_cursor("[0-9]{1,18}")] = "0"


async def _read(kind: str, rule: Rule, store: Transactions, call: Call, *, writes: bool = False) -> View:
    name = call.id(kind)
    view = await store.run(lambda repo: rule(repo, name), writes=writes)
    if view is None:
        raise NotFoundError(f"there is no {kind} {name}")
    if isinstance(view, control.Changed):
        raise ConflictError(view.message, dated(view.view))
    return dated(view)


async def _change(kind: str, rule: Rule, store: Transactions, call: Call) -> View:
    def change(repo: Repository, name: str) -> View | control.Changed | None:
        if not isinstance(view := rule(repo, name), dict):
            return view
        team = repo.team_settings(name if kind == "team" else view.get("team") or "")
        return view | {"mode": "enforce" if team.enforcing else repo.settings.mode}

    return await _read(kind, change, store, call, writes=True)


async def _resume(kind: control.Target, store: Transactions, call: Call) -> View:
    rule = partial(control.resume, kind, amounts=call.amounts(), by=call.decider(*AMOUNTS))
    return await _change(kind, rule, store, call)


async def _stop(kind: control.Target, store: Transactions, call: Call) -> View:
    return await _change(kind, partial(control.stop, kind, by=call.decider()), store, call)


async def _set_limits(store: Transactions, call: Call) -> View:
    given = call.json("limits")
    limits = validate(RunLimits, given).model_dump(include=set(given))
    if (team := call.id("run").rpartition("~")[0]) and team not in store.settings.teams:
        raise NotFoundError(f"there is no team {team}")
    return await _change("run", partial(control.set_limits, limits=limits, by=control.Decider(call.actor)), store, call)


async def _secret(store: Transactions) -> str:
    """It is made when it is first needed, so that a store which was emptied gets a new one."""
    kept = await store.run(Repository.secret, writes=False)
    return kept or await store.run(partial(Repository.keep_secret, new=secrets.token_hex(16)))


async def _list_turns(store: Transactions, call: Call) -> View:
    query = call.parameters(_TurnsQuery)
    rule = partial(timeline.list_turns, after=int(query.cursor), limit=query.limit, secret=await _secret(store))
    page = await _read("run", rule, store, call)
    return page | {"turns": [dated(turn) for turn in page["turns"]]}


async def _list_teams(store: Transactions, call: Call) -> View:
    return {"teams": [dated(team) for team in await store.run(views.list_teams, writes=False) if call.sees(team["id"])]}


ROUTES: dict[tuple[str, str], Route] = {
    ("GET", "/runs"): lists.list_runs,
    ("GET", "/runs/{id}"): partial(_read, "run", views.show_run),
    ("PUT", "/runs/{id}"): _set_limits,
    ("GET", "/runs/{id}/turns"): _list_turns,
    ("GET", "/sessions/{id}"): partial(_read, "session", views.show_session),
    ("GET", "/teams"): _list_teams,
    ("GET", "/teams/{id}"): partial(_read, "team", views.show_window),
    ("GET", "/budgets"): budgets.list_budgets,
    ("POST", "/budgets/{id}/resume"): budgets.grant_more,
    ("GET", "/decisions"): lists.list_decisions,
    ("GET", "/report"): report,
    ("GET", "/keys"): keys.list_keys,
    ("POST", "/keys"): keys.issue_key,
    ("DELETE", "/keys/{id}"): keys.revoke_key,
    **{("POST", f"{path}/stop"): partial(_stop, kind) for kind, path in _PATHS.items()},
    **{("POST", f"{path}/resume"): partial(_resume, kind) for kind, path in _PATHS.items()},
}
