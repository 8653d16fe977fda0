"""aiohttp's connections to providers, made cheaper for each chunk, and safe to pause over TLS."""

import asyncio
from functools import partial

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import RawResponseMessage

_FLOOD_CHUNKS = 4  # so many at once show a provider that writes faster than we read
_FLOOD_CHUNK_BYTES = 2048  # larger ones are a download, which a rest would only slow
_REST_SECONDS = 0.001
_UNPACKED_AT_CLOSE_BYTES = 32 << 20  # of the last read; a reply with more than this left is broken off


class _Content(aiohttp.StreamReader):
    """aiohttp keeps the bounds of each HTTP chunk, and takes them out one by one. A relay only wants the bytes.

    What waits here is then limited by its size alone, and not by the number of chunks.
    """

    __slots__ = ()

    def flooded(self) -> bool:
        chunks = len(self._buffer)
        return chunks >= _FLOOD_CHUNKS and self._size < chunks * _FLOOD_CHUNK_BYTES and not self._eof

    def begin_http_chunk_receiving(self) -> None:
        pass

    def end_http_chunk_receiving(self) -> None:
        pass

    def _read_nowait(self, n: int) -> bytes:
        if len(self._buffer) > 1:
            joined = b"".join(self._buffer)
            self._buffer.clear()
            self._buffer.append(joined)
        return super()._read_nowait(n)


class _Handler(ResponseHandler):
    _was_paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if transport.get_extra_info("ssl_object"):
            # uvloop drops what it has yet to decrypt when it reads the end of the socket, so it must not read ahead.
            transport.set_read_buffer_limits(high=1, low=0)  # type: ignore[attr-defined]

    def feed_data(self, data: tuple[RawResponseMessage, aiohttp.StreamReader], size: int = 0) -> None:
        if type(content := data[1]) is aiohttp.StreamReader:
            content.__class__ = _Content  # the parser makes it, and takes no other class
        super().feed_data(data, size)

    def data_received(self, data: bytes) -> None:
        """Chasing a flood costs a wake-up for every few chunks. What has come goes out now; the next read waits."""
        super().data_received(data)
        if isinstance(self._payload, _Content) and self._payload.flooded() and not self._buffer_paused:
            self._pause_reading_for_buffer()
            self._loop.call_later(_REST_SECONDS, self._resume_reading_for_buffer)

    def pause_reading(self) -> None:
        self._was_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp runs its parser again whenever something is taken from a reply. Only a paused parser needs that."""
        if self._was_paused:
            self._was_paused = not resume_parser
            super().resume_reading(resume_parser)

    def connection_lost(self, exc: BaseException | None) -> None:
        """TLS can end while the parser is paused within the last read, and aiohttp would call the reply broken."""
        content = self._payload
        if content and self._was_paused and not content.is_eof():
            content.set_read_chunk_size(_UNPACKED_AT_CLOSE_BYTES // 2)  # it pauses at twice this
            self.resume_reading()
        super().connection_lost(exc)
        if content and not content.is_eof() and not content.exception():
            content.set_exception(aiohttp.ClientPayloadError("too much was left to unpack"))


def connector() -> aiohttp.TCPConnector:
    made = aiohttp.TCPConnector(limit=0)
    made._factory = partial(_Handler, loop=asyncio.get_running_loop())  # type: ignore[assignment]
    return made
