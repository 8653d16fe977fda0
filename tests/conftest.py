import contextlib
import gc
import os

import pytest
import uvloop
from hypothesis import HealthCheck, settings

from tests.support.provider import Provider
from tests.support.redis import RedisServer
from tests.support.rig import Clock, in_process

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_asyncio_loop_factories():
    """The loop that ships."""
    return {"uvloop": uvloop.new_event_loop}


def pytest_collection_finish():
    """As in `serve`: the collector need not look through the modules again and again."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(autouse=True)
def nothing_of_this_machine(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TURNSTOP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
async def provider():
    async with Provider() as provider:
        yield provider


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    return str(tmp_path / "store.db")


@pytest.fixture(params=["sqlite", "redis"])
def shared_store(request):
    """A store that outlives a proxy, and that several can use at once."""
    store = request.getfixturevalue(request.param)
    return getattr(store, "url", store)


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request):
    store = request.param if request.param == "memory" else request.getfixturevalue(request.param)
    return getattr(store, "url", store)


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
