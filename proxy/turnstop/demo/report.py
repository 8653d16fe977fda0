"""The demo's table. Its figures and reasons come from the proxy's own records, never from the scripts."""

import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from turnstop.demo.once import Result

_HEADERS = ("Agent", "Habit", "Turns", "Stopped by", "Why")
_WHY = {
    "max_turns": "used {used:.0f} of {allowed:.0f} turns",
    "max_total_tokens": "used {used:,.0f} of {allowed:,.0f} tokens",
    "max_duration": "cut after {used:.1f}s of {allowed:g}s",
    "max_cost_usd": "spent ${used:.2f} of ${allowed:.2f}",
    "max_consecutive_identical_tool_calls": "{used:.0f} in a row again, after a steer",
    "max_stale_turns": "{used:.0f} turns with nothing new",
}


def report(results: Sequence[Result]) -> str:
    rows = [
        (result.script.name, result.script.habit, result.run["turns"], result.run["stop_reason"], _why(result))
        for result in results
    ]
    parts = [tabulate(rows, _HEADERS, missingval="-")]
    if stopped := next((result for result in results if result.error), None):
        message = textwrap.indent(str(stopped.error), "  ")
        parts.append(f"A stopped agent gets an ordinary API error. The {stopped.script.name} read:\n{message}")
    for result in results:
        if advice := result.run["cache_advice"]:
            spent = f"No limit shows what the {result.script.name} wasted of its ${result.run['cost_usd']:.2f}:"
            parts.append(f"{spent}\n{textwrap.indent(advice, '  ')}")
    return "\n\n".join(parts)


def _why(result: Result) -> str:
    if stop := result.stop:
        return _WHY[stop.reason].format(used=stop.used, allowed=stop.allowed)
    return result.error or ("finished after a steer" if result.run["steers"] else "finished untouched")
