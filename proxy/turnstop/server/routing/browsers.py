"""Keep web pages out. Any page can make a browser send a request to loopback, and some can read the answer.

`Origin` gives away a page that posts from elsewhere. `Host` gives away one whose own name was pointed at loopback.
"""

import contextlib
import ipaddress
import socket
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from yarl import URL

from turnstop.digest import printable
from turnstop.server.http.errors import ProxyError
from turnstop.settings import values
from turnstop.settings.schema import Settings

_LOCAL_ENDINGS = (".localhost", ".local", ".internal")
_WEB = ("http://", "https://", "null")  # any page gets the last by making a sandboxed frame


class Browsers:
    def __init__(self, settings: Settings) -> None:
        self._allowed = settings.allow_origins
        page = URL(settings.public_url) if settings.public_url else None
        self._page = values.origin(str(page.origin())) if page else None
        machine = socket.gethostname().lower()
        self._names = {machine, machine.partition(".")[0], page.raw_host if page else machine}
        self._agents_on_loopback = settings.listen.is_loopback
        self._admin_on_loopback = settings.admin_listen.is_loopback

    def check_agents(self, headers: Mapping[str, str], page: str, *, holds_key: bool) -> None:
        """`page` is the admin listener's own origin. Raises ProxyError."""
        if self._agents_on_loopback:
            self._check_host(headers)
        if (origin := headers.get("origin")) is None or origin in (page, self._page) or self._lists(origin):
            return
        if holds_key or _is_foreign(origin):
            raise _refused(origin)

    def check_admin(self, headers: Mapping[str, str]) -> None:
        if self._admin_on_loopback:
            self._check_host(headers)
        if (origin := headers.get("origin")) is None or origin == self._page or self._lists(origin):
            return
        # Behind a reverse proxy that rewrites `Host`, only the browser's own word shows the page's origin.
        own = origin.partition("://")[2] == headers.get("host") or headers.get("sec-fetch-site") == "same-origin"
        if _is_foreign(origin) and not own:
            raise _refused(origin)

    def cors(self, headers: Mapping[str, str]) -> dict[str, str]:
        """What lets a listed origin read the answer. Other origins get whatever the provider grants."""
        if not self._allowed or (origin := headers.get("origin")) is None or not self._lists(origin):
            return {}
        granted = {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "*"}
        if is_preflight(headers):
            granted["Access-Control-Allow-Methods"] = "*"
            granted["Access-Control-Allow-Headers"] = printable(headers.get("access-control-request-headers", ""), 8000)
        return granted

    def _lists(self, origin: str) -> bool:
        listed = any(origin == each or fnmatchcase(origin.lower(), each) for each in self._allowed)
        return listed and origin.isascii() and origin.isprintable()

    def _check_host(self, headers: Mapping[str, str]) -> None:
        if (name := _name_in(headers.get("host", "")[:300])) and name not in self._names:
            raise ProxyError(
                403,
                "unknown_host",
                f"a listener on loopback does not answer to the name '{printable(name, 60)}', which a web page could "
                "have pointed at it. Use its address, or give that name in the setting `public_url`",
            )


def is_preflight(headers: Mapping[str, str]) -> bool:
    return "access-control-request-method" in headers


@lru_cache(maxsize=64)
def _name_in(host: str) -> str:
    """Empty for an address or a local name, since nobody's DNS can lead a browser here by those."""
    name = host.lower()
    name = name[1:].partition("]")[0] if name.startswith("[") else name.partition(":")[0].removesuffix(".")
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(name)
        return ""
    return "" if name == "localhost" or name.endswith(_LOCAL_ENDINGS) else name


def _is_foreign(origin: str) -> bool:
    """A page of the web. A desktop application or an extension has a scheme of its own."""
    try:
        return origin.lower().startswith(_WEB) and not values.is_loopback(URL(origin).host or "")
    except ValueError:
        return True


def _refused(origin: str) -> ProxyError:
    cause = (
        f"requests from the origin '{printable(origin, 80)}' are refused unless the setting `allow_origins` lists it"
    )
    return ProxyError(403, "browser_request", cause)
