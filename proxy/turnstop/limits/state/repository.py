"""Typed access to the records within one transaction, at one instant. It owns the keys and how long each is kept."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

import msgspec

from turnstop.events import Event
from turnstop.limits.state.records import (
    Background,
    Caller,
    Control,
    Conversation,
    Counters,
    ReplyRef,
    Run,
    Session,
    ValueRef,
)
from turnstop.settings.schema import RunLimits, Settings

T = TypeVar("T")

DAY = 86400
FOR_EVER = 100 * 365 * DAY
NOTE_LIFETIME = 90 * DAY

_encode = msgspec.json.Encoder().encode
_RUN = msgspec.json.Decoder(Run)
_SESSION = msgspec.json.Decoder(Session)
_CONVERSATION = msgspec.json.Decoder(Conversation)
_REPLY_REFS = msgspec.json.Decoder(list[ReplyRef])
_COUNTERS = msgspec.json.Decoder(Counters)
_CONTROL = msgspec.json.Decoder(Control)
_BACKGROUND = msgspec.json.Decoder(Background)
_TEXT = msgspec.json.Decoder(str)
_POSITIONS = msgspec.json.Decoder(list[int])
_VALUE_REF = msgspec.json.Decoder(ValueRef)
_CALLER = msgspec.json.Decoder(Caller)
_IDS = msgspec.json.Decoder(list[str])
_TURNS = msgspec.json.Decoder(set[str])


class KeyValueTransaction(Protocol):
    """A store's transaction, as the rules see it."""

    def get(self, key: str) -> bytes | None: ...
    def prefetch(self, keys: Iterable[str]) -> None: ...
    def put(self, key: str, value: bytes, expires: float, *, rank: str | None = None, pinned: bool = False) -> None: ...
    def scan(self, before: str | None, most: int) -> Sequence[tuple[str, bytes]]: ...


class Repository:
    """A record that is read twice is the same object. A change to it lasts only if it is saved."""

    def __init__(self, transaction: KeyValueTransaction, settings: Settings, now: float) -> None:
        self.settings = settings
        self.now = now
        self.events: list[Event] = []
        self._transaction = transaction
        self._loaded: dict[str, object] = {}
        self._retention = min(settings.retention or FOR_EVER, FOR_EVER)
        self.note_lifetime = max(NOTE_LIFETIME, self._retention)

    def _get(self, key: str, decoder: "msgspec.json.Decoder[T]") -> T | None:
        if key not in self._loaded:
            stored = self._transaction.get(key)
            self._loaded[key] = None if stored is None else decoder.decode(stored)
        return self._loaded[key]  # type: ignore[return-value]

    def _put(self, key: str, record: object, seconds: float, *, rank: str | None = None, pinned: bool = False) -> None:
        self._loaded[key] = record
        self._transaction.put(key, _encode(record), self.now + seconds, rank=rank, pinned=pinned)

    def _lifetime(self, in_flight: object) -> float:
        """However short the retention, a record outlasts its turns in flight."""
        return self._retention + DAY if in_flight else self._retention

    def limits(self, run: Run) -> Settings:
        """The settings, with those that this run was given for itself."""
        if not run.limits:
            return self.settings
        own = RunLimits.model_validate(run.limits)
        return self.settings.model_copy(update={key: getattr(own, key) for key in run.limits})

    def prefetch(
        self,
        *,
        runs: Iterable[str] = (),
        session: str = "",
        conversations: Iterable[str] = (),
        links: Iterable[str] = (),
        values: Iterable[str] = (),
        opening: str = "",
        caller: str = "",
    ) -> None:
        """Lets a store fetch these in one query."""
        named = ("run", runs), ("talk", conversations), ("link", links), ("value", values)
        single = ("session", [session]), ("opening", [opening]), ("caller", [caller])
        self._transaction.prefetch(
            ["control", *[f"{kind}:{key}" for kind, keys in named + single for key in keys if key]]
        )

    def run(self, run_id: str) -> Run | None:
        return self._get(f"run:{run_id}", _RUN) if run_id else None

    def save_run(self, run: Run) -> None:
        counters, rank = run.counters, f"{run.created_at:017.6f}:{run.id}"
        self._put(f"run:{run.id}", run, self._lifetime(counters.in_flight), rank=rank, pinned=counters.stop is not None)

    def runs(self, before: str | None, most: int) -> list[tuple[str, Run]]:
        """Newest first, each with the cursor that continues after it."""
        return [(rank, _RUN.decode(stored)) for rank, stored in self._transaction.scan(before, most)]

    def session(self, session_id: str) -> Session | None:
        return self._get(f"session:{session_id}", _SESSION) if session_id else None

    def save_session(self, session: Session, run: Run | None = None) -> None:
        counters = session.counters
        stopped = bool(counters.stop or (run and run.counters.stop))
        self._put(f"session:{session.id}", session, self._lifetime(counters.in_flight), pinned=stopped)

    def conversation(self, conversation_id: str) -> Conversation | None:
        return self._get(f"talk:{conversation_id}", _CONVERSATION) if conversation_id else None

    def save_conversation(self, conversation: Conversation) -> None:
        self._put(f"talk:{conversation.id}", conversation, self._lifetime(conversation.in_flight))

    def links(self, key: str) -> list[ReplyRef]:
        return self._get(f"link:{key}", _REPLY_REFS) or []

    def save_links(self, key: str, links: list[ReplyRef]) -> None:
        self._put(f"link:{key}", links, self._retention)

    def value_ref(self, key: str) -> ValueRef | None:
        return self._get(f"value:{key}", _VALUE_REF)

    def save_value_ref(self, key: str, ref: ValueRef) -> None:
        self._put(f"value:{key}", ref, self._retention)

    def runs_opened_with(self, opening: str) -> list[str]:
        return self._get(f"opening:{opening}", _IDS) or []

    def save_runs_opened_with(self, opening: str, runs: list[str]) -> None:
        self._put(f"opening:{opening}", runs, min(self._retention, DAY))

    def caller(self, key: str) -> Caller:
        return self._get(f"caller:{key}", _CALLER) or Caller()

    def save_caller(self, key: str, caller: Caller, seconds: float) -> None:
        self._put(f"caller:{key}", caller, seconds)

    def window(self, key: str) -> Counters:
        return self._get(f"window:{key}", _COUNTERS) or Counters()

    def save_window(self, key: str, counters: Counters, length: float) -> None:
        self._put(f"window:{key}", counters, min(length, FOR_EVER) + DAY, pinned=True)

    def control(self) -> Control:
        return self._get("control", _CONTROL) or Control()

    def save_control(self, control: Control) -> None:
        self._put("control", control, FOR_EVER, pinned=True)

    def notes(self, anchors: Sequence[str]) -> dict[str, str]:
        self._transaction.prefetch(f"note:{anchor}" for anchor in anchors)
        return {anchor: note for anchor in anchors if (note := self._get(f"note:{anchor}", _TEXT))}

    def save_note(self, anchor: str, note: str) -> None:
        self._put(f"note:{anchor}", note, self.note_lifetime, pinned=True)

    def note_positions(self, first_prompt_hash: str) -> list[int]:
        """Where in their histories the conversations with this first prompt have notes."""
        return self._get(f"noted:{first_prompt_hash}", _POSITIONS) or []

    def save_note_positions(self, first_prompt_hash: str, positions: list[int]) -> None:
        self._put(f"noted:{first_prompt_hash}", positions, self.note_lifetime, pinned=True)

    def is_in_group(self, turn: str) -> bool:
        """Whether the turn is unsettled, and reserved only as part of a group."""
        return bool(self._get(f"grouped:{turn}", _TEXT))

    def save_in_group(self, turn: str, group: str) -> None:
        """An empty group removes the record."""
        self._put(f"grouped:{turn}", group, DAY if group else 0)

    def background(self, key: str) -> Background | None:
        return self._get(f"background:{key}", _BACKGROUND)

    def save_background(self, key: str, background: Background) -> None:
        self._put(f"background:{key}", background, self._retention)

    def lease(self, proxy: str) -> set[str]:
        """The keys of the reservations that a proxy has lately said it still needs."""
        return self._get(f"lease:{proxy}", _TURNS) or set()

    def save_lease(self, proxy: str, turns: set[str], seconds: float) -> None:
        self._put(f"lease:{proxy}", turns, seconds)
