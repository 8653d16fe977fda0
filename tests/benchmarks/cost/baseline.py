"""This checkout's turnstop beside another's, to show what a change costs."""

from dataclasses import replace
from pathlib import Path

from tests.benchmarks.cost import scenarios, targets
from tests.benchmarks.cost.loads import Client
from tests.benchmarks.cost.programs import Programs
from tests.benchmarks.cost.scenarios import Cost, Scenario, side_by_side
from tests.benchmarks.cost.traffic import LONE, PACED, SHAPES, SMALL, TEN_TIMES_LARGE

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
    "Large with its own note": targets.OWN_NOTE,
    "Large with a stranger's note stored": targets.STRANGERS_NOTE,
    "Small under a window with 1,000 in flight": targets.BUSY_WINDOW,
}


async def compare(client: Client, programs: Programs, checkout: Path) -> dict[str, list[Cost]]:
    """Returns the baseline's cost and then this checkout's, for each load."""
    return {
        title: await side_by_side(client, programs, [replace(scenario, checkout=checkout), scenario])
        for title, scenario in SCENARIOS.items()
    }
