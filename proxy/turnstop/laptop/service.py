"""The user's service: under systemd, under launchd, or detached where there is neither."""

import contextlib
import fcntl
import json
import os
import plistlib
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from turnstop.errors import SetupError
from turnstop.laptop import agents, keeper
from turnstop.laptop.journal import Change

NAME = "turnstop"
_STOP_SECONDS = 40  # turns in flight get to finish
# A service does not inherit the shell's variables. These are the ones that say where files and providers are.
_CARRIED = "HOME XDG_CONFIG_HOME XDG_STATE_HOME PYTHONPATH AWS_REGION AWS_DEFAULT_REGION AWS_PROFILE".split()


class Service:
    """With no manager: a detached process."""

    description = "start the proxy in the background. There is no systemd or launchd, so it will not outlast a restart"

    def __init__(self, settings_file: Path, state: Path, environment: Mapping[str, str]) -> None:
        self.log = state / keeper.LOG
        self._log_start = 0
        self._lock = state / keeper.LOCK
        self._command = [sys.executable, "-P", "-m", keeper.__name__, str(settings_file), str(state)]
        self._variables = {name: environment[name] for name in _CARRIED if environment.get(name)}
        self._variables |= sorted(agents.network_variables(environment).items())

    def changes(self) -> list[Change]:
        """The file that tells the manager what to run."""
        return []

    def check_network(self) -> None:
        """Agents that speak SOCKS would lose their providers behind a proxy that does not."""
        names = ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")
        if (name := next(filter(self._variables.get, names), None)) and self._variables[name].startswith("socks"):
            raise SetupError(f"{name} names a SOCKS proxy, which turnstop cannot use; name an HTTP one in HTTPS_PROXY")

    def start(self) -> None:
        os.posix_spawn(
            self._command[0],
            self._command,
            self._variables | {"PATH": os.defpath},
            file_actions=[(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)],
            setsid=True,
        )

    def stop(self) -> None:
        """The lock shows that the id in its file is still the service's, and no later process's."""
        began = time.monotonic()
        while self.running:
            with contextlib.suppress(ValueError, ProcessLookupError):  # it is just starting, or ending
                late = time.monotonic() - began > _STOP_SECONDS
                os.killpg(int(self._lock.read_text()), signal.SIGKILL if late else signal.SIGTERM)
            time.sleep(0.2)

    def forget_log(self) -> None:
        """From here on, only what the service writes next is looked at."""
        self._log_start = self.log.stat().st_size if self.log.exists() else 0

    def log_end(self) -> str:
        written = self.log.read_bytes()[self._log_start :] if self.log.exists() else b""
        return "\n".join(written.decode(errors="replace").splitlines()[-5:])

    def has_failed(self) -> bool:
        return keeper.ENDED in self.log_end()

    @property
    def running(self) -> bool:
        try:
            with self._lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False


class Systemd(Service):
    description = f"run the proxy as the systemd user service {NAME}, which starts when you log in"

    def changes(self) -> list[Change]:
        def quoted(word: str) -> str:
            return json.dumps(word, ensure_ascii=False).replace("%", "%%")

        program, *arguments = map(quoted, self._command)
        lines = [
            "# Written by `turnstop setup`, and removed by `turnstop setup --undo`.",
            "[Unit]",
            "Description=turnstop, which stops runaway AI agents",
            "StartLimitIntervalSec=0",
            "\n[Service]",
            f"ExecStart={program} {' '.join(arguments).replace('$', '$$')}",
            *(f"Environment={quoted(f'{name}={value}')}" for name, value in self._variables.items()),
            "Restart=always",
            "RestartSec=1",
            "\n[Install]",
            "WantedBy=default.target\n",
        ]
        config = Path(self._variables.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return [Change(config / f"systemd/user/{NAME}.service", None, (), "\n".join(lines))]

    def start(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", "--now", f"{NAME}.service")

    def stop(self) -> None:
        with contextlib.suppress(SetupError):  # it was never installed
            _run("systemctl", "--user", "disable", "--now", f"{NAME}.service")
        super().stop()


class Launchd(Service):
    description = f"run the proxy as the launchd agent {NAME}, which starts when you log in"

    def changes(self) -> list[Change]:
        job = {
            "Label": NAME,
            "ProgramArguments": self._command,
            "EnvironmentVariables": self._variables,
            "RunAtLoad": True,
            "KeepAlive": True,
            "ExitTimeOut": _STOP_SECONDS,
        }
        return [Change(Path.home() / f"Library/LaunchAgents/{NAME}.plist", None, (), plistlib.dumps(job).decode())]

    def start(self) -> None:
        _run("launchctl", "bootstrap", f"gui/{os.getuid()}", str(self.changes()[0].file))

    def stop(self) -> None:
        with contextlib.suppress(SetupError):  # it was never loaded
            _run("launchctl", "bootout", f"gui/{os.getuid()}/{NAME}")
        super().stop()


def available() -> type[Service]:
    """A container may have `systemctl` and no systemd, and a login over SSH may have no launchd session."""
    probes = {
        Launchd: ("launchctl", "print", f"gui/{os.getuid()}"),
        Systemd: ("systemctl", "--user", "show-environment"),
    }
    for manager, probe in probes.items():
        if shutil.which(probe[0]):
            with contextlib.suppress(SetupError):
                _run(*probe)
                return manager
    return Service


def _run(*words: str) -> None:
    try:
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=2 * _STOP_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"`{' '.join(words)}` failed: {error}") from None
    if done.returncode:
        raise SetupError(f"`{' '.join(words)}` failed: {done.stderr.decode(errors='replace').strip()}")
