"""What each model says, turn by turn. Every script comes to an end, so only the proxy can stop one early."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Step:
    tool: str
    arguments: Mapping[str, object]
    result: str
    # `silence` lasts well past the run's time. An HTTP status is given to the first try only.
    fault: Literal["silence", "no_usage", 429, 503] | None = None


@dataclass(frozen=True)
class Script:
    name: str
    habit: str
    steps: Sequence[Step]
    model: str = "demo-small"
    prompt_growth: int = 1_500  # tokens a turn
    output_tokens: int = 200
    head_start: int = 0  # turns that take no time, so that the page has something to show at once
    clock_in_prompt: bool = False  # its system prompt tells the time, so no turn finds the last one in the cache

    @property
    def stalls(self) -> bool:
        return any(step.fault == "silence" for step in self.steps)


def seconds_allowed(pace: float) -> float:
    """The time limit of the run that stalls, where an ordinary turn takes about `pace` seconds."""
    return 1 + 10 * pace


def _reads(files: int, lines: int = 1) -> list[Step]:
    return [Step("read_file", {"path": f"src/part_{n}.py"}, f"PART = {n}\n" * lines) for n in range(files)]


_EDIT = Step("edit_file", {"path": "src/part_0.py", "text": "PART = 1"}, "saved")
_UNDO = Step("edit_file", {"path": "src/part_0.py", "text": "PART = 0"}, "saved")
_TEST = Step("run_tests", {}, "12 passed")
_POLLS = [Step("check_build", {"id": 7}, f"queued for {n} seconds") for n in range(10)]
_STALL = Step("run_tests", {}, "12 passed", fault="silence")

SCRIPTS = (
    Script("fixer", "fixes the bug", [*_reads(1), _EDIT, _TEST]),
    Script("wanderer", "reads every file", _reads(16)),
    Script("hoarder", "piles up context", _reads(6), prompt_growth=25_000),
    Script("sleeper", "waits on a dead call", [*_reads(2), _STALL]),
    # Its files are as long as the provider counts them, since a dollar limit estimates each prompt from its bytes.
    Script("spender", "uses a costly model", _reads(6, lines=720), model="demo-large", output_tokens=3_000),
    Script("repeater", "repeats one call", _POLLS),
    Script("ditherer", "edits, undoes, edits", [_EDIT, _UNDO] * 5),
    Script("stamper", "dates its prompt", _reads(10), prompt_growth=3_000, clock_in_prompt=True),
)

# These give the dashboards what no limit shows: a steer that works, provider errors and estimated usage.
MISHAPS = (
    Script("learner", "loops, then moves on", [*_POLLS[:3], _EDIT, _TEST]),
    Script(
        "unlucky",
        "meets a shaky provider",
        [
            Step("list_files", {"path": "src"}, "part_0.py", fault=429),
            Step("list_files", {"path": "docs"}, "index.md", fault="no_usage"),
            Step("list_files", {"path": "tests"}, "test_parts.py", fault=503),
        ],
    ),
)


def _work(turns: int) -> list[Step]:
    """Healthy work, in which no call comes twice."""
    tools = itertools.cycle(["search", "read_file", "read_file", "edit_file", "run_tests", "read_file", "edit_file"])
    return [Step(next(tools), {"path": f"src/part_{n}.py"}, f"done with part {n}") for n in range(turns)]


# For the page, each with its team. The first two pause, and finish if they are granted more; the others loop.
HELD = (
    ("search", Script("reindex-docs", "needs more turns", _work(48), head_start=40)),
    ("billing", Script("migrate-invoices", "needs more dollars", _work(33), "demo-large", 1_400, 1_400, 30)),
    ("support", Script("wait-for-build", "repeats one call", [*_work(12), *_POLLS], head_start=22)),
    ("search", Script("fix-flaky-test", "edits, undoes, edits", [*_work(9), *[_EDIT, _UNDO] * 5], head_start=19)),
)
ROUTINE = (
    ("support", Script("triage-tickets", "works on", _work(30), head_start=8)),
    (
        "search",
        Script("update-synonyms", "works on", _work(34), prompt_growth=1_000, head_start=17, clock_in_prompt=True),
    ),
    ("billing", Script("review-change", "is soon done", _work(9), head_start=3)),
)
# The work of earlier days, which gives the page spending to draw and runs to search.
PAST = (
    ("search", Script("tune-ranking", "is done", _work(2), "demo-large", 9_000, 2_000, 3)),
    ("billing", Script("check-refunds", "is done", _work(2), "demo-large", 5_000, 1_200, 3, clock_in_prompt=True)),
    ("support", Script("draft-replies", "is done", _work(3), "demo-small", 40_000, 6_000, 4)),
)
EVERY_SCRIPT = (*SCRIPTS, *MISHAPS, *(script for _, script in (*HELD, *ROUTINE, *PAST)))
