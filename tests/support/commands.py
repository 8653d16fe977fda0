"""The `turnstop` command, run in a thread of the test's process."""

import asyncio

from click.testing import CliRunner

from tests.support.redis import free_port
from tests.support.rig import TOKEN
from turnstop.cli.main import main


async def turnstop(rig, *words, **env):
    """With no rig, it looks for the proxy on a port where nothing listens."""
    address = rig.admin_url.removeprefix("http://") if rig else f"127.0.0.1:{free_port()}"
    env = {"TURNSTOP_ADMIN_LISTEN": address, "TURNSTOP_ADMIN_TOKEN": TOKEN} | env
    return await asyncio.to_thread(CliRunner().invoke, main, list(map(str, words)), env=env, catch_exceptions=False)
