"""Keeps a failover from undoing what was confirmed: while the primary has a replica online, a commit waits for it."""

import logging
from typing import Any

from valkey import ResponseError, ValkeyError

from turnstop.stores.base import TIMEOUT_SECONDS

WAIT_SECONDS = TIMEOUT_SECONDS - 1  # so that the server's answer comes before the connection times out
_NO_LONGER_PRIMARY = ("replica", "slave", "UNBLOCKED")


class Replication:
    def __init__(self, client: Any, name: str) -> None:
        self.usable = True
        self._client, self._name = client, name
        self._owed: tuple[str, int] | None = None  # the primary's stream, and the offset that no replica has reached
        try:
            client.info("replication")
            client.wait(0, 1)
        except ResponseError as error:
            self._go_without(error)

    def confirm(self) -> None:
        """Wait until a replica has this connection's last commit. If this raises, the commit may last or be lost."""
        try:
            if self._client.wait(1, round(1000 * WAIT_SECONDS)):
                return
        except ResponseError as error:
            if any(word in str(error) for word in _NO_LONGER_PRIMARY):
                raise
            self._go_without(error)
            return
        info = self._client.info("replication")
        self._owed = info["master_replid"], info["master_repl_offset"]
        raise ValkeyError(f"no replica has confirmed a change within {WAIT_SECONDS:g} s, so it may or may not last")

    def check(self) -> None:
        """While the replicas stay behind, raise at once, so that nothing more is left in doubt and nobody waits."""
        if not self._owed:
            return
        info, (stream, offset) = self._client.info("replication"), self._owed
        online = [each["offset"] for each in info.values() if isinstance(each, dict) and each.get("state") == "online"]
        if info["master_replid"] == stream and max(online, default=offset) < offset:
            raise ValkeyError("its replica is behind, so nothing was changed")
        self._owed = None

    def _go_without(self, error: ResponseError) -> None:
        self.usable = False
        logging.getLogger("turnstop").warning(
            f"turnstop: the store {self._name} rejects WAIT or INFO, so a failover may undo its last changes: {error}"
        )
