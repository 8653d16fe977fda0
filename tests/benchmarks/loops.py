"""The CPU time of masking and of the period test, at 1 MB and at 10 MB: python -m tests.benchmarks.loops"""

import random
import time
from collections.abc import Callable

from tabulate import tabulate

from turnstop.limits.loops.replies import ReplyWatch
from turnstop.limits.loops.results import Result

MB = 1_000_000
_RANDOM = random.Random(0)
PIECES = {
    "prose": "".join(_RANDOM.choice(["the ", "build ", "has ", "failed ", "again.\n"]) for _ in range(20_000)),
    "a log": "2026-01-31T09:30:05Z worker 7 took 12 ms over the request 0a1b2c3d4e, and found nothing to report\n",
    "one number": "1",
    "near clocks": "1:1.1 1m1",
    "near ids": "aaaaaaaa-aaaa-aaaa-aaaa-aaaa and some words between them ",
    "near periods": "a" * 1200 + "b",
}


def mask(text: str) -> object:
    return Result("", text, True, "order 12").masked


def watch(text: str) -> None:
    """In pieces of 50 characters, and on to the end even if it repeats."""
    reply = ReplyWatch(8000, keeps_text=False)
    for at in range(0, len(text), 50):
        reply.add("text", text[at : at + 50])
        reply.repeats = False


def milliseconds(work: Callable[[str], object], piece: str, size: int) -> int:
    text = (piece * (size // len(piece) + 1))[:size]
    began = time.process_time()
    work(text)
    return round(1000 * (time.process_time() - began))


def main() -> None:
    cases = [(work, size) for work in (mask, watch) for size in (MB, 10 * MB)]
    rows = [[name, *(milliseconds(work, piece, size) for work, size in cases)] for name, piece in PIECES.items()]
    print(tabulate(rows, ["CPU ms", *(f"{work.__name__}, {size // MB} MB" for work, size in cases)], tablefmt="github"))


if __name__ == "__main__":
    main()
