"""Draw the comparison: `python chart.py FIGURES.json CHART.svg`. Runs in the benchmark's own environment."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as pyplot

PANELS = {"agent cpu": "CPU per agent turn (ms)", "idle": "Memory at rest (MiB)", "start": "Start (s)"}


def draw(figures: dict[str, dict[str, float]], file: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "turnstop"})
    chart, panels = pyplot.subplots(1, len(PANELS), figsize=(9, 2), sharey=True, layout="constrained")
    colours = ["#1f6feb" if name == "turnstop" else "#afb8c1" for name in figures]
    for panel, (measure, title) in zip(panels, PANELS.items(), strict=True):
        bars = panel.barh(list(figures), [own[measure] for own in figures.values()], color=colours)
        panel.bar_label(bars, fmt="%.3g", padding=3)
        panel.set_title(title, loc="left", fontsize=10)
        panel.set_xticks([])
        panel.margins(x=0.2)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    chart.savefig(file, metadata={"Date": None, "Creator": None} if file.suffix == ".svg" else None)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
