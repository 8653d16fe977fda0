"""A running proxy as tests see it, whether it lives in the test's process or in one of its own."""

import asyncio
import contextlib
import itertools
import json
import re
import sys
import time

import aiohttp
import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.agent import Agent, send
from tests.support.provider import ALL_APIS, APIS, Say
from turnstop.server.app import App
from turnstop.settings.load import load_settings
from turnstop.settings.schema import PUBLIC_URLS

TOKEN = "admin-token-for-tests"
every_api = pytest.mark.parametrize("api", APIS)
all_apis = pytest.mark.parametrize("api", ALL_APIS)  # with Bedrock's, Ollama's and Interactions
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def busy(**fields):
    """A script whose every reply makes a call that has not been made before."""
    numbers = itertools.count()
    return lambda seen: Say(calls=[("ls", {"page": next(numbers)})], **fields)


def stuck(**fields):
    return lambda seen: Say(calls=[("ls", {"path": "same-place"})], **fields)


def in_order(*replies):
    remaining = iter(replies)
    return lambda seen: next(remaining)


async def eventually(condition, seconds=10):
    async with asyncio.timeout(seconds):
        while not (await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(0.01)


def client():
    timeout = aiohttp.ClientTimeout(total=None)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), timeout=timeout
    )


class Clock:
    """Real time, plus what a test has skipped."""

    def __init__(self, start=None):
        self._ahead = start - time.time() if start else 0

    def __call__(self):
        return time.time() + self._ahead

    def skip(self, seconds):
        self._ahead += seconds


class Rig:
    def __init__(self, http, url, admin_url, events):
        self.http, self.url, self.admin_url, self.events = http, url, admin_url, events

    def agent(self, api="chat", at="", **options):
        return Agent(self.http, self.url + at, api, **options)

    async def send(self, path, method="POST", **options):
        return await send(self.http, method, self.url + path, **options)

    async def admin(self, method, path, token=TOKEN, **options):
        return await send(
            self.http, method, self.admin_url + path, headers={"Authorization": f"Bearer {token}"}, **options
        )

    async def control(self, method, path, **options):
        answer = await self.admin(method, path, **options)
        assert answer.status == 200, answer.body
        return json.loads(answer.body)

    async def run(self, run_id):
        return await self.control("GET", f"/runs/{run_id}")

    async def runs(self):
        return (await self.control("GET", "/runs?limit=1000"))["runs"][::-1]

    async def samples(self):
        text = (await self.admin("GET", "/metrics")).body.decode()
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    async def metric(self, name, **labels):
        found = [
            s.value for s in await self.samples() if s.name == f"turnstop_{name}" and labels.items() <= s.labels.items()
        ]
        assert found, f"no series of {name} has {labels}"
        return sum(found)

    async def catch_up(self):
        """Returns once the proxy has read what was sent to it: each round trip takes its event loop a few passes."""
        for _ in range(5):
            assert (await self.admin("GET", "/healthz")).status == 200

    def logged(self, kind):
        return [event for event in self.events if event["event"] == kind]


def on_loopback(provider_url, settings):
    """Settings under which no request can reach a default provider URL."""
    providers = {name: {"url": provider_url} for name in PUBLIC_URLS} | settings.get("providers", {})
    fixed = {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0", "admin_token": TOKEN, "store": "memory"}
    return fixed | ({} if "providers" in settings else {"upstream": provider_url}) | settings | {"providers": providers}


@contextlib.asynccontextmanager
async def in_process(provider_url, clock=time.time, sinks=(), **settings):
    """`sinks` get each event as a dict, before the rig's own log does."""
    events = []
    sink = [lambda event, take=take: take(msgspec.to_builtins(event)) for take in (*sinks, events.append)]
    proxy = App(load_settings(on_loopback(provider_url, settings)), sink, clock=clock)
    proxy.drain_seconds = 0
    async with proxy, client() as http:
        rig = Rig(http, proxy.url, proxy.admin_url, events)
        rig.proxy = proxy
        yield rig


async def command(home, *words, env=None):
    """`turnstop WORDS`, with an empty environment."""
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE, "stdin": asyncio.subprocess.DEVNULL}
    words = [sys.executable, "-m", "turnstop", *map(str, words)]
    return await asyncio.create_subprocess_exec(*words, env={"HOME": str(home), **(env or {})}, **pipes)


@contextlib.asynccontextmanager
async def as_process(provider_url, home, env=None, **settings):
    """`turnstop serve`. A setting given as None is left to its default."""
    file = home / f"settings-{time.time_ns()}.json"
    file.write_text(json.dumps({k: v for k, v in on_loopback(provider_url, settings).items() if v is not None}))
    process, events = await command(home, "serve", "--config", file, env=env), []

    async def read_log():
        async for line in process.stdout:
            events.append(json.loads(line))

    reading = asyncio.create_task(read_log())
    try:
        greeting = (await process.stderr.readline()).decode()
        assert "listening on" in greeting, greeting + (await process.stderr.read()).decode()
        async with client() as http:
            rig = Rig(http, *re.findall(r"http://[\d.:]+", greeting), events)
            rig.process, rig.log_read = process, reading
            yield rig
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        await reading
