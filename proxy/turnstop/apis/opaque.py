"""Collects a reply's opaque values: the ids, signatures and tokens that a client may hand back.

No field is known by name. What the model wrote is left out, since two agents may well write the same.
"""

import re

from turnstop.apis.lenient_json import Object

MAX_VALUES = 16
_MAX_DEPTH = 8
_WRITTEN_OR_COMMON = frozenset(
    "text content delta thinking reasoning reasoning_content refusal summary arguments input partial_json output name"
    " namespace type object status role finish_reason stop_reason model modelVersion system_fingerprint obfuscation"
    " file_id p response"  # `p` is Bedrock's padding
    .split()
)  # fmt: skip
_NOT_WALKED = frozenset(
    "arguments input args partialArgs action actions operation usage usageMetadata logprobs tools text"
    " annotations citations instructions tool_choice error".split()
)
_OPAQUE = re.compile(
    r"(?=.{0,63}?(?:[0-9]|[a-z][A-Z]|[a-zA-Z]{16}))(?!\d{4}-\d\d-\d\d[T ])[\w+/=.:~|%-]{12,64}", re.ASCII
)


class OpaqueValues:
    def __init__(self) -> None:
        self._found: dict[str, None] = {}

    def add(self, value: Object | list[object], depth: int = 0) -> None:
        for key, item in value.items() if isinstance(value, dict) else (("", item) for item in value):
            if isinstance(item, str):
                if len(item) >= 12 and key not in _WRITTEN_OR_COMMON and item not in self._found:
                    self._keep(item)
            elif item and isinstance(item, dict | list) and key not in _NOT_WALKED and depth < _MAX_DEPTH:
                self.add(item, depth + 1)

    def _keep(self, text: str) -> None:
        if (match := _OPAQUE.match(text)) and match.end() >= min(64, len(text)):
            self._found[text] = None
            if len(self._found) > MAX_VALUES:  # the first name the reply, and the last its newest items
                del self._found[list(self._found)[MAX_VALUES // 2]]

    def values(self) -> list[str]:
        return list(self._found)
