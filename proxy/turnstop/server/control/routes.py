"""The routes that need nothing but a store."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Annotated

from turnstop.limits import control, timeline, views
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View
from turnstop.server.control.calls import ID_PATTERNS, Call, NotFoundError, Paging, dated, matching, page_cursor
from turnstop.server.control.report import report
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings.load import validate
from turnstop.settings.schema import RunLimits
from turnstop.settings.values import ID_RULE

Route = Callable[[Transactions, Call], Coroutine[None, None, View]]
Rule = Callable[[Repository, str], View | None]

_PATHS: dict[control.Target, str] = {"run": "/runs/{id}", "session": "/sessions/{id}", "team": "/teams/{id}", "all": ""}
_TRANSACTIONS_PER_PAGE = 20
_StartOfId = Annotated[str, matching("[A-Za-z0-9._~:-]*", f"the id is malformed: {ID_RULE}")]


class _RunsQuery(Paging):
    state: Annotated[str, matching("|".join(views.STATES), f"expected one of {', '.join(views.STATES)}")] | None = None
    session: str | None = None
    team: str | None = None
    prefix: _StartOfId | None = None
    session_prefix: _StartOfId | None = None
    cursor: Annotated[str, page_cursor(rf"[0-9.]{{17}}:{ID_PATTERNS['run']}")] | None = None


class _TurnsQuery(Paging):
    cursor: Annotated[str, page_cursor("[0-9]{1,18}")] = "0"


async def _read(kind: str, rule: Rule, store: Transactions, call: Call, *, writes: bool = False) -> View:
    name = call.id(kind)
    view = await store.run(lambda repo: rule(repo, name), writes=writes)
    if view is None:
        raise NotFoundError(f"there is no {kind} {name}")
    return dated(view)


async def _change(kind: str, rule: Rule, store: Transactions, call: Call) -> View:
    def change(repo: Repository, name: str) -> View | None:
        if (view := rule(repo, name)) is None:
            return None
        team = repo.team_settings(name if kind == "team" else view.get("team") or "")
        return view | {"mode": "enforce" if team.enforcing else repo.settings.mode}

    return await _read(kind, change, store, call, writes=True)


async def _resume(kind: control.Target, store: Transactions, call: Call) -> View:
    return await _change(kind, partial(control.resume, kind, amounts=call.amounts()), store, call)


async def _set_limits(store: Transactions, call: Call) -> View:
    given = call.json("limits")
    limits = validate(RunLimits, given).model_dump(include=set(given))
    if (team := call.id("run").rpartition("~")[0]) and team not in store.settings.teams:
        raise NotFoundError(f"there is no team {team}")
    return await _change("run", partial(control.set_limits, limits=limits), store, call)


async def _list_runs(store: Transactions, call: Call) -> View:
    """In a few short transactions, so that a long search holds up no turn. A page may be empty and not the last."""
    query = call.parameters(_RunsQuery)
    wanted, limit, after = views.RunFilter(**query.model_dump(exclude={"limit", "cursor"})), query.limit, query.cursor
    runs: list[View] = []
    for _ in range(_TRANSACTIONS_PER_PAGE):
        page = partial(views.list_runs, wanted=wanted, cursor=after, most=limit - len(runs))
        found, after = await store.run(page, writes=False)
        runs += found
        if after is None or len(runs) == limit:
            break
        await asyncio.sleep(0)  # the memory store works on the event loop
    return {"runs": [dated(run) for run in runs], "next": after}


async def _secret(store: Transactions) -> str:
    """It is made when it is first needed, so that a store which was emptied gets a new one."""
    kept = await store.run(Repository.secret, writes=False)
    return kept or await store.run(partial(Repository.keep_secret, new=secrets.token_hex(16)))


async def _list_turns(store: Transactions, call: Call) -> View:
    query = call.parameters(_TurnsQuery)
    rule = partial(timeline.list_turns, after=int(query.cursor), limit=query.limit, secret=await _secret(store))
    page = await _read("run", rule, store, call)
    return page | {"turns": [dated(turn, "at") for turn in page["turns"]]}


async def _list_teams(store: Transactions, call: Call) -> View:
    return {"teams": await store.run(views.list_teams, writes=False)}


ROUTES: dict[tuple[str, str], Route] = {
    ("GET", "/runs"): _list_runs,
    ("GET", "/runs/{id}"): partial(_read, "run", views.show_run),
    ("PUT", "/runs/{id}"): _set_limits,
    ("GET", "/runs/{id}/turns"): _list_turns,
    ("GET", "/sessions/{id}"): partial(_read, "session", views.show_session),
    ("GET", "/teams"): _list_teams,
    ("GET", "/teams/{id}"): partial(_read, "team", views.show_window),
    ("GET", "/report"): report,
    **{("POST", f"{path}/stop"): partial(_change, kind, partial(control.stop, kind)) for kind, path in _PATHS.items()},
    **{("POST", f"{path}/resume"): partial(_resume, kind) for kind, path in _PATHS.items()},
}
