"""Feed recorded agent runs to the rules that the proxy runs, and count what each setting would have stopped.

    python -m tests.benchmarks.replay [RUNS.jsonl.gz ...]

Each line of the file is a run: `id`, `success` and `turns`. A turn has `user` (a human message came before it),
`calls` (`name`, `arguments`), `results` (`digest`, `head`, `error`) and `tokens`. The part of `id` before a slash
is the source. Runs of the sources in ACT_IN_TEXT are replayed with no tools, and each call as the reply's text.

Of a result only the first 120 characters and a digest are known. So masking cannot make two results equal, unless
they are shorter than that, or have `masked`, a digest without their numbers.
"""

import argparse
import gzip
import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tabulate import tabulate

from turnstop.events import SteerEvent
from turnstop.limits.admit import admit
from turnstop.limits.decisions import AdmissionRequest, Admitted
from turnstop.limits.loops.replies import ReplyWatch
from turnstop.limits.request import ClientHints, ExplicitIds, RequestSummary
from turnstop.limits.settle import TurnRecord, settle
from turnstop.limits.state.records import Charge, Tokens
from turnstop.limits.state.repository import Repository
from turnstop.model import HistoryItem, ModelRequest, Reply, ToolCall, ToolResult, Usage
from turnstop.settings.load import load_settings
from turnstop.settings.schema import Settings
from turnstop.stores.base import Transaction
from turnstop.stores.memory import MemoryStore

T = TypeVar("T")
Recorded = dict[str, Any]

RUNS = [Path(__file__).resolve().parents[3] / f"shared/runs/{name}.jsonl.gz" for name in ("runs", "more_runs")]
ACT_IN_TEXT = ("swe-gemini", "intercode", "algotune")
APART = "algotune"  # its runs go on until a dollar is spent and keep their best work, so a stop may lose nothing
HEAD = 120
_NOT_HEX = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")  # or the digests would be masked as ids
NO_CAPS: dict[str, object] = {"max_turns": None, "max_total_tokens": None}
TOKEN_CAPS = ("10M", "3M", "1M")
SETTINGS: dict[str, dict[str, object]] = {
    "identical calls alone": NO_CAPS,
    **{f"max_stale_turns: {turns}": NO_CAPS | {"max_stale_turns": turns} for turns in (4, 3, 2)},
    "preset: coding, without caps": NO_CAPS | {"preset": "coding"},
    **{f"preset: coding, {cap} tokens": {"preset": "coding", "max_total_tokens": cap} for cap in TOKEN_CAPS},
    "the defaults, caps included": {},
}


def read(files: Sequence[Path]) -> list[Recorded]:
    lines = (line for file in files for line in gzip.decompress(file.read_bytes()).splitlines())
    return [run for run in map(json.loads, lines) if run["success"] is not None]


def result_text(result: Recorded, *, numbers_masked: bool) -> str:
    """A stand-in that differs where the result did. With `numbers_masked`, as far as the rules would see."""
    if len(result["head"]) < HEAD:
        return str(result["head"])
    if numbers_masked and "masked" in result:
        return f"{result['head']} {result['masked'].translate(_NOT_HEX)}".ljust(2 * HEAD, ".")
    return f"{result['head']} {result['digest'].translate(_NOT_HEX)}"


class Replay:
    """One recorded run, in a store of its own. Each human message starts a new run, and no time passes."""

    def __init__(self, settings: Settings, in_text: bool) -> None:
        self._settings, self._in_text, self._store = settings, in_text, MemoryStore()
        self._history: list[HistoryItem] = []
        self._run = ""
        self.steered = False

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
            usage, results = [Usage(turn["tokens"], 0)], list(map(self._result, calls, turn["results"]))
            text, answer = f"Reply {number}", HistoryItem("user", results=results)
            watch = ReplyWatch(None, keeps_text=self._in_text)
            if self._in_text:  # without the model's reasoning, which was not kept and would make more replies differ
                text = json.dumps(turn["calls"]) if calls else text
                calls, answer = [], HistoryItem("user", [result.text for result in results])
            watch.add("text", text)
            reply = Reply(usage=usage, estimated=True, complete=True, text=text, calls=calls)
            record = TurnRecord(reply, Charge(Tokens.of(usage), 0, False), action=watch.action())
            if self._apply(settle, admitted.turn, record).stop:
                return number + 1
            self._history += [HistoryItem("model", [text], calls), answer]
        # The last results would have come in one more request. The caps have no say in one that was never made.
        self._settings = self._settings.model_copy(update=NO_CAPS)
        return None if self._ask(len(turns)) else len(turns)

    def _result(self, call: ToolCall, result: Recorded) -> ToolResult:
        masked = bool(result["error"]) or not self._settings.allow_polling
        return ToolResult(call.id, result_text(result, numbers_masked=masked), bool(result["error"]))

    def _ask(self, number: int) -> Admitted | None:
        prompt = ModelRequest(
            model="m", entries=self._history, system=b"", size=0, has_tools=not self._in_text, output_cap=None
        )
        request = AdmissionRequest(
            f"t{number}", "p", ExplicitIds(run=self._run), ClientHints(), RequestSummary(prompt), "m", lambda usage: 0
        )
        answer = self._apply(admit, request)
        return answer if isinstance(answer, Admitted) else None

    def _apply(self, rule: Callable[..., T], *arguments: object) -> T:
        def work(transaction: Transaction) -> T:
            result = rule(repo := Repository(transaction, self._settings, 0), *arguments)
            self.steered |= any(isinstance(event, SteerEvent) for event in repo.events)
            return result

        return self._store.atomically(work, 0, writes=True)


class Score(NamedTuple):
    failed: Counter[str]  # stopped runs, by source
    successful: Counter[str]
    at_the_very_end: int  # failed runs whose stop came with the last recorded turn or its results
    tokens_saved: float  # as a share of all that the failed runs used
    steered: tuple[int, int]  # failed runs and successful ones


def source(run: Recorded) -> str:
    return str(run["id"].partition("/")[0])


def score(runs: Sequence[Recorded], given: dict[str, object]) -> Score:
    settings = load_settings(given)
    stopped: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    steered: Counter[bool] = Counter()
    saved = late = 0
    for run in runs:
        made = (replay := Replay(settings, source(run) in ACT_IN_TEXT)).turns_made(run["turns"])
        steered[run["success"]] += replay.steered
        if made is not None:
            stopped[run["success"]][source(run)] += 1
            if not run["success"]:
                saved += sum(turn["tokens"] for turn in run["turns"][made:])
                late += made == len(run["turns"])
    spent = sum(turn["tokens"] for run in runs if not run["success"] for turn in run["turns"])
    return Score(stopped[False], stopped[True], late, saved / (spent or 1), (steered[False], steered[True]))


def table(runs: Sequence[Recorded]) -> str:
    scores = {name: score(runs, given) for name, given in SETTINGS.items()}
    sources = sorted(set(map(source, runs)))
    totals = Counter((source(run), run["success"]) for run in runs)
    successes = sum(run["success"] for run in runs)
    by_source = (f"{totals[s, False]} / {totals[s, True]}" for s in sources)
    rows: list[list[object]] = [["(all runs)", len(runs) - successes, successes, "", "", "", *by_source]]
    for name, found in scores.items():
        by_source = (f"{found.failed[s]} / {found.successful[s]}" for s in sources)
        figures = (found.failed.total(), found.successful.total(), found.at_the_very_end, f"{found.tokens_saved:.1%}")
        rows.append([name, *figures, "{} / {}".format(*found.steered), *by_source])
    headers = ["Stopped by", "Failed", "Successful", "Failed, at the very end", "Failed runs' tokens saved", "Steered"]
    return tabulate(rows, [*headers, *sources], tablefmt="github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, default=RUNS)
    for file in (files := parser.parse_args().files):
        if not file.exists():
            parser.error(f"there are no recorded runs at {file}")
    runs = read(files)
    for apart in (False, True):
        if scored := [run for run in runs if (source(run) == APART) == apart]:
            print(table(scored), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
