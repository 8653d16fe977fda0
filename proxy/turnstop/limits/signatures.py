"""Digests that tell whether two tool calls, or two results, are the same. They are stored, so they must not change."""

import json
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import msgspec

from turnstop import clients
from turnstop.digest import digest
from turnstop.model import ToolCall, ToolResult
from turnstop.settings.schema import RunLimits

_END_LENGTH = 1024  # timings and ids are removed only from the ends of a result, where clients put them
_READS_AS_ERROR = re.compile(r"\s*(?:(?i:error|traceback|exception|fatal)|[\w.]{1,80}(?:Error|Exception))\b")
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def _whole_floats(value: object) -> object:
    """Turn 1.0 into 1 throughout. They are one JSON value, and clients convert either to the other."""
    if isinstance(value, dict):
        return {key: _whole_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_floats(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def canonical(value: object) -> str:
    try:
        return _encode_sorted(value).decode()
    except ValueError:  # an unpaired surrogate
        return json.dumps(value, sort_keys=True)


def signature(call: ToolCall, ignore_arguments: Sequence[str] = ()) -> str:
    arguments = call.arguments
    if ignore_arguments and isinstance(arguments, dict):
        arguments = {key: value for key, value in arguments.items() if key not in ignore_arguments}
    try:
        return digest(call.name, canonical(_whole_floats(arguments)))
    except RecursionError:
        return digest(call.name, "nested too deeply to compare")


def loop_signature(call: ToolCall, limits: RunLimits) -> str:
    """A call's signature for the loop rules; empty for a call that the rules skip."""
    if call.alternative or any(fnmatchcase(call.name, glob) for glob in limits.ignore_tools):
        return ""
    found = signature(call, limits.ignore_arguments)
    return digest(call.namespace, found) if call.namespace else found


def _without_any_stamp(text: str) -> str:
    for stamp in clients.STAMPS:
        text = stamp.sub("", text)
    return text


def without_stamps(text: str) -> str:
    if len(text) <= 2 * _END_LENGTH:
        return _without_any_stamp(text).strip()
    head, middle, tail = text[:_END_LENGTH], text[_END_LENGTH:-_END_LENGTH], text[-_END_LENGTH:]
    return (_without_any_stamp(head) + middle + _without_any_stamp(tail)).strip()


def result_digest(result: ToolResult) -> str:
    return digest(without_stamps(result.text))


def is_error(result: ToolResult) -> bool:
    return result.flagged or bool(_READS_AS_ERROR.match(result.text, 0, _END_LENGTH))
