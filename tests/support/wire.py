"""What a provider answers, in each wire format. Only the ids differ between two calls."""

import asyncio
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from tests.support import aws

APIS = ("chat", "responses", "messages", "gemini")
ALL_APIS = (*APIS, "converse", "invoke", "ollama", "interactions")
STREAM_TYPES = {"converse": aws.EVENT_STREAM, "invoke": aws.EVENT_STREAM, "ollama": "application/x-ndjson"}
CREATED = 1_700_000_000


@dataclass
class Say:
    """One reply. `prompt` includes the cache counts. Arguments given as a str go out verbatim on the OpenAI APIs."""

    text: str = ""
    calls: Sequence[tuple[str, dict | str]] = ()
    prompt: int = 100
    output: int = 10
    cache_read: int = 0
    cache_write: int = 0  # Gemini has no such count: there it stays part of the uncached input.
    usage: bool = True
    status: int = 200
    capped: bool = False
    model: str | None = None
    before: asyncio.Event | None = None
    midway: asyncio.Event | None = None


def reply_json(api, say, model="mock-model"):
    """The body of a reply that is not streamed, as a dict; the API's error when `say.status` is not 200."""
    if say.status != 200:
        return _error(api, say.status, say.text or "The mock provider failed")
    return _BUILDERS[api][0](say, say.model or model)


def reply_events(api, say, model="mock-model", include_usage=True):
    """The same reply as a stream's events. `include_usage` is what a Chat request asked for."""
    reply = reply_json(api, say, model)
    if api == "chat" and not include_usage:
        reply.pop("usage", None)
    events = list(_BUILDERS[api][1](reply))
    if api == "chat":
        return [f"data: {json.dumps(event)}\n\n".encode() for event in events] + [b"data: [DONE]\n\n"]
    if api == "gemini":
        return [f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events]
    if api == "converse":
        return [aws.frame(*event) for event in events]
    if api == "invoke":
        return [aws.chunk(event) for event in events if event["type"] != "ping"]
    if api == "ollama":
        return [f"{json.dumps(event)}\n".encode() for event in events]
    if api == "interactions":
        named = [f"event: {event['event_type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
        return [*named, b"event: done\ndata: [DONE]\n\n"]
    if api == "responses":
        events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def _new_id(prefix):
    return prefix + uuid.uuid4().hex[:24]


def _halves(text):
    middle = (len(text) + 1) // 2
    return [half for half in (text[:middle], text[middle:]) if half]


def _encoded(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _error(api, status, message):
    if api in ("converse", "invoke"):
        return {"message": message}
    if api == "ollama":
        return {"error": message}
    if api == "messages":
        return {"type": "error", "error": {"type": "api_error", "message": message}}
    if api == "gemini":
        return {"error": {"code": status, "message": message, "status": "UNKNOWN"}}
    return {"error": {"message": message, "type": "server_error", "param": None, "code": None}}


def _chat(say, model):
    message = {"role": "assistant", "content": say.text or None}
    if say.calls:
        message["tool_calls"] = [
            {"id": _new_id("call_"), "type": "function", "function": {"name": name, "arguments": _encoded(arguments)}}
            for name, arguments in say.calls
        ]
    reason = "length" if say.capped else "tool_calls" if say.calls else "stop"
    reply = {"id": _new_id("chatcmpl-"), "object": "chat.completion", "created": CREATED, "model": model}
    reply["choices"] = [{"index": 0, "message": message, "finish_reason": reason}]
    if say.usage:
        reply["usage"] = {
            "prompt_tokens": say.prompt,
            "completion_tokens": say.output,
            "total_tokens": say.prompt + say.output,
            "prompt_tokens_details": {"cached_tokens": say.cache_read, "cache_write_tokens": say.cache_write},
        }
    return reply


def _chat_events(reply):
    head = {"id": reply["id"], "object": "chat.completion.chunk", "created": CREATED, "model": reply["model"]}
    [choice] = reply["choices"]

    def chunk(reason=None, **delta):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    yield chunk(role="assistant", content="")
    for half in _halves(choice["message"]["content"] or ""):
        yield chunk(content=half)
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        yield chunk(tool_calls=[call | {"index": index, "function": call["function"] | {"arguments": ""}}])
        for half in _halves(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield chunk(choice["finish_reason"])
    if "usage" in reply:
        yield head | {"choices": [], "usage": reply["usage"]}


def _responses(say, model):
    part = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": []}
    output = [{"type": "message", "id": _new_id("msg_"), "role": "assistant", "content": [part]}] if say.text else []
    for tool, arguments in say.calls:
        ids = {"id": _new_id("fc_"), "call_id": _new_id("call_")}
        namespace, _, name = tool.rpartition("::")
        named = {"name": name} | ({"namespace": namespace} if namespace else {})
        output.append({"type": "function_call", **ids, **named, "arguments": _encoded(arguments)})
    usage = {
        "input_tokens": say.prompt,
        "input_tokens_details": {"cached_tokens": say.cache_read, "cache_write_tokens": say.cache_write},
        "output_tokens": say.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": say.prompt + say.output,
    }
    return {
        "id": _new_id("resp_"),
        "object": "response",
        "created_at": CREATED,
        "model": model,
        "status": "incomplete" if say.capped else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if say.capped else None,
        "error": None,
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage if say.usage else None,
    }


def _responses_events(reply):
    started = reply | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield {"type": "response.created", "response": started}
    for index, item in enumerate(reply["output"]):
        place = {"item_id": item["id"], "output_index": index}
        empty = {"status": "in_progress"} | ({"content": []} if item["type"] == "message" else {"arguments": ""})
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        if item["type"] == "message":
            [part] = item["content"]
            place["content_index"] = 0
            yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
            for half in _halves(part["text"]):
                yield {"type": "response.output_text.delta", **place, "delta": half, "logprobs": []}
            yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **place, "part": part}
        else:
            for half in _halves(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **place, "delta": half}
            yield {"type": "response.function_call_arguments.done", **place, "arguments": item["arguments"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{reply['status']}", "response": reply}


def _messages(say, model):
    content = [{"type": "text", "text": say.text}] if say.text else []
    content += [{"type": "tool_use", "id": _new_id("toolu_"), "name": name, "input": args} for name, args in say.calls]
    reason = "max_tokens" if say.capped else "tool_use" if say.calls else "end_turn"
    reply = {"id": _new_id("msg_"), "type": "message", "role": "assistant", "model": model, "content": content}
    reply |= {"stop_reason": reason, "stop_sequence": None}
    if say.usage:
        reply["usage"] = {
            "input_tokens": say.prompt - say.cache_read - say.cache_write,
            "cache_read_input_tokens": say.cache_read,
            "cache_creation_input_tokens": say.cache_write,
            "output_tokens": say.output,
        }
    return reply


def _messages_events(reply):
    usage = reply.get("usage")
    early = {"usage": usage | {"output_tokens": min(1, usage["output_tokens"])}} if usage else {}
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None} | early}
    yield {"type": "ping"}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": half} for half in _halves(block["text"])]
        else:
            halves = _halves(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": half} for half in halves]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending} | ({"usage": usage} if usage else {})
    yield {"type": "message_stop"}


def _gemini(say, model):
    parts = [{"text": say.text}] if say.text else []
    parts += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
    reason = "MAX_TOKENS" if say.capped else "STOP"
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason, "index": 0}
    reply = {"candidates": [candidate], "modelVersion": model, "responseId": _new_id("")}
    if say.usage:
        reply["usageMetadata"] = {
            "promptTokenCount": say.prompt,
            "cachedContentTokenCount": say.cache_read,
            "candidatesTokenCount": say.output,
            "totalTokenCount": say.prompt + say.output,
        }
    return reply


def _gemini_events(reply):
    [candidate] = reply["candidates"]
    parts = candidate["content"]["parts"]
    pieces = [[{"text": half}] for part in parts for half in _halves(part.get("text", ""))]
    calls = [part for part in parts if "functionCall" in part]
    *early, last = [*pieces, calls] if calls or not pieces else pieces
    head = {"modelVersion": reply["modelVersion"], "responseId": reply["responseId"]}
    for piece in early:
        yield {"candidates": [{"content": {"role": "model", "parts": piece}, "index": 0}]} | head
    yield reply | {"candidates": [candidate | {"content": {"role": "model", "parts": last}}]}


def _converse(say, model):
    content = [{"text": say.text}] if say.text else []
    content += [
        {"toolUse": {"toolUseId": _new_id("tooluse_"), "name": name, "input": args}} for name, args in say.calls
    ]
    reason = "max_tokens" if say.capped else "tool_use" if say.calls else "end_turn"
    reply = {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": reason}
    if say.usage:
        reply["usage"] = {
            "inputTokens": say.prompt - say.cache_read - say.cache_write,
            "cacheReadInputTokens": say.cache_read,
            "cacheWriteInputTokens": say.cache_write,
            "outputTokens": say.output,
            "totalTokens": say.prompt + say.output,
        }
    return reply


def _converse_events(reply):
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(reply["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            yield "contentBlockStart", place | {"start": {"toolUse": {key: use[key] for key in ("toolUseId", "name")}}}
        for half in _halves(json.dumps(use["input"]) if use else block["text"]):
            yield "contentBlockDelta", place | {"delta": {"toolUse": {"input": half}} if use else {"text": half}}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": reply["stopReason"]}
    yield "metadata", {"metrics": {"latencyMs": 1}} | ({"usage": reply["usage"]} if "usage" in reply else {})


def _ollama(say, model):
    message = {"role": "assistant", "content": say.text}
    if say.calls:
        calls = [{"name": name, "arguments": arguments} for name, arguments in say.calls]
        message["tool_calls"] = [{"id": _new_id("call_")[:13], "function": call} for call in calls]
    reply = {"model": model, "message": message, "done": True, "done_reason": "length" if say.capped else "stop"}
    counts = {"prompt_eval_count": say.prompt, "prompt_eval_cached_count": say.cache_read, "eval_count": say.output}
    return reply | (counts if say.usage else {})


def _ollama_events(reply):
    empty, message = {"role": "assistant", "content": ""}, reply["message"]
    pieces = [{"content": half} for half in _halves(message["content"])]
    for piece in pieces + [{"tool_calls": [call]} for call in message.get("tool_calls", ())]:
        yield {"model": reply["model"], "message": empty | piece, "done": False}
    yield reply | {"message": empty}


def _interactions(say, model):
    steps = [{"type": "model_output", "content": [{"type": "text", "text": say.text}]}] if say.text else []
    steps += [{"type": "function_call", "id": _new_id(""), "name": name, "arguments": args} for name, args in say.calls]
    status = "incomplete" if say.capped else "requires_action" if say.calls else "completed"
    reply = {"id": _new_id("v1_"), "object": "interaction", "model": model, "status": status, "steps": steps}
    if say.usage:
        reply["usage"] = {
            "total_input_tokens": say.prompt,
            "total_cached_tokens": say.cache_read,
            "total_output_tokens": say.output,
            "total_tokens": say.prompt + say.output,
        }
    return reply


def _interactions_events(reply):
    started = {"id": reply["id"], "model": reply["model"], "status": "in_progress"}
    yield {"event_type": "interaction.created", "interaction": started}
    for index, step in enumerate(reply["steps"]):
        if step["type"] == "model_output":
            start = {"type": "model_output"}
            deltas = [{"type": "text", "text": half} for half in _halves(step["content"][0]["text"])]
        else:
            start = step | {"arguments": {}}
            deltas = [{"type": "arguments_delta", "arguments": half} for half in _halves(json.dumps(step["arguments"]))]
        yield {"event_type": "step.start", "index": index, "step": start}
        for delta in deltas:
            yield {"event_type": "step.delta", "index": index, "delta": delta}
        yield {"event_type": "step.stop", "index": index}
    yield {"event_type": "interaction.completed", "interaction": {key: reply[key] for key in reply if key != "steps"}}


_BUILDERS = {
    "chat": (_chat, _chat_events),
    "responses": (_responses, _responses_events),
    "messages": (_messages, _messages_events),
    "gemini": (_gemini, _gemini_events),
    "converse": (_converse, _converse_events),
    "invoke": (_messages, _messages_events),
    "ollama": (_ollama, _ollama_events),
    "interactions": (_interactions, _interactions_events),
}
