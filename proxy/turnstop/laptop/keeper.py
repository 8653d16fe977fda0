"""Keeps `turnstop serve` running: `python -m turnstop.laptop.keeper SETTINGS STATE_FOLDER`.

systemd, launchd and a detached start all run this, so all three get the same: a new proxy after a crash or an upgrade,
and a log of bounded size. It imports nothing but the standard library, since it outlives the packages it began with.
"""

import contextlib
import fcntl
import logging
import os
import select
import signal
import sys
import time
from logging.handlers import RotatingFileHandler
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen

LOCK, LOG = "service.pid", "service.log"
ENDED = "turnstop: the proxy ended with status"
LOG_BYTES = 5 << 20  # and as much again in the file before it
_LOOK_SECONDS = 2
_LONGEST_REST_SECONDS = 30
_PACKAGE = Path(__file__).parent.parent / "__init__.py"


def _installed() -> tuple[int, int] | None:
    """Changes whenever the package is installed again. None while it is being replaced."""
    try:
        return (found := _PACKAGE.stat()).st_ino, found.st_mtime_ns
    except OSError:
        return None


class Keeper:
    def __init__(self, settings: str, log: Path, lock: int) -> None:
        self._command = [sys.executable, "-P", "-m", "turnstop", "serve", "--config", settings]
        self._lock = lock
        self._log = RotatingFileHandler(log, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
        self._log.terminator = ""
        self._ending = False

    def end(self, *_: object) -> None:
        """The signal goes on to the proxy, which is in this group."""
        if not self._ending:
            self._ending = True
            os.killpg(os.getpid(), signal.SIGTERM)

    def run(self) -> None:
        rest = 0.25
        while not self._ending:
            began = time.monotonic()
            try:
                self._write(f"{ENDED} {self._serve()}\n")
            except OSError as error:  # Python itself may be gone for a moment
                self._write(f"turnstop: the proxy cannot start: {error}\n")
            rest = 0.25 if time.monotonic() - began > 10 else min(2 * rest, _LONGEST_REST_SECONDS)
            until = time.monotonic() + rest
            while not self._ending and time.monotonic() < until:
                time.sleep(0.1)

    def _serve(self) -> int:
        running = seen = _installed()
        # The proxy holds the lock too, so that it is still found if this process is killed.
        with Popen(self._command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, pass_fds=[self._lock]) as proxy:
            assert proxy.stdout
            if self._ending:
                proxy.terminate()
            while True:
                if not select.select([proxy.stdout], [], [], _LOOK_SECONDS)[0]:
                    before, seen = seen, _installed()
                    if seen and running != seen == before:  # the installer has had time to finish
                        proxy.send_signal(signal.SIGUSR2)
                elif output := os.read(proxy.stdout.fileno(), 1 << 16):
                    self._write(output.decode(errors="replace"))
                else:
                    return proxy.wait()

    def _write(self, text: str) -> None:
        self._log.handle(logging.makeLogRecord({"msg": text}))


def main(settings: str, state_folder: str) -> None:
    os.umask(0o077)
    os.chdir("/")
    with contextlib.suppress(PermissionError):  # it leads a session, and so a group, already
        os.setpgid(0, 0)
    (state := Path(state_folder)).mkdir(parents=True, exist_ok=True)
    with (state / LOCK).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        keeper = Keeper(settings, state / LOG, lock.fileno())
        signal.signal(signal.SIGTERM, keeper.end)
        keeper.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
