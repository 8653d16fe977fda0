"""A full-screen program on a pseudo-terminal, as a person sees it and types into it.

    with loopback_only():
        async with in_terminal(full_screen("claude", tmp_path, proxy.url)) as terminal:
            await terminal.shows(READY["claude"])
            await terminal.enter("Say hi")
            await terminal.shows("All done.")

Every wait is for something on the screen, and one that fails prints the screen.
"""

import asyncio
import json
import os
import re
import signal
import termios
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import psutil
import pyte

from tests.support.agents import AGENTS, KEY, assert_isolated

ROWS, COLUMNS = 200, 160  # So tall that nothing scrolls out of sight.
ENTER, ESCAPE, CONTROL_C = "\r", "\x1b", "\x03"
# What each program shows once it takes a prompt.
READY = {"claude": "for shortcuts", "codex": "gpt-5-codex default"}
# Keyboard protocols and other extensions, which pyte would print or take for something else.
_EXTENSIONS = re.compile(rb"\x1b\[(?:[<=>][\d;]*[a-zA-Z]|\?[\d;]*[mnu])|\x1b[P_].*?\x1b\\")
_UNFINISHED = re.compile(rb"\x1b(?:\[[\d;<=>?]*)?\Z")


class Terminal:
    """`process` is the program, and `written` is every byte that reached the terminal."""

    def __init__(self, device, process):
        self.process, self.written = process, bytearray()
        self._device, self._rest, self._changed = device, b"", asyncio.Event()
        self._screen = pyte.Screen(COLUMNS, ROWS)
        self._screen.write_process_input = self.press  # its answers to questions such as the cursor's position
        self._stream = pyte.ByteStream(self._screen)

    @property
    def lines(self):
        rows = (self._screen.buffer[row] for row in range(ROWS))
        return ["".join(row[column].data for column in range(COLUMNS)).rstrip() for row in rows if row]

    @property
    def text(self):
        """The screen's words with one space between them, so that a wrapped sentence reads as one."""
        return " ".join(" ".join(self.lines).split())

    def press(self, keys):
        os.write(self._device, keys.encode())

    async def enter(self, line):
        """Paste a line, and press Enter once it shows. Keys that come in a burst would be taken for a paste anyway."""
        before = self.text.count(line)
        self.press(f"\x1b[200~{line}\x1b[201~")
        await self.until(lambda: self.text.count(line) > before, f"the typed {line!r}")
        self.press(ENTER)

    async def shows(self, words, times=1, seconds=60):
        await self.until(lambda: self.text.count(words) >= times, repr(words), seconds)

    async def until(self, condition, what, seconds=60):
        """`condition` is tried again each time that the screen changes."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
                return
        raise AssertionError("\n".join([f"The screen never showed {what}:", *filter(None, self.lines)]))

    def read(self):
        with suppress(BlockingIOError):
            self.written += (data := os.read(self._device, 2**16))
            data = self._rest + data
            cut = unfinished.start() if (unfinished := _UNFINISHED.search(data)) else len(data)
            self._stream.feed(_EXTENSIONS.sub(b"", data[:cut]))
            self._rest = data[cut:]
            self._changed.set()


@asynccontextmanager
async def in_terminal(launch):
    """Start a `Launch` on a terminal of its own. Leaving ends the program and all that it started."""
    assert_isolated()
    device, far_end = os.openpty()
    termios.tcsetwinsize(far_end, (ROWS, COLUMNS))
    os.set_blocking(device, False)
    env = {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | launch.env
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), far_end)  # uvloop sets these after `preexec_fn` has run
    process = await asyncio.create_subprocess_exec(
        *launch.argv, env=env, cwd=launch.cwd, preexec_fn=lambda: os.login_tty(os.dup(far_end)), **streams
    )
    terminal, loop = Terminal(device, process), asyncio.get_running_loop()
    loop.add_reader(device, terminal.read)
    try:
        yield terminal
    finally:
        loop.remove_reader(device)
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        os.close(device)
        os.close(far_end)


def full_screen(name, folder, base_url=None, *flags):
    """The `Launch` of Claude Code or Codex as a person starts it, with the questions of a first start answered."""
    launch = AGENTS[name].launch(folder, "", base_url)
    argv = {"claude": _claude, "codex": _codex}[name](folder / "home", launch.cwd, base_url)
    return replace(launch, argv=[*argv, *flags])


def _claude(home, work, base_url):
    answers = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY]},
        "projects": {str(work): {"hasTrustDialogAccepted": True}},
    }
    (home / ".claude.json").write_text(json.dumps(answers))
    return ["claude", "--permission-mode", "default", "--allowedTools", "Bash"]


def _codex(home, work, base_url):
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex" / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": KEY}))
    (home / ".codex" / "config.toml").write_text(
        f'check_for_update_on_startup = false\n[projects."{work}"]\ntrust_level = "trusted"\n'
    )
    address = ["-c", f"openai_base_url={base_url}/v1"] if base_url else []
    return ["codex", *address, "-s", "workspace-write", "-a", "never", "-m", "gpt-5-codex"]
