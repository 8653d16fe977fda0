"""Adds a cache mark at the end of a prompt, in the provider's own form."""

from turnstop.apis.base import Api
from turnstop.apis.converse import Converse
from turnstop.apis.document import Document
from turnstop.apis.lenient_json import obj

_EPHEMERAL = {"type": "ephemeral"}
_LOOKS_BACK = 20  # blocks, from each mark


def add_marks(api: Api, document: Document, previous_end: int | None) -> None:
    """`previous_end` is the last item of the request before. It gets a mark too if it is beyond the look-back."""
    last = len(document.items) - 1
    if api.name == "messages":
        document.set("cache_control", _EPHEMERAL)
    elif last >= 0:  # older models on Bedrock take no mark at the top level
        _mark(api, document, last)
    if previous_end is not None and previous_end < last:
        added = (obj(document.item(at)).get("content") for at in range(previous_end + 1, last + 1)[:_LOOKS_BACK])
        if sum(len(content) if isinstance(content, list) else 1 for content in added) >= _LOOKS_BACK:
            _mark(api, document, previous_end)


def _mark(api: Api, document: Document, at: int) -> None:
    message = obj(document.item(at))
    content = message.get("content")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not (blocks and isinstance(blocks, list) and isinstance(blocks[-1], dict)):
        return
    if isinstance(api, Converse):
        blocks = [*blocks, {"cachePoint": {"type": "default"}}]
    else:
        blocks = [*blocks[:-1], blocks[-1] | {"cache_control": _EPHEMERAL}]
    document.replace_item(at, message | {"content": blocks})
