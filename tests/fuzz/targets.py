"""What must hold for any bytes given to the parsers that turnstop has of its own. `make fuzz` searches for more."""

import contextlib
import json

from tests.support.wire import Say, reply_events, reply_json
from turnstop.apis import lenient_json
from turnstop.apis.document import Document
from turnstop.apis.meter import Meter
from turnstop.apis.routes import CHAT, GEMINI, MESSAGES, OTHER, RESPONSES, find_route
from turnstop.limits.identity.request import RequestSummary
from turnstop.limits.identity.resolve import ExplicitIds
from turnstop.limits.identity.sample import sample_of, words
from turnstop.server.http.errors import ProxyError
from turnstop.server.routing.url_prefix import UrlPrefix

APIS = (CHAT, RESPONSES, MESSAGES, GEMINI, OTHER)


def reply(data, knob):
    """Every byte passes, in any pieces, and the reply is charged."""
    meter, step = Meter(APIS[knob % len(APIS)]), 1 + knob // len(APIS) * 7
    passed = b"".join(meter.feed(data[at : at + step]) for at in range(0, len(data), step))
    meter.end()
    assert len(passed + meter.release()) == len(data)
    assert all(part.prompt >= 0 and part.output >= 0 for part in meter.reader.reply(7).usage)


def request(data, knob):
    """A body is refused or read, and an edit changes only what it names."""
    api = APIS[knob % 4]
    with contextlib.suppress(ValueError, RecursionError):
        document = Document(data, api.layout)
        summary = RequestSummary(api.prompt(document, "/"), tuple(document.items), document.short_fields())
        words(sample_of(summary))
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
    find_route("POST", prefix.path)
    with contextlib.suppress(ProxyError):
        prefix.check()
        ids = prefix.ids({}, ExplicitIds())
        assert prefix.path.startswith("/") and "#" not in prefix.path and ids.run_id.isascii()


TARGETS = (reply, request, lenient, url)


def check(data):
    """The first byte picks the parser, and the second its API and how the input is cut."""
    if len(data) >= 2:
        TARGETS[data[0] % len(TARGETS)](data[2:], data[1])


def seeds():
    say = Say("Héllo there.", calls=[("ls", {"path": "."})], cache_read=5)
    for knob, api in enumerate(APIS[:4]):
        yield bytes([0, knob + 5]) + b"".join(reply_events(api.name, say))
        yield bytes([0, knob + 5]) + json.dumps(reply_json(api.name, say)).encode()
        history = [
            {"role": "user", "content": "Hi", "parts": [{"text": "Hi"}]},
            {"role": "assistant", "content": "Yes"},
        ]
        yield bytes([1, knob]) + json.dumps({"model": "m", api.layout.history: history, "tools": [{}]}).encode()
    yield b'\x02\x00{"a": [1e999, "\\ud800", 123456789012345678901234567890]}'
    yield b"\x03\x00t/a/s/b/r/c/p/openai/v1/models/m%3AgenerateContent?key=1#x"
