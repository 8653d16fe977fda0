"""One call of the control API, and the checks on what it brings."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import msgspec
from pydantic import AfterValidator, BaseModel, Field, ValidationInfo, field_validator, model_validator

from turnstop.digest import printable
from turnstop.errors import SetupError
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

_SESSION_ID = f"({ID.pattern}~)?{ID.pattern}"
ID_PATTERNS = {"run": f"{_SESSION_ID}(:{ID.pattern})?", "session": _SESSION_ID, "team": ID.pattern}


class NotFoundError(Exception):
    pass


class Given(BaseModel):
    """What a call brings in its query or its body. A subclass lists the keys, each with its check."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: dict[str, object]) -> dict[str, object]:
        *others, last = cls.model_fields
        for key in given.keys() - cls.model_fields.keys():
            raise ValueError(f"unknown key '{printable(key)}'; use {', '.join(others)} or {last}")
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


class Amounts(Given):
    turns: float = 0
    tokens: float = 0
    cost_usd: float = 0
    duration: float = 0

    @field_validator(*AMOUNTS, mode="plain")
    @classmethod
    def _above_zero(cls, value: object, field: ValidationInfo) -> float:
        read = AMOUNTS[field.field_name or ""][1]
        if str(value).lstrip().startswith("-") or not 0 < (number := read(value)) <= LARGEST_GRANT:
            raise ValueError(f"expected an amount above 0, and up to {LARGEST_GRANT:,}")
        return number


class Call(NamedTuple):
    name: str = ""  # the id in the path
    query: Mapping[str, str] = {}
    body: bytes = b""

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

    def amounts(self) -> dict[Unit, float]:
        """A resume with no amount zeroes the counts, so nothing that looks like an amount may be passed over."""
        if self.query:
            raise SetupError("give the amounts in a JSON body, not in the URL")
        given = validate(Amounts, self.json("amounts") if self.body.strip() else {})
        return {AMOUNTS[key][0]: value for key, value in given if value}


def amount(key: str, value: object) -> float:
    return dict[str, float](validate(Amounts, {key: value}))[key]


def dated(view: View, key: str = "started_at") -> View:
    """The rules count in seconds since 1970. The control API and the report of `exec` give dates."""
    return view | {key: msgspec.to_builtins(datetime.fromtimestamp(view[key], UTC))} if key in view else view
