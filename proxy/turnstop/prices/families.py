"""A model's name as a family and a version: `claude-opus-5-9` is version 5.9 of `claude opus`."""

import re
from functools import lru_cache
from typing import NamedTuple

_PREFIX = re.compile(r"^(?:.*/)?(?:[a-z-]+\.(?=[a-z]))*")  # `anthropic/`, or Bedrock's `us.anthropic.`
_SNAPSHOT = re.compile(r"[-@](?:20\d\d-\d\d-\d\d|\d{3,}|latest|preview(?:-\d\d-\d+)?)\b|-v\d:\d$|\[\w+\]$")
_VERSION = re.compile(r"([a-z]*)(\d{1,2})")  # `5`, or with its letters: `o4`, `k2`, `qwen3`


class ModelName(NamedTuple):
    family: tuple[str, ...]
    version: tuple[int, ...]


@lru_cache(maxsize=512)
def parse_name(model: str) -> ModelName:
    """Snapshots of one model, and its names at different hosts, give the same result."""
    words, version = [], []
    for part in re.split(r"[-_.]", _SNAPSHOT.sub("", _PREFIX.sub("", model.lower()))):
        if numbered := _VERSION.fullmatch(part):
            part = numbered[1]
            version.append(int(numbered[2]))
        if part:
            words.append(part)
    return ModelName(tuple(words), tuple(version[:-1] if version[1:] == [0] else version))
