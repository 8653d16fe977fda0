"""The two shared stores, each with the faults that it can have."""

import asyncio
import contextlib
import signal
import sqlite3

from tests.chaos.proxies import until
from tests.support.redis import PASSWORD, RedisServer


class SqliteFile:
    faults = ()

    def __init__(self, folder):
        self.url = self.direct_url = str(folder / "store.db")

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def freeze(self, seconds):
        with contextlib.closing(sqlite3.connect(self.url, 60, isolation_level=None, check_same_thread=False)) as file:
            await asyncio.to_thread(file.execute, "BEGIN IMMEDIATE")
            await asyncio.sleep(seconds)


class RedisPair:
    """A primary and its replica. One address leads each new connection to whichever is the primary."""

    faults = ("kill_store", "switch_over", "fail_over")

    def __init__(self, folder):
        self._folder, self._stack = folder, contextlib.ExitStack()

    async def __aenter__(self):
        options = {"masterauth": PASSWORD, "appendonly": "yes", "appendfsync": "no", "repl-diskless-sync-delay": 0}
        with contextlib.ExitStack() as stack:
            for name in "ab":
                (self._folder / name).mkdir()
            self._primary, self._replica = (stack.enter_context(RedisServer(self._folder / n, options)) for n in "ab")
            address = await asyncio.start_server(self._connect, "127.0.0.1", 0)
            stack.callback(address.close)
            self.url = f"redis://:{PASSWORD}@127.0.0.1:{address.sockets[0].getsockname()[1]}/0"
            await self._replicate()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        self._stack.close()

    @property
    def direct_url(self):
        return self._primary.url

    async def _connect(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._primary.port)
            await asyncio.gather(_copy(reader, server_writer), _copy(server_reader, writer))

    async def _replicate(self):
        """Returns once the replica has all that was written before."""
        self._replica.client.replicaof("127.0.0.1", self._primary.port)

        def is_copied():
            return self._primary.client.pipeline(transaction=False).incr("mark").wait(1, 500).execute()[1]

        await until(lambda: asyncio.to_thread(is_copied), "the replica to catch up")

    async def freeze(self, seconds):
        self._primary.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        self._primary.send_signal(signal.SIGCONT)

    async def kill_store(self, _):
        self._primary.kill()
        await asyncio.sleep(0.5)
        await asyncio.to_thread(self._primary.start)
        await self._replicate()

    async def switch_over(self, _):
        """Loses nothing. The old primary keeps its connections, and answers READONLY on them."""
        self._primary.client.execute_command("FAILOVER")

        def is_done():
            return self._primary.client.info("replication")["master_failover_state"] == "no-failover"

        await until(lambda: asyncio.to_thread(is_done), "the servers to change places")
        self._primary, self._replica = self._replica, self._primary
        await self._replicate()

    async def fail_over(self, traffic):
        """The primary dies with writes that its replica never got."""
        with traffic.losing_writes():
            await self._replicate()
            self._replica.client.replicaof("NO", "ONE")
            await asyncio.sleep(0.5)
            self._primary.kill()
            self._primary, self._replica = self._replica, self._primary
        await asyncio.to_thread(self._replica.start)
        await self._replicate()


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
