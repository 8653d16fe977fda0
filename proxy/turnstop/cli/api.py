"""The control API as the commands see it, whether a proxy serves it or they call it on the store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from turnstop.cli.output import Failure
from turnstop.limits.views import View
from turnstop.server.control.calls import LARGEST_PAGE


class Rejected(Failure):
    """The API found fault with the call, or does not know its id."""


class Api(ABC):
    @abstractmethod
    def call(self, method: str, path: str, name: str = "", query: Mapping[str, str] = {}, body: bytes = b"") -> View:
        """`name` takes the place of `{id}` in the path."""

    def runs(self, page_size: int = LARGEST_PAGE, **filters: str | None) -> Iterator[View]:
        """Newest first."""
        query = {key: value for key, value in filters.items() if value}
        return self._items("runs", "/runs", "", query | {"limit": str(page_size)})

    def budgets(self, page_size: int, filters: Mapping[str, str | None]) -> Iterator[View]:
        """Fullest first."""
        query = {key: value for key, value in filters.items() if value}
        return self._items("budgets", "/budgets", "", query | {"limit": str(page_size)})

    def decisions(self, page_size: int, filters: Mapping[str, str | None]) -> Iterator[View]:
        """Newest first."""
        query = {key: value for key, value in filters.items() if value}
        return self._items("decisions", "/decisions", "", query | {"limit": str(page_size)})

    def keys(self) -> Iterator[View]:
        """Newest first."""
        return self._items("keys", "/keys", "", {"limit": str(LARGEST_PAGE)})

    def turns(self, run: str) -> Iterator[View]:
        return self._items("turns", "/runs/{id}/turns", run, {"limit": str(LARGEST_PAGE)})

    def _items(self, key: str, path: str, name: str, query: dict[str, str]) -> Iterator[View]:
        while True:
            page = self.call("GET", path, name, query)
            yield from page[key]
            if not page["next"]:
                return
            query["cursor"] = page["next"]
