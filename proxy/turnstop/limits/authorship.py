"""Whether a text reads as a program's or as a person's. With no tools on offer, nothing else tells the two apart."""

import re
from collections.abc import Sequence

from turnstop.digest import digest

_START = 256
_TAG = r"<[A-Za-z_|][\w.:|-]{0,63}+(?:\s[^<>\n]{0,200}+)?+/?>"
_LIST = r"""\[\s*+(?:["'{\[\]]|-?[\d.]++\s*+(?:,|\]\s*+\Z))"""
# Neither a type such as `List<String>` nor the line break in a table is a tag. Each branch starts with a literal.
_ACTION = re.compile(rf"""```|<(?<!\w<)(?!br ?/?>){_TAG[1:]}|</\w|\{{\s*+["']|\nAction(?: Input| \d++)?+:""")
_OPENS_A_LIST = re.compile(rf"\s*+{_LIST}")
_DATA = re.compile(rf"""{_TAG}|\{{\s*+["'}}]|{_LIST}|Observation(?: \d++)?+:""")
_LABEL = re.compile(r"\[[^\W\d][\w -]{0,39}+\]|[^\W\d][\w-]{0,23}+(?: [\w-]{1,23}+){0,3}+:(?!//)")


def holds_action(text: str) -> bool:
    """Whether a reply has something for a program to carry out: a fence, a tag or JSON, outside its reasoning."""
    said = text.rpartition("</think>")[2].partition("<think>")[0]
    return bool(_OPENS_A_LIST.match(said) or _ACTION.search("\n" + said))


def label_of(typed: Sequence[str]) -> str:
    """A digest of the label that a message starts with, such as `Exit code:`; empty if it has none."""
    found = _LABEL.match(typed[0][:_START].lstrip()) if typed else None
    return digest(found[0])[:8] if found else ""


def reads_as_a_result(typed: Sequence[str], label_before: str) -> bool:
    """Whether it starts with a tag, with JSON, or with the label that the message before had."""
    if any(_DATA.match(text[:_START].lstrip()) for text in typed):
        return True
    return bool(label_before) and label_of(typed) == label_before
