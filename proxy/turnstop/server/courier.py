"""Send a turn with a request for its usage added. Some hosts reject that, and then get the turn again without."""

import contextlib
import re

from aiohttp import ClientError, ClientResponse

from turnstop.apis.document import Document
from turnstop.server.http.client import Body
from turnstop.server.services import Services
from turnstop.server.tab import Tab

_REJECTS_A_FIELD = re.compile(
    rb"stream_options|include_usage|(?:extra|unknown|unrecognized|unexpected|additional) (?:\w+ )?"
    rb"(?:field|input|param|argument|propert|key|name)",
    re.IGNORECASE,
)
_ERROR_BYTES_READ = 1 << 16
_SHY_HOSTS_KEPT = 256


class Courier:
    def __init__(self, services: Services) -> None:
        self._upstream, self._shy = services.upstream, services.shy_of_usage
        self._unasked: bytes | None = None  # the body without our request for usage

    def load(self, tab: Tab, document: Document) -> None:
        body = document.to_bytes()
        if _host(tab) not in self._shy and tab.api.ask_for_usage(document):
            self._unasked, body, tab.asked_for_usage = body, document.to_bytes(), True
        tab.outgoing.body = Body(body)

    async def send(self, tab: Tab) -> tuple[ClientResponse, bytes]:
        """Returns the reply, and as much of it as had to be read."""
        unasked, self._unasked = self._unasked, None
        reply = await self._upstream.send(tab.outgoing, unpack=True)
        if unasked is None or reply.status not in (400, 422):
            return reply, b""
        complaint = await _beginning(reply)
        if reply.status == 400 and not _REJECTS_A_FIELD.search(complaint):
            return reply, complaint
        reply.close()
        tab.outgoing.body, tab.asked_for_usage = Body(unasked), False
        reply = await self._upstream.send(tab.outgoing, unpack=True)
        if reply.ok:
            self._shy[_host(tab)] = None
            if len(self._shy) > _SHY_HOSTS_KEPT:
                del self._shy[next(iter(self._shy))]
        return reply, b""


def _host(tab: Tab) -> tuple[str, str]:
    return tab.outgoing.provider.name, tab.requested_model


async def _beginning(reply: ClientResponse) -> bytes:
    read = b""
    with contextlib.suppress(ClientError):  # whoever reads on meets the same error
        while len(read) < _ERROR_BYTES_READ and (piece := await reply.content.readany()):
            read += piece
    return read
