"""The setting `budgets`, and the users and labels that a budget may be per."""

import re
from difflib import get_close_matches
from typing import Annotated, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator, Field, field_serializer, field_validator, model_validator

from turnstop.digest import printable
from turnstop.settings import values
from turnstop.settings.fields import CountLimit, DollarLimit, Strict, Window

USER = "user"  # in `per`; any other name there is a label's
MAX_VALUE = 256
MAX_LABELS = 64
_LABEL_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,64}")  # a token, as in W3C baggage


def label_name(given: object) -> str:
    if not _LABEL_NAME.fullmatch(name := str(given).strip()):
        raise ValueError(f"'{printable(name, 40)}' is no label's name, which is 1 to 64 letters, digits or ._-")
    return name


def payer_value(given: object) -> str:
    """A user, or a label's value."""
    text = str(given).strip()
    if len(text) > MAX_VALUE:
        raise ValueError(f"'{printable(text, 40)}…' is longer than {MAX_VALUE} characters")
    if not text.isprintable():
        raise ValueError(f"'{printable(text, 40)}' has a character that is not printable")
    return text


def label(given: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not equals:
        raise ValueError(f"expected NAME=VALUE, and not '{printable(given.strip(), 40)}'")
    name = label_name(name)
    try:
        return name, payer_value(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def time_zone(given: object) -> str:
    try:
        return ZoneInfo(name := str(given).strip()).key
    except (KeyError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in available_timezones()}
        nearest = [zones[each] for each in get_close_matches(name.lower(), zones, n=1, cutoff=0.5)] or ["Europe/Berlin"]
        raise ValueError(f"there is no time zone '{printable(name, 40)}'; use a name such as {nearest[0]}") from None


def _per(given: object) -> str:
    """A slip for `user` would be taken for a label that no request has, and so bind nobody."""
    if (name := label_name(given)) != USER and name.lower() in (USER, f"{USER}s"):
        raise ValueError(f"write {USER}, and not '{name}'")
    return name


class Allowance(Strict):
    turns: CountLimit = None
    tokens: CountLimit = None
    cost_usd: DollarLimit = None


class NamedBudget(Allowance):
    per: Annotated[tuple[Annotated[str, BeforeValidator(_per)], ...], BeforeValidator(values.names)] = ()
    period: Window | None = None
    exceptions: dict[Annotated[str, BeforeValidator(payer_value)], Allowance] = Field({}, alias="for")

    model_config = Strict.model_config | {"serialize_by_alias": True}

    @model_validator(mode="before")
    @classmethod
    def _empty_is_no_keys(cls, given: object) -> object:
        return {} if given is None else given

    @field_validator("period", mode="before")
    @classmethod
    def _may_be_off(cls, given: object) -> object:
        return values.or_off(lambda period: period)(given)

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.turns is None and self.tokens is None and self.cost_usd is None:
            raise ValueError("a budget needs a limit: give turns, tokens or cost_usd")
        if self.exceptions and not self.per:
            raise ValueError("`for` names users or labels' values, so it needs `per`")
        for value, own in self.exceptions.items():
            if not own.model_fields_set:
                raise ValueError(f"for.{value} needs a limit: give turns, tokens or cost_usd")
            if len(self.per) > 1 and value.count(",") != len(self.per) - 1:
                raise ValueError(f"for.{value}: give a value for each of {','.join(self.per)}, with commas between")
        return self

    @field_serializer("exceptions")
    def _as_given(self, exceptions: dict[str, Allowance]) -> dict[str, object]:
        """A limit that is off differs from one that is left out."""
        return {value: own.model_dump(exclude_unset=True) for value, own in exceptions.items()}

    def limits_for(self, value: str) -> dict[str, float | None]:
        """A key that an exception leaves out keeps the budget's own limit."""
        limits: dict[str, float | None] = {"turns": self.turns, "tokens": self.tokens, "cost_usd": self.cost_usd}
        if own := self.exceptions.get(value):
            limits |= {key: getattr(own, key) for key in own.model_fields_set}
        return limits


NamedBudgets = dict[Annotated[str, BeforeValidator(values.identifier)], NamedBudget]
