"""Under `exec`, an agent must use the private proxy, though its own files name the one that is always on."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from turnstop.errors import SetupError
from turnstop.laptop import files, formats
from turnstop.laptop.formats import UnreadableError
from turnstop.laptop.journal import Change, Journal
from turnstop.settings import places
from turnstop.settings.schema import Settings

_ORIGIN = re.compile(r"^http://[^/]+")


def take_over(
    words: Sequence[bytes], variables: Mapping[str, str], proxy: str
) -> tuple[Sequence[bytes], Mapping[str, str]]:
    """Each program has one thing that beats its file: Claude Code and Codex a flag, and the other two a variable."""
    program, variables = os.path.basename(words[0]), dict(variables)
    added: list[str] = []
    claude: dict[str, Any] = {}
    opencode: dict[str, Any] = {}
    for _, kind, keys, written in _base_urls():
        url = _ORIGIN.sub(proxy, written)
        if kind == "dotenv":
            variables[keys[0]] = url
        elif kind == "TOML":
            added += ["-c", f"{'.'.join(keys)}={json.dumps(url)}"] * (program == b"codex")
        else:
            _nest(claude if keys[0] == "env" else opencode, keys, url)
    if claude and program == b"claude":
        added += ["--settings", json.dumps(claude)]
    if opencode:
        variables.setdefault("OPENCODE_CONFIG_CONTENT", json.dumps(opencode))
    return [words[0], *map(os.fsencode, added), *words[1:]], variables


def as_before_setup(variables: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """An agent hands its base URL on to its tools. Behind both proxies, a turn would be charged twice to one store."""
    earlier = dict(variables)
    for change in _base_urls():
        if earlier.get(name := change.keys[-1]) == change.value:
            del earlier[name]
            if provider := settings.providers.get(change.value.partition("/p/")[2]):
                earlier[name] = provider.url
    return earlier


def _base_urls() -> Iterator[Change]:
    """Those that setup wrote and that still stand."""
    with suppress(SetupError):
        for entry in Journal(places.journal_file()).entries:
            if entry.format and entry.format != "YAML" and _ORIGIN.match(str(entry.new)):
                with suppress(UnreadableError):
                    content = formats.read(entry.format, files.read_text(file := Path(entry.file)) or "")
                    if formats.value_at(content, *entry.keys) == entry.new:
                        yield Change(file, entry.format, entry.keys, entry.new)


def _nest(content: dict[str, Any], keys: Sequence[str], value: str) -> None:
    for key in keys[:-1]:
        content = content.setdefault(key, {})
    content[keys[-1]] = value
