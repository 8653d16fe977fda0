"""Read JSON that may hold anything anywhere. A value of the wrong type reads as empty."""

import json
import re
from typing import Any

import msgspec
import orjson

Object = dict[str, Any]
Raw = msgspec.Raw

MAX_TOKENS = 2**48  # keeps sums of absurd counts within 64 bits
MAX_VALUES = 1_000_000  # in a request. Parsed, each takes some 70 bytes, though it may be written in two

# Outside strings, each of these marks comes before a value or a field.
_NOT_MARKS = bytes(set(range(256)) - set(b",[{"))
_TOO_MANY_VALUES = re.compile(rb'(?:(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+")*+[,\[{]){%d}+' % (MAX_VALUES + 1), re.DOTALL)

# Not orjson: it reads integers past 64 bits as floats, which would change signatures and edited items.
_decode = msgspec.json.Decoder().decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


def _lenient(data: bytes | str | Raw) -> Any:
    """Parse what msgspec rejects: unpaired surrogates, huge numbers and a byte order mark."""
    text = data if isinstance(data, str) else bytes(data).decode("utf-8-sig")
    return json.loads(text, parse_int=lambda digits: int(digits) if len(digits) < 4000 else digits)


def has_too_many_values(data: bytes) -> bool:
    """Builds no value. Counting the marks, those in strings too, settles nearly every case."""
    if len(data) <= MAX_VALUES or len(data.translate(None, _NOT_MARKS)) <= MAX_VALUES:
        return False
    return bool(_TOO_MANY_VALUES.match(data))


def parse(data: bytes | str | Raw, otherwise: object = None) -> Any:
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        try:
            return _lenient(data)
        except (ValueError, RecursionError):
            return otherwise


def parse_reply(data: bytes) -> Any:
    """Parse a reply as clients do, which replace bytes that are not UTF-8."""
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        return parse(data.decode("utf-8-sig", "replace"))


def dumps(value: object, *, indent: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else None)
    except orjson.JSONEncodeError:  # an unpaired surrogate, an integer past 64 bits, or very deep nesting
        return json.dumps(value, indent=2).encode() if indent else bytes(encode_ascii(value))


def encode(value: object) -> Raw:
    """Encode part of a request. orjson writes NaN and infinity as null, so output with a null is not trusted."""
    return encode_ascii(value) if b"null" in (data := dumps(value)) else Raw(data)


def encode_ascii(value: object) -> Raw:
    """The standard library's encoding. It takes every parsed value, and digests and estimates depend on its bytes."""
    return Raw(json.dumps(value, separators=(",", ":")).encode())


def split_object(data: bytes) -> dict[str, Raw]:
    """The fields of an object, checked but not decoded. Raises ValueError or RecursionError."""
    try:
        return _decode_fields(data)
    except ValueError:
        parsed = _lenient(data)
    if not isinstance(parsed, dict):
        raise ValueError("it is not an object")
    return {key: encode_ascii(value) for key, value in parsed.items()}


def join_object(fields: dict[str, Raw]) -> bytes:
    return b"{%b}" % b",".join(b"%b:%b" % (dumps(key), bytes(value)) for key, value in fields.items())


def split_array(data: Raw) -> list[Raw]:
    """The items of an array, not decoded. Any other value is the only item, and null gives no items."""
    try:
        return _decode_items(data)
    except ValueError:
        parsed = parse(data)
    return [encode_ascii(item) for item in (parsed if isinstance(parsed, list) else [parsed]) if parsed is not None]


def obj(value: object) -> Object:
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def number(value: object) -> int | None:
    if value is None or (type(value) is int and 0 <= value <= MAX_TOKENS):  # nearly all, so they go first
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        return None
    return int(min(value, MAX_TOKENS))


def texts(content: object) -> list[str]:
    """The text blocks of content that is a string or a list."""
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in objects(content) if isinstance(block.get("text"), str)]


def result_text(content: object) -> str:
    """A tool's result as text. Other blocks, such as images, are included as JSON, so a changed image counts."""
    blocks = content if isinstance(content, list) else [content]
    return "".join(
        block if isinstance(block, str) else _block_text(obj(block)) or json.dumps(block) for block in blocks
    )


def _block_text(block: Object) -> str:
    """Empty unless it is a text block. A tool's own JSON may have a field `text` beside others that matter."""
    return text(block.get("text")) if len(block) == 1 or text(block.get("type")).endswith("text") else ""


def arguments(value: object) -> object:
    """Tool arguments, given as a JSON string or as a value. A string that is not JSON is returned as it is."""
    if isinstance(value, str):
        return parse(value, otherwise=value) if value.strip() else {}
    return {} if value is None else value
