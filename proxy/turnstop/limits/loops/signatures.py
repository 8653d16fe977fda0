"""When two tool calls are the same, and when two results are."""

import json
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import msgspec

from turnstop import clients
from turnstop.digest import digest
from turnstop.model import ToolCall, ToolResult
from turnstop.settings.schema import RunLimits

_ENDS = 1024  # clients put their stamps at the ends of a result, so the middle of a huge one is only hashed
_READS_AS_ERROR = re.compile(r"\s*(?:(?i:error|traceback|exception|fatal)|[\w.]{1,80}(?:Error|Exception))\b")
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def _whole_floats(value: object) -> object:
    """1.0 and 1 are one JSON value, and clients turn either into the other."""
    if isinstance(value, dict):
        return {key: _whole_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_floats(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _canonical(value: object) -> str:
    try:
        return _encode_sorted(value).decode()
    except ValueError:  # a lone surrogate
        return json.dumps(value, sort_keys=True)


def signature(call: ToolCall, ignore_arguments: Sequence[str] = ()) -> str:
    arguments = call.arguments
    if ignore_arguments and isinstance(arguments, dict):
        arguments = {key: value for key, value in arguments.items() if key not in ignore_arguments}
    try:
        return digest(call.name, _canonical(_whole_floats(arguments)))
    except RecursionError:
        return digest(call.name, "nested too deeply to compare")


def loop_signature(call: ToolCall, limits: RunLimits) -> str:
    """Empty for a call that the loop rules skip."""
    if call.alternative or any(fnmatchcase(call.name, glob) for glob in limits.ignore_tools):
        return ""
    found = signature(call, limits.ignore_arguments)
    return digest(call.namespace, found) if call.namespace else found


def _unstamped(text: str) -> str:
    for stamp in clients.STAMPS:
        text = stamp.sub("", text)
    return text


def result_digest(result: ToolResult) -> str:
    text = result.text
    if len(text) <= 2 * _ENDS:
        return digest(_unstamped(text).strip())
    return digest((_unstamped(text[:_ENDS]) + text[_ENDS:-_ENDS] + _unstamped(text[-_ENDS:])).strip())


def is_error(result: ToolResult) -> bool:
    return result.flagged or bool(_READS_AS_ERROR.match(result.text, 0, _ENDS))
