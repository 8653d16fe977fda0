"""Non-blocking pipes to and from a command."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator

_CHUNK = 64 * 1024
_MAX_PIPE_BYTES = 16 * _CHUNK


@contextlib.contextmanager
def collecting(feed: Callable[[bytes], None]) -> Iterator[int]:
    """Yield a descriptor whose data goes to `feed`. Reading ends with the block: a child may never close its copy."""
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)

    def read() -> None:
        with contextlib.suppress(BlockingIOError):
            feed(os.read(read_end, _CHUNK))

    loop = asyncio.get_running_loop()
    loop.add_reader(read_end, read)
    try:
        yield write_end
    finally:
        loop.remove_reader(read_end)
        for _ in range(_MAX_PIPE_BYTES // _CHUNK):
            read()
        os.close(read_end)
        os.close(write_end)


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
        """Whether some of the data could not be written because the reader stopped."""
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
