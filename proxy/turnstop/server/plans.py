"""The subscriptions that this proxy has seen in use, and what their providers last said is used of each."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from turnstop.settings.values import show_duration

Headers = Mapping[str, str]
_CLAUDE = "anthropic-ratelimit-unified-"
_CODEX = "x-codex-"


class Plans:
    def __init__(self) -> None:
        self._said: dict[str, dict[str, str]] = {}

    def see(self, sent: Headers, answered: Headers) -> None:
        """Runs for every reply, so the headers are only kept here, and read when someone asks."""
        if f"{_CLAUDE}5h-utilization" in answered or "sk-ant-oat" in sent.get("authorization", ""):
            self._keep("Claude", _CLAUDE, answered)
        elif "chatgpt-account-id" in sent:
            self._keep("ChatGPT", _CODEX, answered)

    def _keep(self, plan: str, prefix: str, answered: Headers) -> None:
        said = {name.lower(): value for name, value in answered.items() if name.lower().startswith(prefix)}
        self._said[plan] = said or self._said.get(plan, {})

    def view(self, now: float) -> list[dict[str, Any]]:
        """A window that has started again since is left out, as its share is no longer known."""
        return [
            {"name": plan, "windows": [each for each in _windows(said) if (each["resets_at"] or math.inf) > now]}
            for plan, said in self._said.items()
        ]


def _windows(said: Headers) -> Iterator[dict[str, Any]]:
    def number(name: str) -> float:
        if not 0 <= (value := float(said.get(name, ""))) < 1e11:
            raise ValueError
        return value

    def window(name: str, used: float, reset: str) -> dict[str, Any]:
        return {"name": name, "used": used, "resets_at": number(reset) if reset in said else None}

    for name in ("5h", "7d"):
        with contextlib.suppress(ValueError):
            yield window(name, number(f"{_CLAUDE}{name}-utilization"), f"{_CLAUDE}{name}-reset")
    for name in (f"{_CODEX}primary", f"{_CODEX}secondary"):
        with contextlib.suppress(ValueError):
            length = show_duration(60 * number(f"{name}-window-minutes"))
            yield window(length, number(f"{name}-used-percent") / 100, f"{name}-reset-at")
