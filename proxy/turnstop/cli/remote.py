"""A client for a running proxy's control API."""

import http.client
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

import click
import orjson

from turnstop.digest import printable
from turnstop.settings import state
from turnstop.settings.schema import Settings
from turnstop.settings.values import ListenAddress

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_TIMEOUT_SECONDS = 15
_MAX_PAGE_SIZE = 1000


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
        connection = http.client.HTTPConnection(*self._address, timeout=_TIMEOUT_SECONDS)
        try:
            connection.connect()
            token = state.admin_token(self._settings, generate=False)
            connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
            reply = connection.getresponse()
            content: dict[str, Any] = orjson.loads(reply.read())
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

    def runs(self, page_size: int = _MAX_PAGE_SIZE, **filters: str | None) -> Iterator[dict[str, Any]]:
        """Newest first, `page_size` at a time."""
        query = {key: value for key, value in filters.items() if value} | {"limit": str(min(page_size, _MAX_PAGE_SIZE))}
        while True:
            page = self.call("GET", f"/runs?{urlencode(query, errors='replace')}")
            yield from page["runs"]
            if not page["next"]:
                return
            query["cursor"] = page["next"]
