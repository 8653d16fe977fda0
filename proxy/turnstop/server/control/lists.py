"""`GET /runs` and `GET /decisions`. Each takes many short transactions, so that a long search holds up no turn."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Annotated, Any, TypeVar, get_args
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, StringConstraints

from turnstop.errors import SetupError
from turnstop.limits import audit, search, views
from turnstop.limits.activity import Activity
from turnstop.limits.budgets.periods import start_of
from turnstop.limits.state.audit import Action
from turnstop.limits.views import View
from turnstop.server.control.calls import ID_PATTERNS, Call, Paging, dated, matching, page_cursor
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings import values
from turnstop.settings.values import ID_RULE

T = TypeVar("T")

MOST_COUNTED = 1000
_NEWEST = 50
_LEAST_TRANSACTIONS, _SECONDS_PER_PAGE = 20, 0.5
_LAST_SECOND = 9_999_999_998  # that a cursor can hold
_UNIX_TIME, _MONTH = re.compile(r"[0-9]{10}(\.[0-9]+)?"), re.compile("[0-9]{4}-[0-9]{2}")
_StartOfId = Annotated[str, matching("[A-Za-z0-9._~:-]*", f"the id is malformed: {ID_RULE}")]


def _any_of(*words: str) -> BeforeValidator:
    return BeforeValidator(lambda text: list(map(values.choice(*words), text.split(","))))


class _RunsQuery(Paging):
    q: Annotated[str, StringConstraints(strip_whitespace=True, max_length=512)] = ""
    since: str | None = None
    until: str | None = None
    state: Annotated[list[str], _any_of(*views.STATES)] | None = None
    activity: Annotated[list[str], _any_of(*get_args(Activity))] | None = None
    session: str | None = None
    team: str | None = None
    prefix: _StartOfId | None = None
    session_prefix: _StartOfId | None = None
    helper: bool | None = None
    count: bool = False
    cursor: Annotated[str, page_cursor(rf"[0-9.]{{17}}:({ID_PATTERNS['run']})?")] | None = None


class _DecisionsQuery(Paging):
    actor: str | None = None
    action: Annotated[str, BeforeValidator(values.choice(*get_args(Action)))] | None = None
    scope: str | None = None
    id: str | None = Field(None, max_length=512)
    team: str | None = None
    cursor: Annotated[str, page_cursor("[0-9]{1,18}")] | None = None


def _instant(key: str, text: str | None, now: float, zone: str) -> float | None:
    """A time, which is in `timezone` unless it says otherwise, or how long ago."""
    if text is None:
        return None
    text = text.strip()
    if text.lower() == "today":
        return start_of(datetime.fromtimestamp(now, ZoneInfo(zone)).date(), zone)
    if _UNIX_TIME.fullmatch(text):
        return min(float(text), _LAST_SECOND)
    written = f"{text}-01" if _MONTH.fullmatch(text) else text
    with contextlib.suppress(ValueError):  # a date comes first, since 20260301 is also a number of seconds
        at = datetime.fromisoformat(written.replace(" ", "+") if "T" in text else written)  # a bare + in a URL
        return min(max(0, at.replace(tzinfo=at.tzinfo or ZoneInfo(zone)).timestamp()), _LAST_SECOND)
    try:
        return max(0, now - values.duration(text))
    except ValueError:
        raise SetupError(f"{key}: expected today, a duration such as 2h, or a time such as 2026-03-01T09:00Z") from None


async def _gather(
    store: Transactions,
    rule: Callable[..., tuple[list[T], str | None]],
    cursor: str | None,
    most: int,
    *,
    briefly: bool = False,
) -> tuple[list[T], str | None]:
    """It gives up in time for a person to see what there is so far. So a page may be empty and not the last."""
    found: list[T] = []
    deadline, transactions = time.monotonic() + (0 if briefly else _SECONDS_PER_PAGE), 0
    while len(found) < most and (transactions < _LEAST_TRANSACTIONS or time.monotonic() < deadline):
        more, cursor = await store.run(partial(rule, cursor=cursor, most=most - len(found)), writes=False)
        found, transactions = found + more, transactions + 1
        if cursor is None:
            break
        await asyncio.sleep(0)  # the memory store works on the event loop
    return found, cursor


async def list_runs(store: Transactions, call: Call) -> View:
    query = call.parameters(_RunsQuery)
    given: dict[str, Any] = query.model_dump(exclude={"limit", "cursor", "count"})
    now = await store.run(lambda repo: repo.now, writes=False)
    given |= {key: _instant(key, given[key], now, store.settings.timezone) for key in ("since", "until")}
    wanted = search.RunFilter(**given, teams=call.teams)
    exact, start = await store.run(lambda repo: (search.exact(repo, wanted), search.start(repo, wanted)), writes=False)
    first = [] if query.cursor else exact
    rule = partial(search.list_runs, wanted=wanted)
    runs, cursor = await _gather(store, rule, query.cursor or start, query.limit - len(first), briefly=bool(first))
    if cursor and call.teams is not None and not (runs and cursor.endswith(f":{runs[-1]['id']}")):
        cursor = cursor.partition(":")[0] + ":"  # it would name another team's run
    page = {"runs": [dated(run) for run in first + runs], "next": cursor}
    if not query.count:
        return page
    ids, rest = await _gather(store, partial(search.list_ids, wanted=wanted), start, MOST_COUNTED - len(exact))
    return page | {"count": len(exact) + len(ids), "capped": rest is not None}


async def narrowed_overview(store: Transactions, call: Call, whole: View) -> View:
    """The overview for a key with a team. That team's newest runs need not be among the newest of all."""
    wanted = search.RunFilter(teams=call.teams)
    newest, _ = await store.run(lambda repo: search.list_runs(repo, wanted, None, _NEWEST), writes=False)
    runs = {run["id"]: run for run in (*map(dated, newest), *whole["runs"]) if call.sees(run["team"])}
    return {key: whole[key] for key in ("capped", "state", "version", "mode", "today")} | {
        "runs": sorted(runs.values(), key=lambda run: datetime.fromisoformat(run["started_at"]), reverse=True),
        "teams": [team for team in whole["teams"] if call.sees(team["id"])],
        "window": None,
        "decided": None,
    }


async def list_decisions(store: Transactions, call: Call) -> View:
    query = call.parameters(_DecisionsQuery)
    wanted = audit.DecisionFilter(**query.model_dump(exclude={"limit", "cursor"}), teams=call.teams)
    rule = partial(audit.list_decisions, wanted=wanted)
    found, cursor = await _gather(store, rule, query.cursor, query.limit)
    return {"decisions": [dated(each) for each in found], "next": cursor}
