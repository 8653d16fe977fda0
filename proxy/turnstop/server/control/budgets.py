"""The routes of the budgets, and the fullest allowance of each budget for the metrics."""

import asyncio
import contextlib
import heapq
import time
from collections.abc import AsyncIterator, Iterable
from functools import partial
from operator import itemgetter
from typing import Annotated
from urllib.parse import unquote

from pydantic import Field

from turnstop.digest import printable
from turnstop.errors import SetupError, StoreError
from turnstop.limits import budget_views, control
from turnstop.limits.allowance import Allowance
from turnstop.limits.budgets.accounts import Account
from turnstop.limits.budgets.budget import declared
from turnstop.limits.budgets.payer import joined
from turnstop.limits.budgets.usage import LimitUsage, measure
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View
from turnstop.server.control.calls import AMOUNTS, Call, ConflictError, NotFoundError, Paging, dated, page_cursor
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings.budgets import USER, NamedBudget, payer_value
from turnstop.settings.teams import lineage

_SCRAPE_SECONDS = 0.5
_REST_FACTOR = 20  # a survey that outlasts a scrape is repeated only after this many times its length


class _Query(Paging):
    name: str | None = None
    value: str | None = Field(None, alias="for")
    team: str | None = None  # only the budgets of this team and of its kinds of job
    cursor: Annotated[str, page_cursor(r"[0-9][0-9.e+-]{0,30}_[!-~]{1,400}")] | None = None


async def _allowances(
    store: Transactions, names: Iterable[str], only: str | None = None
) -> AsyncIterator[list[Account]]:
    """In short transactions, so that a budget with very many users holds up no turn."""
    settings = store.settings
    for name in names:
        after = None
        while True:
            read = partial(budget_views.some_allowances, name=name, after=after, only=only)
            accounts, after = await store.run(read, settings, writes=False)
            yield accounts
            await asyncio.sleep(0)  # the memory store works on the event loop
            if after is None:
                break


async def list_budgets(store: Transactions, call: Call) -> View:
    query, settings = call.parameters(_Query), store.settings
    names = [
        name
        for name in declared(settings, settings.teams)
        if query.name in (None, name) and (query.team is None or query.team in lineage(name.rpartition("~")[0]))
        if call.sees(name.rpartition("~")[0])
    ]
    share, _, key = (query.cursor or "inf_").partition("_")
    after, page = (-float(share), key), list[tuple[tuple[float, str], Account]]()
    async for accounts in _allowances(store, names, query.value):
        wanted = (account for account in accounts if query.value in (None, account.budget.scope.value))
        placed = [((-budget_views.fullness(account, 0), account.key), account) for account in wanted]
        page = heapq.nsmallest(query.limit + 1, [*page, *(each for each in placed if each[0] > after)], itemgetter(0))
    shown = page[: query.limit]
    rows = await store.run(lambda repo: [budget_views.row_of(repo, each) for _, each in shown], settings, writes=False)
    return {
        "budgets": list(map(dated, rows)),
        "next": f"{abs(shown[-1][0][0])}_{shown[-1][0][1]}" if len(page) > len(shown) else None,
    }


async def grant_more(store: Transactions, call: Call) -> View:
    name, settings = call.name, store.settings
    if not (budget := declared(settings, settings.teams).get(name)):
        raise NotFoundError(f"there is no budget {printable(name)}")
    amounts, by = call.amounts("for"), call.decider("for", *AMOUNTS)
    if not amounts:
        raise SetupError("a budget is refilled only by an amount: give turns, tokens or cost_usd")
    value = _whose(name, budget, call.json("amounts").get("for"))

    def grant(repo: Repository) -> View | control.Changed:
        return control.resume_subject(repo, Allowance(repo, name, value), amounts, by, **{"for": value or None})

    if isinstance(view := await store.run(grant, settings), control.Changed):
        raise ConflictError(view.message, dated(view.view))
    return dated(view)


def _whose(name: str, budget: NamedBudget, given: object) -> str:
    """The value of `for`, as the list shows it. Without one, a budget per user means the requests that name none."""
    per, value = ",".join(budget.per), "" if given is None else given
    if not isinstance(value, str | int):
        raise SetupError("for: expected text, as the list of budgets gives it")
    if not per and value != "":
        raise SetupError(f"for: the budget {name} is one allowance for all, so leave `for` out")
    parts = str(value).split(",") if len(budget.per) > 1 else [str(value)]
    if per not in ("", USER) and (value == "" or len(parts) != len(budget.per)):
        raise SetupError(f"for: the budget {name} is per {per}, so give a value for each, with commas between")
    try:
        return joined([payer_value(unquote(part) if len(parts) > 1 else part) for part in parts])
    except ValueError as error:
        raise SetupError(f"for: {error}") from None


class Fullest:
    """Of each limit of each budget, the allowance that has used the most of it."""

    def __init__(self, store: Transactions) -> None:
        self._store = store
        self._found: list[LimitUsage] = []
        self._survey: asyncio.Task[None] | None = None
        self._rests_until = 0.0

    async def usages(self) -> list[LimitUsage]:
        """Those of the last survey, if a new one is not done in time."""
        if (not self._survey or self._survey.done()) and time.monotonic() >= self._rests_until:
            self._survey = asyncio.create_task(self._look())
        if self._survey:
            await asyncio.wait([self._survey], timeout=_SCRAPE_SECONDS)
        return self._found

    async def _look(self) -> None:
        settings, began = self._store.settings, time.monotonic()
        fullest: dict[tuple[str, str], LimitUsage] = {}
        with contextlib.suppress(StoreError):
            async for accounts in _allowances(self._store, declared(settings, settings.teams)):
                for usage in measure(accounts, 0):
                    if usage.ratio > fullest.setdefault(key := (usage.of.budget.scope.name, usage.unit), usage).ratio:
                        fullest[key] = usage
            self._found = list(fullest.values())
        took = time.monotonic() - began
        self._rests_until = began + took * _REST_FACTOR if took > _SCRAPE_SECONDS else 0
