"""The checks that decide whether the work is done, as a contract file declares them."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, PlainValidator, model_validator

from turnstop.errors import SetupError
from turnstop.settings.fields import Strict, TimeLimit
from turnstop.settings.load import read_yaml, validate
from turnstop.settings.values import above_zero


def _require_text(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("expected text that is not empty and has no NUL character")
    return text


def _join_surrogates(text: str) -> str:
    """Join surrogate pairs. JSON writers escape an emoji as a pair, which the YAML reader leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


def _null_as_empty(text: object) -> object:
    return "" if text is None else text


def _require_list(checks: object) -> object:
    if checks and not (isinstance(checks, list) and all(isinstance(entry, dict) for entry in checks)):
        raise ValueError("expected a list, each entry with a `name` and a `command`")
    return checks or ()


Text = Annotated[str, AfterValidator(_join_surrogates), AfterValidator(_require_text)]


class Bounds(Strict):
    min: Decimal | None = None
    max: Decimal | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("expected min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


class _Delta(Strict):
    delta_within: Bounds


def _expectation(given: object) -> object:
    """Validate `expect`. A pydantic union would report one mistake once for each of its members."""
    if given in ("changed", "unchanged"):
        return given
    if not isinstance(given, dict):
        raise ValueError("expected changed, unchanged or {delta_within: {min: N, max: N}}")
    try:
        return validate(_Delta, given).delta_within
    except SetupError as error:
        raise ValueError(str(error)) from None


class Differential(Strict):
    baseline: Text
    expect: Annotated[Literal["changed", "unchanged"] | Bounds, PlainValidator(_expectation)]


class Check(Strict):
    name: Text
    command: Text
    expect_exit_zero: bool = True
    output_contains: Annotated[str, BeforeValidator(_null_as_empty), AfterValidator(_join_surrogates)] = ""
    timeout_secs: Annotated[TimeLimit, AfterValidator(above_zero)] = 120
    baseline: bool = False
    differential: Differential | None = None

    @model_validator(mode="after")
    def _check_differential(self) -> Self:
        # An empty `differential` is an error: treated as absent, the check would pass with nothing compared.
        if "differential" in self.model_fields_set and not self.differential:
            raise ValueError(f"the differential of {self.name!r} names no baseline")
        if self.baseline and self.differential:
            raise ValueError(f"{self.name!r} cannot be both a baseline and a differential check")
        return self


class Contract(Strict):
    checks: Annotated[tuple[Check, ...], BeforeValidator(_require_list)] = ()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        baselines = {check.name for check in self.checks if check.baseline}
        for name, uses in Counter(check.name for check in self.checks).items():
            if uses > 1:
                raise ValueError(f"the name {name!r} is repeated")
        for check in self.checks:
            if check.differential and (wanted := check.differential.baseline) not in baselines:
                raise ValueError(f"{check.name!r} names the baseline {wanted!r}, but no `baseline: true` has that name")
        if len(baselines) == len(self.checks):
            raise ValueError("there are no checks" + (", only baselines" if baselines else ""))
        return self


def load_checks(file: Path | None, commands: Sequence[str]) -> tuple[Check, ...]:
    """The contract's entries, then one check for each `--check`, named by its command."""
    if not all(command.strip() for command in commands):
        raise SetupError("--check needs a command")
    flags = tuple(Check.model_construct(name=command, command=command) for command in dict.fromkeys(commands))
    if file is None:
        return flags
    content = read_yaml(file, never_blank=["output_contains"])
    try:
        return validate(Contract, content).checks + flags
    except SetupError as error:
        raise SetupError(f"{file}: {error}") from None
