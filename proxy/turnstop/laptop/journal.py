"""Make changes to files, and remember how to take each back.

The journal holds no copy of a file, since those hold keys. It keeps only the stretch of text that a change replaced.
"""

import contextlib
import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from turnstop.digest import digest
from turnstop.errors import SetupError
from turnstop.laptop import files, formats
from turnstop.laptop.formats import Format, UnreadableError, value_at


class Change(NamedTuple):
    """With no format, the value is the file's whole text."""

    file: Path
    format: Format | None
    keys: tuple[str, ...]
    value: Any

    def made_in(self, text: str) -> str:
        if not self.format:
            return str(self.value)
        if value_at(formats.read(self.format, text), *self.keys) == self.value:
            return text
        return formats.put(self.format, text, self.keys, self.value)


class _Entry(msgspec.Struct):
    file: str
    result: str  # the digest of the text that the change gave
    splice: tuple[int, int, str] | None  # where that text differs, and what stood there; None if the file is new
    folders: list[str]  # that were made for it, innermost first
    format: Format | None = None
    keys: tuple[str, ...] = ()
    old: Any = None
    new: Any = None
    known_keys: int = 0  # how many of the keys were there already

    def undone_in(self, text: str) -> str | None:
        """None if the file is to go. In a file that has changed since, only a value that is still ours is touched.

        turnstop's own settings then stay whole, since what a person added may rest on any key that setup wrote.
        """
        if digest(text) == self.result:
            return self.splice and text[: self.splice[0]] + self.splice[2] + text[self.splice[1] :]
        if self.format is None or self.format == "YAML":
            return text
        if value_at(formats.read(self.format, text), *self.keys) != self.new:
            return text
        text = formats.put(self.format, text, self.keys, self.old)
        for length in range(len(self.keys) - 1, self.known_keys, -1):
            if value_at(formats.read(self.format, text), *self.keys[:length]) == {}:
                text = formats.put(self.format, text, self.keys[:length], None)
        return text


class Journal:
    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self.entries = msgspec.json.decode(files.read_text(file) or "[]", type=list[_Entry])
        except (UnreadableError, msgspec.DecodeError):
            raise SetupError(f"{file}, the record of what setup changed, cannot be read") from None

    @property
    def files(self) -> list[Path]:
        return [Path(name) for name in dict.fromkeys(entry.file for entry in self.entries)]

    def apply(self, file: Path, changes: Sequence[Change]) -> None:
        """One file's changes, in one write. They are recorded first, so that a crash leaves none unknown."""
        text, entries = files.read_text(file), []
        folders = [str(parent) for parent in file.parents if not parent.exists()]
        for change in changes:
            if (edited := change.made_in(text or "")) != text:
                entries.append(_record(change, text, edited, folders))
                text = edited
        if entries and text is not None:
            self._save([*self.entries, *entries])
            try:
                file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise UnreadableError(f"its folder cannot be made: {error.strerror}") from None
            files.write_text(file, text)

    def undo(self, file: Path, since: int = 0) -> bool:
        """Takes back the file's entries from that place on. Says whether the file changed."""
        entries = [entry for entry in self.entries[since:] if entry.file == str(file)]
        text = found = files.read_text(file)
        for entry in reversed(entries):
            text = None if text is None else entry.undone_in(text)
        if text is None:
            file.unlink(missing_ok=True)
            for folder in (folder for entry in entries for folder in entry.folders):
                with contextlib.suppress(OSError):  # it holds something else by now
                    os.rmdir(folder)
        elif text != found:
            files.write_text(file, text)
        self._save(self.entries[:since] + [entry for entry in self.entries[since:] if entry.file != str(file)])
        return text != found

    def _save(self, entries: list[_Entry]) -> None:
        try:
            if entries:
                files.write_text(self._file, msgspec.json.encode(entries).decode())
            else:
                self._file.unlink(missing_ok=True)
        except UnreadableError as error:
            raise SetupError(f"{self._file}, the record of what setup changed: {error}") from None
        self.entries = entries


def _record(change: Change, text: str | None, edited: str, folders: list[str]) -> _Entry:
    entry = _Entry(str(change.file), digest(edited), None if text is None else _splice(text, edited), folders)
    if change.format:
        content, keys = formats.read(change.format, text or ""), change.keys
        entry.format, entry.keys, entry.old, entry.new = change.format, keys, value_at(content, *keys), change.value
        entry.known_keys = sum(value_at(content, *keys[:length]) is not None for length in range(1, len(keys)))
    return entry


def _splice(old: str, new: str) -> tuple[int, int, str]:
    def shared(one: str, other: str) -> int:
        return sum(1 for _ in takewhile(bool, map(str.__eq__, one, other)))

    start = shared(old, new)
    same_end = shared(old[start:][::-1], new[start:][::-1])
    return start, len(new) - same_end, old[start : len(old) - same_end]
