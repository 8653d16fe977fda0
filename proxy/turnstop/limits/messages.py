"""What turnstop says: to the model in a note, and to a person in a refusal."""

import json
import math
import re
import shlex
from collections.abc import Sequence

from turnstop.events import UNPRICED
from turnstop.limits.budgets.usage import LimitUsage
from turnstop.limits.state.conversations import Steer
from turnstop.limits.state.records import IDENTICAL, OPERATOR, REPETITION, STALE, Stop, Unit
from turnstop.settings.values import show_duration

_GRANT_FLAGS = {"turns": "--turns", "tokens": "--tokens", "cost": "--cost-usd", "time": "--duration"}
_AND = " && turnstop resume "
NAME_RUNS = "To name a run, add /r/NAME to the base URL or send the header x-turnstop-run."
_STALE_CAUSES = {
    "stale": "reached twice over ({used} turns in a row with nothing new, {allowed} allowed)",
    "fresh_ids": "reached twice over ({used} turns in a row with nothing new but ids or numbers, {allowed} allowed)",
    "text": "reached five times over ({used} actions in a row, written as text, with nothing new, {allowed} allowed)",
    "compaction": "found a compaction loop ({used} in a row with nothing new after them, {allowed} allowed)",
}
REPLY_CUT = f"the reply kept repeating itself, and was cut by {REPETITION}"


def amount(value: float, unit: Unit) -> str:
    if unit == "cost":
        return f"${value:.2f}" if round(value, 2) == round(value, 6) else f"${value:.6f}".rstrip("0")
    return show_duration(value if value < 10 else round(value)) if unit == "time" else str(int(value))


def steer_note(steer: Steer) -> str:
    if steer.loop == "text":  # the wording that did best in `make steers`
        return "[turnstop] Do not run that command again. Run a different command."
    if steer.loop == "compaction":
        seen = (
            f"Your history was compacted {steer.count} times in a row, and each time you only repeated earlier calls."
        )
    elif steer.reason == STALE:
        seen = f"Your last {steer.count} turns brought nothing new: only results and errors that you had seen before."
    else:
        seen = f"You have called the tool `{steer.tool}` {steer.count} times in a row with the same arguments."
    return (
        f"[turnstop] {seen} Try a different approach, or say what blocks you and finish. "
        "If this goes on, the run will be stopped."
    )


def warning_note(usages: Sequence[LimitUsage]) -> str:
    def left(usage: LimitUsage) -> str:
        shown = amount(usage.shown(usage.left), usage.unit)
        return {"turns": f"{shown} turns, this one included", "tokens": f"{shown} tokens"}.get(usage.unit, shown)

    return (
        f"[turnstop] This run is near a limit. What is left: {'; '.join(map(left, usages))}. "
        "Finish what matters most and give your answer before any of these runs out."
    )


def final_note(stop: Stop) -> str:
    return (
        f"[turnstop] This is the last turn that {stop.reason} allows, and you cannot call tools. "
        "Give your final answer now: a summary of what you did, what you found and what remains to be done."
    )


def cause(stop: Stop) -> str:
    if stop.reason == OPERATOR:
        return "an operator stopped " + {"run": "it", "session": "its session", "team": f"team {stop.team}"}.get(
            stop.kind, "all runs"
        )
    used, allowed = stop.used or 0, stop.allowed or 0
    if stop.reason == IDENTICAL:
        calls = f"identical calls of `{stop.tool}`" if stop.tool else "identical calls"
        ids = ", whose results had fresh ids" if stop.loop == "fresh_ids" else ""
        if stop.unwarned:
            return f"{IDENTICAL} reached twice over ({2 * used:.0f} {calls}{ids}, {allowed:.0f} in a row allowed)"
        return f"{IDENTICAL} reached again after a warning ({used:.0f} of {allowed:.0f} {calls} in a row{ids})"
    if stop.reason == STALE:
        return f"{STALE} " + _STALE_CAUSES[stop.loop or "stale"].format(used=int(used), allowed=int(allowed))
    if stop.reason == REPETITION:
        return f"{REPETITION} reached again (a second reply repeated itself for {allowed:.0f} characters)"
    if stop.reason == UNPRICED:
        return "a model has no known price"
    unit = stop.unit or "turns"
    if stop.needed is not None:
        left = _with_unit(max(0, allowed - used), unit)
        needs = f"the next turn may need {_with_unit(stop.needed, unit)}, and {left} of {amount(allowed, unit)} is left"
        return f"{limit_name(stop)} would be passed ({needs})"
    reached = "reached" if used >= allowed else "nearly reached, and the final answer given"
    return f"{limit_name(stop)} {'reached, and a reply cut short' if stop.capped else reached} ({_used(stop)})"


def limit_name(stop: Stop) -> str:
    if stop.budget:
        return f"the budget {stop.budget}" + (f" for {stop.value}" if stop.value else "")
    return f"{stop.reason} of team {stop.team}" if stop.team else stop.reason


def _with_unit(value: float, unit: Unit) -> str:
    return f"{amount(value, unit)} {unit}" if unit in ("turns", "tokens") else amount(value, unit)


def _used(stop: Stop) -> str:
    unit = stop.unit or "turns"
    return f"{amount(stop.used or 0, unit)} of {_with_unit(stop.allowed or 0, unit)} used"


def _target(stop: Stop, run: str, session: str) -> str:
    if stop.budget:
        return shlex.join(["--budget", stop.budget, *(["--for", stop.value] if stop.value else [])])
    return {"run": run, "session": f"--session {session}", "team": f"--team {stop.team}"}.get(stop.kind, "--all")


def enough_for(stops: Sequence[Stop]) -> dict[Unit, float]:
    """Half of each limit again, and on top of that the prompt of a request that did not fit."""
    more: dict[Unit, float] = {}
    for stop in stops:
        if unit := stop.unit:
            wanted = (stop.allowed or 0) / 2 + (stop.needed or 0)
            rounded = math.ceil(100 * wanted) / 100 if unit == "cost" else math.ceil(wanted)
            more[unit] = max(more.get(unit, 0), rounded or 1)
    return more


def _grant_flags(stops: Sequence[Stop]) -> str:
    more = enough_for(stops)
    return "".join(f" {_GRANT_FLAGS[unit]} {amount(value, unit).removeprefix('$')}" for unit, value in more.items())


def _resume_command(stop: Stop, run: str, session: str, *, grant: bool) -> str:
    """Enough for the request to pass: one command for each scope in its way. `grant` rules out a fresh allowance."""
    by_target: dict[str, list[Stop]] = {}
    for each in (stop, *stop.others):
        by_target.setdefault(_target(each, run, session), []).append(each)
    own = by_target[_target(stop, run, session)]
    fits_afresh = all(each.unit and each.allowed and not each.needed for each in own)
    if fits_afresh and not grant and stop.scope in ("run", "session"):
        own.clear()
    return " && ".join(f"turnstop resume {target}{_grant_flags(stops)}" for target, stops in by_target.items())


def stop_message(stop: Stop, run: str, session: str, *, doubt: str = "") -> str:
    why = doubt and f" {doubt}"
    command = _resume_command(stop, run, session, grant=False)
    return f"turnstop: run {run} is stopped: {cause(stop)}.{why} To go on: {command}"


def refusal_message(stop: Stop, run: str, session: str, seconds_left: float | None) -> str:
    """For a budget that many runs share."""
    refused = f"turnstop: run {run} is refused: {cause(stop)}."
    return f"{refused}{_refills(stop, seconds_left)} To go on: {_resume_command(stop, run, session, grant=True)}"


def _refills(stop: Stop, seconds_left: float | None) -> str:
    lead = "It refills in" if stop.budget else "The next window starts in"
    return f" {lead} {amount(seconds_left, 'time')}." if seconds_left else ""


def rate_message(stop: Stop, run: str) -> str:
    waited = f"has waited a minute for {limit_name(stop)}, which is a rate"
    return f"turnstop: {_subject(run)} {waited} ({_used(stop)}); try again"


def stop_announcement(stop: Stop, run: str, session: str, mode: str) -> str:
    subject = f"run {run}" if run else f"session {session}" if session else "traffic"
    if mode == "observe":
        return f"turnstop: {subject} would be stopped: {cause(stop)}."
    return f"turnstop: {subject} is stopped: {cause(stop)}. To go on: {_resume_command(stop, run, session, grant=True)}"


def pause_message(stop: Stop, run: str, session: str, seconds: float) -> str:
    command = _resume_command(stop, run, session, grant=True)
    return f"turnstop: run {run} is paused for {amount(seconds, 'time')}: {cause(stop)}. To go on: {command}"


def too_many_paused_message(stop: Stop, run: str, session: str) -> str:
    command = _resume_command(stop, run, session, grant=True)
    return f"turnstop: run {run} is refused, as too many requests are paused: {cause(stop)}. To go on: {command}"


def warning_message(stop: Stop, run: str, session: str) -> str:
    command = _resume_command(stop, run, session, grant=True)
    where = "is near" if (stop.used or 0) < (stop.allowed or 0) else "has reached"
    return f"turnstop: {_subject(run)} {where} {limit_name(stop)} ({_used(stop)}). To allow more: {command}"


def unpriced_message(run: str, model: str, limit: str) -> str:
    return (
        f"turnstop: run {run} is refused: the model '{model}' has no known price, so {limit} cannot be kept. "
        "Add it under `prices` in the settings file."
    )


def _subject(run: str) -> str:
    return f"run {run}" if run else "a paid call"


def refused_call_message(stop: Stop, run: str, session: str, seconds_left: float | None) -> str:
    """One that names no run or session is held to their limits by itself, and has nothing to be resumed."""
    refused = (
        f"turnstop: a paid call{run and f' of run {run}'} is refused: {cause(stop).replace('the next turn', 'it')}."
    )
    if not {"run": run, "session": session}.get(stop.scope, True):
        return refused
    return f"{refused}{_refills(stop, seconds_left)} To go on: {_resume_command(stop, run, session, grant=True)}"


def unpriced_call_message(model: str, limit: str, entry: str) -> str:
    cause = f"the model '{model}' has no known price for it" if model else "it names no model, and has no price"
    return (
        f"turnstop: a paid call is refused: {cause}, so {limit} cannot be kept. "
        f"Add `prices: {{{json.dumps(model)}: {entry}}}` to the settings file."
    )


def unlinked_message(client: str | None, requests: int, seconds: float) -> str:
    return (
        f"turnstop: {client or 'a client'} sent {requests} requests within {show_duration(seconds)} whose histories "
        f"are unlinked to any known run. Each got a fresh budget, so run limits do not hold. {NAME_RUNS}"
    )


def with_flags(message: str, flags: str) -> str:
    """Add flags to each command at the end of a message, if there are any."""
    prose, lead, commands = message.partition(": turnstop resume ")
    return prose + lead + commands.replace(_AND, flags + _AND) + flags if lead else message


def without_numbers(message: str, numbers: Sequence[str]) -> str:
    """Break up numbers that a client would take for a status. The text looks the same, and its command still works."""
    inside = "|".join(f"(?<={number[0]})(?={number[1:]})" for number in numbers)
    prose, lead, command = message.partition("To go on: ")
    return re.sub(inside, "\N{WORD JOINER}", prose) + lead + re.sub(inside, "''", command) if numbers else message
