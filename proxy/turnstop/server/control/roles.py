"""Who may call which route of the admin listener. A route that is not in the table is for `admin_token` alone."""

from collections.abc import Callable
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from turnstop.digest import printable
from turnstop.limits.audit import ADMIN
from turnstop.limits.state.access import Key
from turnstop.limits.state.repository import Repository
from turnstop.limits.views import View
from turnstop.server.control.calls import Call, NotFoundError
from turnstop.server.runtime.transactions import Transactions
from turnstop.settings.schema import Settings
from turnstop.settings.teams import lineage


class ForbiddenError(Exception):
    pass


class Role(IntEnum):
    """Each may do all that those before it may."""

    ANYONE = auto()
    AGENT = auto()
    VIEWER = auto()
    APPROVER = auto()
    ADMIN = auto()


class Reach(Enum):
    """What a route shows or changes, and so what a key with a team gets of it."""

    NOTHING = auto()  # no team's data
    NARROWED = auto()  # the route itself leaves out what is not of `Call.teams`
    RUN = auto()  # these four name one in the path, and another team's is not found
    SESSION = auto()
    TEAM = auto()
    BUDGET = auto()
    EVERYTHING = auto()  # refused


PERMISSIONS: dict[tuple[str, str], tuple[Role, Reach]] = {
    ("GET", "/healthz"): (Role.ANYONE, Reach.NOTHING),
    ("GET", "/readyz"): (Role.ANYONE, Reach.NOTHING),
    ("GET", "/metrics"): (Role.ANYONE, Reach.EVERYTHING),
    ("GET", "/me"): (Role.VIEWER, Reach.NOTHING),
    ("GET", "/overview"): (Role.VIEWER, Reach.NARROWED),
    ("GET", "/runs"): (Role.VIEWER, Reach.NARROWED),
    ("GET", "/teams"): (Role.VIEWER, Reach.NARROWED),
    ("GET", "/budgets"): (Role.VIEWER, Reach.NARROWED),
    ("GET", "/decisions"): (Role.VIEWER, Reach.NARROWED),
    ("GET", "/report"): (Role.VIEWER, Reach.NARROWED),
    ("GET", "/runs/{id}"): (Role.VIEWER, Reach.RUN),
    ("GET", "/runs/{id}/turns"): (Role.VIEWER, Reach.RUN),
    ("GET", "/sessions/{id}"): (Role.VIEWER, Reach.SESSION),
    ("GET", "/teams/{id}"): (Role.VIEWER, Reach.TEAM),
    ("GET", "/status"): (Role.VIEWER, Reach.EVERYTHING),
    ("POST", "/runs/{id}/stop"): (Role.APPROVER, Reach.RUN),
    ("POST", "/runs/{id}/resume"): (Role.APPROVER, Reach.RUN),
    ("POST", "/sessions/{id}/stop"): (Role.APPROVER, Reach.SESSION),
    ("POST", "/sessions/{id}/resume"): (Role.APPROVER, Reach.SESSION),
    ("POST", "/teams/{id}/stop"): (Role.APPROVER, Reach.TEAM),
    ("POST", "/teams/{id}/resume"): (Role.APPROVER, Reach.TEAM),
    ("POST", "/budgets/{id}/resume"): (Role.APPROVER, Reach.BUDGET),
    ("POST", "/stop"): (Role.APPROVER, Reach.EVERYTHING),
    ("POST", "/resume"): (Role.APPROVER, Reach.EVERYTHING),
    ("PUT", "/runs/{id}"): (Role.ADMIN, Reach.EVERYTHING),
    ("POST", "/reload"): (Role.ADMIN, Reach.EVERYTHING),
    ("GET", "/keys"): (Role.ADMIN, Reach.EVERYTHING),
    ("POST", "/keys"): (Role.ADMIN, Reach.EVERYTHING),
    ("DELETE", "/keys/{id}"): (Role.ADMIN, Reach.EVERYTHING),
}
_TEAM_OF: dict[Reach, Callable[[Repository, str], str | None]] = {
    Reach.RUN: lambda repo, name: run.team if (run := repo.run(name)) else None,
    Reach.SESSION: lambda repo, name: session.team if (session := repo.session(name)) else None,
    Reach.TEAM: lambda repo, name: name,
    Reach.BUDGET: lambda repo, name: name.rpartition("~")[0],
}


def permission(method: str, path: str) -> tuple[Role, Reach]:
    return PERMISSIONS.get(("GET" if method == "HEAD" else method, path), (Role.ADMIN, Reach.EVERYTHING))


class Person(NamedTuple):
    """Whoever calls the admin listener."""

    role: Role = Role.ADMIN
    actor: str = ADMIN
    team: str = ""

    @classmethod
    def holding(cls, key: Key) -> "Person":
        return cls(Role[key.role.upper()], key.user or key.id, key.team)

    def teams(self, settings: Settings) -> frozenset[str] | None:
        """The key's team and its kinds of job. None for one who sees all."""
        if not self.team:
            return None
        return frozenset([self.team, *(name for name in settings.teams if self.team in lineage(name))])

    def view(self) -> View:
        decides = self.role >= Role.APPROVER
        may = {"read": True, "decide": decides, "decide_all": decides and not self.team}
        may["manage"] = self.role is Role.ADMIN
        return {
            "role": self.role.name.lower(),
            "user": self.actor,
            "team": self.team or None,
            "may": [action for action, allowed in may.items() if allowed],
        }


async def authorize(store: Transactions, person: Person, method: str, path: str, name: str) -> None:
    """`path` is the route's, and `name` the id in the request's. Raises ForbiddenError or NotFoundError."""
    role, reach = permission(method, path)
    if person.role < role:
        needed = "admin_token" if role is Role.ADMIN else f"a key with the role {role.name.lower()}"
        raise ForbiddenError(f"this key has the role {person.role.name.lower()}, and this needs {needed}")
    if (teams := person.teams(store.settings)) is None:
        return
    if reach is Reach.EVERYTHING:
        raise ForbiddenError(f"this key is for the team {person.team}, and this reaches every team")
    if team_of := _TEAM_OF.get(reach):
        kind = reach.name.lower()
        checked = name if reach is Reach.BUDGET else Call(name).id(kind)
        if await store.run(lambda repo: team_of(repo, checked), writes=False) not in teams:
            raise NotFoundError(f"there is no {kind} {printable(name, 300)} in the team {person.team}")
