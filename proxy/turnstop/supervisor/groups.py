"""Find and end the process groups that a command leaves behind.

Agents start their tools in sessions of their own, which a signal to the agent's group never reaches. On Linux their
orphans become our children, so they can still be found. Elsewhere a tool is found only while its parent lives.
"""

import asyncio
import contextlib
import ctypes
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Set

import psutil

GRACE_SECONDS = 2.0
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def groups_below(spared: Set[int] = frozenset()) -> set[int]:
    """The groups of this process's descendants, except the `spared` groups and their descendants."""
    children = defaultdict(list)
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):  # the process has just ended, or is not ours to see
            children[psutil.Process(pid).ppid()].append((pid, os.getpgid(pid)))
    groups, parents = set(), [os.getpid()]
    while parents:
        for child, child_group in children.pop(parents.pop(), ()):
            if child_group not in spared:
                groups.add(child_group)
                parents.append(child)
    return groups


async def end_groups(group: int, spared: Set[int]) -> None:
    """Send SIGTERM to `group` and all descendant groups, then SIGKILL to those alive after the grace period."""
    terminated: set[int] = set()
    began = time.monotonic()
    # Twice the grace bounds the wait for a process that not even SIGKILL ends, such as one stuck on a dead disk.
    while (waited := time.monotonic() - began) < 2 * GRACE_SECONDS:
        alive = {each for each in {group} | groups_below(spared) if _send(each, 0)}
        if not alive:
            return
        for each in alive:
            if waited >= GRACE_SECONDS:
                _send(each, signal.SIGKILL)
            elif each not in terminated:
                _send(each, signal.SIGTERM)
                _send(each, signal.SIGCONT)
        terminated |= alive
        await asyncio.sleep(0.02)


def _send(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
