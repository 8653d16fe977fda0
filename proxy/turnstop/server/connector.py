"""aiohttp's connections to providers, less one cost that a stream would pay for every chunk."""

import asyncio
from functools import partial

import aiohttp
from aiohttp.client_proto import ResponseHandler


class _Handler(ResponseHandler):
    """aiohttp runs its parser again after each chunk that is taken from a reply. Only a paused parser needs that."""

    _was_paused = False

    def pause_reading(self) -> None:
        self._was_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._was_paused:
            self._was_paused = not resume_parser
            super().resume_reading(resume_parser)


def connector() -> aiohttp.TCPConnector:
    made = aiohttp.TCPConnector(limit=0)
    made._factory = partial(_Handler, loop=asyncio.get_running_loop())  # type: ignore[assignment]
    return made
