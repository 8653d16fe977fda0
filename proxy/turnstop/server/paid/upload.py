"""A multipart body. It is read until its model is known, and the rest goes to the provider as it comes."""

import contextlib
import time
from collections.abc import AsyncIterator
from tempfile import SpooledTemporaryFile

from aiohttp import web

from turnstop.apis.paid.form import Form
from turnstop.apis.paid.request import Given
from turnstop.server.http.body import send_100_continue
from turnstop.server.http.errors import ProxyError
from turnstop.server.upstream import UpstreamRequest

_IN_MEMORY_BYTES = 1 << 20  # a file that comes before the model waits on disk
_MAX_WAITING_BYTES = 1 << 30
_PIECE_BYTES = 1 << 16


class Upload:
    def __init__(self, request: web.BaseRequest, boundary: bytes) -> None:
        self._request, self._form = request, Form(boundary)
        self._start = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 (`close` ends it)
        self._ended = False

    @property
    def given(self) -> Given:
        """All that has been seen so far."""
        form, length = self._form, self._request.content_length
        return Given(form.fields, form.files, length or form.size, form.file_start, not (length or self._ended))

    async def read_start(self) -> None:
        """Some clients put the file first."""
        await send_100_continue(self._request)
        form = self._form
        with contextlib.suppress(OSError):  # no folder can be written, so the call is judged by what is known
            while not (self._ended or (form.files and "model" in form.fields)):
                self._start.write(await self._next())
                if form.size > _MAX_WAITING_BYTES:
                    raise ProxyError(413, "request_too_large", "the upload is larger than 1 GiB")

    async def _next(self) -> bytes:
        try:
            piece = await self._request.content.readany()
        except (web.RequestPayloadError, ConnectionError):
            raise ProxyError(400, "unreadable", "the request body broke off, or its chunks are malformed") from None
        self._form.feed(piece)
        if self._request.content.at_eof():
            self._form.feed(b"")
            self._ended = True
        return piece

    def give_to(self, upstream: UpstreamRequest) -> None:
        self._start.seek(0)
        given = self.given
        if not given.open_ended and given.size == self._form.size <= _IN_MEMORY_BYTES:  # so that it can be sent again
            upstream.body = self._start.read()
            return
        upstream.upload = self._pieces(upstream)
        if not given.open_ended:
            upstream.headers["Content-Length"] = str(given.size)

    async def _pieces(self, upstream: UpstreamRequest) -> AsyncIterator[bytes]:
        admitted = self._form.fields.get("model")
        while piece := self._start.read(_PIECE_BYTES):
            yield piece
        while not self._ended:
            piece = await self._next()
            if admitted and self._form.fields.get("model") != admitted:  # the provider must not get all of it
                raise ProxyError(400, "unreadable", "the form names two models")
            yield piece
        upstream.sent, upstream.sent_at = True, time.monotonic()

    def close(self) -> None:
        self._start.close()
