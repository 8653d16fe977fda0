"""Chat Completions requests of an agent's shape. The last message tells the mock provider how to answer."""

import json
import random
import re
import secrets
from functools import cache
from typing import Literal, NamedTuple

Manner = Literal["whole", "burst", "paced", "held"]

CHUNKS = 200
ORDER = re.compile(rb"<order (\w+) (\w+) (\w+)>")  # the manner, and the id and the path of the call to make
_ID = "#" * 16
_WORDS = ("def", "return", "import", "self", "value", "test", "assert", "result", "error", "path", "None", "é")


class Shape(NamedTuple):
    size: int
    messages: int
    tools: int
    manner: Manner
    asks_for_usage: bool = True


SHAPES = {
    "small": Shape(1_000, 4, 0, "whole"),
    "agent": Shape(240_000, 120, 20, "burst"),
    "large": Shape(2_400_000, 1200, 20, "burst"),
}
SMALL, AGENT, LARGE = SHAPES.values()
PACED = AGENT._replace(manner="paced")
TEN_TIMES_LARGE = LARGE._replace(size=10 * LARGE.size, messages=10 * LARGE.messages)
LONE = Shape(20_000, 4, 0, "burst")


class Request(NamedTuple):
    body: bytes
    call_id: str  # that the reply must hold
    manner: Manner
    key: str = "sk-dummy"
    path: str = "/v1/chat/completions"
    headers: dict[str, str] | None = None


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def tool_call(call_id: str, path: str) -> dict[str, object]:
    return {"id": call_id, "type": "function", "function": {"name": "read", "arguments": json.dumps({"path": path})}}


def _exchange(call_id: str, path: str, result: str) -> list[dict[str, object]]:
    return [
        {"role": "assistant", "content": None, "tool_calls": [tool_call(call_id, path)]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


@cache
def _listing(length: int) -> str:
    words = random.Random(length).choices
    lines = (f'    {" ".join(words(_WORDS, k=8))} "{number}"\n' for number in range(length // 30 + 1))
    return "".join(lines)[:length]


def _body(shape: Shape, text: str) -> bytes:
    schema = {"type": "object", "properties": {"path": {"type": "string", "description": _listing(400)}}}
    tools = [
        {"type": "function", "function": {"name": f"read{n or ''}", "description": _listing(300), "parameters": schema}}
        for n in range(shape.tools)
    ]
    messages: list[dict[str, object]] = [
        {"role": "system", "content": text},
        {"role": "user", "content": f"Task {_ID}. {text}"},
    ]
    for number in range(shape.messages // 2 - 2):
        messages += _exchange(f"call_{_ID}_{number}", f"{_ID}/{number}.py", text)
    options = {"stream_options": {"include_usage": True}} if shape.asks_for_usage else {}
    stream = {} if shape.manner == "whole" else {"stream": True, **options}
    return compact({"model": "gpt-4o", **({"tools": tools} if tools else {}), **stream, "messages": messages})


@cache
def _opening(shape: Shape) -> bytes:
    """All but the last exchange, with the list of messages left open."""
    room = (shape.size - len(_body(shape, ""))) // (shape.messages // 2)
    escaped_share = len(compact(_listing(1000))) / 1000
    return _body(shape, _listing(int(room / escaped_share))).removesuffix(b"]}")


class Conversation:
    """Its history keeps its size: each turn takes the place of the one before, unless that one is pinned."""

    def __init__(self, shape: Shape) -> None:
        name = secrets.token_hex(8)
        self._manner = shape.manner
        self._history = _opening(shape).replace(_ID.encode(), name.encode())
        self._call = (f"call_{name}", name)
        self._last = b""

    def next(self, path: str = "") -> Request:
        """Answers the last call, and orders a call for this path, or for a new one."""
        following = (f"call_{secrets.token_hex(8)}", path or secrets.token_hex(8))
        order = f"<order {self._manner} {following[0]} {following[1]}>"
        self._last = b"," + compact(_exchange(*self._call, order))[1:-1]
        self._call = following
        return Request(self._history + self._last + b"]}", following[0], self._manner)

    def first(self) -> Request:
        """The opening alone, with no call to answer."""
        call_id, path = self._call
        order = compact({"role": "user", "content": f"<order {self._manner} {call_id} {path}>"})
        return Request(self._history + b"," + order + b"]}", call_id, self._manner)

    def pin(self) -> None:
        self._history += self._last
