"""A run's turns as text: when the tokens were spent, on what, and which calls repeated."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from turnstop.cli.tables import short, table
from turnstop.limits.views import View

_NEWEST, _SPANS = 20, 10  # the rows for single turns, and for the spans that earlier turns are folded into
_BAR, _NAMES_SHOWN = 16, 3
_LOOPS = {
    "identical": "the same call again and again",
    "stale": "nothing new",
    "fresh_ids": "nothing new but ids or numbers",
    "text": "actions in text that brought nothing new",
    "compaction": "compactions that nothing new followed",
    "reply": "a reply that repeated itself",
}


def sections(turns: Sequence[View]) -> list[str]:
    if not turns:
        return []
    return [
        _timeline(turns),
        table([*_token_rows(turns), *_loop_rows(turns), *_repeat_rows(turns), *_rule_rows(turns)]),
    ]


def _timeline(turns: Sequence[View]) -> str:
    folded = len(turns) - _NEWEST if len(turns) > _NEWEST + _SPANS else 0
    size = math.ceil(folded / _SPANS) or 1
    spans = [turns[start : min(start + size, folded)] for start in range(0, folded, size)]
    spans += [[turn] for turn in turns[folded:]]
    largest = max(turn["tokens"]["total"] for turn in turns) or 1
    seen: Counter[str] = Counter()
    rows = [_row(span, largest, seen) for span in spans]
    headers = ["TURN", "AT", "TOKENS", "PER TURN", "COST", "TOOK", "CALLS"]
    return table(rows, headers, ["right", "left", "right", "left", "right", "right", "left"])


def _row(span: Sequence[View], largest: int, seen: Counter[str]) -> list[str]:
    """`seen` counts the calls so far, by signature."""
    tokens, costs = sum(turn["tokens"]["total"] for turn in span), [turn["cost_usd"] for turn in span]
    calls = []
    for call in (call for turn in span for call in turn["calls"]):
        seen[call["signature"]] += 1
        count = seen[call["signature"]]
        calls.append(call["tool"] + (f" (same call #{count})" if count > 1 and len(span) == 1 else ""))
    marks = [turn["outcome"] for turn in span if turn["outcome"] != "ok"]
    marks += [f"note: {turn['note']}" for turn in span if turn["note"]]
    marks += [f"cache miss: {miss['cause']}" for turn in span if (miss := turn["cache_miss"])]
    return [
        _numbers(span),
        f"{datetime.fromisoformat(span[0]['at']).astimezone():%H:%M:%S}",
        short(tokens, "tokens"),
        "#" * math.ceil(_BAR * tokens / len(span) / largest),
        "?" if None in costs else short(sum(costs), "cost"),
        short(sum(turn["seconds"] for turn in span), "time"),
        " ".join(filter(None, [_tally(calls), f"[{_tally(marks)}]" if marks else ""])),
    ]


def _tally(names: Iterable[str]) -> str:
    counts = Counter(names)
    shown = [name if count == 1 else f"{name} x{count}" for name, count in counts.most_common(_NAMES_SHOWN)]
    return ", ".join(shown) + (f" and {len(counts) - _NAMES_SHOWN} more" if len(counts) > _NAMES_SHOWN else "")


def _numbers(span: Sequence[View]) -> str:
    return str(span[0]["n"]) if len(span) == 1 else f"{span[0]['n']}-{span[-1]['n']}"


def _token_rows(turns: Sequence[View]) -> list[tuple[str, str]]:
    kinds: Counter[str] = Counter()
    models: Counter[str] = Counter()
    conversations: Counter[str] = Counter()
    for turn in turns:
        kinds.update({kind.replace("_", " "): count for kind, count in turn["tokens"].items() if kind != "total"})
        models[turn["model"] or "?"] += turn["tokens"]["total"]
        conversations[turn["conversation"]] += turn["tokens"]["total"]
    if not (total := kinds.total()):
        return []
    largest = max(turns, key=lambda turn: turn["tokens"]["total"])
    rows = [("tokens went to", _shares(kinds))]
    if len(models) > 1:
        rows.append(("by model", _shares(models)))
    if (others := len(conversations) - 1) > 0:
        first = conversations[turns[0]["conversation"]] / total
        rows.append(("conversations", f"{first:.0%} in the first, {1 - first:.0%} in {others} more"))
    if (dearest := max(turns, key=lambda turn: turn["cost_usd"] or 0))["cost_usd"]:
        rows.append(("dearest turn", f"{dearest['n']}, at {short(dearest['cost_usd'], 'cost')}"))
    return [*rows, ("largest turn", f"{largest['n']}, with {short(largest['tokens']['total'], 'tokens')} tokens")]


def _shares(counts: Counter[str]) -> str:
    shares = [(name, count / counts.total()) for name, count in counts.most_common(4) if count]
    return ", ".join(f"{name} {f'{share:.0%}' if share >= 0.01 else '<1%'}" for name, share in shares)


def _rule_rows(turns: Sequence[View]) -> list[tuple[str, str]]:
    """Why these turns are one run."""
    placed: defaultdict[str, list[int]] = defaultdict(list)
    for turn in turns:
        if rule := turn.get("placed_by"):
            placed[rule].append(turn["n"])
    return [
        ("placed by", f"{rule}, turn {at[0]}" if len(at) == 1 else f"{rule}, {len(at)} turns from {at[0]} to {at[-1]}")
        for rule, at in placed.items()
    ]


def _loop_rows(turns: Sequence[View]) -> list[tuple[str, str]]:
    """The turns that a rule really counted, and what the model was told. A call that merely repeats is no loop."""
    rows = []
    for kind, what in _LOOPS.items():
        if judged := [turn for turn in turns if turn["judged"] == kind]:
            tools = _tally(call["tool"] for turn in judged for call in turn["calls"])
            where = f"turn{'s' * (len(judged) > 1)} {_numbers(judged)}"
            rows.append(("loop", f"{what}, in {where}" + (tools and f": {tools}")))
    notes = [turn for turn in turns if turn["note_text"]][-_NAMES_SHOWN:]
    return rows + [(f"note at turn {turn['n']}", turn["note_text"]) for turn in notes]


def _repeat_rows(turns: Sequence[View]) -> list[tuple[str, str]]:
    made: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for turn in turns:
        for call in turn["calls"]:
            made[call["tool"], call["signature"]].append(turn["n"])
    most = sorted(made.items(), key=lambda each: (len(each[1]), each[1][-1]), reverse=True)[:_NAMES_SHOWN]
    return [
        ("repeated", f"{tool}, {len(at)} times with the same arguments, from turn {at[0]} to {at[-1]}")
        for (tool, _), at in most
        if len(at) > 1
    ] or [("repeated", "no call")]
