"""Take apart `[/t/TEAM][/s/SESSION][/r/RUN][/p/PROVIDER]` and the provider's own path."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from msgspec import Struct

from turnstop.digest import printable
from turnstop.limits.request import ExplicitIds
from turnstop.server.http.errors import ProxyError
from turnstop.settings.values import ID, ID_RULE

MAX_PATH = 4096  # the work of classifying a path can grow as the square of its length
_PREFIX = re.compile(r"/+([tsrp])/([^/]*)")
_DOT_DOT = re.compile(r"[/\\]\.\.(?:[/\\;]|$)")


class UrlPrefix(Struct, frozen=True):
    prefix: dict[str, str]
    path: str  # as it was sent
    query: str

    @classmethod
    def parse(cls, target: str) -> "UrlPrefix":
        path, _, query = target.partition("#")[0].partition("?")  # a fragment is never sent on
        prefix: dict[str, str] = {}
        while (match := _PREFIX.match(path)) and match[1] not in prefix:
            prefix[match[1]], path = match[2], path[match.end() :]
        # A base URL that ends in a slash doubles it.
        return cls(prefix, "/" + path.lstrip("/"), query)

    def check(self) -> None:
        if len(self.path) > MAX_PATH:
            raise ProxyError(414, "invalid_path", f"a path must not be longer than {MAX_PATH} characters")
        if _DOT_DOT.search(unquote(self.path)):
            raise ProxyError(400, "invalid_path", "a path must not contain `..`")
        if not ((target := self.path + self.query).isascii() and target.isprintable()):
            raise ProxyError(400, "invalid_path", "a path must be percent-encoded ASCII")

    def team(self, headers: Mapping[str, str]) -> str | None:
        return self.prefix.get("t", headers.get("x-turnstop-team"))

    def ids(self, headers: Mapping[str, str], forced: ExplicitIds) -> ExplicitIds:
        """The URL beats the headers, and the settings beat both."""
        if forced.run:
            return forced
        session = forced.session or _checked("session", self.prefix.get("s"), headers.get("x-turnstop-session"))
        return ExplicitIds(session, _checked("run", self.prefix.get("r"), headers.get("x-turnstop-run")))


def _checked(kind: str, *given: str | None) -> str:
    names = [name for name in given if name is not None]
    for name in names:
        if not ID.fullmatch(name):
            raise ProxyError(400, "invalid_id", f"the {kind} id '{printable(name, 40)}' is malformed: {ID_RULE}")
    return names[0] if names else ""
