import contextlib
import gc

import pytest

from tests.support.rig import Clock, in_process


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def start(provider, clock, caplog, monkeypatch):
    """Starts a proxy in front of `provider`. A traceback in any log fails the test."""
    monkeypatch.setenv("no_proxy", "*")
    async with contextlib.AsyncExitStack() as stack:
        yield lambda **settings: stack.enter_async_context(in_process(provider.url, clock, **settings))
    gc.collect(1)
    records = caplog.get_records("call") + caplog.records
    assert [record.exc_text or record.message for record in records if record.levelname == "ERROR"] == []


@pytest.fixture
async def behind(start, aiohttp_raw_server):
    """Starts a proxy in front of a bare handler, for replies that the scripted provider cannot give."""

    async def start_behind(handler, host="127.0.0.1", **settings):
        server = await aiohttp_raw_server(handler)
        return await start(upstream=f"http://{host}:{server.port}", **settings)

    return start_behind
