"""turnstop in front of llama-server, judged by the server's own counters. Only `make llama` runs this file."""

import asyncio
import subprocess

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.real.serving import proxy_for
from tests.support.agents import loopback_only
from tests.support.needs import ROOT

TOOLS = ROOT / ".tools" / "llama"
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
# Unless it streams, llama-server notices a closed connection only after a second with no other request, even /metrics.
QUIET_SECONDS = 1.5

pytestmark = [
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("api", PATHS),
]


@pytest.fixture
def isolated():
    with loopback_only():
        yield


@pytest.fixture
async def http(isolated):
    async with aiohttp.ClientSession() as session:
        yield session


@pytest.fixture
async def server(http, unused_tcp_port):
    """A fresh server for each test, so that its counters and its prompt cache start empty. It writes up to the cap."""
    command = [TOOLS / "server" / "bin" / "llama-server", "--model", TOOLS / "SmolLM2-135M-Instruct.gguf", "--metrics"]
    options = ["--port", str(unused_tcp_port), "--parallel", "1", "--threads", "1", "--temp", "0", "--ignore-eos"]
    url = f"http://127.0.0.1:{unused_tcp_port}"
    with subprocess.Popen([*command, *options], env={}) as process:
        try:
            while not await is_ready(http, url):
                assert process.poll() is None, "llama-server did not start"
                await asyncio.sleep(0.1)
            yield url
        finally:
            process.kill()


async def is_ready(http, server):
    try:
        async with http.get(f"{server}/health") as reply:
            return reply.ok
    except aiohttp.ClientConnectionError:
        return False


async def counters(http, server):
    async with http.get(f"{server}/metrics") as reply:
        families = text_string_to_metric_families(await reply.text())
    return {sample.name.removeprefix("llamacpp:"): sample.value for family in families for sample in family.samples}


async def prompt_length(http, server):
    async with http.post(f"{server}/apply-template", json={"messages": QUESTION}) as reply:
        prompt = (await reply.json())["prompt"]
    async with http.post(f"{server}/tokenize", json={"content": prompt}) as reply:
        return len((await reply.json())["tokens"])


async def ask(http, proxy, api, stream, cap):
    if api == "responses":
        body = {"input": QUESTION, "max_output_tokens": cap}
    else:
        body = {"messages": QUESTION, "max_tokens": cap}
    body |= {"model": "smollm2", "stream": stream}
    async with http.post(f"{proxy.url}/r/check{PATHS[api]}", json=body) as reply:
        return await reply.text()


async def test_token_counts_equal_the_servers_own(http, server, api, stream):
    async with proxy_for(server, []) as proxy:
        for _ in range(2):  # The second prompt comes from the server's cache.
            assert "Paris" in await ask(http, proxy, api, stream, cap=16)
        await proxy.settled()
        run = await proxy.show_run("check")

    theirs, prompts = await counters(http, server), 2 * await prompt_length(http, server)
    evaluated, generated = theirs["prompt_tokens_total"], theirs["tokens_predicted_total"]
    assert 0 < evaluated < prompts
    assert (run["turns"], run["estimated_turns"]) == (2, 0)
    assert run["tokens"] == {
        "input": evaluated,
        "cache_read": prompts - evaluated,
        "cache_write": 0,
        "output": generated,
        "total": prompts + generated,
    }


async def test_a_deadline_ends_the_generation(http, server, api, stream):
    cap = 8000  # Minutes of work for one thread.
    async with proxy_for(server, [], max_duration=3) as proxy:
        answer = await ask(http, proxy, api, stream, cap)
        assert "turnstop: " in answer
        assert "max_duration" in answer

        async with asyncio.timeout(15):
            while (ended := await counters(http, server))["requests_processing"]:
                await asyncio.sleep(QUIET_SECONDS)
        await asyncio.sleep(1)
        assert 1 < ended["n_decode_total"] == (await counters(http, server))["n_decode_total"] < cap
