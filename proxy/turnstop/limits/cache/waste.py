"""What was lost to cache misses: a run's sums, and the one sentence that names the dearest cause and its remedy."""

from collections.abc import Iterable, Mapping
from typing import Any

from turnstop.limits.state.cache import Waste
from turnstop.limits.state.records import NANO, CacheMiss
from turnstop.limits.state.runs import Run

FINAL_ANSWER = "final_answer"  # the detail of a miss that turnstop's own ban on tools made

# By cause, or by cause and detail: why, and what to do.
_ADVICE = {
    "not_requested": (
        "the client never asks for caching",
        "set `auto_cache: true`, which works on Messages and Bedrock, or have the client send cache marks",
    ),
    "not_requested history": (
        "the client marks only its tools or system prompt for caching",
        "have it mark its newest message too",
    ),
    "model": ("the model changed between turns", "keep a conversation on one model"),
    "tools": ("the tools changed between turns", "offer the same tools on every turn"),
    "tools order": ("the order of the tools changed between turns", "sort them before each request"),
    "system": (
        "the system prompt changed between turns",
        "move what varies, such as the time, into the newest message",
    ),
    "settings": ("{what} changed between turns", "keep it the same throughout a conversation"),
    f"settings {FINAL_ANSWER}": (
        "`final_answer` forbade tools on the last turn",
        "use `warn_at` instead if a summary is not worth that",
    ),
    "history": ("{what} changed between turns", "only add to the history, and trim it seldom and by a lot"),
    "expired": ("the cache expired between turns", "ask for a longer cache lifetime, or shorten the waits"),
    "expired pause": (
        "the cache expired while the run was paused",
        "grant sooner, or raise the limit at which it pauses",
    ),
    "unknown": (
        "the provider missed, though nothing was seen to change",
        "check whether a gateway or several keys spread the requests over different caches",
    ),
}


def add(run: Run, miss: CacheMiss) -> None:
    so_far = run.wasted.get(miss.cause) or Waste(0, 0, "")
    run.wasted = run.wasted | {miss.cause: Waste(so_far.turns + 1, so_far.cost + miss.cost, miss.detail)}


def dollars(run: Run) -> float:
    return sum(waste.cost for waste in run.wasted.values()) / NANO


def view(run: Run) -> dict[str, Any]:
    """The fields of a run's view beside `wasted_usd`."""
    misses = {
        cause: {"turns": waste.turns, "cost_usd": waste.cost / NANO, "detail": waste.detail or None}
        for cause, waste in run.wasted.items()
    }
    return {"cache_misses": misses, "cache_advice": advice(misses.items())}


def advice(misses: Iterable[tuple[str, Mapping[str, Any]]]) -> str | None:
    """From causes, each with a `cost_usd` and maybe a `detail`, as runs' views have them. A cause may recur."""
    costs: dict[str, float] = {}
    details: dict[str, str] = {}
    for cause, miss in misses:
        costs[cause] = costs.get(cause, 0) + miss["cost_usd"]
        detail = miss.get("detail") or ""
        details[cause] = detail if details.get(cause, detail) == detail else ""
    if not (total := sum(costs.values())):
        return None
    cause = max(costs, key=costs.__getitem__)
    why, remedy = _ADVICE.get(f"{cause} {details[cause]}") or _ADVICE[cause]
    share = "" if _shown(costs[cause]) == _shown(total) else f", {_shown(costs[cause])} of it"
    return (
        f"Cache misses cost {_shown(total)}{share} because {why.format(what=_what(cause, details[cause]))}: {remedy}."
    )


def _what(cause: str, detail: str) -> str:
    if cause == "settings":
        return f"`{detail}`" if detail else "a parameter that the cache depends on"
    if "-" in detail:
        return f"one of the history's items {detail.replace('-', ' to ')}"
    return f"item {detail} of the history" if detail else "an earlier part of the history"


def _shown(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 0.1 else f"${dollars:.4f}"
