"""One call of the control API, and the checks on what it brings."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import msgspec
from pydantic import AfterValidator, BaseModel, Field, ValidationInfo, field_validator, model_validator

from turnstop.digest import printable
from turnstop.errors import SetupError
from turnstop.limits.audit import ADMIN
from turnstop.limits.control import Decider
from turnstop.limits.state.records import Unit
from turnstop.limits.views import View
from turnstop.settings import values
from turnstop.settings.load import validate
from turnstop.settings.values import ID, ID_RULE

PAGE, LARGEST_PAGE = 100, 1000
LARGEST_GRANT = 10**12
AMOUNTS: dict[str, tuple[Unit, Callable[[object], float]]] = {
    "turns": ("turns", values.count),
    "tokens": ("tokens", values.count),
    "cost_usd": ("cost", values.dollars),
    "duration": ("time", values.duration),
}

_GROUPED = re.compile(r"\s*\$?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?\s*")  # such as 1,000, and never 2,50
_TIMES = ("at", "started_at", "last_at", "quiet_since", "created_at", "expires_at")
_SESSION_ID = f"({ID.pattern}~)?{ID.pattern}"
ID_PATTERNS = {"run": f"{_SESSION_ID}(:{ID.pattern})?", "session": _SESSION_ID, "team": ID.pattern}


class NotFoundError(Exception):
    pass


class ConflictError(Exception):
    """The scope has changed since its decider saw it."""

    def __init__(self, message: str, view: View) -> None:
        super().__init__(message)
        self.view = view


class Given(BaseModel):
    """What a call brings in its query or its body. A subclass lists the keys, each with its check."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: dict[str, object]) -> dict[str, object]:
        *others, last = known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given.keys() - known:
            raise ValueError(f"unknown key '{printable(key)}'; use {', '.join(others)}{' or ' * bool(others)}{last}")
        return given


Keys = TypeVar("Keys", bound=Given)


def matching(pattern: str, otherwise: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(otherwise)
        return text

    return AfterValidator(check)


def page_cursor(pattern: str) -> AfterValidator:
    return matching(pattern, "expected the `next` of an earlier page")


class Paging(Given):
    limit: int = Field(PAGE, ge=1, le=LARGEST_PAGE)


class Versioned(Given):
    version: int | None = Field(None, ge=0, strict=True)


class Amounts(Given):
    turns: float = 0
    tokens: float = 0
    cost_usd: float = 0
    duration: float = 0

    @field_validator(*AMOUNTS, mode="plain")
    @classmethod
    def _above_zero(cls, value: object, field: ValidationInfo) -> float:
        read = AMOUNTS[field.field_name or ""][1]
        value = value.replace(",", "") if isinstance(value, str) and _GROUPED.fullmatch(value) else value
        if str(value).lstrip().startswith("-") or not 0 < (number := read(value)) <= LARGEST_GRANT:
            raise ValueError(f"expected an amount above 0, and up to {LARGEST_GRANT:,}")
        return number


class Call(NamedTuple):
    name: str = ""  # the id in the path
    query: Mapping[str, str] = {}
    body: bytes = b""
    actor: str = ADMIN  # who is recorded as having decided
    teams: frozenset[str] | None = None  # all that the caller's key may see; None for every team

    def sees(self, team: str | None) -> bool:
        return self.teams is None or team in self.teams

    def id(self, kind: str) -> str:
        if kind != "all" and not re.fullmatch(ID_PATTERNS[kind], self.name):
            raise SetupError(f"the {kind} id is malformed: {ID_RULE}")
        return self.name

    def parameters(self, keys: type[Keys]) -> Keys:
        """An empty one counts as left out."""
        return validate(keys, {key: value for key, value in self.query.items() if value})

    def json(self, holding: str) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self.body, type=dict)
        except (ValueError, RecursionError) as error:
            raise SetupError(f"the body must be a JSON object of {holding}: {error}") from None

    def _decision(self) -> dict[str, Any]:
        """Nothing that looks like an amount or a version may be passed over."""
        if self.query:
            raise SetupError("give the amounts and the version in a JSON body, not in the URL")
        return self.json("amounts and a version") if self.body.strip() else {}

    def decider(self, *others: str) -> Decider:
        """`others` are the body's other keys."""
        given = {key: value for key, value in self._decision().items() if key not in others}
        return Decider(self.actor, validate(Versioned, given).version)

    def amounts(self, *others: str) -> dict[Unit, float]:
        given = {key: value for key, value in self._decision().items() if key not in ("version", *others)}
        return {AMOUNTS[key][0]: value for key, value in validate(Amounts, given) if value}


def amount(key: str, value: object) -> float:
    return dict[str, float](validate(Amounts, {key: value}))[key]


def dated(view: View) -> View:
    """The rules count in seconds since 1970. The control API and the report of `exec` give dates."""
    times = {key: msgspec.to_builtins(datetime.fromtimestamp(view[key], UTC)) for key in _TIMES if view.get(key)}
    return (
        view
        | times
        | {key: dated(view[key]) for key in ("decided", "errors", "window") if isinstance(view.get(key), dict)}
    )
