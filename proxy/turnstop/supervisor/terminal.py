"""Lend the terminal to the agent's process group and take it back, as a shell does for a job."""

import contextlib
import os
import signal
import termios
from collections.abc import Iterator
from typing import Any

_WANTS_TERMINAL = (signal.SIGTTIN, signal.SIGTTOU)
_DEVICE = "/dev/tty"
_LOCAL_MODES = 3  # the index of c_lflag in what tcgetattr gives


class Terminal:
    """With no controlling terminal, as in CI, every method does nothing."""

    def __init__(self, *, interactive: bool = False) -> None:
        self.interactive = interactive  # Ctrl-C is for the agent alone
        self.lent = False
        self.was_raw = False
        self._modes: list[Any] | None = None

    def offer(self, group: int) -> None:
        """Give the group the terminal, except in a pipeline, where a pager may be reading the keys."""
        if os.isatty(0) and os.isatty(1):
            self._lend(group)

    @property
    def is_raw(self) -> bool:
        """Whether the agent has turned off line editing, as a program does to read single keys."""
        if self.lent and self._modes:
            with _from_the_background(), open(_DEVICE, "rb", 0) as terminal:
                turned_off = self._modes[_LOCAL_MODES] & ~termios.tcgetattr(terminal.fileno())[_LOCAL_MODES]
                return bool(turned_off & termios.ICANON)
        return False

    @property
    def is_drawn_on(self) -> bool:
        """Whether a line on standard error would land in a screen that the agent draws."""
        return os.isatty(2) and self.is_raw

    def note_mode(self) -> None:
        self.was_raw |= self.is_raw

    def follow_stop(self, group: int, cause: int) -> None:
        """Handle a stopped agent: give it the terminal if it needs that, or else suspend turnstop with it."""
        if cause in _WANTS_TERMINAL and not self.lent:
            self._lend(group)
            suspend = not self.lent
        elif self.lent:
            suspend = True
        else:
            return
        if suspend:
            self._take_back()
            os.killpg(os.getpgrp(), signal.SIGTSTP)  # returns at `fg` or `bg`
            self._lend(group)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGCONT)

    def restore(self) -> None:
        """Take the terminal back and restore its modes, which a killed agent leaves as it had set them."""
        self.note_mode()
        if self.lent and self._modes:
            with _from_the_background(), open(_DEVICE, "rb", 0) as terminal:
                termios.tcsetattr(terminal.fileno(), termios.TCSANOW, self._modes)
        self._take_back()

    def _lend(self, group: int) -> None:
        with _from_the_background(), open(_DEVICE, "rb", 0) as terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                self._modes = self._modes or termios.tcgetattr(terminal.fileno())
                os.tcsetpgrp(terminal.fileno(), group)
                self.lent = True

    def _take_back(self) -> None:
        if self.lent:
            self.lent = False
            with _from_the_background(), open(_DEVICE, "rb", 0) as terminal:
                os.tcsetpgrp(terminal.fileno(), os.getpgrp())


@contextlib.contextmanager
def _from_the_background() -> Iterator[None]:
    """Block SIGTTOU, which would stop a background process, and ignore errors from an absent or closed terminal."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    try:
        with contextlib.suppress(OSError, termios.error):
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
