"""The two shared stores, each with the faults that it can have."""

import asyncio
import contextlib
import signal
import sqlite3

from tests.chaos.proxies import until
from tests.support.redis import PASSWORD, RedisServer, free_port

OWN_ADDRESSES, SHARED_ADDRESS = ("127.0.0.2", "127.0.0.3"), "127.0.0.4"


class SqliteFile:
    faults = ()

    def __init__(self, folder):
        self.url = str(folder / "store.db")

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def freeze(self, seconds):
        with contextlib.closing(sqlite3.connect(self.url, 60, isolation_level=None, check_same_thread=False)) as file:
            await asyncio.to_thread(file.execute, "BEGIN IMMEDIATE")
            await asyncio.sleep(seconds)


class RedisPair:
    """A primary and its replica. Whichever is the primary also listens on the shared address, which needs Redis 7."""

    faults = ("kill_store", "switch_over", "fail_over", "lag_and_fail_over")

    def __init__(self, folder):
        self._folder, self._stack = folder, contextlib.ExitStack()

    async def __aenter__(self):
        options = {"masterauth": PASSWORD, "appendonly": "yes", "appendfsync": "no", "repl-diskless-sync-delay": 0}
        port, servers = free_port(), []
        with contextlib.ExitStack() as stack:
            for host in OWN_ADDRESSES:
                (folder := self._folder / host).mkdir()
                server = RedisServer(folder, options | {"replica-announce-ip": host}, host, port)
                servers.append(stack.enter_context(server))
            self._primary, self._replica = servers
            self.url = f"redis://:{PASSWORD}@{SHARED_ADDRESS}:{port}/0"
            self._take_address()
            await self._replicate()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        self._stack.close()

    def _take_address(self):
        self._primary.client.config_set("bind", f"{self._primary.host} {SHARED_ADDRESS}")

    async def _replicate(self):
        """Returns once the replica has all that was written before."""
        self._replica.client.replicaof(self._primary.host, self._primary.port)

        def is_copied():
            if self._replica.client.info("persistence")["aof_rewrite_in_progress"]:
                return False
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
        self._take_address()
        await self._replicate()

    async def switch_over(self, _):
        """Loses nothing. The old primary keeps its connections, and answers READONLY on them."""
        self._primary.client.execute_command("FAILOVER")

        def is_done():
            return self._primary.client.info("replication")["master_failover_state"] == "no-failover"

        await until(lambda: asyncio.to_thread(is_done), "the servers to change places")
        self._primary.client.config_set("bind", self._primary.host)
        self._primary, self._replica = self._replica, self._primary
        self._take_address()
        await self._replicate()

    async def fail_over(self, traffic):
        """The primary dies with writes that it took while it had no replica."""
        with traffic.losing_writes():
            await self._replicate()
            self._replica.client.replicaof("NO", "ONE")
            await asyncio.sleep(0.5)
            self._primary.kill()
            self._primary, self._replica = self._replica, self._primary
        self._take_address()
        await asyncio.to_thread(self._replica.start)
        await self._replicate()

    async def lag_and_fail_over(self, _):
        """Loses nothing that was confirmed. The replica is killed too, or it would still read what was sent to it."""
        self._replica.send_signal(signal.SIGSTOP)
        await asyncio.sleep(3)
        self._primary.kill()
        self._replica.kill()
        self._primary, self._replica = self._replica, self._primary
        await asyncio.to_thread(self._primary.start)
        self._take_address()
        await asyncio.to_thread(self._replica.start)
        await self._replicate()
