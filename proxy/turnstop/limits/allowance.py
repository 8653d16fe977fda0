"""One allowance of a named budget, as something that can be granted more."""

from turnstop.limits import budget_views
from turnstop.limits.budgets.accounts import Account, open_accounts, save_account
from turnstop.limits.budgets.budget import named_budget
from turnstop.limits.state.audit import History
from turnstop.limits.state.repository import Repository


class Allowance:
    """Its version and its grants belong to the running period. It has no stop of its own."""

    def __init__(self, repo: Repository, name: str, value: str) -> None:
        (self._account,) = open_accounts(repo, [named_budget(repo, name, value)])
        self._repo, self.scope, self.team = repo, self._account.budget.scope, name.rpartition("~")[0]

    @property
    def history(self) -> History | None:
        return self._account.counters.history

    def view(self) -> budget_views.Row:
        return budget_views.row_of(self._repo, self._account)

    def account(self) -> Account:
        return self._account

    def resume(self, *, granted: bool) -> bool:
        return False

    def save(self, history: History) -> None:
        self._account.counters.history = history
        save_account(self._repo, self._account)
