"""Format 1, which release 0.1 wrote: how its records become today's, and the readers of what cannot be converted.

No other module knows its names. A record is converted as plain JSON, so a field that is not named here carries over.
"""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from turnstop.digest import digest
from turnstop.limits.state.conversations import Conversation, LoopState
from turnstop.limits.state.records import OPERATOR, Reservation, Stop, Unit
from turnstop.limits.state.repository import CONTROL_KEY, Repository
from turnstop.limits.state.runs import Closed, Open, Paused, RunPhase, Stopped

Fields = dict[str, Any]

FENCE, NO_FENCE = "control", b"{}"
_MIGRATED = b"This store has a newer format."  # no JSON, so a proxy of format 1 fails every turn
_LARGEST_LIMIT = 1e19  # in dollars or seconds. Format 1 could hold more, which was meant as no limit

_UNITS: dict[str, Unit] = {
    "max_turns": "turns",
    "max_total_tokens": "tokens",
    "max_cost_usd": "cost",
    "max_duration": "time",
    "session_max_turns": "turns",
    "session_max_total_tokens": "tokens",
    "session_max_cost_usd": "cost",
    "session_deadline": "time",
    "window_max_tokens": "tokens",
    "window_max_cost_usd": "cost",
}


def convert(key: str, value: bytes) -> dict[str, bytes] | None:
    """The rows that take this one's place, or None if it stays. A damaged record stays damaged, under its new key."""
    kind, _, name = key.partition(":")
    if kind not in _KINDS:
        return None
    prefix, change = _KINDS[kind]
    try:
        value = msgspec.json.encode(change(msgspec.json.decode(value)))
    except (ValueError, TypeError, LookupError, AttributeError):
        value = b"damaged: " + value
    return {prefix + name: value} | ({FENCE: _MIGRATED} if key == FENCE else {})


def _renamed(record: Fields, **names: str) -> Fields:
    return {names.get(name, name): value for name, value in record.items()}


def _stop(old: Fields | None) -> Stop | None:
    if not old:
        return None
    if old.get("scope") == "window":
        old["scope"] = "team" if old.get("team") else "all"
    return msgspec.convert(old | {"unit": _UNITS.get(old["reason"])}, Stop)


def _counters(old: Fields) -> Fields:
    new = _renamed(old, forgiven="baseline", clock="clock_started", holds="reservations")
    new["grants"] = {_UNITS[setting]: grant for setting, grant in old.get("grants", {}).items()}
    return {name: value for name, value in new.items() if name not in ("stop", "would_stop", "clock_paused")}


def _run(old: Fields) -> Fields:
    account = old.pop("account", {})
    held = (account.get("clock_paused") or [None])[0]
    phase = _phase(old, _stop(account.get("stop")), held)
    if isinstance(phase, Paused):  # a pause used to set these to its end
        old |= {name: min(old[name], phase.since) for name in ("last_at", "worked_at")}
    counters = _counters(account) | {"clock_held": phase.since if isinstance(phase, Stopped) else held}
    for name in ("max_cost_usd", "max_duration"):  # the run's own limits must still be valid as settings
        if (old.get("limits", {}).get(name) or 0) > _LARGEST_LIMIT:
            old["limits"][name] = None
    new = _renamed(old, lone="one_shot", opening="first_prompt_hash")
    new = {name: value for name, value in new.items() if name not in ("closed", "stopped_at", "block")}
    return new | {"phase": phase, "counters": counters, "would_stop": account.get("would_stop")}


def _phase(run: Fields, stop: Stop | None, held: float | None) -> RunPhase:
    closed, block = run.get("closed", False), run.get("block", {})
    if stop:
        return Stopped(stop, run.get("stopped_at") or run["last_at"], closed)
    if stop := _stop(block.get("stop")):
        until = block["until"]
        return Paused(stop, block["scope_id"], block["resumes"], min(held or until, until), until, closed)
    return Closed() if closed else Open()


def _session(old: Fields) -> Fields:
    account = old.pop("account", {})
    return old | {"counters": _counters(account), "stop": _stop(account.get("stop"))}


def _control(old: Fields) -> Fields:
    stops = {team: Stop(OPERATOR, "team", team=team) for team in old.pop("stopped_teams", ())}
    if stop := _stop(old.pop("stop", None)):
        stops[""] = stop
    return _renamed(old, changes="version", has_notes="has_unindexed_notes") | {"stops": stops}


def _conversation(old: Fields) -> Fields:
    if old.get("loops", {}).get("seen"):
        old["loops"]["from_format_1"] = True
    roles = [role for role in ("marked", "quoting", "side", "sub_agent") if old.pop(role, False)]
    kinds = [kind for flag, kind in (("calling", "calls"), ("compacted", "summary")) if old.pop(flag, False)]
    old |= {"role": [*roles, "main"][0], "reply": [*kinds, "answer"][0], "thread": None}
    return _renamed(old, adopted="joined_midway", claimed="continued", asked="last_request_hash")


def _background(old: Fields) -> Fields:
    turn = _renamed(old.pop("ticket"), turn="id", window="accounts", opening="first_prompt_hash")
    turn["accounts"] = turn.get("accounts", "").split()
    if "reservation" not in turn:  # all that is still needed of it is an instant in its window, which is LENGTH:NUMBER
        length, number = map(float, (*turn["accounts"], "0:0")[0].split(":"))
        turn["reservation"] = Reservation(0, 0, "", length * (number + 0.5))
    return old | {"turn": turn | {name: _stop(turn.get(name)) for name in ("last", "at_cap")}}


# By the start of a key: what it starts with now, and the change to its record.
_KINDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    FENCE: (CONTROL_KEY, _control),
    "run": ("run:", _run),
    "session": ("session:", _session),
    "window": ("account:", _counters),
    "talk": ("conversation:", _conversation),
    "background": ("background:", _background),
    "link": ("index:reply:", lambda links: links),
    "value": ("index:value:", lambda link: [link]),
    "opening": ("index:opening:", lambda runs: [[run] for run in runs]),
    "retry": ("index:retry:", lambda conversations: [[each] for each in conversations]),
}


# The first versions of format 1 kept no positions of notes, and digests of results with nothing masked. Only the text
# could give either, and the store has none.


def unindexed_notes(repo: Repository, anchors: Callable[[], Iterable[str]]) -> dict[str, str]:
    """The notes that are stored under a history's anchors. `anchors` reads all of it, so this ends with those notes."""
    control = repo.control()
    if control.has_unindexed_notes and control.unindexed_notes_expire is None:
        control.unindexed_notes_expire = repo.now + repo.note_lifetime
        repo.save_control(control)
    return repo.notes(list(anchors())) if repo.now < (control.unindexed_notes_expire or 0) else {}


def missing_positions(conversation: Conversation, anchors: Callable[[], dict[int, str]]) -> dict[str, int]:
    """The positions of those of its notes that have none."""
    if not (unplaced := conversation.notes.keys() - conversation.note_positions.keys()):
        return {}
    everywhere = {anchor: at for at, anchor in anchors().items()}
    return {anchor: everywhere.get(anchor, ~0) for anchor in unplaced}


def unmasked_keys(state: LoopState, signature: str, exact: str, *, as_error: bool) -> list[str]:
    """The other digests under which a result may have been seen."""
    return [digest(signature, exact), *[exact] * as_error] if state.from_format_1 else []
