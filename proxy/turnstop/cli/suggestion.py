"""Limits that fit the runs seen so far."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from turnstop.limits.budgets.budget import LIMITS
from turnstop.limits.cache.waste import advice
from turnstop.limits.state.records import Unit
from turnstop.limits.views import View

FEWEST_RUNS = 10
SHARE_COVERED = 0.99
HEADROOM = 1.5

_ROUND_NUMBERS = tuple(map(Decimal, ("1", "1.2", "1.5", "2", "2.5", "3", "4", "5", "6", "8", "10")))
# No lower limit is suggested: a run this small is not a runaway, however small the others were.
_MIN_LIMITS: dict[Unit, float] = {"turns": 5, "tokens": 10_000, "cost": 0.05, "time": 60}


class Measure(NamedTuple):
    key: str
    unit: Unit
    values: Sequence[float]  # of the finished runs, in rising order
    limit: float

    def at(self, share: float) -> float:
        return _quantile(self.values, share)


class Suggestion(NamedTuple):
    finished: int
    stopped: int  # cut short, so what they needed is unknown
    unfinished: int
    one_shot: int
    measures: list[Measure]  # none when there are too few runs
    cut: int  # finished runs that went past any of the limits
    cache_advice: str | None  # from all runs, finished or not


def suggest(runs: Iterable[View]) -> Suggestion:
    """Suggest limits from the finished runs. Of each run, only a few numbers are kept."""
    kinds: Counter[str] = Counter()
    columns = {unit: array("d") for unit in _MIN_LIMITS}
    misses: list[tuple[str, View]] = []
    for run in runs:
        misses += run["cache_misses"].items()
        kinds[kind := _kind(run)] += 1
        if kind == "finished":
            for unit, amount in _amounts(run).items():
                columns[unit].append(amount)
    measures = []
    for key, (scope, unit) in LIMITS.items():
        # A dollar limit refuses a model with no price, so one is suggested only if every run was priced.
        if scope == "run" and len(columns[unit]) == kinds["finished"] >= FEWEST_RUNS:
            values = array("d", sorted(columns[unit]))
            measures.append(Measure(key, unit, values, _round_up(HEADROOM * _quantile(values, SHARE_COVERED), unit)))
    cut = sum(any(columns[each.unit][row] > each.limit for each in measures) for row in range(kinds["finished"]))
    counts = kinds["finished"], kinds["stopped"], kinds["unfinished"], kinds["one_shot"]
    return Suggestion(*counts, measures, cut, advice(misses))


def _kind(run: View) -> str:
    """Runs that `observe` would have stopped did finish, so they count."""
    if not run["turns"]:
        return "empty"
    if run["state"] == "stopped":
        return "stopped"
    if not (run["state"] == "closed" or (run["state"] == "open" and run["answered"])):
        return "unfinished"
    # One-shot calls are left out: no run limit stops them, and many of them would lower every limit.
    return "one_shot" if run["one_shot"] and run["turns"] == 1 else "finished"


def _amounts(run: View) -> dict[Unit, float]:
    amounts: dict[Unit, float] = {"turns": run["turns"], "tokens": run["tokens"]["total"], "time": run["seconds"]}
    if not run["unpriced_turns"]:
        amounts["cost"] = run["cost_usd"]
    return amounts


def _quantile(rising: Sequence[float], share: float) -> float:
    return rising[max(0, math.ceil(share * len(rising)) - 1)]


def _round_up(value: float, unit: Unit) -> float:
    step = 60 if unit == "time" else 1
    exact = Decimal(str(max(value, _MIN_LIMITS[unit]) / step))
    rounded = next(found for number in _ROUND_NUMBERS if (found := number.scaleb(exact.adjusted())) >= exact)
    return float(rounded) if unit == "cost" else step * math.ceil(rounded)
