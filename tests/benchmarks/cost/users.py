"""Budgets per user and label, with few users and with very many."""

import itertools
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.benchmarks.cost.loads import Client, Series
from tests.benchmarks.cost.programs import Program
from tests.benchmarks.cost.scenarios import Scenario
from tests.benchmarks.cost.traffic import Conversation, Request, Shape
from turnstop.limits.budgets.accounts import open_accounts, save_account
from turnstop.limits.budgets.budget import budgets_for
from turnstop.limits.budgets.payer import Payer
from turnstop.limits.state.repository import Repository
from turnstop.settings.schema import Settings
from turnstop.stores.base import Transaction
from turnstop.stores.opening import open_store

BUDGETS = {
    "daily": {"per": "user", "period": "day", "cost_usd": 1_000_000},
    "burst": {"per": "user", "period": "1m", "turns": 1_000_000},
    "review": {"per": ["repo", "pr"], "cost_usd": 1_000_000},
}


def under_budgets(shape: Shape, users: int) -> Scenario:
    """Each request is a new conversation of the next user. All of them have their accounts in the store already."""

    def settings(home: Path) -> dict[str, object]:
        with closing(open_store(location := str(home / "users.db"))) as store:
            for first in range(0, users, 1000):
                store.atomically(partial(_open_accounts, range(users)[first : first + 1000]), time.time(), writes=True)
        return {"budgets": BUDGETS, "store": location}

    async def traffic(client: Client, program: Program, shape: Shape) -> Series:
        numbers = itertools.cycle(range(users))

        def request() -> Request:
            user = next(numbers)
            headers = {"x-turnstop-user": f"user-{user}", "x-turnstop-labels": f"repo=acme/api,pr={user}"}
            return Conversation(shape).next()._replace(headers=headers)

        return Series(program, request)

    return Scenario(shape, traffic, settings=settings)


def _open_accounts(users: range, transaction: Transaction) -> None:
    repo = Repository(transaction, Settings.model_validate({"budgets": BUDGETS}), time.time())
    for user in users:
        payer = Payer(f"user-{user}", {"repo": "acme/api", "pr": str(user)})
        for account in open_accounts(repo, budgets_for(repo, "", payer)):
            save_account(repo, account)
