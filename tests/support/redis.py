"""A real Redis or Valkey server of the test's own, which keeps its data when it is stopped and started."""

import shutil
import socket
import subprocess
import time

import valkey

from tests.support.needs import need

PASSWORD = "store-password-7f3a"
_given_out = set()


def free_port():
    """Never the same one twice, since its taker may not have bound it yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as server:
            if (port := server.getsockname()[1]) not in _given_out:
                _given_out.add(port)
                return port


class RedisServer:
    def __init__(self, folder, options=None, host="127.0.0.1", port=None):
        self._program = shutil.which("valkey-server") or shutil.which("redis-server")
        need(self._program, "valkey-server or redis-server")
        self._folder, self._options = folder, options or {}
        self.host, self.port = host, port or free_port()
        self.url = f"redis://:{PASSWORD}@{host}:{self.port}/0"
        self.client = valkey.Valkey.from_url(self.url)

    def start(self):
        options = {"bind": self.host, "port": self.port, "dir": self._folder, "requirepass": PASSWORD, "save": ""}
        options |= self._options
        words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        self._process = subprocess.Popen([self._program, *words], stdout=subprocess.DEVNULL)
        while self._process.poll() is None:
            try:
                return self.client.ping()
            except valkey.ValkeyError:
                time.sleep(0.01)
        raise RuntimeError("the server did not start")

    def stop(self):
        self.client.shutdown(save=True)
        self._process.wait()

    def send_signal(self, number):
        self._process.send_signal(number)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()
