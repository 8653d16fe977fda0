"""Edits to other programs' files, as people keep them, and taking those edits back."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnstop.errors import SetupError
from turnstop.laptop import files, formats
from turnstop.laptop.formats import UnreadableError
from turnstop.laptop.journal import Change, Journal

URL = "http://127.0.0.1:8787"
KEYS = {"JSON": ("env", "URL"), "TOML": ("url",), "YAML": ("providers", "a", "url"), "dotenv": ("URL",)}
# What each file is before, and after its key has been set to NEW.
CASES = [
    ("JSON", "", '{\n  "env": {\n    "URL": "NEW"\n  }\n}\n'),
    ("JSON", "// only this", '// only this\n{\n  "env": {\n    "URL": "NEW"\n  }\n}\n'),
    ("JSON", '{"a":1}', '{"a":1, "env": {"URL": "NEW"}}'),
    ("JSON", '{"env": null}', '{"env": {"URL": "NEW"}}'),
    ("JSON", '{"a": "// }, /*", "env": {"URL": /* é */ "old"}}', '{"a": "// }, /*", "env": {"URL": /* é */ "NEW"}}'),
    ("JSON", '{"env": {"URL": "a", "URL": "b"}}', '{"env": {"URL": "a", "URL": "NEW"}}'),
    (
        "JSON",
        '{\n\t"env": {\n\t\t"A": 1.50 // "why", }\n\t}\n}',
        '{\n\t"env": {\n\t\t"A": 1.50, // "why", }\n\t\t"URL": "NEW"\n\t}\n}',
    ),
    ("JSON", '{\n    "a": [1,],\n}\n', '{\n    "a": [1,],\n    "env": {\n        "URL": "NEW"\n    }\n}\n'),
    ("TOML", "", 'url = "NEW"\n'),
    ("TOML", "# top\nmodel = 'x' # why\n\n[tui]\na=1", "# top\nmodel = 'x' # why\nurl = \"NEW\"\n\n[tui]\na=1"),
    ("TOML", "url   =   'old'  # why\n", "url   =   'NEW'  # why\n"),
    ("TOML", "model = 'x'", "model = 'x'\nurl = \"NEW\"\n"),
    ("YAML", "# only this", "# only this\nproviders:\n  a:\n    url: NEW\n"),
    (
        "YAML",
        "max_turns: off  # why\nproviders:\n    b:\n        url: 'x'\n",
        "max_turns: off  # why\nproviders:\n    b:\n        url: 'x'\n    a:\n        url: NEW\n",
    ),
    ("dotenv", "KEY='a b' # why", "KEY='a b' # why\nURL=NEW\n"),
    ("dotenv", 'A="x\nURL=y"\n\nexport URL="URL" # why\nB=\n', 'A="x\nURL=y"\n\nexport URL="NEW" # why\nB=\n'),
    ("dotenv", "URL=\n", "URL=NEW\n"),
]
SAVED = {"LF": lambda text: text, "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n")}


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


def change(file, kind="JSON", value=URL):
    return [Change(file, kind, KEYS[kind], value)]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("kind", "before", "after"), CASES)
def test_one_value_changes_and_the_undo_gives_the_same_bytes(journal, tmp_path, kind, before, after, saved):
    (file := tmp_path / "file").write_bytes(original := SAVED[saved](before).encode())
    journal.apply(file, change(file, kind, "NEW"))
    expected = SAVED[saved](after) if "\n" in before else "\ufeff" * (saved != "LF") + after
    assert file.read_bytes().decode() == expected
    Journal(tmp_path / "journal").undo(file)
    assert file.read_bytes() == original
    assert sorted(os.listdir(tmp_path)) == ["file"]


@pytest.mark.parametrize(("kind", "before", "_"), [case for case in CASES if case[0] != "YAML"])
def test_the_undo_keeps_what_was_written_since(journal, tmp_path, kind, before, _):
    (file := tmp_path / "file").write_text(before)
    journal.apply(file, change(file, kind))
    file.write_text(formats.put(kind, file.read_text(), ["later"], "mine"))
    journal.undo(file)
    had = {key: value for key, value in formats.read(kind, before).items() if value is not None}
    assert formats.read(kind, file.read_text()) == had | {"later": "mine"}
    assert file.read_text().count("why") == before.count("why")


def test_the_undo_leaves_a_value_that_a_person_has_changed(journal, tmp_path):
    journal.apply(file := tmp_path / "file", change(file))
    file.write_text(theirs := file.read_text().replace(URL, "https://mine.example"))
    assert not journal.undo(file)
    assert file.read_text() == theirs


def test_a_new_file_is_private_and_goes_with_its_folders(journal, tmp_path):
    journal.apply(file := tmp_path / "a/b/file", change(file))
    assert file.stat().st_mode & 0o777 == 0o600
    journal.undo(file)
    assert os.listdir(tmp_path) == []


def test_a_link_and_a_mode_are_kept_and_no_key_is_copied(journal, tmp_path):
    (real := tmp_path / "real").write_text(original := '{"env": {"KEY": "sk-secret"}}')
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to("real")
    journal.apply(link, change(link))
    assert (link.is_symlink(), real.stat().st_mode & 0o777, URL in real.read_text()) == (True, 0o640, True)
    assert "secret" not in (tmp_path / "journal").read_text()
    journal.undo(link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777, real.read_text()) == (True, 0o640, original)


def test_a_write_that_fails_leaves_the_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (file := tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UnreadableError, match="No space"):
        files.write_text(file, "new")
    assert (file.read_text(), os.listdir(tmp_path)) == ("old", ["file"])


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        *(("JSON", text) for text in (b'{"sk-secret": ', b"[]", b'{"env": "sk-secret"}', b"{} /*", b"[" * 100_000)),
        ("JSON", "{}".encode("utf-16")),
        ("TOML", b"a = sk-secret"),
        ("YAML", b"a: [sk-secret"),
        ("dotenv", b'A="sk-secret'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_left_alone_and_not_quoted(journal, tmp_path, kind, content):
    (file := tmp_path / "file").write_bytes(content)
    with pytest.raises(UnreadableError) as caught:
        journal.apply(file, change(file, kind))
    assert (file.read_bytes(), journal.entries, "secret" in str(caught.value)) == (content, [], False)


def test_a_link_to_nothing_and_a_damaged_journal_are_refused(journal, tmp_path):
    (link := tmp_path / "link").symlink_to("nothing")
    with pytest.raises(UnreadableError):
        journal.apply(link, change(link))
    (tmp_path / "journal").write_text("[{")
    with pytest.raises(SetupError, match="cannot be read"):
        Journal(tmp_path / "journal")


awkward = st.text('a"\\/*,}{ \n', max_size=4)
objects = st.recursive(awkward | st.integers(), lambda inner: st.dictionaries(awkward, inner, max_size=3), max_leaves=6)


@settings(max_examples=60)
@given(st.dictionaries(awkward, objects, max_size=3), st.sampled_from([None, 0, 2, "\t"]), st.booleans())
def test_any_json_takes_a_key_and_gives_each_up(content, indent, commented):
    text = json.dumps(content, indent=indent).replace("\n", ' // "why", }\n' if commented else "\n")
    assert formats.read("JSON", added := formats.put("JSON", text, KEYS["JSON"], URL)) == content | {
        "env": {"URL": URL}
    }
    assert added.count("why") == text.count("why")
    assert commented or json.loads(added)
    for key in content:
        left = formats.put("JSON", text, [key], None)
        assert (formats.read("JSON", left) if commented else json.loads(left)) == {
            name: value for name, value in content.items() if name != key
        }
