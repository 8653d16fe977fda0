"""The base URL that sends an agent through the proxy to wherever it went before."""

import itertools
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from turnstop.digest import printable
from turnstop.errors import SetupError
from turnstop.laptop.formats import UnreadableError
from turnstop.server.routing.providers import Provider
from turnstop.settings import values
from turnstop.settings.schema import PUBLIC_URLS, Settings

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_ORIGIN = re.compile(r"http://[^/]+")


def is_base_url(given: object) -> bool:
    try:
        Provider.at("", values.url(given))
    except (ValueError, SetupError):
        return False
    return True


class Addresses:
    def __init__(self, settings: Settings, written: Iterable[object] = ()) -> None:
        """`written` is the values that setup has put in files. They name the proxy's earlier addresses, if it moved."""
        host, port = settings.listen
        self.host = _ANY_ADDRESS.get(host, host)
        self.proxy = f"http://{values.ListenAddress(self.host, port)}"
        self.new_providers: dict[str, str] = {}
        self._providers = {name: provider.url for name, provider in settings.providers.items()}
        self.paying = {  # the providers whose key or signature is the proxy's own
            name for name, each in settings.providers.items() if each.api_key_env or each.api_key_file or each.sign
        }
        earlier = (_ORIGIN.match(value) for value in written if isinstance(value, str))
        self._ours = {self.proxy, f"http://localhost:{port}", *(origin[0] for origin in earlier if origin)}

    def own_path(self, url: object) -> str | None:
        """What follows the proxy's address, or None if the URL is not the proxy's."""
        origin = isinstance(url, str) and _ORIGIN.match(url)
        return str(url).removeprefix(origin[0]) if origin and origin[0] in self._ours else None

    def instead_of(self, url: object, usual_path: str = "", usual: str | None = None, name: str = "") -> str:
        """With no URL, or the public one of the provider `usual`, the proxy chooses by the request.

        A new provider is called `name`, or else after its host.
        """
        if (path := self.own_path(url)) is not None:
            return self.proxy + path
        if not url or (usual and str(url).rstrip("/") == PUBLIC_URLS[usual].removesuffix(usual_path) + usual_path):
            return self.proxy + usual_path
        return f"{self.proxy}/p/{self._name_for(url, name)}"

    def _name_for(self, given: object, stem: str) -> str:
        if not is_base_url(given):
            shown = printable(values.without_secrets(str(given)))
            raise UnreadableError(f"its base URL {shown} is not one that a provider can have")
        url = values.url(given)
        known = self._providers | self.new_providers
        if name := next((name for name in known if known[name] == url and name not in self.paying), None):
            return name
        stem = stem or re.sub(r"[^a-z0-9]+", "-", urlsplit(url).netloc.rpartition("@")[2].lower()).strip("-")[:50]
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        self.new_providers[name := next(name for name in names if name not in known)] = url
        return name
