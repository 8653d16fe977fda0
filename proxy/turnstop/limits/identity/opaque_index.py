"""A request that hands back an opaque value from a reply continues that reply's conversation."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from turnstop.digest import digest
from turnstop.limits.identity.found import Found, Sender
from turnstop.limits.identity.sample import ends
from turnstop.limits.request import RequestSummary, looks_unique
from turnstop.limits.state.conversations import Link
from turnstop.limits.state.repository import Repository
from turnstop.limits.state.turns import AdmittedTurn

_MAX_INDEXED = 8  # for one reply
_MAX_SOUGHT = 64
_ITEMS_AT_EACH_END = 3
_MAX_REPLY_ITEMS = 8
_TOKEN = re.compile(r"[\w-]{12,}", re.ASCII)
_VALUE = re.compile(r"[\w+/=.:~|%-]{12,}", re.ASCII)
_JSON_STRING = re.compile(r'"([\w+/=.:~|%\\-]{12,}+)(?:"(?!\s*:)|(?<=.{192}))', re.ASCII)


def token_of(value: str) -> str:
    """The part of a value that stands for it: one that survives escaping, and is whole inside any text."""
    if value.startswith("eyJ"):  # JSON in base64, such as a JWT, starts alike each time
        value = value[-48:]
    return max(_TOKEN.findall(value, 0, 128), key=len, default=value)[:48]


def tokens_of(values: Sequence[str], request_sample: bytes) -> tuple[list[str], list[str]]:
    """Of a reply's values, those that its request did not hold, and those that it did."""
    new: list[str] = []
    echoed: list[str] = []
    for token in dict.fromkeys(map(token_of, values)):
        (echoed if token.encode() in request_sample else new).append(token)
    if len(new) > _MAX_INDEXED:  # the first name the reply, and the last its newest items
        del new[3 : 3 - _MAX_INDEXED]
    return new, echoed[:_MAX_INDEXED]


def changes(
    repo: Repository, turn: AdmittedTurn, new: Sequence[str], echoed: Sequence[str]
) -> Iterator[tuple[str, list[Link]]]:
    """The entries for a reply's values. One that a second reply gives, such as a container's id, names neither."""
    for key in (*new, *echoed):
        earlier = repo.links("value", key)
        if earlier and earlier[0].target and earlier[0].turn != turn.id:
            yield key, [Link("")]
        elif not earlier and key in new:
            yield key, [Link(turn.conversation, turn.id)]


def is_shared(repo: Repository, value: str) -> bool:
    return any(not link.target for link in repo.links("value", digest(token_of(value))))


def find(repo: Repository, summary: RequestSummary, sender: Sender) -> Found | None:
    """Some hosts give every call one id. So a call's id counts only if it looks unique, and under the same key."""
    calls = [
        call.id for item in summary.prompt.entries[summary.reply_start : summary.tail_start] for call in item.calls
    ]
    common = {token_of(call) for call in calls if not looks_unique(call)}
    tokens = (token for token in dict.fromkeys(_tokens_in(summary)) if token not in common)
    if not (keys := list(map(digest, islice(tokens, _MAX_SOUGHT)))):
        return None
    repo.prefetch(values=keys)
    links = [link for key in keys for link in repo.links("value", key) if link.target]
    for link in sorted(links, key=lambda link: link.turn, reverse=True):  # newest first
        other = repo.conversation(link.target)
        if other and sender.may_continue(other) and (not calls or sender.has_key_of(other)):
            return Found(other, link.turn, by_value=True)
    return None


def _tokens_in(summary: RequestSummary) -> Iterator[str]:
    """From any field, and from the text of the model's turns. Text from a user or a tool can only quote."""
    prompt, depth = summary.prompt, min(summary.depth, len(summary.raw_items))  # an unknown format has no entries
    yield from _in_json(summary.raw_fields.replace(b'\\"', b'"'), "")  # a field's text may itself be JSON
    newest_reply = range(summary.tail_start - 1, -1, -1)[:_MAX_REPLY_ITEMS]
    edges = [*range(depth - 1, -1, -1)[:_ITEMS_AT_EACH_END], *range(depth)[:_ITEMS_AT_EACH_END]]
    for at in dict.fromkeys(
        [*newest_reply[: max(3, summary.tail_start - summary.reply_start)], *edges] if depth else ()
    ):
        item = prompt.entries[at]
        written = "\n".join([*item.texts, *[result.text for result in item.results]] if item.results else item.texts)
        yield from _in_json(ends(memoryview(summary.raw_items[at]), 2048), written)
        if item.role == "model" and (written or item.reference):
            text = written if len(written) <= 4096 else f"{written[:2048]} {written[-2048:]}"
            values = _VALUE.findall(text.replace("\\n", " "))[::-1]
            yield from map(token_of, values)
            yield from (token[:48] for value in values for token in _TOKEN.findall(value))
            yield from map(token_of, filter(None, [item.reference]))


def _in_json(raw: bytes, written: str) -> list[str]:
    values = (value.replace("\\/", "/") for value in _JSON_STRING.findall(raw.decode("latin-1")))
    return [token for value in values if "\\" not in value and (token := token_of(value)) not in written]
