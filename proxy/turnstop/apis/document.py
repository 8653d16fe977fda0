"""A request body: split once, decoded only where it is read, and copied only if it is edited."""

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypedDict, overload

import msgspec

from turnstop.apis import lenient_json
from turnstop.apis.lenient_json import Raw
from turnstop.model import HistoryItem

_SEPARATOR = re.compile(rb"\s*,\s*")
_AFTER_HISTORY = re.compile(rb"\s*\]")
_SHORT_FIELD_BYTES, _MAX_FIELDS = 4096, 64


class Layout:
    """The key of an API's history, and the other keys that every turn reads. One pass over a body finds them all."""

    def __init__(self, history: str, others: str) -> None:
        self.history, self.others = history, frozenset(others.split())
        self.history_start = re.compile(rb'"%b"\s*:\s*(\[)\s*' % history.encode())
        types = dict.fromkeys(self.others, Raw) | {history: list[Raw]}
        self.split = msgspec.json.Decoder(TypedDict("Request", types, total=False)).decode  # type: ignore[operator]


class Document:
    """A body that cannot be read raises ValueError or RecursionError, at once or when it is first edited."""

    def __init__(self, body: bytes, layout: Layout) -> None:
        self.body = self._object = body
        self._layout = layout
        self._edited = self._history_edited = self._has_all_fields = False
        self._original_items: Sequence[Raw] = ()
        self.items = self._split()

    @property
    def outer(self) -> "Document":
        """The body's top level, where that is not what the other methods read."""
        return self

    def _split(self) -> list[Raw]:
        try:
            self._fields: dict[str, Any] = self._layout.split(self._object)
        except ValueError:  # the history is not an array, or only the lenient parser accepts the JSON
            return lenient_json.split_array(self._all_fields().get(self._layout.history, Raw(b"null")))
        items: list[Raw] = self._fields.pop(self._layout.history, [])
        self._original_items = tuple(items)
        return items

    def _all_fields(self) -> dict[str, Raw]:
        if not self._has_all_fields:
            self._fields = self._split_around_history() or lenient_json.split_object(self._object)
            self._has_all_fields = True
        return self._fields

    def _split_around_history(self) -> dict[str, Raw] | None:
        """Every field, without parsing the history a second time. None if the history cannot be located."""
        body, key = self._object, self._layout.history
        if not self._original_items or not (match := self._layout.history_start.search(body)):
            return None
        items, start = self._original_items, match.start(1)
        separator = _SEPARATOR.match(body, match.end() + len(items[0]))
        # Encoders put the same separator between all items, so the last one's place can be worked out.
        at = match.end() + sum(map(len, items[:-1])) + (len(items) - 1) * (len(separator[0]) if separator else 0)
        closing = _AFTER_HISTORY.match(body, at + len(items[-1]))
        if not (closing and body.startswith(items[0], match.end()) and body.startswith(items[-1], at)):
            return None
        end = closing.end()
        # A 0 takes the array's place, to show that the match was the top-level field and not a nested copy of it.
        try:
            fields = lenient_json.split_object(body[:start] + b"0" + body[end:])
        except ValueError:
            return None
        return fields | {key: Raw(memoryview(body)[start:end])} if bytes(fields.get(key, b"")) == b"0" else None

    def short_fields(self) -> bytes:
        """The values beside the history. Of a long one there are its two ends, unless the API's module knows it."""
        layout, half, pieces = self._layout, _SHORT_FIELD_BYTES // 2, []
        for key, raw in islice(self._all_fields().items(), _MAX_FIELDS):
            if key != layout.history and (len(raw) <= _SHORT_FIELD_BYTES // 8 or key not in layout.others):
                view = memoryview(raw)
                pieces += [view] if len(view) <= _SHORT_FIELD_BYTES else [view[:half], view[-half:]]
        return b" ".join(pieces)

    def _field(self, key: str) -> Raw | None:
        return (self._fields if key in self._layout.others else self._all_fields()).get(key)

    def get(self, key: str) -> Any:
        raw = self._field(key)
        return None if raw is None else lenient_json.parse(raw)

    def raw(self, key: str) -> bytes:
        return bytes(self._field(key) or b"")

    def has(self, key: str) -> bool:
        """Whether the field is present and not empty. A long value is not decoded."""
        raw = self._field(key)
        return raw is not None and (len(raw) > 32 or bool(lenient_json.parse(raw)))

    def set(self, key: str, value: object) -> None:
        self._all_fields()[key] = value if isinstance(value, Raw) else lenient_json.encode(value)
        self._edited = True

    def remove(self, key: str) -> None:
        self._all_fields().pop(key, None)
        self._edited = True

    def item(self, index: int) -> Any:
        return lenient_json.parse(self.items[index])

    def replace_item(self, index: int, *values: object) -> None:
        self.items[index : index + 1] = map(lenient_json.encode, values)
        self._history_edited = True

    def insert_item(self, index: int, value: object) -> None:
        self.items.insert(index, lenient_json.encode(value))
        self._history_edited = True

    def to_bytes(self) -> bytes:
        """The body with any edits applied. Values that were not edited keep their original bytes."""
        if not (self._edited or self._history_edited):
            return self._object
        pieces: list[bytes | Raw] = []
        for key, value in self._all_fields().items():
            pieces += (b"," if pieces else b"{", lenient_json.encode(key), b":")
            if self._history_edited and key == self._layout.history:
                for index, item in enumerate(self.items):  # not joined here, so the history is copied only once
                    pieces += (b"," if index else b"[", item)
                pieces.append(b"]" if self.items else b"[]")
            else:
                pieces.append(value)
        return b"".join([*pieces, b"}"])


class Wrapped(Document):
    """A request that stands under one key of the body. `body` and `to_bytes` give the whole."""

    def __init__(self, body: bytes, layout: Layout, key: str) -> None:
        self._outer, self._key = Document(body, layout), key
        super().__init__(self._outer.raw(key) or b"{}", layout)
        self.body = body

    @property
    def outer(self) -> Document:
        return self._outer

    def to_bytes(self) -> bytes:
        if (inner := super().to_bytes()) is not self._object:
            self._outer.set(self._key, Raw(inner))
        return self._outer.to_bytes()


class History(Sequence[HistoryItem]):
    """History items, each decoded on first access. Most turns read only the first and last few."""

    def __init__(self, items: Sequence[Raw], read: Callable[[Any], HistoryItem]) -> None:
        self._items = tuple(items)
        self._read = read
        self._entries: dict[int, HistoryItem] = {}

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> HistoryItem: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[HistoryItem]: ...
    def __getitem__(self, index: int | slice) -> HistoryItem | Sequence[HistoryItem]:
        if isinstance(index, slice):
            return list(map(self.__getitem__, range(len(self._items))[index]))
        if index not in self._entries:
            self._entries[index] = self._read(lenient_json.parse(self._items[index]))
        return self._entries[index]
