"""Settings as the flags of a command that a message names."""

import shlex
from collections.abc import Mapping

WINDOW_KEYS = ("window", "window_max_tokens", "window_max_cost_usd")  # the limits that no stored record holds


def as_flags(given: Mapping[str, object]) -> str:
    """Each flag follows a space. True gives a flag with no value, and anything false gives none."""
    words: list[str] = []
    for key, value in given.items():
        if value:
            words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
    return "".join(f" {shlex.quote(word)}" for word in words)
