"""One call of the control API, and the checks on what it brings."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from turnstop.digest import printable
from turnstop.errors import SetupError
from turnstop.limits.budgets.usage import Unit
from turnstop.limits.views import View
from turnstop.settings import values
from turnstop.settings.values import ID, ID_RULE

PAGE, LARGEST_PAGE = 100, 1000
LARGEST_GRANT = 10**12
AMOUNTS: dict[str, tuple[Unit, Callable[[object], float]]] = {
    "turns": ("turns", values.count),
    "tokens": ("tokens", values.count),
    "cost_usd": ("cost", values.dollars),
    "duration": ("time", values.duration),
}

_SESSION_ID = f"({ID.pattern}~)?{ID.pattern}"
ID_PATTERNS = {"run": f"{_SESSION_ID}(:{ID.pattern})?", "session": _SESSION_ID, "team": ID.pattern}


class NotFoundError(Exception):
    pass


class Call(NamedTuple):
    name: str = ""  # the id in the path
    query: Mapping[str, str] = {}
    body: bytes = b""

    def id(self, kind: str) -> str:
        if kind != "all" and not re.fullmatch(ID_PATTERNS[kind], self.name):
            raise SetupError(f"the {kind} id is malformed: {ID_RULE}")
        return self.name

    def parameters(self, *known: str) -> dict[str, str]:
        """An empty one counts as left out."""
        given = {key: value for key, value in self.query.items() if value}
        _refuse_unknown("parameter", given, known)
        return given

    def json(self, holding: str) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.body, type=dict)
        except (ValueError, RecursionError) as error:
            raise SetupError(f"the body must be a JSON object of {holding}: {error}") from None

    def amounts(self) -> dict[Unit, float]:
        """A resume with no amount zeroes the counts, so nothing that looks like an amount may be passed over."""
        if self.query:
            raise SetupError("give the amounts in a JSON body, not in the URL")
        given = self.json("amounts") if self.body.strip() else {}
        _refuse_unknown("key", given, tuple(AMOUNTS))
        return {AMOUNTS[key][0]: amount(key, value) for key, value in given.items()}


def amount(key: str, value: object) -> float:
    try:
        if str(value).lstrip().startswith("-") or not 0 < (number := AMOUNTS[key][1](value)) <= LARGEST_GRANT:
            raise ValueError(f"expected an amount above 0, and up to {LARGEST_GRANT:,}")
    except ValueError as error:
        raise SetupError(f"{key}: {error}") from None
    return number


def page_size(query: Mapping[str, str]) -> int:
    limit = query.get("limit", str(PAGE))
    if not re.fullmatch("[0-9]{1,4}", limit) or not 1 <= int(limit) <= LARGEST_PAGE:
        raise SetupError(f"limit: expected a number from 1 to {LARGEST_PAGE}")
    return int(limit)


def cursor_in(query: Mapping[str, str], pattern: str) -> str | None:
    if (cursor := query.get("cursor")) and not re.fullmatch(pattern, cursor):
        raise SetupError("cursor: expected the `next` of an earlier page")
    return cursor


def dated(view: View, key: str = "started_at") -> View:
    """The rules count in seconds since 1970. The control API and the report of `exec` give dates."""
    return view | {key: msgspec.to_builtins(datetime.fromtimestamp(view[key], UTC))} if key in view else view


def _refuse_unknown(what: str, given: Mapping[str, object], known: tuple[str, ...]) -> None:
    for key in given:
        if key not in known:
            raise SetupError(f"unknown {what} '{printable(key)}'; use {', '.join(known[:-1])} or {known[-1]}")
