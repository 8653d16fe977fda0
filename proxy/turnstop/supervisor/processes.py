"""Run one command at a time in a process group of its own, and own the signals that end it.

Nothing that a command started outlives it. Each group's leader is a small shell. While the agent has the terminal,
Ctrl-C goes to that group alone, and turnstop learns of it from the leader's death. A second shell, the watchdog, runs
outside the group. If turnstop is killed outright, the watchdog's pipe closes and the watchdog kills the group.
"""

import asyncio
import contextlib
import math
import os
import shutil
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence

from turnstop.supervisor.exits import Cut, Exit
from turnstop.supervisor.groups import GRACE_SECONDS, adopt_orphans, end_groups, groups_below
from turnstop.supervisor.terminal import Terminal

SHELL = (b"/bin/sh", b"-c")
_LEADER = b"trap '' TERM TSTP; ulimit -c 0; read -r released"
_INTERACTIVE_LEADER = b"trap '' INT QUIT; " + _LEADER
_POLL_SECONDS = 0.1  # neither a terminal's mode nor a pause announces its changes
_WATCHDOG = b"trap '' HUP INT TERM; read -r released || kill -KILL -%d 2>/dev/null"
_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Processes:
    """Runs commands. Create only one, inside the event loop, since it reaps every child of this process."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.interruption: signal.Signals | None = None
        self._signalled = asyncio.Event()
        self._codes: dict[int, int | None] = {}  # exit codes by process id; None while running
        self._stopped_by: int | None = None
        adopt_orphans()
        loop = asyncio.get_running_loop()
        # uvloop's own method refuses SIGCHLD, which it keeps for the children that it starts. It starts none here.
        signal.signal(signal.SIGCHLD, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(self._reap))
        for number in _INTERRUPTIONS:
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
                loop.add_signal_handler(number, self._interrupt, number)

    @property
    def over(self) -> Cut | None:
        """Why no more commands may start, or None if they may."""
        if self.interruption:
            return "interruption"
        return "deadline" if time.monotonic() >= self.deadline else None

    async def run(
        self,
        words: Sequence[bytes],
        environment: Mapping[str, str],
        streams: Mapping[int, int],
        timeout: float,
        terminal: Terminal | None = None,
        is_paused: Callable[[], bool] | None = None,
    ) -> Exit:
        """Run a command to its end. `streams` maps its descriptors to this process's; the rest are inherited.

        The timeout stands still while `is_paused`; the deadline does not.
        """
        began = time.monotonic()
        async with self._group(terminal) as group:
            try:
                command = self._spawn(words, environment, streams, group)
            except (OSError, ValueError) as error:
                if isinstance(error, FileNotFoundError) and shutil.which(words[0]):
                    return Exit(error="the program in its #! line is not found, or that line ends in CRLF")
                return Exit(error=getattr(error, "strerror", None) or str(error))
            cut_by = await self._wait(command, group, began + timeout, terminal, is_paused)
        code, seconds = self._codes[command], time.monotonic() - began
        if terminal and terminal.interactive and code == -signal.SIGINT:
            self._interrupt(signal.SIGINT)
        if self.interruption:
            cut_by = "interruption"  # Ctrl-C may have ended the agent before the group's leader
        if code is not None and code < 0:
            return Exit(signal=-code, cut_by=cut_by, seconds=seconds)
        return Exit(status=code, cut_by=cut_by, seconds=seconds)

    @contextlib.asynccontextmanager
    async def _group(self, terminal: Terminal | None) -> AsyncIterator[int]:
        # A shell that ended in `exec turnstop` may have left children, which must not be killed.
        spared = groups_below() | {os.getpgrp()}
        self._codes, self._stopped_by = {}, None
        script = _INTERACTIVE_LEADER if terminal and terminal.interactive else _LEADER
        with self._helper(script) as (leader, release), self._helper(_WATCHDOG % leader) as (watchdog, _):
            try:
                if terminal:
                    terminal.offer(leader)
                yield leader
            finally:
                os.write(release, b"\n")
                until = time.monotonic() + GRACE_SECONDS
                while self._codes[leader] is None and time.monotonic() < until:
                    os.kill(leader, signal.SIGCONT)
                    await self._wait_for_signal(until)
                self._forward_signal(leader, terminal)
                await end_groups(leader, spared | {watchdog})
                if terminal:
                    terminal.restore()

    @contextlib.contextmanager
    def _helper(self, script: bytes) -> Iterator[tuple[int, int]]:
        """Yield the id and the input of a shell that leads a new group. Leaving the block sends the shell a line."""
        listening, release = os.pipe()
        try:
            yield self._spawn([*SHELL, script], {}, {0: listening}, group=0), release
        finally:
            os.write(release, b"\n")
            os.close(listening)
            os.close(release)

    async def _wait(
        self, command: int, leader: int, until: float, terminal: Terminal | None, is_paused: Callable[[], bool] | None
    ) -> Cut | None:
        now = time.monotonic()
        while self._codes[command] is None:
            self._forward_signal(leader, terminal)
            if terminal:
                terminal.note_mode()
            before, now = now, time.monotonic()
            if is_paused and is_paused():
                until += now - before
            if self.over or now >= until:
                return self.over or "timeout"
            cause, self._stopped_by = self._stopped_by, None
            if terminal and cause:
                terminal.follow_stop(leader, cause)
                await asyncio.sleep(0.05)  # with no shell to suspend turnstop, the agent may stop again at once
            else:
                polls = is_paused or (terminal and terminal.lent and not (terminal.was_raw or terminal.interactive))
                await self._wait_for_signal(min(until, self.deadline, now + _POLL_SECONDS if polls else math.inf))
        return None

    def _forward_signal(self, leader: int, terminal: Terminal | None) -> None:
        """Forward a terminal's signal to turnstop's own group, which missed it while the agent had the terminal."""
        number = -(self._codes[leader] or 0)
        if terminal and terminal.lent and number in _INTERRUPTIONS and not self.interruption:
            self._interrupt(signal.Signals(number))
            os.killpg(os.getpgrp(), number)

    def _spawn(
        self, words: Sequence[bytes], environment: Mapping[str, str], streams: Mapping[int, int], group: int
    ) -> int:
        pid = os.posix_spawnp(
            words[0],
            list(words),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, parent_fd, child_fd) for child_fd, parent_fd in streams.items()],
            setpgroup=group,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these, and a child would inherit that
        )
        self._codes[pid] = None
        return pid

    async def _wait_for_signal(self, until: float) -> None:
        self._signalled.clear()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._signalled.wait(), until - time.monotonic())

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = child
                if pid in self._codes and os.WIFSTOPPED(status):
                    self._stopped_by = os.WSTOPSIG(status)
                elif pid in self._codes:
                    self._codes[pid] = os.waitstatus_to_exitcode(status)
        self._signalled.set()

    def _interrupt(self, number: signal.Signals) -> None:
        self.interruption = self.interruption or number
        self._signalled.set()
