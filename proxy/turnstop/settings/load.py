"""Read settings from a YAML file, apply flags and variables over them, and explain what is wrong."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import BaseConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import ScalarEvent

from turnstop.digest import printable
from turnstop.errors import SetupError
from turnstop.settings.schema import NEVER_EMPTY, PRESETS, Price, Settings, read_preset

Model = TypeVar("Model", bound=BaseModel)


def load_settings(
    given: Mapping[str, object], file: Path | None = None, defaults: Mapping[str, object] | None = None
) -> Settings:
    """`given` (flags and variables) beats the file, which beats the preset, which beats `defaults`."""
    chosen = {**(read_yaml(file, NEVER_EMPTY) if file else {}), **given}
    preset: Mapping[str, object] = {}
    with contextlib.suppress(ValueError):  # a bad name is reported below, with any other fault
        preset = PRESETS.get(read_preset(chosen.get("preset")) or "", {})
    return validate(Settings, {**(defaults or {}), **preset, **chosen})


class _TextOrNull(BaseConstructor):
    """Reads each scalar as null or as text, so that `off` or `010` means in a file what it means in a flag."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("null", "~", "") else super().construct_scalar(node)


def _refuse_lost_text(events: Iterable[Any], never_blank: Collection[str]) -> None:
    """Raise on text that YAML would silently drop: a leading `!` starts a tag, and a leading `#` a comment."""
    for before, event in pairwise(events):
        if not isinstance(event, ScalarEvent):
            continue
        if (event.tag or "").startswith("!"):
            raise MarkedYAMLError(problem="put text that starts with `!` in quotes", problem_mark=event.start_mark)
        if not (event.value or event.style) and isinstance(before, ScalarEvent) and before.value in never_blank:
            problem = f"{before.value} has no value; put text that starts with `#` in quotes"
            raise MarkedYAMLError(problem=problem, problem_mark=before.start_mark)


def read_yaml(file: Path, never_blank: Collection[str] = ()) -> dict[str, Any]:
    try:
        return parse_yaml(file.read_bytes(), file, never_blank)
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None


def parse_yaml(data: bytes, file: Path, never_blank: Collection[str] = ()) -> dict[str, Any]:
    yaml = YAML(typ="base", pure=True)
    yaml.Constructor = _TextOrNull
    try:
        content = yaml.load(data)
        _refuse_lost_text(yaml.parse(data), never_blank)
    except MarkedYAMLError as error:
        # The library's own message quotes the line and the values, which may be secrets.
        problem = str(error.problem).partition(" with value")[0]
        raise SetupError(f"{file}, line {error.problem_mark.line + 1}: {problem}") from None
    except (YAMLError, RecursionError, TypeError):
        raise SetupError(f"{file} is not YAML in UTF-8") from None
    if content and not isinstance(content, dict):
        raise SetupError(f"{file} must hold `key: value` lines")
    return content or {}


def validate(model: type[Model], data: object) -> Model:
    """Validate `data`. The SetupError names each bad key and never repeats a value, which may be a secret."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise SetupError("; ".join(_explain(model, fault) for fault in error.errors())) from None


def _explain(model: type[BaseModel], fault: Mapping[str, Any]) -> str:
    steps = [step for step in fault["loc"] if step != "[key]"]
    key = printable(".".join(map(str, steps)), 300)
    if fault["type"] == "extra_forbidden":
        valid = _model_at(model, steps[:-1]).model_fields
        if shorter := next((name for name in valid if str(steps[-1]) == f"max_{name}"), None):
            return f"unknown key {key!r}; here it is called {shorter!r}"
        if steps[-1] in model.model_fields:
            return f"unknown key {key!r}; {steps[-1]} can be set only at the top level"
        nearest = get_close_matches(str(steps[-1]).lower(), valid, n=1, cutoff=0)
        return f"unknown key {key!r}; the nearest valid key is {nearest[0]!r}"
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] in ("model_type", "dict_type") and key:
        is_price = fault["type"] == "model_type" and _model_at(model, steps) is Price
        cause = "expected " + ("input and output, such as {input: 3, output: 15}" if is_price else "`key: value` lines")
    return f"{key}: {cause[0].lower()}{cause[1:]}".removeprefix(": ")


def _model_at(model: type[BaseModel], steps: Iterable[str]) -> type[BaseModel]:
    for step in steps:
        if field := model.model_fields.get(step):
            model = _model_within(field.annotation) or model
    return model


def _model_within(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)
