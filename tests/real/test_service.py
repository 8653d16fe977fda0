"""The service that `turnstop setup` starts, as real processes. systemd and launchd are stand-ins."""

import asyncio
import json
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.laptop.support import PROXY, Laptop
from tests.support.agent import Agent
from tests.support.agents import Launch, loopback_only
from tests.support.needs import ROOT, need
from tests.support.provider import Provider, Say
from tests.support.rig import client, eventually
from tests.support.terminal import in_terminal
from turnstop.laptop.keeper import LOG_BYTES
from turnstop.laptop.service import Systemd

# It runs what the unit or the plist says, and nothing else.
MANAGER = """
import json, os, pathlib, plistlib, shlex, subprocess, sys
home, words = pathlib.Path.home(), sys.argv[1:]
print(*words, file=open(home.parent / "calls", "a"))
if "enable" in words:
    lines = [line.partition("=") for line in (home / ".config/systemd/user/turnstop.service").read_text().splitlines()]
    (command,) = [shlex.split(value) for key, _, value in lines if key == "ExecStart"]
    variables = dict(json.loads(value).split("=", 1) for key, _, value in lines if key == "Environment")
elif "bootstrap" in words:
    job = plistlib.loads(pathlib.Path(words[-1]).read_bytes())
    command, variables = job["ProgramArguments"], job["EnvironmentVariables"]
else:
    sys.exit()
subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
"""


@pytest.fixture
def laptop(tmp_path):
    (tmp_path / "a é").mkdir()
    laptop = Laptop(tmp_path / "a é")
    with loopback_only():
        yield laptop
    laptop.end_service()


def proxies(laptop):
    return {child.pid for child in laptop.keeper.children()}


async def answers(http):
    try:
        return (await Agent(http, PROXY, "chat").turn()).status == 200
    except OSError:
        return False


@pytest.mark.parametrize(("manager", "ends"), [("systemctl", "--user disable --now"), ("launchctl", "bootout gui/")])
async def test_a_manager_is_given_a_service_that_works_and_loses_it_again(laptop, manager, ends):
    (laptop.folder / "manager.py").write_text(MANAGER)
    laptop.install(manager, f"exec {sys.executable} -I '{laptop.folder}/manager.py' \"$@\"")
    async with Provider() as provider, client() as http:
        said = await laptop.turnstop("setup", "--yes", "--upstream", provider.url, OPENAI_API_KEY="sk-secret")
        assert ("outlast" in said, await answers(http)) == (False, True)
        assert not any(b"sk-secret" in content for content, _ in laptop.snapshot().values())
        keeper = laptop.keeper
        assert "Nothing to change" in await laptop.turnstop("setup")
        await laptop.turnstop("setup", "--yes", "--max-turns", "0")
        assert (laptop.keeper, await answers(http)) == (keeper, False)  # by a reload
        await laptop.turnstop("setup", "--undo")
    assert ends in (laptop.folder / "calls").read_text().splitlines()[-1]
    assert (laptop.snapshot(), [each.name for each in laptop.home.iterdir()]) == ({}, [".local"])
    assert "Nothing to undo" in await laptop.turnstop("setup", "--undo")


def test_the_unit_passes_systemds_own_check(laptop):
    need(shutil.which("systemd-analyze"), "systemd-analyze")
    variables = {"XDG_CONFIG_HOME": str(laptop.home), "HTTPS_PROXY": 'http://a:100%"$x\\@b.example'}
    (change,) = Systemd(laptop.home / '5% "$A".yaml', laptop.state, variables).changes()
    unit = laptop.write("turnstop.service", change.value)
    words = [shutil.which("systemd-analyze"), "verify", "--user", "--man=no", unit]
    alone = {"HOME": laptop.home, "XDG_RUNTIME_DIR": laptop.work}
    done = subprocess.run(words, env=alone, capture_output=True, text=True)
    ours = [line for line in done.stderr.splitlines() if "turnstop.service" in line]  # it reads other units too
    assert (done.returncode, done.stdout, ours) == (0, "", [])


async def test_it_comes_back_after_a_crash_and_after_an_upgrade_that_cuts_no_turn(laptop):
    shutil.copytree(ROOT / "proxy/turnstop", package := laptop.folder / "site/turnstop")
    laptop.variables["PYTHONPATH"] = str(package.parent)
    async with Provider() as provider, client() as http:
        assert "will not outlast a restart" in await laptop.turnstop("setup", "--yes", "--upstream", provider.url)
        (crashed,) = proxies(laptop)
        psutil.Process(crashed).send_signal(signal.SIGKILL)
        await eventually(lambda: proxies(laptop) - {crashed}, 30)
        await eventually(lambda: answers(http), 30)

        old, gate = proxies(laptop), asyncio.Event()
        provider.script = lambda seen: Say("Some words.", midway=gate)
        turn = asyncio.create_task(Agent(http, PROXY, "chat", stream=True).turn())
        await eventually(lambda: provider.open_streams)
        (package / "__init__.py").write_text('__version__ = "9.9"\n')
        await asyncio.sleep(5)  # in which nothing may happen
        assert "letting turns" not in (laptop.state / "service.log").read_text()
        gate.set()
        assert (await turn).status == 200
        await eventually(lambda: proxies(laptop) - old, 30)
        await eventually(lambda: answers(http), 30)
        assert "(version 9.9)" in await laptop.turnstop("status")


async def test_the_log_is_bounded(laptop):
    laptop.write("site/turnstop/__init__.py", "")
    laptop.write(
        "site/turnstop/__main__.py", f"print('x' * {4 * LOG_BYTES}, 'end', flush=True); import time; time.sleep(60)"
    )
    keeper = [sys.executable, "-P", ROOT / "proxy/turnstop/laptop/keeper.py", "none", laptop.state]
    with subprocess.Popen(keeper, env={"PYTHONPATH": laptop.home / "site"}) as process:
        try:
            await eventually(
                lambda: (log := laptop.state / "service.log").exists() and log.read_text().endswith("end\n")
            )
        finally:
            process.terminate()
    assert LOG_BYTES / 2 < sum(file.stat().st_size for file in laptop.state.glob("service.log*")) <= 2 * LOG_BYTES


async def test_if_the_proxy_does_not_come_up_no_agent_is_changed(laptop):
    laptop.write(".claude/settings.json", "{}")
    before = laptop.snapshot()
    said = await laptop.turnstop("setup", "--yes", "--store", "/proc/none/store.db", status=1)
    assert ("/proc/none" in said.partition("did not come up")[2], laptop.snapshot()) == (True, before)
    assert "Nothing to undo" in await laptop.turnstop("setup", "--undo")


async def test_a_file_that_cannot_be_read_is_named_and_the_rest_goes_on(laptop):
    broken, claude = laptop.write(".codex/config.toml", "a = ["), laptop.write(".claude/settings.json", "{}")
    async with Provider() as provider:
        assert str(broken) in await laptop.turnstop("setup", "--yes", "--upstream", provider.url, status=1)
    edited = claude.read_text()
    assert (broken.read_text(), json.loads(edited)["env"]["ANTHROPIC_BASE_URL"]) == (
        "a = [",
        PROXY,
    )
    claude.write_text(edited + "}")
    assert str(claude) in await laptop.turnstop("setup", "--undo", status=1)
    claude.write_text(edited)
    await laptop.turnstop("setup", "--undo")
    assert claude.read_text() == "{}"


async def test_a_person_is_asked_first_and_then_for_a_daily_budget(laptop):
    async with Provider() as provider:
        words = [sys.executable, "-m", "turnstop", "setup", "--upstream", provider.url]
        async with in_terminal(Launch(words, laptop.environment, laptop.work)) as terminal:
            await terminal.shows("Go ahead?")
            terminal.press("y\r")
            await terminal.shows("US dollars a day")
            terminal.press("plenty\r")
            await terminal.shows("US dollars a day", times=2)
            assert laptop.snapshot() == {}
            terminal.press("12.50\r")
            await terminal.shows("The proxy runs at")
            assert "of $12.50" in await laptop.turnstop("status")
