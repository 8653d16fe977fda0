"""The figures as Markdown tables."""

from collections.abc import Sequence

from tabulate import tabulate

from tests.benchmarks.cost.baseline import MOST_ADDED_BYTES, MOST_CPU_TIMES
from tests.benchmarks.cost.growth import Rows
from tests.benchmarks.cost.peers import Figures
from tests.benchmarks.cost.scenarios import Cost
from tests.benchmarks.cost.targets import Result
from tests.benchmarks.cost.traffic import SHAPES

MEASURES = {
    **{f"{shape} cpu": f"CPU, {shape} (ms)" for shape in SHAPES},
    "paced": "CPU, paced chunk (µs)",
    **{f"{shape} p50": f"Added median, {shape} (ms)" for shape in SHAPES},
    **{f"{shape} p99": f"Added p99, {shape} (ms)" for shape in SHAPES},
    **{f"{shape} requests": f"Requests timed, {shape}" for shape in SHAPES},
    "idle": "Memory, idle (MiB)",
    "held": "Memory, 1,000 streams (MiB)",
    "start": "Start (s)",
}
LEAST_LITELLM_OVER_TURNSTOP = {"agent cpu": 35, "start": 8}


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(rows: Sequence[Sequence[str]], headers: Sequence[str]) -> str:
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True) + "\n"


def peers(figures: Figures) -> str:
    rows = [[title, *(_figure(own.get(key)) for own in figures.values())] for key, title in MEASURES.items()]
    return _table(rows, ["", *figures])


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def litellm_targets(figures: Figures) -> str:
    rows = []
    for key, least in LEAST_LITELLM_OVER_TURNSTOP.items():
        times = figures["LiteLLM"][key] / figures["turnstop"][key]
        rows.append([MEASURES[key], str(least), _figure(times), _verdict(times >= least)])
    return _table(rows, ["LiteLLM over turnstop", "At least", "Measured", ""])


def targets(results: Sequence[Result]) -> str:
    rows = []
    for title, figure, most, cpu_ms in results:
        verdict = "" if most is None else _verdict(figure <= most)
        rows.append([title, " / ".join(map(_figure, cpu_ms or ())), _figure(figure), _figure(most), verdict])
    return _table(rows, ["", "CPU ms per turn", "Measured", "At most", ""])


def baseline(costs: dict[str, list[Cost]]) -> str:
    rows = []
    for title, (old, new) in costs.items():
        times, added = new.cpu_ms / old.cpu_ms, new.stored_bytes - old.stored_bytes
        cpu = [*map(_figure, (old.cpu_ms, new.cpu_ms, times)), _verdict(times <= MOST_CPU_TIMES)]
        stored = [*map(_figure, (old.stored_bytes, new.stored_bytes, added)), _verdict(added <= MOST_ADDED_BYTES)]
        rows.append([title, *cpu, *stored])
    cpu = ["Baseline CPU ms", "CPU ms", "Times", f"At most {MOST_CPU_TIMES}"]
    stored = ["Baseline bytes stored", "Bytes stored", "Added", f"At most {MOST_ADDED_BYTES:,}"]
    return _table(rows, ["Per turn", *cpu, *stored])


def changes(rows: Rows) -> str:
    cells = [
        [name, unit, _figure(old), _figure(new), _figure(new / old if old else None)] for name, unit, old, new in rows
    ]
    return _table(cells, ["", "Unit", "Without", "With", "Times"])
