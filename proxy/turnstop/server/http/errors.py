"""The errors that turnstop gives by itself, each in the shape of the API that was asked."""

from collections.abc import Mapping

import orjson
from aiohttp import web

from turnstop import clients
from turnstop.apis.base import Api
from turnstop.errors import RuleError, StoreError
from turnstop.limits.messages import without_numbers
from turnstop.server.http.headers import id_headers
from turnstop.settings.schema import Settings


class ProxyError(Exception):
    """A request that gets an error from turnstop. `code` is for programs and `message` for people."""

    def __init__(self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        self.status, self.code = status, code
        self.message = "turnstop: " + message.removeprefix("turnstop: ")
        self.headers = {"x-should-retry": "true" if status >= 500 else "false", **(headers or {})}

    def response(self, api: Api) -> web.Response:
        body = orjson.dumps(api.error(self.status, self.code, self.message.encode(errors="replace").decode()))
        return web.Response(status=self.status, body=body, headers=self.headers, content_type="application/json")


def limit_error(
    settings: Settings,
    api: Api,
    reason: str,
    message: str,
    run: str = "",
    session: str = "",
    client: str = "",
    budget: str = "",
) -> ProxyError:
    """A refusal, with the status and the wording that make this client show it and stop."""
    known = clients.BY_NAME.get(client) or clients.Client(client)
    headers = {"x-should-retry": "false", "retry-after-ms": "0"} | reason_headers(reason, run, session, budget)
    status = settings.refusal_status or known.refusal_status or api.refusal_status
    return ProxyError(status, reason, without_numbers(message, known.retried_numbers), headers)


def reason_headers(reason: str, run: str, session: str, budget: str) -> dict[str, str]:
    return {
        "x-turnstop-reason": reason,
        **id_headers(run, session),
        **({"x-turnstop-budget": budget} if budget else {}),
    }


def unavailable(cause: str) -> ProxyError:
    return ProxyError(503, "unavailable", f"{cause}; try again", {"retry-after": "1"})


def uncounted(error: StoreError, so: str) -> ProxyError:
    """For a request that is not sent on, since the transaction that would count it failed."""
    if isinstance(error, RuleError):
        return ProxyError(500, "internal", f"{error}, and {so}")
    return unavailable(f"the store is out of reach, and {so}")


def shutting_down() -> ProxyError:
    return unavailable("the proxy is shutting down")


def unreadable(error: Exception) -> ProxyError:
    cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
    return ProxyError(400, "unreadable", f"the request body is not a JSON object: {cause}")
