"""Read a settings file's text, and change one value in it while every other key and comment stays."""

import io
import json
import re
import tomllib
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import tomlkit
from dotenv.parser import parse_stream
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.util import load_yaml_guess_indent
from tomlkit.exceptions import TOMLKitError

from turnstop.laptop import jsonc

Keys = Sequence[str]
Format = Literal["JSON", "TOML", "YAML", "dotenv"]
_BOM = "\ufeff"


class UnreadableError(Exception):
    """The file must be left alone. The message says why, and quotes none of it, since it may hold keys."""


def read(kind: Format, text: str) -> dict[str, Any]:
    try:
        content = _FORMATS[kind].read(text.removeprefix(_BOM))
    except (ValueError, YAMLError, RecursionError):
        raise UnreadableError(f"it is not valid {kind}") from None
    if not isinstance(content, dict):
        raise UnreadableError("it does not hold keys and values")
    return content


def value_at(content: Any, *keys: str) -> Any:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def put(kind: Format, text: str, keys: Keys, value: Any) -> str:
    """None removes the key. The result is read back, so that no slip of a library can change anything else."""
    expected = read(kind, text)
    _assign(expected, keys, value)
    plain = text.removeprefix(_BOM)
    ending = "\r\n" if 0 < plain.count("\r\n") == plain.count("\n") else "\n"
    try:
        edited = _FORMATS[kind].put(plain.replace(ending, "\n"), keys, value).replace("\n", ending)
    except (ValueError, YAMLError, TOMLKitError):
        edited = None
    if edited is None or read(kind, edited) != expected:
        raise UnreadableError(f"{'.'.join(keys)} cannot be changed without changing something else")
    return _BOM * text.startswith(_BOM) + edited


def _assign(content: Any, keys: Keys, value: Any) -> None:
    for key in keys[:-1]:
        if content.get(key) is None:
            content[key] = {}
        if not isinstance(content := content[key], dict):
            raise UnreadableError(f"{key} does not hold keys and values")
    if value is None:
        del content[keys[-1]]
    else:
        content[keys[-1]] = value


def _put_toml(text: str, keys: Keys, value: Any) -> str:
    _assign(document := tomlkit.parse(text), keys, value)
    return document.as_string()


def _read_yaml(text: str) -> Any:
    return YAML(typ="safe", pure=True).load(text) or {}


def _put_yaml(text: str, keys: Keys, value: Any) -> str:
    yaml, output = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 4096
    if (document := yaml.load(text)) is None:  # nothing but comments, which the library would drop
        document = {}
        output.write(_whole_lines(text))
    else:
        _, indent, dash = load_yaml_guess_indent(text)
        yaml.indent(mapping=2 if dash else indent, sequence=indent, offset=dash)
    _assign(document, keys, value)
    yaml.dump(document, output)
    return output.getvalue()


def _read_dotenv(text: str) -> dict[str, str | None]:
    lines = list(parse_stream(io.StringIO(text)))
    if any(line.error for line in lines):
        raise ValueError
    return {line.key: line.value for line in lines if line.key}


def _put_dotenv(text: str, keys: Keys, value: str | None) -> str:
    (name,), lines = keys, list(parse_stream(io.StringIO(text)))
    pieces = [line.original.string for line in lines]
    if (last := max((at for at, line in enumerate(lines) if line.key == name), default=None)) is None:
        return f"{_whole_lines(text)}{name}={value}\n"
    if value is None:
        pieces[last] = re.sub(r"[ \t]*\S.*", "", pieces[last], flags=re.DOTALL)  # the blank lines above it stay
    else:
        old = re.escape(lines[last].value or "")
        pieces[last] = re.sub(rf"""(=[ \t]*["'`]?){old}""", lambda found: found[1] + value, pieces[last], count=1)
    return "".join(pieces)


def _whole_lines(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


class _Library(NamedTuple):
    read: Callable[[str], Any]
    put: Callable[[str, Keys, Any], str]


_FORMATS: dict[Format, _Library] = {
    "JSON": _Library(lambda text: json.loads(jsonc.as_json(text)), jsonc.put),
    "TOML": _Library(tomllib.loads, _put_toml),
    "YAML": _Library(_read_yaml, _put_yaml),
    "dotenv": _Library(_read_dotenv, _put_dotenv),
}
