"""This checkout's turnstop beside another's, to show what a change costs."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tests.benchmarks.cost import scenarios, targets
from tests.benchmarks.cost.loads import Client
from tests.benchmarks.cost.programs import ROOT, Programs
from tests.benchmarks.cost.scenarios import Cost, Scenario, side_by_side
from tests.benchmarks.cost.traffic import AGENT, LONE, PACED, SHAPES, SMALL, TEN_TIMES_LARGE

# What a change that is always on may add to a turn.
MOST_CPU_TIMES, MOST_ADDED_BYTES = 1.1, 1000

# These use only settings that every release has.
SCENARIOS = {
    **{name.capitalize(): Scenario(shape) for name, shape in SHAPES.items()},
    "Paced": Scenario(PACED),
    "Unlinked, at ten times large": Scenario(TEN_TIMES_LARGE),
    "Lone call": Scenario(LONE, scenarios.lone),
    "Small that continues": replace(targets.CONTINUING, shape=SMALL),
    "Agent that continues": targets.CONTINUING,
    "Small, turn after turn": Scenario(SMALL, scenarios.growing),
    "Agent, turn after turn": Scenario(AGENT, scenarios.growing),
    "Large with its own note": targets.OWN_NOTE,
    "Large with a stranger's note stored": targets.STRANGERS_NOTE,
    "Small under a window with 1,000 in flight": targets.BUSY_WINDOW,
}


@contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    """A folder with that commit's source, which runs on this checkout's packages."""
    with tempfile.TemporaryDirectory() as folder:
        if (archive := subprocess.run(["git", "archive", commit, "proxy"], cwd=ROOT, capture_output=True)).returncode:
            raise SystemExit(f"{commit} is not a commit of turnstop: {archive.stderr.decode().strip()}")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield Path(folder)


async def compare(client: Client, programs: Programs, checkout: Path, cases: list[str]) -> dict[str, list[Cost]]:
    """Returns the baseline's cost and then this checkout's, for each load."""
    return {
        title: await side_by_side(client, programs, [replace(scenario, checkout=checkout), scenario])
        for title, scenario in SCENARIOS.items()
        if not cases or any(words.lower() in title.lower() for words in cases)
    }
