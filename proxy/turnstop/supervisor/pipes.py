"""Pipes to and from a command that never make turnstop wait, whoever holds their other end."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator

_CHUNK = 64 * 1024
_LARGEST_PIPE = 16 * _CHUNK


@contextlib.contextmanager
def collecting(feed: Callable[[bytes], None]) -> Iterator[int]:
    """Gives a descriptor to write to. The end of the block ends the reading: a stray child may never close its copy."""
    ours, theirs = os.pipe()
    os.set_blocking(ours, False)

    def read() -> None:
        with contextlib.suppress(BlockingIOError):
            feed(os.read(ours, _CHUNK))

    loop = asyncio.get_running_loop()
    loop.add_reader(ours, read)
    try:
        yield theirs
    finally:
        loop.remove_reader(ours)
        for _ in range(_LARGEST_PIPE // _CHUNK):
            read()
        os.close(ours)
        os.close(theirs)


class Feeder:
    """Writes `data` to `descriptor`'s pipe as fast as it is read, then closes it."""

    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)
        self.descriptor, writing = os.pipe()
        os.set_blocking(writing, False)
        self._pipe = os.fdopen(writing, "wb", buffering=0)
        self._loop = asyncio.get_running_loop()
        self._loop.add_writer(self._pipe, self._write)
        self._write()

    @property
    def broken(self) -> bool:
        """The reader went before it could all be written."""
        return bool(self._rest)

    def close(self) -> None:
        self._finish()
        os.close(self.descriptor)

    def _write(self) -> None:
        self._rest = self._rest[self._pipe.write(self._rest) or 0 :]
        if not self._rest:
            self._finish()

    def _finish(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_writer(self._pipe)
            self._pipe.close()
