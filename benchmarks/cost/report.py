"""The figures as Markdown tables."""

from collections.abc import Sequence

from tabulate import tabulate

from benchmarks.cost.growth import Rows
from benchmarks.cost.peers import Figures
from benchmarks.cost.traffic import SHAPES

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
MOST_OVER_FLOOR = {"small cpu": 2.0, "agent cpu": 1.6, "large cpu": 2.5, "paced": 1.3}


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(rows: Sequence[Sequence[str]], headers: Sequence[str]) -> str:
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True) + "\n"


def peers(figures: Figures) -> str:
    rows = [[title, *(_figure(own.get(key)) for own in figures.values())] for key, title in MEASURES.items()]
    return _table(rows, ["", *figures])


def targets(figures: Figures) -> str:
    own, floor, litellm = figures["turnstop"], figures["floor"], figures["LiteLLM"]
    at_most = [
        *(
            (f"CPU over the floor's, {key.removesuffix(' cpu')}", own[key] / floor[key], most)
            for key, most in MOST_OVER_FLOOR.items()
        ),
        (MEASURES["idle"], own["idle"], 85),
        (MEASURES["held"], own["held"], 140),
    ]
    at_least = [
        ("LiteLLM's CPU over turnstop's, agent", litellm["agent cpu"] / own["agent cpu"], 35),
        ("LiteLLM's start over turnstop's", litellm["start"] / own["start"], 8),
    ]
    rows = [(name, f"at most {most}", found, found <= most) for name, found, most in at_most]
    rows += [(name, f"at least {least}", found, found >= least) for name, found, least in at_least]
    cells = [[name, target, _figure(found), "met" if met else "**missed**"] for name, target, found, met in rows]
    return _table(cells, ["", "Target", "Measured", ""])


def changes(rows: Rows) -> str:
    cells = [
        [name, unit, _figure(old), _figure(new), _figure(new / old if old else None)] for name, unit, old, new in rows
    ]
    return _table(cells, ["", "Unit", "Without", "With", "Times"])
