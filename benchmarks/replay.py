"""Feed recorded agent runs to the rules that the proxy runs, and count what each setting would have stopped.

    python -m benchmarks.replay [RUNS.jsonl.gz]

Each line of the file is a run: `id`, `success` and `turns`. A turn has `user` (a human message came before it),
`calls` (`name`, `arguments`), `results` (`digest`, `head`, `error`) and `tokens`.
"""

import argparse
import gzip
import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tabulate import tabulate

from turnstop.limits.admit import admit
from turnstop.limits.decisions import AdmissionRequest, Admitted
from turnstop.limits.identity.request import ClientHints, RequestSummary
from turnstop.limits.identity.resolve import ExplicitIds
from turnstop.limits.settle import TurnRecord, settle
from turnstop.limits.state.records import Charge, Tokens
from turnstop.limits.state.repository import Repository
from turnstop.model import HistoryItem, ModelRequest, Reply, ToolCall, ToolResult, Usage
from turnstop.settings.load import load_settings
from turnstop.settings.schema import Settings
from turnstop.stores.memory import MemoryStore

T = TypeVar("T")
Recorded = dict[str, Any]

RUNS = Path(__file__).resolve().parents[2] / "shared/runs/runs.jsonl.gz"
NO_CAPS: dict[str, object] = {"max_turns": None, "max_total_tokens": None}
SETTINGS: dict[str, dict[str, object]] = {
    "the consecutive rule alone": NO_CAPS,
    **{f"max_stale_turns: {turns}": NO_CAPS | {"max_stale_turns": turns} for turns in (4, 3, 2)},
    "max_stale_turns: 3, allow_polling": NO_CAPS | {"max_stale_turns": 3, "allow_polling": True},
    "the defaults, caps included": {},
    "preset: coding, caps included": {"preset": "coding"},
}


def read(file: Path) -> list[Recorded]:
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        return [run for run in map(json.loads, lines) if run["success"] is not None]


class Replay:
    """One recorded run, in a store of its own. Each human message starts a new run, and no time passes."""

    def __init__(self, settings: Settings, error_flags: bool) -> None:
        self._settings, self._error_flags, self._store = settings, error_flags, MemoryStore()
        self._history: list[HistoryItem] = []
        self._run = ""

    def turns_made(self, turns: Sequence[Recorded]) -> int | None:
        """How many turns the provider would have served before a stop; None if there is no stop."""
        for number, turn in enumerate(turns):
            if turn["user"] or not number:
                self._run, self._history = f"prompt-{number}", [HistoryItem("user", [f"Prompt {number}"])]
            if not (admitted := self._ask(number)):
                return number
            calls = [
                ToolCall(call["name"], call["arguments"], f"{number}-{at}") for at, call in enumerate(turn["calls"])
            ]
            usage = [Usage(turn["tokens"], 0)]
            reply = Reply(usage=usage, complete=True, text=f"Reply {number}", calls=calls)
            if self._apply(settle, admitted.turn, TurnRecord(reply, Charge(Tokens.of(usage), 0, False))).stop:
                return number + 1
            results = [self._result(call, result) for call, result in zip(calls, turn["results"], strict=False)]
            self._history[1:] = [HistoryItem("model", [reply.text], calls), HistoryItem("user", results=results)]
        # The last results would have come in one more request. The caps have no say in one that was never made.
        self._settings = self._settings.model_copy(update=NO_CAPS)
        return None if self._ask(len(turns)) else len(turns)

    def _result(self, call: ToolCall, result: Recorded) -> ToolResult:
        return ToolResult(call.id, f"{result['head']} {result['digest']}", self._error_flags and bool(result["error"]))

    def _ask(self, number: int) -> Admitted | None:
        prompt = ModelRequest(model="m", entries=self._history, system=b"", size=0, has_tools=True, output_cap=None)
        request = AdmissionRequest(
            f"t{number}", "p", ExplicitIds(run=self._run), ClientHints(), RequestSummary(prompt), "m", lambda usage: 0
        )
        answer = self._apply(admit, request)
        return answer if isinstance(answer, Admitted) else None

    def _apply(self, rule: Callable[..., T], *arguments: object) -> T:
        return self._store.atomically(
            lambda transaction: rule(Repository(transaction, self._settings, 0), *arguments), 0, writes=True
        )


class Score(NamedTuple):
    failed: Counter[str]  # stopped runs, by source
    successful: Counter[str]
    at_the_very_end: int  # failed runs whose stop came with the last recorded turn or its results
    tokens_saved: float  # as a share of all that the failed runs used


def source(run: Recorded) -> str:
    return str(run["id"].partition("/")[0])


def score(runs: Sequence[Recorded], given: dict[str, object], error_flags: bool = True) -> Score:
    settings = load_settings(given)
    stopped: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    saved = late = 0
    for run in runs:
        if (made := Replay(settings, error_flags).turns_made(run["turns"])) is not None:
            stopped[run["success"]][source(run)] += 1
            if not run["success"]:
                saved += sum(turn["tokens"] for turn in run["turns"][made:])
                late += made == len(run["turns"])
    spent = sum(turn["tokens"] for run in runs if not run["success"] for turn in run["turns"])
    return Score(stopped[False], stopped[True], late, saved / spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="?", type=Path, default=RUNS)
    if not (file := parser.parse_args().runs).exists():
        parser.error(f"there are no recorded runs at {file}")
    runs = read(file)
    scores = {name: score(runs, given) for name, given in SETTINGS.items()}
    scores["max_stale_turns: 3, errors known by text alone"] = score(runs, SETTINGS["max_stale_turns: 3"], False)
    sources = sorted(set(map(source, runs)))
    totals = Counter((source(run), run["success"]) for run in runs)
    successes = sum(run["success"] for run in runs)
    by_source = (f"{totals[s, False]} / {totals[s, True]}" for s in sources)
    rows: list[list[object]] = [["(all runs)", len(runs) - successes, successes, "", "", *by_source]]
    for name, found in scores.items():
        by_source = (f"{found.failed[s]} / {found.successful[s]}" for s in sources)
        figures = (found.failed.total(), found.successful.total(), found.at_the_very_end, f"{found.tokens_saved:.1%}")
        rows.append([name, *figures, *by_source])
    headers = ["Stopped by", "Failed", "Successful", "Failed, at the very end", "Failed runs' tokens saved", *sources]
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
