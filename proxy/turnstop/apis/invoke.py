"""Bedrock Invoke. A body is in its vendor's own format, and each `chunk` of a stream holds one event in base64.

Claude's, Nova's and OpenAI-style bodies are read as Messages, Converse and Chat Completions. Others hold a bare prompt,
and are only counted and capped.
"""

import base64
import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnstop.apis import event_stream, lenient_json
from turnstop.apis.base import Api, EventKind, Reader
from turnstop.apis.bedrock import TIER_HEADER, BedrockApi, count_tokens, model_in
from turnstop.apis.chat import Chat, ChatReader
from turnstop.apis.converse import Converse, ConverseReader
from turnstop.apis.document import Document, Layout
from turnstop.apis.estimate import estimate_tokens
from turnstop.apis.lenient_json import Object, number, obj, objects, parse, text, texts
from turnstop.apis.messages import Messages, MessagesReader, TextEvent
from turnstop.apis.usage import UNKNOWN, count, label, share
from turnstop.model import HistoryItem, ModelRequest, Reply, Usage

_CLAUDE = re.compile(rb'"anthropic_version"\s*:')
_NOVA = re.compile(rb'"(?:schemaVersion|inferenceConfig|toolConfig)"\s*:')
_MESSAGES = re.compile(rb'"messages"\s*:')
_NAMES_NO_MODEL = re.compile(r"^arn:(?!.*:(?:foundation-model|inference-profile)/)")
_CAPS = ("max_tokens", "max_gen_len", "max_tokens_to_sample", "maxTokens")
_TITAN_CONFIG, _TITAN_CAP = "textGenerationConfig", "maxTokenCount"
_PROMPTS = ("prompt", "inputText", "message")
_STOP_REASONS = ("stop_reason", "finish_reason", "completionReason")
_PROBE_BYTES = 1024
_METRICS = "amazon-bedrock-invocationMetrics"
_COUNT_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}


class _Chunk(Struct, gc=False):
    data: bytes = msgspec.field(name="bytes")  # msgspec decodes the base64


_chunks, _decode_text_events = msgspec.json.Decoder(_Chunk), msgspec.json.Decoder(TextEvent).decode_lines


class _Chunks(event_stream.EventStream):
    def data_of(self, name: bytes, payload: bytes) -> bytes | None:
        try:
            return _chunks.decode(payload).data if name == b"chunk" else None
        except (ValueError, RecursionError):
            return payload


class _Reader(Reader):
    """Adds Bedrock's counts to a format's reader. They can be too low, so the format's own come first."""

    keeps_model = False  # the reply's name for a model lacks the profile, on which the price depends
    _added: Object = {}  # noqa: RUF012
    _served_tier = ""

    def read_headers(self, headers: Mapping[str, str]) -> None:
        self._added = {key: parse(headers[name]) for key, name in _COUNT_HEADERS.items() if name in headers}
        self._served_tier = label(headers.get(TIER_HEADER))

    def read_text_events(self, data: bytes) -> int:
        return 0

    def event(self, event: Object) -> EventKind:
        kind = super().event(event)  # type: ignore[safe-super]
        if metrics := obj(event.get(_METRICS)):
            self._added, self.complete = metrics, True
        return EventKind.TERMINAL if metrics or self.failed else kind

    def usage(self) -> Sequence[Usage]:
        own, added = super().usage(), self._added  # type: ignore[safe-super]
        if (own and UNKNOWN not in own[-1][:2]) or (uncached := count(added, "inputTokenCount")) == UNKNOWN:
            return own
        read, write = share(added, "cacheReadInputTokenCount"), share(added, "cacheWriteInputTokenCount")
        return [Usage(uncached + read + write, count(added, "outputTokenCount"), read, write)]

    def reply(self, prompt_estimate: int) -> Reply:
        reply = super().reply(prompt_estimate)
        if self._served_tier:
            reply.usage = [part._replace(tier=self._served_tier) for part in reply.usage]
        return reply if self.keeps_model else replace(reply, model="")


class _UnknownFormatReader(Reader):
    def event(self, event: Object) -> EventKind:
        self.failed |= bool(event.get("error"))
        for part in [event, *(each for value in event.values() for each in objects(value))]:
            self.add_text("".join(text(part.get(key)) for key in ("text", "generation", "outputText", "completion")))
            self.capped |= any(label(part.get(key)) in ("length", "max_tokens") for key in _STOP_REASONS)
        return EventKind.CONTENT

    def read_body(self, body: Object) -> None:
        self.event(body)
        self.complete = True

    def usage(self) -> Sequence[Usage]:
        return ()


class _VendorReader(_Reader, _UnknownFormatReader):
    pass


class _ClaudeReader(_Reader, MessagesReader):
    def read_text_events(self, data: bytes) -> int:
        payloads, ends = event_stream.leading(data, b"chunk")
        try:
            inner = [chunk.data for chunk in _chunks.decode_lines(b"\n".join(payloads))]
            taken = next((at for at, event in enumerate(inner) if b'"text_delta"' not in event), len(inner))
            events = _decode_text_events(b"\n".join(inner[:taken]))
        except (ValueError, RecursionError):
            return 0
        if not taken or len(inner) != len(ends):
            return 0
        self.add_text("".join([event.delta.text for event in events]))
        return ends[taken - 1]


class _NovaReader(_Reader, ConverseReader):
    pass


class _ChatReader(_Reader, ChatReader):
    def event(self, event: Object) -> EventKind:
        return super().event(_as_chat(event))

    def read_body(self, body: Object) -> None:
        super().read_body(_as_chat(body))


def _as_chat(reply: Object) -> Object:
    """Mistral's choices have `stop_reason`, and in a stream `message` in place of `delta`."""
    choices = objects(reply.get("choices"))
    renamed = [{"delta": each.get("message"), "finish_reason": each.get("stop_reason")} | each for each in choices]
    return reply | {"choices": renamed} if choices else reply


class _Invoke(BedrockApi):
    """Puts a format on Bedrock's Invoke routes."""

    name = "invoke"
    turn_paths = r"/model/.+/invoke(-with-response-stream)?$"
    stream_framer = _Chunks
    reader_type: type[_Reader]

    def __init__(self, path: str = "") -> None:
        self._path = path

    def for_body(self, body: bytes, path: str) -> Api:
        if _CLAUDE.search(body):
            return _Claude(path)
        if not _MESSAGES.search(body):
            return Invoke(path)
        return _Nova(path) if "amazon.nova" in path or _NOVA.search(body) else _Chat(path)

    def prompt(self, document: Document, path: str) -> ModelRequest:
        return replace(super().prompt(document, ""), model=model_in(path))  # type: ignore[safe-super]

    def reader(self) -> Reader:
        reader = self.reader_type()
        reader.keeps_model = bool(_NAMES_NO_MODEL.match(model_in(self._path)))
        return reader

    def pin_model(self, document: Document, path: str, model: str) -> str:
        if document.has("model"):
            document.set("model", model)
        self._path = super().pin_model(document, path, model)
        return self._path

    def count_request(self, document: Document, path: str) -> tuple[str, bytes] | None:
        return count_tokens(path, "invokeModel", b'{"body":"%b"}' % base64.b64encode(document.to_bytes()))


class _Claude(_Invoke, Messages):
    reader_type = _ClaudeReader
    keep_alive = event_stream.event("chunk", {"bytes": base64.b64encode(b'{"type":"ping"}').decode()})

    def is_turn(self, document: Document) -> bool:
        """Claude Code asks for one token after a full stop, to see if a model answers. If refused, it takes another."""
        if len(document.body) > _PROBE_BYTES or len(document.items) != 1 or document.get("max_tokens") != 1:
            return True
        asks = texts(obj(document.item(0)).get("content"))
        is_instructed = document.has("system") and b"You are Claude Code" not in document.raw("system")
        return asks != ["."] or document.has("tools") or is_instructed


class _Nova(_Invoke, Converse):
    reader_type = _NovaReader


class _Chat(_Invoke, Chat):
    reader_type = _ChatReader

    def model_of(self, document: Document) -> str:
        return model_in(self._path)


class Invoke(_Invoke):
    """A body of any other format. Only its cap is ever edited."""

    reader_type = _VendorReader
    layout = Layout("prompt", " ".join((*_PROMPTS[1:], _TITAN_CONFIG, *_CAPS)))

    def prompt(self, document: Document, path: str) -> ModelRequest:
        caps = [*map(document.get, _CAPS), obj(document.get(_TITAN_CONFIG)).get(_TITAN_CAP)]
        said = [words for key in _PROMPTS for words in texts(document.get(key))]
        return ModelRequest(
            model=model_in(path),
            entries=[HistoryItem("user", said, forbids_note=True)],
            system=b"",
            size=estimate_tokens(document.body),
            has_tools=False,
            output_cap=next(filter(None, map(number, caps)), None),
        )

    def add_note(self, document: Document, after: int, note: str) -> None:
        """There is no known place for a note."""

    def forbid_tools(self, document: Document) -> None:
        """There is no known way to do so."""

    def cap_output(self, document: Document, tokens: int) -> None:
        if given := next(filter(document.has, _CAPS), None):
            document.set(given, tokens)
        elif document.has("inputText"):
            document.set(_TITAN_CONFIG, obj(document.get(_TITAN_CONFIG)) | {_TITAN_CAP: tokens})
        else:
            document.set("max_gen_len" if "meta.llama" in self._path else "max_tokens", tokens)

    def recap(self, body: bytes, error: bytes) -> bytes | None:
        """Whatever the error says, since each vendor has its own words, and some name no field."""
        fields = lenient_json.split_object(body)
        rest = {key: value for key, value in fields.items() if key not in (*_CAPS, _TITAN_CONFIG)}
        config = obj(parse(fields.get(_TITAN_CONFIG, b"")))
        had_cap = config.pop(_TITAN_CAP, None) is not None or not fields.keys().isdisjoint(_CAPS)
        rest |= {_TITAN_CONFIG: lenient_json.encode(config)} if config else {}
        return lenient_json.join_object(rest) if had_cap else None
