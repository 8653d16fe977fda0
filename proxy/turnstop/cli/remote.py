"""A client for a running proxy's control API."""

import contextlib
import http.client
from collections.abc import Iterator, Mapping
from urllib.parse import quote, urlencode

import orjson

from turnstop.cli.api import Api, Rejected
from turnstop.cli.output import Failure
from turnstop.digest import printable
from turnstop.limits.access.keys import PREFIX
from turnstop.limits.views import View
from turnstop.settings import state
from turnstop.settings.schema import Settings
from turnstop.settings.values import ListenAddress

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_TIMEOUT_SECONDS = 15


class NoProxy(Failure):
    pass


class ConnectionRefused(NoProxy):
    """Nothing listens there. A proxy that is merely slow or out of reach may well have another store."""


class Remote(Api):
    def __init__(self, settings: Settings, timeout: float = _TIMEOUT_SECONDS) -> None:
        host, port = settings.admin_listen
        self.address = ListenAddress(_ANY_ADDRESS.get(host, host), port)
        self._settings, self._timeout = settings, timeout

    def check(self) -> None:
        with self._connection():
            pass

    def call(self, method: str, path: str, name: str = "", query: Mapping[str, str] = {}, body: bytes = b"") -> View:
        path = path.format(id=quote(name, safe=":", errors="replace"))
        with self._connection() as connection:
            token = state.admin_token(self._settings, generate=False)
            headers = {"Authorization": f"Bearer {token}"}
            target = f"{path}?{urlencode(query, errors='replace')}" if query else path
            connection.request(method, target, body or None, headers)
            reply = connection.getresponse()
            content: View = orjson.loads(reply.read())
            if reply.status == 401 and not token.startswith(PREFIX):
                raise Failure(f"the proxy at {self.address} has another admin_token")
            if reply.status != 200:
                failure = Rejected if reply.status in (400, 404) else Failure
                raise failure(printable(content["error"]["message"], 2000))
        return content

    @contextlib.contextmanager
    def _connection(self) -> Iterator[http.client.HTTPConnection]:
        # Not urllib, which would hand the token to whatever HTTP_PROXY or a redirect names.
        connection = http.client.HTTPConnection(*self.address, timeout=self._timeout)
        try:
            connection.connect()
            yield connection
        except OSError as error:
            failure = ConnectionRefused if isinstance(error, ConnectionRefusedError) else NoProxy
            cause = error.strerror or "no answer in time"
            raise failure(f"no proxy answers at {self.address} ({cause}); admin_listen says where to look") from None
        except (http.client.HTTPException, ValueError, KeyError, TypeError):
            raise Failure(f"{self.address} is not turnstop's admin listener; see admin_listen") from None
        finally:
            connection.close()
