"""The stored records of who may use the proxy. A key or a token is kept as a digest alone."""

from typing import Literal

from turnstop.limits.state.records import Record

KeyRole = Literal["agent", "viewer", "approver"]


class Key(Record):
    id: str
    digest: str
    number: int  # in the order of issue
    created_at: float
    role: KeyRole = "agent"
    team: str = ""
    user: str = ""
    labels: dict[str, str] = {}
    expires_at: float | None = None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at


class Access(Record):
    """What every request is judged by. It changes seldom, and then `Control.access_version` does too."""

    tokens: list[str] = []  # that any proxy's settings have had, the longest unused first
    keyed_teams: list[str] = []  # for which an agent's key was ever issued; "" stands for no team
