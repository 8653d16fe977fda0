"""`turnstop exec` typed into an interactive shell, on a real pseudo-terminal."""

import contextlib
import os
import pty
import shlex
import shutil
import subprocess
import sys
import termios

import pytest

from tests.exec.harness import CHILDREN, EXEC, FIX, FIXED, until
from tests.support.needs import need

LOGIN = "import os; os.login_tty(0); os.execlp('bash', 'bash', '--norc', '--noediting', '-i')"
ASK = 'echo "name?"; read name; echo "hello $name"'


class Screen:
    def __init__(self, keys):
        self.keys, self._unread = keys, b""

    def type(self, text):
        os.write(self.keys, text.encode())

    def exec(self, *words, then=""):
        self.type(f"{shlex.join([*EXEC, '--report', 'report.json', *words])} {then}\n")

    async def shows(self, text):
        def seen():
            with contextlib.suppress(BlockingIOError):
                self._unread += os.read(self.keys, 65536)
            return text.encode() in self._unread

        await until(seen)
        self._unread = self._unread.partition(text.encode())[2]

    async def status(self, number):
        await self.shows("ready> ")
        self.type("echo status=$?\n")
        await self.shows(f"status={number}\r")


@pytest.fixture
async def screen(bench):
    need(shutil.which("bash"), "bash")
    keys, line = pty.openpty()
    os.set_blocking(keys, False)
    env = bench.env | {"PS1": "ready> "}
    shell = subprocess.Popen([sys.executable, "-c", LOGIN], stdin=line, cwd=bench.folder, env=env)
    os.close(line)
    screen = Screen(keys)
    await screen.shows("ready> ")
    yield screen
    os.close(keys)
    shell.wait(30)


@pytest.mark.parametrize("then", ["", "| cat"])
async def test_each_invocation_reads_the_terminal(bench, screen, then):
    name, _ = bench.agent(f"{ASK}; kill -KILL $$", ASK)
    screen.exec("--", name, then=then)
    for answer in "Ada", "Bo":
        await screen.shows("name?")
        screen.type(f"{answer}\n")
        await screen.shows(f"hello {answer}")
    await screen.status(0)


@pytest.mark.parametrize("reaction", ["", "trap '' INT;", "trap 'exit 0' INT;"])
async def test_ctrl_c_ends_it_whatever_the_agent_makes_of_it(bench, screen, reaction):
    name, _ = bench.agent(f"{reaction}{CHILDREN}{ASK}")
    screen.exec("--", name)
    await screen.shows("name?")
    screen.type("\x03")
    await screen.status(130)
    assert (bench.report()["outcome"], len(bench.prompts())) == ("stopped", 1)
    assert bench.survivors() == []


async def test_ctrl_z_suspends_the_agent_and_fg_resumes_it(bench, screen):
    screen.exec("--", bench.agent(ASK)[0])
    await screen.shows("name?")
    screen.type("\x1a")
    await screen.shows("Stopped")
    await screen.shows("ready> ")
    screen.type("fg\nAda\n")
    await screen.shows("hello Ada")
    await screen.status(0)


async def test_an_agent_that_is_killed_leaves_the_terminal_as_it_was(bench, screen):
    before = termios.tcgetattr(screen.keys)
    name, _ = bench.agent("stty raw -echo && touch raw; kill -KILL $$")
    screen.exec("--transient-retries", "0", "--", name)
    await screen.status(4)
    assert (bench.folder / "raw").exists()
    assert termios.tcgetattr(screen.keys) == before


@pytest.mark.parametrize(
    ("script", "flags", "status"),
    [
        # As a real program does, it restores the terminal when it is told to end.
        ("trap 'stty sane; exit 0' TERM; stty raw; sleep 300 & wait", ("--timeout", "2s"), 3),
        ("stty raw; sleep 1; stty sane", FIXED, 1),
        ("stty raw; kill -KILL $$", (), 4),
    ],
)
async def test_an_agent_that_used_raw_mode_is_never_started_again(bench, screen, script, flags, status):
    screen.exec(*flags, "--", bench.agent(script)[0], then="2> errors")
    await screen.status(status)
    assert len(bench.prompts()) == 1
    assert "--interactive" in bench.read("errors").splitlines()[-1] and "WARNING" not in bench.read("errors")


@pytest.mark.parametrize(("mode", "words"), [("-echo", ["{prompt}"]), ("raw", ["-p", "{prompt}"])])
async def test_a_password_prompt_or_a_headless_agent_is_still_repaired(bench, screen, mode, words):
    screen.exec("--task", "Fix it", *FIXED, "--", bench.agent(f"stty {mode}", FIX)[0], *words, then="2> errors")
    await screen.status(0)
    assert "--interactive" not in bench.read("errors")


@pytest.mark.parametrize(("reaction", "status"), [("trap 'echo go on; read line; exit 0' INT;", 0), ("", 130)])
async def test_ctrl_c_is_for_an_interactive_agent_alone(bench, screen, reaction, status):
    screen.exec("--interactive", "--", bench.agent(f"{reaction}{ASK}")[0])
    await screen.shows("name?")
    screen.type("\x03")
    if reaction:
        await screen.shows("go on")
        screen.type("\n")
    await screen.status(status)
