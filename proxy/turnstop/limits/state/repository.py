"""Typed access to the records within one transaction, at one instant. It owns the keys and how long each is kept."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from turnstop.errors import DamageError
from turnstop.events import Event
from turnstop.limits.state.access import Access, Key
from turnstop.limits.state.audit import Decided, History, Ledger
from turnstop.limits.state.conversations import Caller, Conversation, IndexKind, Link
from turnstop.limits.state.presence import Presence, Waiter
from turnstop.limits.state.records import Counters, PayerTotals, Totals
from turnstop.limits.state.runs import Control, Run, Session
from turnstop.limits.state.turns import Background, TurnEntry
from turnstop.settings.schema import Settings
from turnstop.settings.teams import settings_of

T = TypeVar("T")

DAY = 86400
FOR_EVER = 100 * 365 * DAY
NOTE_LIFETIME = 90 * DAY
_RETRY_SECONDS = 600
_EXPIRED_KEY_SECONDS = 30 * DAY  # for which it is still listed
_LISTED = "!"  # starts the rank of what is no run, and sorts below the digits with which that of a run begins
CONTROL_KEY = "control:all"

_encode = msgspec.json.Encoder().encode
_RUN = msgspec.json.Decoder(Run)
_SESSION = msgspec.json.Decoder(Session)
_CONVERSATION = msgspec.json.Decoder(Conversation)
_LINKS = msgspec.json.Decoder(list[Link])
_COUNTERS = msgspec.json.Decoder(Counters)
_CONTROL = msgspec.json.Decoder(Control)
_BACKGROUND = msgspec.json.Decoder(Background)
_NUMBER = msgspec.json.Decoder(int)
_ACCESS = msgspec.json.Decoder(Access)
_KEY = msgspec.json.Decoder(Key)
_ISSUED = msgspec.json.Decoder(int)
_PAYER_TOTALS = msgspec.json.Decoder(PayerTotals)
_TEXT = msgspec.json.Decoder(str)
_POSITIONS = msgspec.json.Decoder(list[int])
_CALLER = msgspec.json.Decoder(Caller)
_IDS = msgspec.json.Decoder(list[str])
_TURN_ENTRY = msgspec.json.Decoder(TurnEntry)
_TOTALS = msgspec.json.Decoder(dict[str, dict[str, Totals]])
_CALLS = msgspec.json.Decoder(dict[str, tuple[int, int]])
_TIMES = msgspec.json.Decoder(dict[str, float])
_TURNS = msgspec.json.Decoder(set[str])
_DECIDED = msgspec.json.Decoder(Decided)
_HISTORY = msgspec.json.Decoder(History)
_LEDGER = msgspec.json.Decoder(Ledger)
_PRESENCE = msgspec.json.Decoder(Presence)
_WAITERS = msgspec.json.Decoder(list[Waiter])


def _decode(decoder: "msgspec.json.Decoder[T]", stored: bytes) -> T:
    try:
        return decoder.decode(stored)
    except ValueError as error:
        raise DamageError(f"a record cannot be read ({type(error).__name__}: {error})") from None


class KeyValueTransaction(Protocol):
    """A store's transaction, as the rules see it."""

    def get(self, key: str) -> bytes | None: ...
    def prefetch(self, keys: Iterable[str]) -> None: ...
    def put(self, key: str, value: bytes, expires: float, *, rank: str | None = None, pinned: bool = False) -> None: ...
    def scan(self, before: str | None, most: int) -> Sequence[tuple[str, bytes]]: ...


class RunPage(NamedTuple):
    rows: list[tuple[str, Run | None]]  # each with the cursor that continues after it; None if it was passed over
    has_more: bool


class Repository:
    """A record that is read twice is the same object. A change to it lasts only if it is saved."""

    def __init__(
        self, transaction: KeyValueTransaction, settings: Settings, now: float, *, offline: bool = False
    ) -> None:
        """`offline` says that these settings may not be those of the proxy that wrote the records."""
        self.settings = settings
        self.now = now
        self.team = ""  # of the request at hand. No team finds another's conversations
        self.proxy = ""
        self.payer: tuple[str, dict[str, str]] | None = None  # its user and labels
        self.short_lived = False  # what links to a lone call is kept for a day at most, since few are ever continued
        self.offline = offline
        self._teams: dict[str, Settings] = {}
        self._expected = [CONTROL_KEY]
        self.events: list[Event] = []
        self._transaction = transaction
        self._loaded: dict[str, object] = {}
        self._retention = min(settings.retention or FOR_EVER, FOR_EVER)
        self.note_lifetime = max(NOTE_LIFETIME, self._retention)

    def _get(self, key: str, decoder: "msgspec.json.Decoder[T]") -> T | None:
        if key in self._loaded:
            return self._loaded[key]  # type: ignore[return-value]
        stored = self._transaction.get(key)
        record = self._loaded[key] = None if stored is None else _decode(decoder, stored)
        return record

    def _put(self, key: str, record: object, seconds: float, *, rank: str | None = None, pinned: bool = False) -> None:
        self._loaded[key] = record
        self._transaction.put(key, _encode(record), self.now + seconds, rank=rank, pinned=pinned)

    def _lifetime(self, in_flight: object) -> float:
        """However short the retention, a record outlasts its turns in flight."""
        return self._retention + DAY if in_flight else self._retention

    def _link_lifetime(self) -> float:
        return min(self._retention, DAY) if self.short_lived else self._retention

    def _own(self, key: str) -> str:
        return f"{self.team}~{key}" if self.team else key

    def take_events(self) -> list[Event]:
        """What the rules have reported. A run's event carries the user and labels of the request, or else the run."""
        for event in self.events:
            if event.run and (payer := self.payer or ((run := self.run(event.run)) and (run.user, run.labels))):
                event.user, event.labels = payer[0] or None, payer[1]
        return self.events

    def team_settings(self, team: str) -> Settings:
        if team and team not in self._teams:
            self._teams[team] = settings_of(self.settings, team)
        return self._teams[team] if team else self.settings

    def expect(self, *, accounts: Iterable[str] = (), totals: Iterable[str] = ()) -> None:
        """Add these to the next prefetch."""
        self._expected += map("account:".__add__, accounts)
        self._expected += map("totals:".__add__, totals)

    def expect_access(self, *, key: str = "", owners: Iterable[str] = ()) -> None:
        self._expected += [f"key:{key}"] if key else map("owner:".__add__, owners)

    def prefetch(
        self,
        *,
        runs: Iterable[str] = (),
        session: str = "",
        conversations: Iterable[str] = (),
        accounts: Iterable[str] = (),
        replies: Iterable[str] = (),
        values: Iterable[str] = (),
        caller: str = "",
    ) -> None:
        """Lets a store fetch these in one query."""
        keys, self._expected, team = self._expected, [], self._own("")
        lists = ("run:", runs), ("conversation:", conversations), ("account:", accounts)
        for prefix, named in (*lists, (f"index:reply:{team}", replies), (f"index:value:{team}", values)):
            if named:
                keys += map(prefix.__add__, filter(None, named))
        if session:
            keys.append(f"session:{session}")
        if caller:
            keys.append(f"caller:{team}{caller}")
        self._transaction.prefetch(keys)

    def run(self, run_id: str) -> Run | None:
        return self._get(f"run:{run_id}", _RUN) if run_id else None

    def save_run(self, run: Run) -> None:
        counters, rank = run.counters, self.rank_at(run.created_at) + run.id
        self._put(f"run:{run.id}", run, self._lifetime(counters.in_flight), rank=rank, pinned=run.stop is not None)

    def delete_run(self, run: Run) -> None:
        self._put(f"run:{run.id}", run, 0)

    @staticmethod
    def rank_at(created_at: float) -> str:
        """The cursor before all runs that are older."""
        return f"{created_at:017.6f}:"

    def runs(self, before: str | None, most: int, holding: Sequence[bytes] = ()) -> RunPage:
        """Newest first. Only records that hold each of these pieces, in any case, are decoded."""
        rows = [row for row in self._transaction.scan(before, most) if not row[0].startswith(_LISTED)]
        has_more = len(rows) == most or bool(rows and not rows[-1][1])
        for piece in holding:
            rows = [(rank, stored if piece in stored.lower() else b"") for rank, stored in rows]
        return RunPage([(rank, _decode(_RUN, stored) if stored else None) for rank, stored in rows], has_more)

    def session(self, session_id: str) -> Session | None:
        return self._get(f"session:{session_id}", _SESSION) if session_id else None

    def save_session(self, session: Session, run: Run | None = None) -> None:
        counters = session.counters
        stopped = bool(session.stop or (run and run.stop))
        self._put(f"session:{session.id}", session, self._lifetime(counters.in_flight), pinned=stopped)

    def conversation(self, conversation_id: str) -> Conversation | None:
        return self._get(f"conversation:{conversation_id}", _CONVERSATION) if conversation_id else None

    def save_conversation(self, conversation: Conversation) -> None:
        seconds = self._link_lifetime() + DAY * bool(conversation.in_flight)
        self._put(f"conversation:{conversation.id}", conversation, seconds)

    def links(self, kind: IndexKind, key: str) -> list[Link]:
        return self._get(self._index_key(kind, key), _LINKS) or []

    def save_links(self, kind: IndexKind, key: str, links: list[Link]) -> None:
        """An empty list removes the record."""
        lifetime = min(self._retention, DAY) if kind == "opening" else self._link_lifetime()
        seconds = _RETRY_SECONDS if kind == "retry" else lifetime
        self._put(self._index_key(kind, key), links, seconds if links else 0)

    def _index_key(self, kind: IndexKind, key: str) -> str:
        """A retry's digest has the team in it."""
        return f"index:{kind}:{self.team}~{key}" if self.team and kind != "retry" else f"index:{kind}:{key}"

    def caller(self, key: str) -> Caller:
        return self._get(f"caller:{self._own(key)}", _CALLER) or Caller()

    def save_caller(self, key: str, caller: Caller, seconds: float) -> None:
        self._put(f"caller:{self._own(key)}", caller, seconds)

    def counters(self, key: str) -> Counters:
        counters = self._loaded[f"account:{key}"] = self._get(f"account:{key}", _COUNTERS) or Counters()
        return counters

    def save_counters(self, key: str, counters: Counters, until: float | None, *, listed: bool = False) -> None:
        """With no end they last until `retention` after their last turn. They outlast their turns in flight."""
        until = until or (counters.last_turn_at or self.now) + self._retention
        seconds = min(max(0, until - self.now), FOR_EVER)
        rank = _LISTED + key if listed else None
        self._put(f"account:{key}", counters, seconds + DAY * counters.in_flight, rank=rank, pinned=True)

    def listed_counters(self, prefix: str, before: str, most: int) -> tuple[dict[str, Counters], str | None]:
        """A page of those whose keys start so."""
        return self._listed(_COUNTERS, before, most, lambda key: key.startswith(prefix))

    def _listed(
        self, decoder: "msgspec.json.Decoder[T]", before: str, most: int, wanted: Callable[[str], bool]
    ) -> tuple[dict[str, T], str | None]:
        """Records by falling key, and the key to go on after, if any. A scan that ends early ends with no record."""
        rows = [(rank[1:], stored) for rank, stored in self._transaction.scan(_LISTED + before, most)]
        rows = [(key, stored) for key, stored in rows if wanted(key)]
        found = {key: _decode(decoder, stored) for key, stored in rows if stored}
        return found, rows[-1][0] if len(rows) == most or not all(stored for _, stored in rows) else None

    def tally(self, key: str) -> int:
        return self._get(f"tally:{key}", _NUMBER) or 0

    def save_tally(self, key: str, tally: int, until: float) -> None:
        self._put(f"tally:{key}", tally, until - self.now, pinned=True)

    def control(self) -> Control:
        if not (control := self._get(CONTROL_KEY, _CONTROL)):
            control = self._loaded[CONTROL_KEY] = Control()
        return control

    def save_control(self, control: Control) -> None:
        self._put(CONTROL_KEY, control, FOR_EVER, pinned=True)

    def secret(self) -> str | None:
        """The key of the digests that leave this store."""
        return self._get("secret", _TEXT)

    def keep_secret(self, new: str) -> str:
        """The one that is kept: `new`, unless another came first."""
        self._put("secret", secret := self.secret() or new, FOR_EVER, pinned=True)
        return secret

    def history(self, scope: str) -> History | None:
        """Of a scope that is wider than a session."""
        return self._get(f"history:{scope}", _HISTORY)

    def prefetch_histories(self, scopes: Iterable[str]) -> None:
        self._transaction.prefetch([f"history:{scope}" for scope in scopes])

    def save_history(self, scope: str, history: History) -> None:
        self._put(f"history:{scope}", history, FOR_EVER, pinned=True)

    def ledger(self) -> Ledger:
        return self._get("decisions", _LEDGER) or Ledger()

    def save_ledger(self, ledger: Ledger) -> None:
        self._put("decisions", ledger, FOR_EVER, pinned=True)

    def decisions(self, numbers: Sequence[int]) -> list[Decided | None]:
        self._transaction.prefetch(keys := [f"decision:{number}" for number in numbers])
        return [self._get(key, _DECIDED) for key in keys]

    def save_decision(self, number: int, decided: Decided, seconds: float, *, pinned: bool) -> None:
        self._put(f"decision:{number}", decided, seconds, pinned=pinned)

    def access(self) -> Access:
        return self._get("access", _ACCESS) or Access()

    def save_access(self, access: Access) -> None:
        self._put("access", access, FOR_EVER, pinned=True)
        (control := self.control()).access_version += 1
        self.save_control(control)

    def key(self, key_id: str) -> Key | None:
        return self._get(f"key:{key_id}", _KEY)

    def keys(self, ids: Sequence[str]) -> list[Key]:
        self._transaction.prefetch([f"key:{key_id}" for key_id in ids])
        return [key for key in map(self.key, ids) if key]

    def save_key(self, key: Key) -> None:
        seconds = FOR_EVER if key.expires_at is None else key.expires_at - self.now + _EXPIRED_KEY_SECONDS
        self._put(f"key:{key.id}", key, min(seconds, FOR_EVER), pinned=True)

    def delete_key(self, key: Key) -> None:
        self._put(f"key:{key.id}", Key(key.id, "", 0, 0), 0)

    def keys_issued(self) -> int:
        return self._get("keys", _ISSUED) or 0

    def save_keys_issued(self, count: int) -> None:
        self._put("keys", count, FOR_EVER, pinned=True)

    def key_page(self, page: int) -> list[str]:
        """The ids of keys that were issued one after another."""
        return self._get(f"keys:{page}", _IDS) or []

    def save_key_page(self, page: int, ids: list[str]) -> None:
        self._put(f"keys:{page}", ids, FOR_EVER if ids else 0, pinned=True)

    def owner(self, key: str) -> str | None:
        return self._get(f"owner:{key}", _TEXT)

    def save_owner(self, key: str, team: str, seconds: float) -> None:
        self._put(f"owner:{key}", team, seconds)

    def notes(self, anchors: Sequence[str]) -> dict[str, str]:
        self._transaction.prefetch(f"note:{anchor}" for anchor in anchors)
        return {anchor: note for anchor in anchors if (note := self._get(f"note:{anchor}", _TEXT))}

    def save_note(self, anchor: str, note: str) -> None:
        self._put(f"note:{anchor}", note, self.note_lifetime, pinned=True)

    def note_positions(self, first_prompt_hash: str) -> list[int]:
        """Where in their histories the conversations with this first prompt have notes."""
        return self._get(f"noted:{self._own(first_prompt_hash)}", _POSITIONS) or []

    def save_note_positions(self, first_prompt_hash: str, positions: list[int]) -> None:
        self._put(f"noted:{self._own(first_prompt_hash)}", positions, self.note_lifetime, pinned=True)

    def is_in_group(self, turn: str) -> bool:
        """Whether the turn is unsettled, and reserved only as part of a group."""
        return bool(self._get(f"grouped:{turn}", _TEXT))

    def save_in_group(self, turn: str, group: str) -> None:
        """An empty group removes the record."""
        self._put(f"grouped:{turn}", group, DAY if group else 0)

    def paused_runs(self) -> dict[str, float]:
        """Runs that have lately paused, each with the end of its pause."""
        return self._get("paused", _TIMES) or {}

    def save_paused_runs(self, runs: dict[str, float]) -> None:
        self._put("paused", runs, FOR_EVER, pinned=True)

    def proxies(self) -> dict[str, float]:
        """Those that have lately reported, each with the time until which it is listed."""
        return self._get("proxies", _TIMES) or {}

    def save_proxies(self, proxies: dict[str, float], seconds: float) -> None:
        self._put("proxies", proxies, seconds, pinned=True)

    def presences(self, proxies: Sequence[str]) -> list[Presence]:
        self._transaction.prefetch(keys := [f"presence:{proxy}" for proxy in proxies])
        return [found for key in keys if (found := self._get(key, _PRESENCE))]

    def save_presence(self, proxy: str, presence: Presence, seconds: float) -> None:
        self._put(f"presence:{proxy}", presence, seconds)

    def waiters(self, retry_key: str) -> list[Waiter]:
        return self._get(f"waiters:{retry_key}", _WAITERS) or []

    def save_waiters(self, retry_key: str, waiters: Sequence[Waiter], seconds: float) -> None:
        self._put(f"waiters:{retry_key}", waiters, seconds)

    def stopped_runs(self) -> list[str]:
        return self._get("stopped", _IDS) or []

    def save_stopped_runs(self, runs: list[str]) -> None:
        self._put("stopped", runs, self._retention)

    def turn_entries(self, run: str, slots: Sequence[int]) -> list[TurnEntry | None]:
        self._transaction.prefetch(keys := [f"turn:{run}:{slot}" for slot in slots])
        return [self._get(key, _TURN_ENTRY) for key in keys]

    def save_turn_entry(self, run: str, slot: int, entry: TurnEntry) -> None:
        self._put(f"turn:{run}:{slot}", entry, self._retention + DAY)

    def totals(self, key: str) -> dict[str, dict[str, Totals]]:
        """By team and model."""
        return self._get(f"totals:{key}", _TOTALS) or {}

    def all_totals(self, keys: Sequence[str]) -> list[dict[str, dict[str, Totals]]]:
        self._transaction.prefetch([f"totals:{key}" for key in keys])
        return list(map(self.totals, keys))

    def save_totals(self, key: str, totals: dict[str, dict[str, Totals]], seconds: float) -> None:
        self._put(f"totals:{key}", totals, seconds, pinned=True)

    def payer_totals(self, key: str) -> PayerTotals | None:
        return self._get(f"totals:{key}", _PAYER_TOTALS)

    def save_payer_totals(self, key: str, totals: PayerTotals, seconds: float) -> None:
        self._put(f"totals:{key}", totals, seconds, rank=_LISTED + key, pinned=True)

    def listed_payer_totals(self, before: str, first: str, most: int) -> tuple[dict[str, PayerTotals], str | None]:
        """A page of those whose keys go down to `first`."""
        return self._listed(_PAYER_TOTALS, before, most, lambda key: key >= first)

    def background(self, key: str) -> Background | None:
        return self._get(f"background:{key}", _BACKGROUND)

    def save_background(self, key: str, background: Background) -> None:
        self._put(f"background:{key}", background, self._retention)

    def stand_in(self, model: str) -> str | None:
        """The paid model that has lately answered this team in the place of a free one."""
        return self._get(f"stand-in:{self._own(model)}", _TEXT)

    def save_stand_in(self, model: str, paid: str) -> None:
        self._put(f"stand-in:{self._own(model)}", paid, DAY, pinned=True)

    def busy_proxies(self) -> dict[str, float]:
        """Those that may have turns in flight, each with the time since when."""
        return self._get("busy-proxies", _TIMES) or {}

    def save_busy_proxies(self, proxies: dict[str, float]) -> None:
        self._put("busy-proxies", proxies, FOR_EVER if proxies else 0, pinned=True)

    def unsettled_calls(self, proxy: str) -> dict[str, tuple[int, int]]:
        """A proxy's paid calls in flight that have no run: their number and likely cost, by team and model."""
        return self._get(f"calls:{proxy}", _CALLS) or {}

    def save_unsettled_calls(self, proxy: str, calls: dict[str, tuple[int, int]]) -> None:
        self._put(f"calls:{proxy}", calls, self._retention + DAY if calls else 0)

    def lease(self, proxy: str) -> set[str]:
        """The keys of the reservations that a proxy has lately said it still needs."""
        return self._get(f"lease:{proxy}", _TURNS) or set()

    def save_lease(self, proxy: str, turns: set[str], seconds: float) -> None:
        self._put(f"lease:{proxy}", turns, seconds)
