"""Connections to providers that survive a long silence and a slow reader."""

import socket
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from turnstop.network import trusted

# The values that Anthropic's SDK sets. macOS calls the first option TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}


class Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, ssl=trusted(), socket_factory=keepalive_socket)

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        """While reading is paused, TLS must not read ahead: uvloop drops what it holds when it sees the socket end."""
        connection = await super().connect(*arguments, **options)
        if limit_read_ahead := getattr(connection.transport, "set_read_buffer_limits", None):  # only TLS has it
            limit_read_ahead(high=1, low=0)
        return connection


def keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A model may be silent for many minutes, and a NAT drops a connection that seems idle."""
    family, kind, protocol, *_ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock
