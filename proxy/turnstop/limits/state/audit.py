"""The stored record of what people have decided."""

from typing import Any, Literal

from msgspec import Struct

Action = Literal["stop", "resume", "grant", "limits", "reload", "key_issued", "key_revoked"]


class Decided(Struct, omit_defaults=True):
    at: float
    actor: str
    action: Action
    scope: str  # a kind of scope, or `key`
    id: str = ""
    team: str = ""
    details: dict[str, Any] = {}


class History(Struct, omit_defaults=True):
    """How often a scope has changed in a way that matters to someone who decides about it."""

    changes: int = 0
    last: Decided | None = None
    last_change: int = 0  # the one that `last` made


class Ledger(Struct, omit_defaults=True):
    """Decisions are numbered from 1."""

    count: int = 0
    firsts: dict[int, int] = {}  # the first number of each day that is still kept
