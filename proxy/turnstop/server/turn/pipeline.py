"""A turn up to its forwarding: read, identify, admit, edit. The body lives no longer than this takes."""

import time

from aiohttp import web

from turnstop.apis.base import Api
from turnstop.apis.document import Document
from turnstop.digest import printable
from turnstop.errors import StoreError
from turnstop.events import TOO_LARGE, RefusalEvent
from turnstop.limits.admit import Admitted, Refused, Request
from turnstop.limits.identity.request import RequestSummary, read_hints
from turnstop.limits.identity.resolve import ExplicitIds
from turnstop.model import Usage
from turnstop.server.courier import Courier
from turnstop.server.http.body import read_body
from turnstop.server.http.client import UpstreamRequest
from turnstop.server.http.errors import ProxyError, limit_error, turn_headers, unavailable
from turnstop.server.relay import Relay
from turnstop.server.runtime.reservations import unique_id
from turnstop.server.services import Services
from turnstop.server.tab import Tab


class Turn:
    def __init__(self, services: Services, request: web.BaseRequest, api: Api, outgoing: UpstreamRequest) -> None:
        self._services = services
        self._request = request
        self._api = api
        self._outgoing = outgoing
        self._courier = Courier(services)

    async def serve(self, names: ExplicitIds) -> web.StreamResponse:
        tab, admitted = await self._prepare(names)
        headers = turn_headers(admitted.ticket, admitted.usages) if admitted else {}
        relay = Relay(self._services, self._request, tab, headers)
        if admitted:
            relay.watch(admitted.deadline, admitted.changes)
        return await relay.exchange(self._courier.send)

    async def _prepare(self, names: ExplicitIds) -> tuple[Tab, Admitted | None]:
        settings, api, outgoing = self._services.settings, self._api, self._outgoing
        try:
            body = await read_body(self._request, settings.max_request_bytes)
        except ProxyError as rejection:
            if rejection.status == 413:
                self._services.emit(RefusalEvent(run=names.run_id or None, reason=TOO_LARGE))
            raise
        started = time.monotonic()
        try:
            document = Document(body, api.layout)
            if settings.model:
                outgoing.path = api.pin_model(document, outgoing.path, settings.model)
            summary = RequestSummary(prompt := api.prompt(document, outgoing.path))
        except (ValueError, RecursionError) as error:
            raise _unreadable(error) from None
        if settings.model and prompt.model.removeprefix("models/") != settings.model.removeprefix("models/"):
            raise ProxyError(400, "invalid_path", "the model cannot be pinned in a path that is spelt this way")
        model = printable(prompt.model)
        admitted, waited = await self._admit(names, summary, model)

        # From here on the turn holds something. Nothing waits until the relay has taken over the duty to settle it.
        tab = Tab(self._services, api, outgoing, model, started, prompt.size)
        try:
            if admitted:
                tab.open(admitted.ticket, admitted.limits, admitted.loops)
                for after, note in reversed(admitted.notes):
                    api.add_note(document, after, note)
                if admitted.ticket.last and prompt.has_tools:
                    api.forbid_tools(document)
            self._courier.load(tab, document)
        except (ValueError, RecursionError) as error:
            raise _unreadable(error) from None
        finally:
            if not outgoing.body:
                tab.close("unreachable")
        tab.forwarding(waited)
        return tab, admitted

    async def _admit(self, names: ExplicitIds, summary: RequestSummary, model: str) -> tuple[Admitted | None, float]:
        """None when the store is out of reach in observe mode, which forwards all the same."""
        services, url = self._services, self._outgoing.provider.base
        if not (services.transactions.healthy or services.settings.enforcing):
            return None, 0.0

        def price(usage: Usage) -> int | None:
            return services.prices.cost([usage], (model,), url, services.clock())

        hints = read_hints(self._request.headers)
        try:
            answer, waited = await services.desk.admit(
                Request(unique_id(), services.desk.proxy_id, names, hints, summary, model, price)
            )
        except StoreError:
            if services.settings.enforcing:
                raise unavailable("the store is out of reach, and no turn goes uncounted") from None
            return None, 0.0
        if isinstance(answer, Refused):
            services.emit(RefusalEvent(run=answer.run, session=answer.session, reason=answer.reason))
            raise limit_error(services.settings, self._api, answer.reason, answer.message, answer.run, answer.session)
        return answer, waited


def _unreadable(error: Exception) -> ProxyError:
    cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
    return ProxyError(400, "unreadable", f"the request body is not a JSON object: {cause}")
