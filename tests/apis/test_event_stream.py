"""The readers of Bedrock, Ollama and Interactions, wherever the bytes are cut and whatever they hold."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import aws
from tests.support.provider import Say, reply_events
from turnstop.apis.document import Document
from turnstop.apis.framing import Corrupt
from turnstop.apis.meter import Meter
from turnstop.apis.routes import find_route
from turnstop.limits.request import RequestSummary

FORMATS = {
    name: find_route("POST", path).api.for_body(body, path)
    for name, path, body in [
        ("converse", "/model/m/converse", b""),
        ("invoke", "/model/m/invoke", b'"anthropic_version":'),
        ("nova", "/model/amazon.nova/invoke", b'"messages":'),
        ("vendor", "/model/m/invoke", b""),
        ("ollama", "/api/chat", b""),
        ("generate", "/api/generate", b""),
        ("interactions", "/v1/interactions", b""),
    ]
}
bedrock = st.sampled_from(["converse", "invoke"])
texts = st.text('aé😀"\\\n{} ', max_size=12)
calls = st.lists(st.tuples(st.just("ls"), st.dictionaries(texts, texts, max_size=2)), max_size=3)
says = st.builds(Say, text=texts, calls=calls, prompt=st.integers(1, 10**7), output=st.integers(10, 10**5))
sizes = st.lists(st.integers(1, 700), min_size=1, max_size=5) | st.none()
words = st.sampled_from(
    """type role content text delta usage message messages input output toolUse toolResult contentBlockStart start
    contentBlockDelta contentBlockStop contentBlockIndex messageStop metadata reasoningContent cacheDetails tool_calls
    function arguments done context event_type step.start step.delta step.stop interaction.completed interaction step
    steps index function_call function_result assistant user tool inferenceConfig options prompt generation_config
    amazon-bedrock-invocationMetrics inputTokenCount""".split()
)
nonsense = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)


def cut(frames, sizes):
    """With no sizes, at the end of each frame, which is how the fast paths get them."""
    data, pieces = b"".join(frames), []
    while sizes and data:
        size = sizes[len(pieces) % len(sizes)]
        pieces, data = [*pieces, data[:size]], data[size:]
    return pieces or frames


def through(meter, pieces):
    passed = b"".join(map(meter.feed, pieces))
    meter.end()
    return passed + meter.release()


@given(bedrock | st.sampled_from(["ollama", "interactions"]), says, sizes, st.sampled_from([None, 0, 1]))
def test_a_stream_is_read_the_same_wherever_it_is_split(api, say, sizes, safe_calls):
    frames, meter = reply_events(api, say), Meter(FORMATS[api], safe_calls=safe_calls)
    assert through(meter, cut(frames, sizes)) == b"".join(frames)
    reply = meter.reader.reply(0)
    assert [(call.name, call.arguments) for call in reply.calls] == say.calls
    assert (reply.text, reply.estimated, reply.usage[0][:2]) == (say.text, False, (say.prompt, say.output))
    assert not [value for value in meter.opaque.values() if value.startswith("abcdefgh")]  # Bedrock's padding


@given(bedrock, says, sizes, st.floats(0, 0.999), st.integers(1, 255))
def test_any_changed_byte_is_caught_and_only_sound_frames_pass(api, say, sizes, share, change):
    sound = b"".join(reply_events(api, say))
    spoilt, meter, passed = bytearray(sound), Meter(FORMATS[api]), b""
    spoilt[max(1, int(share * len(sound)))] ^= change  # the first byte tells a stream from JSON
    with pytest.raises(Corrupt, match="checksum"):
        for piece in cut([bytes(spoilt)], sizes):
            passed += meter.feed(piece)
    assert sound.startswith(passed)
    assert "error" in list(aws.events_in(passed + meter.error(502, "", "corrupt")))[-1]


@given(bedrock, st.lists(st.tuples(st.binary(max_size=40), st.binary(max_size=40)), max_size=4), sizes)
def test_frames_with_sound_checksums_pass_whatever_they_hold(api, contents, sizes):
    frames = [
        aws.checked(
            aws.checked((16 + len(headers + payload)).to_bytes(4) + len(headers).to_bytes(4)) + headers + payload
        )
        for headers, payload in contents
    ]
    assert through(Meter(FORMATS[api]), cut(frames, sizes)) == b"".join(frames)


def test_headers_of_every_type_are_skipped():
    values = [b"", b"", b"1", b"12", b"1234", b"8" * 8, b"\0\2ab", b"\0\1c", b"8" * 8, b"6" * 16]
    extra = b"".join(b"\1x" + bytes([kind]) + value for kind, value in enumerate(values))
    meter = Meter(FORMATS["converse"])
    meter.feed(aws.frame("contentBlockDelta", {"delta": {"text": "Hi"}}, extra=extra))
    assert meter.reader.text == "Hi"


@given(st.lists(st.dictionaries(words, nonsense, max_size=4), max_size=3))
def test_no_json_makes_a_reader_or_a_request_raise(events):
    for api in FORMATS.values():
        reader = api.reader()
        for event in events:
            reader.event(event)
            api.reader().read_body(event)
            document = Document(json.dumps(event).encode(), api.layout)
            RequestSummary(api.prompt(document, "/model/m/invoke"))
            api.is_turn(document), api.forbid_tools(document), api.cap_output(document, 5)
            if document.items:
                api.add_note(document, 0, "Note")
            assert json.loads(document.to_bytes()) is not None
        reader.reply(0)
