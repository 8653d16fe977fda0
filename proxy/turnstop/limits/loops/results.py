"""The result of an action, as the digests that the loop rules compare. An action is a tool call, or a reply's text."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec

from turnstop import clients
from turnstop.digest import digest
from turnstop.limits.loops import masking
from turnstop.limits.signatures import canonical, is_error, without_stamps
from turnstop.model import HistoryItem, ToolCall, ToolResult

_NAMES_AN_ERROR = re.compile("error|failed|traceback|exception", re.IGNORECASE)
_START = 200


class Result:
    def __init__(self, signature: str, text: str, failed: bool, action: str | None, attached: str = "") -> None:
        """`action` is its text; None if the provider keeps the history. `attached` is a digest of any images."""
        self.signature, self.failed = signature, failed
        self._attached, self._knows_action = [attached] if attached else [], action is not None
        self._text, self._call = without_stamps(text), masking.Call(action or "")
        self._without_ids = masking.without_ids(self._text, self._call)
        self.exact = self._digest(self._text)
        self.but_ids = self.exact if self._without_ids == self._text else self._digest(self._without_ids)

    @cached_property
    def masked(self) -> str:
        text = masking.without_clocks(self._without_ids, self._call)
        return self._digest(masking.without_numbers(text, self._call) if masking.is_prose(self._text) else text)

    @property
    def as_error(self) -> str:
        """What is compared with other actions' errors. Any id or number in it may be that of an unknown action."""
        return self.masked if self._knows_action else self.exact

    def _digest(self, text: str) -> str:
        return digest(text, *self._attached)


def of_calls(
    awaited: Sequence[tuple[str, str]], results: Sequence[ToolResult], calls: Sequence[ToolCall]
) -> list[Result]:
    """Match results to the awaited calls by id, or else in order. `calls` are those in the request's history."""
    by_id = {digest(result.call_id): result for result in results}
    ids = {call_id for call_id, _ in awaited}
    if len(ids) == len(awaited) and ids <= by_id.keys():
        results = [by_id[call_id] for call_id, _ in awaited]
    return [
        Result(signature, result.text, is_error(result), _arguments(calls[at]) if at < len(calls) else None)
        for at, ((_, signature), result) in enumerate(zip(awaited, results, strict=False))
        if signature
    ]


def _arguments(call: ToolCall) -> str:
    try:
        return canonical(call.arguments)
    except RecursionError:
        return ""


def of_text(signature: str, action: str | None, messages: Sequence[HistoryItem], as_sent: bytes) -> Result:
    """The user's messages as the result of the reply before them. `as_sent` is their JSON, which alone has the images.

    Only the first can report an error. A later one may be a fixed reminder that speaks of errors.
    """
    texts = [text for message in messages for text in message.texts]
    first = next(("\n".join(message.texts) for message in messages if message.texts), "")
    text = "\n".join(texts)
    for stamp in clients.TEXT_STAMPS:
        text = stamp.sub("", text, count=1)
    try:
        attached = digest(*_other_strings(msgspec.json.decode(as_sent), set(texts)))
    except (ValueError, RecursionError):
        attached = digest(as_sent.decode("latin-1"))
    attached += "".join(message.attached for message in messages)
    return Result(signature, text, bool(_NAMES_AN_ERROR.search(first, 0, _START)), action, attached)


def _other_strings(value: object, texts: set[str]) -> Iterator[str]:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "id"]
    if isinstance(value, list):
        for item in value:
            yield from _other_strings(item, texts)
    elif isinstance(value, str) and value not in texts:
        yield value
