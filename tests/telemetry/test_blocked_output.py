"""`serve` does its work whatever becomes of its output."""

import asyncio
import contextlib
import json
import os
import select
import signal
import sys

import aiohttp
import pytest

from tests.support.provider import Say
from tests.support.redis import free_port
from tests.support.rig import Rig, client, eventually, on_loopback
from turnstop.telemetry.output import QueuedOutput


@pytest.fixture
def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while os.write(writer, bytes(4096)):
            pass
    os.set_blocking(writer, True)
    yield writer
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize("redirection", ["", ">&-", ">&- 2>&-"], ids=["unread", "output closed", "both closed"])
async def test_a_stream_outlasts_a_reload_and_sigterm(provider, tmp_path, full_pipe, redirection):
    async def listening():
        with contextlib.suppress(aiohttp.ClientError):
            return await rig.admin("GET", "/healthz")

    gate, listen, admin = asyncio.Event(), f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    provider.script = lambda seen: Say("Some words.", midway=gate)
    file = tmp_path / "settings.json"
    file.write_text(json.dumps(on_loopback(provider.url, {"listen": listen, "admin_listen": admin})))
    words = ["/bin/sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "turnstop", "serve", "--config"]
    outputs = {"stdout": full_pipe, "stderr": full_pipe}
    process = await asyncio.create_subprocess_exec(*words, file, env={"HOME": str(tmp_path)}, **outputs)
    try:
        async with client() as http, asyncio.timeout(30):
            rig = Rig(http, f"http://{listen}", f"http://{admin}", [])
            await eventually(listening, 30)
            turn = asyncio.create_task(rig.agent(stream=True).turns(1))
            await eventually(lambda: provider.open_streams)
            await rig.control("POST", "/reload")
            process.send_signal(signal.SIGTERM)
            gate.set()
            await turn
            assert await process.wait() == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def test_no_line_is_torn_on_a_pipe_that_was_left_non_blocking():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    line = b"x" * 1_000_000 + b"\n"
    with open(reader, "rb") as lines, QueuedOutput(writer) as output:
        output.write(line)
        select.select([reader], [], [])
        output.write(b"next\n")
        assert len(lines.readline()) == len(line)
    os.close(writer)
