"""What must hold for any bytes given to the parsers that turnstop has of its own. `make fuzz` searches for more."""

import contextlib
import json
import struct
from zlib import crc32

from tests.support.wire import Say, reply_events, reply_json
from turnstop.apis import lenient_json, routes
from turnstop.apis.document import Document
from turnstop.apis.framing import Corrupt
from turnstop.apis.meter import Meter
from turnstop.limits.identity.sample import message_ends, sample_of, words
from turnstop.limits.request import ExplicitIds, RequestSummary
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing.url_prefix import UrlPrefix

CONVERSE, INVOKE = (api for api in routes.APIS if api.provider == "bedrock")
CLAUDE_ON_BEDROCK = INVOKE.for_body(b'{"anthropic_version": "1"}', "/model/m/invoke")
APIS = (*routes.APIS, CLAUDE_ON_BEDROCK, routes.OTHER)
BETWEEN_FRAMES = b"\xff\xfe"


def reply(data, knob):
    _relay(APIS[knob % len(APIS)], data, 1 + knob // len(APIS) * 7)


def _relay(api, data, step):
    """Every byte passes, in any pieces, unless a binary frame is corrupt. The reply is charged either way."""
    meter = Meter(api)
    with contextlib.suppress(*[Corrupt] * (api.provider == "bedrock")):
        passed = b"".join(meter.feed(data[at : at + step]) for at in range(0, len(data), step))
        meter.end()
        assert len(passed + meter.release()) == len(data)
    assert all(part.prompt >= 0 and part.output >= 0 for part in meter.reader.reply(7).usage)


def frames(data, knob):
    """Binary frames with true checksums, which a search would not find. Each starts with the length of its headers."""
    stream = b""
    for piece in filter(None, data.split(BETWEEN_FRAMES)):
        lengths = struct.pack(">II", len(piece) + 15, piece[0])
        body = lengths + struct.pack(">I", crc32(lengths)) + piece[1:]
        stream += body + struct.pack(">I", crc32(body))
    _relay((CONVERSE, INVOKE, CLAUDE_ON_BEDROCK)[knob % 3], stream, 1 + knob // 3 * 7)


def request(data, knob):
    """A body is refused or read, and an edit changes only what it names."""
    api = routes.APIS[knob % len(routes.APIS)].for_body(data, "/")
    with contextlib.suppress(ValueError, RecursionError):
        document = Document(data, api.layout)
        summary = RequestSummary(api.prompt(document, "/"), tuple(document.items), document.short_fields())
        words(sample_of(summary, message_ends(summary)))
        assert document.to_bytes() == data
        document.set("added", 1)
        assert _comparable(document.to_bytes()) == _comparable(data, added=1)


def _comparable(data, **added):
    return json.dumps(json.loads(data.decode("utf-8-sig"), parse_int=str) | {k: str(v) for k, v in added.items()})


def lenient(data, knob):
    lenient_json.result_text(value := lenient_json.parse_reply(data))
    with contextlib.suppress(RecursionError):
        json.loads(lenient_json.dumps(value), parse_int=str)


def url(data, knob):
    prefix = UrlPrefix.parse("/" + data.decode(errors="surrogateescape"))
    routes.find_route("POST", prefix.path)
    with contextlib.suppress(ProxyError):
        prefix.check()
        ids = prefix.ids({}, ExplicitIds())
        assert prefix.path.startswith("/") and "#" not in prefix.path and ids.run_id.isascii()


TARGETS = (reply, request, lenient, url, frames)


def check(data):
    """The first byte picks the parser, and the second its API and how the input is cut."""
    if len(data) >= 2:
        TARGETS[data[0] % len(TARGETS)](data[2:], data[1])


def seeds():
    say = Say("Héllo there.", calls=[("ls", {"path": "."})], cache_read=5)
    for knob, name in ((90, "converse"), (91, "invoke"), (92, "invoke")):
        yield bytes([4, knob]) + BETWEEN_FRAMES.join(frame[7:8] + frame[12:-4] for frame in reply_events(name, say))
    for knob, api in enumerate(APIS[:-1]):
        yield bytes([0, knob + len(APIS)]) + b"".join(reply_events(api.name, say))
        yield bytes([0, knob + len(APIS)]) + json.dumps(reply_json(api.name, say)).encode()
        history = [
            {"role": "user", "content": "Hi", "parts": [{"text": "Hi"}]},
            {"role": "assistant", "content": "Yes"},
        ]
        yield bytes([1, knob]) + json.dumps({"model": "m", api.layout.history: history, "tools": [{}]}).encode()
    yield b'\x02\x00{"a": [1e999, "\\ud800", 123456789012345678901234567890]}'
    yield b"\x03\x00t/a/s/b/r/c/p/openai/v1/models/m%3AgenerateContent?key=1#x"
