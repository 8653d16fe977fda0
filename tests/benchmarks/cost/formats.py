"""The same traffic as Bedrock Converse, and as Responses over a WebSocket: the requests and the mock's replies."""

import json
import zlib
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from tests.benchmarks.cost.traffic import CHUNKS, ORDER, Request, compact

CONVERSE_PATH = "/model/anthropic.claude-sonnet-4-5-20250929-v1:0/converse-stream"
SOCKET_PATH = "/v1/responses"
SOCKET_ENDINGS = (b'{"type":"response.completed"', b'{"type":"response.failed"', b'{"type":"error"')

Object = dict[str, Any]


def as_converse(request: Request) -> Request:
    def message(chat: Object) -> Object:
        if chat["role"] == "tool":
            result = {"toolUseId": chat["tool_call_id"], "content": [{"text": chat["content"]}]}
            return {"role": "user", "content": [{"toolResult": result}]}
        if chat["role"] == "user":
            return {"role": "user", "content": [{"text": chat["content"]}]}
        (call,) = chat["tool_calls"]
        use = {"toolUseId": call["id"], "name": "read", "input": json.loads(call["function"]["arguments"])}
        return {"role": "assistant", "content": [{"toolUse": use}]}

    def tool(function: Object) -> Object:
        return {"toolSpec": {"inputSchema": {"json": function.pop("parameters")}} | function}

    chat = json.loads(request.body)
    system, *history = chat["messages"]
    head = {
        "system": [{"text": system["content"]}],
        "toolConfig": {"tools": [tool(t["function"]) for t in chat["tools"]]},
    }
    return request._replace(body=compact(head | {"messages": list(map(message, history))}), path=CONVERSE_PATH)


def as_socket_message(request: Request) -> Request:
    """It holds the whole history, as the Chat request does."""

    def item(chat: Object) -> Object:
        if chat["role"] == "tool":
            return {"type": "function_call_output", "call_id": chat["tool_call_id"], "output": chat["content"]}
        calls = [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in chat.get("tool_calls", ())]
        return calls[0] if calls else chat

    chat = json.loads(request.body)
    tools = [{"type": "function", **tool["function"]} for tool in chat["tools"]]
    message = {"type": "response.create", "model": "gpt-4o", "tools": tools, "input": list(map(item, chat["messages"]))}
    return request._replace(body=compact(message), path=SOCKET_PATH)


def _ordered_call(body: bytes) -> tuple[str, list[str]]:
    """Its id, and its arguments in pieces."""
    _, call_id, path = ORDER.findall(body, body.rindex(b"<order "))[0]
    arguments = json.dumps({"path": path.decode()})
    return call_id.decode(), [arguments[at : at + 8] for at in range(0, len(arguments), 8)]


def _frame(name: str, payload: Object) -> bytes:
    fields = {b":event-type": name.encode(), b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(bytes([len(key), *key, 7, 0, len(value), *value]) for key, value in fields.items())
    data = compact(payload | {"p": "abcdefghijklmnopqrstuvwxyz"})
    frame = (len(headers) + len(data) + 16).to_bytes(4) + len(headers).to_bytes(4)
    frame += zlib.crc32(frame).to_bytes(4) + headers + data
    return frame + zlib.crc32(frame).to_bytes(4)


_WORD_FRAMES = [
    _frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": f" word{number}"}})
    for number in range(CHUNKS)
]


def _converse_frames(call_id: str, pieces: list[str]) -> Iterator[bytes]:
    yield _frame("messageStart", {"role": "assistant"})
    yield from _WORD_FRAMES
    yield _frame("contentBlockStop", {"contentBlockIndex": 0})
    block = {"contentBlockIndex": 1}
    yield _frame("contentBlockStart", block | {"start": {"toolUse": {"toolUseId": call_id, "name": "read"}}})
    for piece in pieces:
        yield _frame("contentBlockDelta", block | {"delta": {"toolUse": {"input": piece}}})
    yield _frame("contentBlockStop", block)
    yield _frame("messageStop", {"stopReason": "tool_use"})
    yield _frame("metadata", {"usage": {"inputTokens": 60_000, "outputTokens": CHUNKS, "totalTokens": 60_000 + CHUNKS}})


async def answer_converse(request: web.Request) -> web.StreamResponse:
    frames = _converse_frames(*_ordered_call(await request.content.read()))
    response = web.StreamResponse(headers={"content-type": "application/vnd.amazon.eventstream"})
    await response.prepare(request)
    for frame in frames:
        await response.write(frame)
    return response


def _socket_events(call_id: str, pieces: list[str]) -> Iterator[bytes]:
    def event(kind: str, **fields: object) -> bytes:
        return compact({"type": f"response.{kind}", **fields})

    response = {"id": f"resp_{call_id}", "object": "response", "model": "gpt-4o"}
    said = {"type": "message", "id": f"msg_{call_id}", "role": "assistant"}
    call = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": "read"}
    yield event("created", response=response | {"status": "in_progress", "output": []})
    yield event("output_item.added", output_index=0, item=said | {"content": []})
    word = event("output_text.delta", item_id=said["id"], output_index=0, content_index=0, delta=" word%d", logprobs=[])
    yield from (word % number for number in range(CHUNKS))
    text = {"type": "output_text", "text": "".join(f" word{number}" for number in range(CHUNKS))}
    output = [said | {"content": [text]}, call | {"arguments": "".join(pieces)}]
    yield event("output_item.done", output_index=0, item=output[0])
    yield event("output_item.added", output_index=1, item=call | {"arguments": ""})
    for piece in pieces:
        yield event("function_call_arguments.delta", item_id=call["id"], output_index=1, delta=piece)
    yield event("output_item.done", output_index=1, item=output[1])
    usage = {"input_tokens": 60_000, "output_tokens": CHUNKS, "total_tokens": 60_000 + CHUNKS}
    yield event("completed", response=response | {"status": "completed", "output": output, "usage": usage})


async def answer_socket(request: web.Request) -> web.StreamResponse:
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        for event in _socket_events(*_ordered_call(message.data.encode())):
            await socket.send_frame(event, web.WSMsgType.TEXT)
    return socket
