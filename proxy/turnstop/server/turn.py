"""A turn up to its forwarding: read, identify, admit, edit. The body lives no longer than this takes."""

import contextlib
import re
import time

from aiohttp import ClientError, ClientResponse, web

from turnstop.apis.base import Api
from turnstop.apis.document import Document
from turnstop.digest import printable
from turnstop.errors import StoreError
from turnstop.events import TOO_LARGE, RefusalEvent
from turnstop.facts import Usage
from turnstop.limits.admission import Admitted, Refused, Request
from turnstop.limits.identity import Names
from turnstop.limits.reading import Reading, read_marks
from turnstop.server.body import read_body
from turnstop.server.desk import unique_id
from turnstop.server.relay import Relay
from turnstop.server.replies import Rejection, refusal, turn_headers, unavailable
from turnstop.server.services import Services
from turnstop.server.tab import Tab
from turnstop.server.upstream import Body, Outgoing

_REJECTS_A_FIELD = re.compile(
    rb"stream_options|include_usage|(?:extra|unknown|unrecognized|unexpected|additional) (?:\w+ )?"
    rb"(?:field|input|param|argument|propert|key|name)",
    re.IGNORECASE,
)
_ERROR_BYTES_READ = 1 << 16
_SHY_HOSTS_KEPT = 256


class Turn:
    def __init__(self, services: Services, request: web.BaseRequest, api: Api, outgoing: Outgoing) -> None:
        self._services = services
        self._request = request
        self._api = api
        self._outgoing = outgoing
        self._unasked: bytes | None = None  # the body without our request for usage

    async def serve(self, names: Names) -> web.StreamResponse:
        tab, admitted = await self._prepare(names)
        headers = turn_headers(admitted.ticket, admitted.gauges) if admitted else {}
        relay = Relay(self._services, self._request, tab, headers)
        if admitted:
            relay.watch(admitted.deadline, admitted.changes)
        return await relay.exchange(self._send)

    async def _prepare(self, names: Names) -> tuple[Tab, Admitted | None]:
        settings, api, outgoing = self._services.settings, self._api, self._outgoing
        try:
            body = await read_body(self._request, settings.max_request_bytes)
        except Rejection as rejection:
            if rejection.status == 413:
                self._services.emit(RefusalEvent(run=names.run_id or None, reason=TOO_LARGE))
            raise
        started = time.monotonic()
        try:
            document = Document(body, api.layout)
            if settings.model:
                outgoing.path = api.pin_model(document, outgoing.path, settings.model)
            reading = Reading(prompt := api.prompt(document, outgoing.path))
        except (ValueError, RecursionError) as error:
            raise _unreadable(error) from None
        if settings.model and prompt.model.removeprefix("models/") != settings.model.removeprefix("models/"):
            raise Rejection(400, "invalid_path", "the model cannot be pinned in a path that is spelt this way")
        model = printable(prompt.model)
        admitted, waited = await self._admit(names, reading, model)

        # From here on the turn holds something. Nothing waits until the relay has taken over the duty to settle it.
        tab = Tab(self._services, api, outgoing, model, started, prompt.size)
        if admitted:
            tab.open(admitted.ticket, admitted.limits, admitted.loops)
        try:
            outgoing.body = Body(self._edited(document, tab, admitted, prompt.has_tools))
        except (ValueError, RecursionError) as error:
            raise _unreadable(error) from None
        finally:
            if not outgoing.body:
                tab.close("unreachable")
        tab.forwarding(waited)
        return tab, admitted

    def _edited(self, document: Document, tab: Tab, admitted: Admitted | None, has_tools: bool) -> bytes:
        if admitted:
            for after, note in reversed(admitted.notes):
                self._api.add_note(document, after, note)
            if admitted.ticket.last and has_tools:
                self._api.forbid_tools(document)
        body, host = document.to_bytes(), (self._outgoing.provider.name, tab.requested_model)
        if host in self._services.shy_of_usage or not self._api.ask_for_usage(document):
            return body
        self._unasked, tab.asked_for_usage = body, True
        return document.to_bytes()

    async def _admit(self, names: Names, reading: Reading, model: str) -> tuple[Admitted | None, float]:
        """None when the store is out of reach in observe mode, which forwards all the same."""
        services, url = self._services, self._outgoing.provider.base
        if not (services.ledger.healthy or services.settings.enforcing):
            return None, 0.0

        def price(usage: Usage) -> int | None:
            return services.prices.cost([usage], (model,), url, services.clock())

        marks = read_marks(self._request.headers)
        try:
            answer, waited = await services.desk.admit(
                Request(unique_id(), services.desk.proxy_id, names, marks, reading, model, price)
            )
        except StoreError:
            if services.settings.enforcing:
                raise unavailable("the store is out of reach, and no turn goes uncounted") from None
            return None, 0.0
        if isinstance(answer, Refused):
            services.emit(RefusalEvent(run=answer.run, session=answer.session, reason=answer.reason))
            raise refusal(services.settings, self._api, answer.reason, answer.message, answer.run, answer.session)
        return answer, waited

    async def _send(self, tab: Tab) -> tuple[ClientResponse, bytes]:
        """Returns the reply, and as much of it as had to be read."""
        upstream, outgoing = self._services.upstream, self._outgoing
        unasked, self._unasked = self._unasked, None
        reply = await upstream.send(outgoing, unpack=True)
        if unasked is None or reply.status not in (400, 422):
            return reply, b""
        complaint = await _beginning(reply)
        if reply.status == 400 and not _REJECTS_A_FIELD.search(complaint):
            return reply, complaint
        reply.close()
        outgoing.body, tab.asked_for_usage = Body(unasked), False
        reply = await upstream.send(outgoing, unpack=True)
        if reply.ok:
            shy = self._services.shy_of_usage
            shy[outgoing.provider.name, tab.requested_model] = None
            if len(shy) > _SHY_HOSTS_KEPT:
                del shy[next(iter(shy))]
        return reply, b""


def _unreadable(error: Exception) -> Rejection:
    cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
    return Rejection(400, "unreadable", f"the request body is not a JSON object: {cause}")


async def _beginning(reply: ClientResponse) -> bytes:
    read = b""
    with contextlib.suppress(ClientError):  # whoever reads on meets the same error
        while len(read) < _ERROR_BYTES_READ and (piece := await reply.content.readany()):
            read += piece
    return read
