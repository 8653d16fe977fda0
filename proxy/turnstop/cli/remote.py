"""The commands' way to a running proxy's admin listener."""

import http.client
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

import click

from turnstop.digest import printable
from turnstop.settings import state
from turnstop.settings.schema import Settings
from turnstop.settings.values import ListenAddress

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_SECONDS = 15
_LARGEST_PAGE = 1000


class Failure(click.ClickException):
    """Ends the command with status 1."""

    def show(self, file: object = None) -> None:
        click.echo(f"turnstop: {self.message}", err=True)


class NoProxy(Failure):
    pass


def path_of(kind: str, name: str) -> str:
    return f"/{kind}s/{quote(name, safe=':', errors='replace')}"


class Remote:
    def __init__(self, settings: Settings) -> None:
        host, port = settings.admin_listen
        self._address = ListenAddress(_ANY_ADDRESS.get(host, host), port)
        self._settings = settings

    def call(self, method: str, path: str) -> dict[str, Any]:
        # Not urllib, which would hand the token to whatever HTTP_PROXY or a redirect names.
        connection = http.client.HTTPConnection(*self._address, timeout=_SECONDS)
        try:
            connection.connect()
            token = state.admin_token(self._settings, generate=False)
            connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
            reply = connection.getresponse()
            content: dict[str, Any] = json.load(reply)
            if reply.status == 401:
                raise Failure(f"the proxy at {self._address} has another admin_token")
            if reply.status != 200:
                raise Failure(printable(content["error"]["message"], 2000))
        except OSError as error:
            cause = error.strerror or "no answer in time"
            raise NoProxy(f"no proxy answers at {self._address} ({cause}); admin_listen says where to look") from None
        except (http.client.HTTPException, ValueError, KeyError, TypeError):
            raise Failure(f"{self._address} is not turnstop's admin listener; see admin_listen") from None
        finally:
            connection.close()
        return content

    def runs(self, most: int = _LARGEST_PAGE, **filters: str | None) -> Iterator[dict[str, Any]]:
        """Newest first, `most` at a time."""
        query = {key: value for key, value in filters.items() if value} | {"limit": str(min(most, _LARGEST_PAGE))}
        while True:
            page = self.call("GET", f"/runs?{urlencode(query, errors='replace')}")
            yield from page["runs"]
            if not page["next"]:
                return
            query["cursor"] = page["next"]
