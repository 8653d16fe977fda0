import socket

import pytest

from tests.exec.harness import Bench
from tests.support.provider import Provider


@pytest.fixture
def closed_port():
    """Bound, so that no other test can take it, and not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
async def bench(tmp_path):
    async with Provider() as provider:
        bench = Bench(tmp_path, provider)
        yield bench
        for process in bench.started:
            if process.returncode is None:
                process.terminate()
                await process.wait()
